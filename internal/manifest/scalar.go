package manifest

import (
	"fmt"
	"math"
	"regexp"
	"strconv"

	"go.yaml.in/yaml/v3"
)

var octal = regexp.MustCompile(`^[-+]?0[0-7]{2,}$`)

func isNull(node *yaml.Node) bool { return node.Kind == yaml.ScalarNode && node.ShortTag() == "!!null" }

// resolve returns what kubectl reads a scalar as: a bool, a float64 or a string. kubectl follows
// YAML 1.1, in which yes, no, on and off are booleans.
func resolve(node *yaml.Node) any {
	var (
		number  float64
		boolean bool
	)
	tag := node.ShortTag()
	isNumber, isPlainWord := tag == "!!int" || tag == "!!float", tag == "!!str" && node.Style == 0
	mayBeBoolean := tag == "!!bool" || isPlainWord
	switch {
	case isNumber && node.Decode(&number) == nil:
		return number
	case mayBeBoolean && node.Decode(&boolean) == nil:
		return boolean
	default:
		return node.Value
	}
}

// describe says what a node is, for a message.
func describe(node *yaml.Node) string {
	switch {
	case node.Kind == yaml.MappingNode:
		return "a set of fields"
	case node.Kind == yaml.SequenceNode:
		return "a list"
	case isNull(node):
		return "nothing"
	default:
		return strconv.Quote(excerpt(node.Value))
	}
}

// Each of the functions below returns a scalar's value, or else what is wrong with it.

func asString(node *yaml.Node) (value any, problem string) {
	var reading string
	switch value := resolve(node).(type) {
	case float64:
		reading = "the number " + excerpt(strconv.FormatFloat(value, 'f', -1, 64))
	case bool:
		reading = "the boolean " + strconv.FormatBool(value)
	default:
		return value, ""
	}
	typed := excerpt(node.Value)
	return nil, fmt.Sprintf("must be text, but unquoted %s is read as %s; quote it: %q", typed, reading, typed)
}

func asInteger(node *yaml.Node) (value any, problem string) {
	number, isNumber := resolve(node).(float64)
	_, notDecimal := strconv.Atoi(node.Value)
	switch {
	case !isNumber && notDecimal == nil:
		return nil, "must be a number; remove the quotes: " + node.Value
	case !isNumber || number != math.Trunc(number):
		return nil, "must be a whole number, not " + describe(node)
	case number < math.MinInt32 || number > math.MaxInt32:
		return nil, fmt.Sprintf("%s is out of range; numbers end at %d", excerpt(node.Value), math.MaxInt32)
	case octal.MatchString(node.Value) && math.Abs(number) > 7:
		return nil, fmt.Sprintf("%s is read as the octal number %d; remove the leading zero", excerpt(node.Value), int64(number))
	default:
		return int64(number), ""
	}
}

func asIntOrString(node *yaml.Node) (value any, problem string) {
	if _, notDecimal := strconv.Atoi(node.Value); notDecimal != nil {
		if text, ok := resolve(node).(string); ok {
			return text, ""
		}
	}
	return asInteger(node)
}

func asBoolean(node *yaml.Node) (value any, problem string) {
	if boolean, ok := resolve(node).(bool); ok {
		return boolean, ""
	}
	return nil, "must be true or false, without quotes, not " + describe(node)
}
