package convert

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// lookup returns the value of a key, or nil. The node may be nil, or no mapping.
func lookup(node *yaml.Node, key string) *yaml.Node {
	if i := indexOf(node, key); i >= 0 {
		return node.Content[i+1]
	}
	return nil
}

func indexOf(node *yaml.Node, key string) int {
	for i := 0; node != nil && node.Kind == yaml.MappingNode && i+1 < len(node.Content); i += 2 {
		if node.Content[i].Value == key {
			return i
		}
	}
	return -1
}

// take removes a key from a mapping, and returns its value or nil.
func take(node *yaml.Node, key string) *yaml.Node {
	value := lookup(node, key)
	if i := indexOf(node, key); i >= 0 {
		node.Content = slices.Delete(node.Content, i, i+2)
	}
	return value
}

// put sets a key of a mapping, unless the value is nil.
func put(node *yaml.Node, key string, value *yaml.Node) {
	if i := indexOf(node, key); value != nil && i >= 0 {
		node.Content[i+1] = value
	} else if value != nil {
		node.Content = append(node.Content, &yaml.Node{Kind: yaml.ScalarNode, Value: key, Line: value.Line}, value)
	}
}

// newNode returns a node that messages will say is where f is.
func (f field) newNode(kind yaml.Kind, value string) *yaml.Node {
	node := &yaml.Node{Kind: kind, Value: value, Line: f.line}
	f.origins[node] = f.place
	return node
}

// clone copies a field's tree, so that it can be merged and changed while each value still knows its place.
func (f field) clone() *yaml.Node {
	f.ignore()
	copied := f.newNode(f.node.Kind, f.node.Value)
	copied.Tag, copied.Style, copied.Anchor = f.node.Tag, f.node.Style, f.node.Anchor
	switch f.node.Kind {
	case yaml.MappingNode:
		for key, value := range f.entries() {
			put(copied, key, value.clone())
		}
	case yaml.SequenceNode:
		for _, item := range f.items() {
			copied.Content = append(copied.Content, item.clone())
		}
	}
	return copied
}

// merge lays values over others, as Helm does: mappings merge by key, and any other value replaces the one below,
// be it a list or a null. The result takes over both trees.
func merge(below, above *yaml.Node) *yaml.Node {
	if above == nil {
		return below
	}
	if below == nil || below.Kind != yaml.MappingNode || above.Kind != yaml.MappingNode {
		return above
	}
	for i := 0; i+1 < len(below.Content); i += 2 {
		key := below.Content[i].Value
		put(above, key, merge(below.Content[i+1], lookup(above, key)))
	}
	return above
}

// overDefaults merges values over a chart's defaults. As in Helm, a null removes the default's key, and does not make its value empty.
func overDefaults(defaults, values *yaml.Node) *yaml.Node {
	removeNulled(defaults, values)
	return merge(defaults, values)
}

func removeNulled(defaults, values *yaml.Node) {
	for i := len(defaults.Content) - 2; i >= 0 && defaults.Kind == yaml.MappingNode; i -= 2 {
		key := defaults.Content[i].Value
		if value := lookup(values, key); value != nil && value.ShortTag() == "!!null" {
			take(defaults, key)
			take(values, key)
		} else if value != nil {
			removeNulled(defaults.Content[i+1], value)
		}
	}
}

// setStep matches one step of a name such as driver.env[0].name, in which a backslash keeps a dot.
var setStep = regexp.MustCompile(`\[\d{1,3}\]|(\\.|[^.[\\])+`)

// override returns values with one more set, as by Helm's --set. Messages place it at from, under its own name.
func override(values *yaml.Node, name, text string, isText bool, from field) *yaml.Node {
	var walk func(node *yaml.Node, at field, steps []string) *yaml.Node
	walk = func(node *yaml.Node, at field, steps []string) *yaml.Node {
		if len(steps) == 0 {
			return at.setValue(text, isText)
		}
		next := at
		if index, err := strconv.Atoi(strings.Trim(steps[0], "[]")); err == nil && steps[0][0] == '[' {
			if node == nil || node.Kind != yaml.SequenceNode {
				node = at.newNode(yaml.SequenceNode, "")
			}
			for len(node.Content) <= index {
				node.Content = append(node.Content, at.newNode(yaml.ScalarNode, "null"))
			}
			next.path += steps[0]
			node.Content[index] = walk(node.Content[index], next, steps[1:])
			return node
		}
		if node == nil || node.Kind != yaml.MappingNode {
			node = at.newNode(yaml.MappingNode, "")
		}
		key := strings.ReplaceAll(steps[0], `\`, "")
		next.path = strings.TrimPrefix(at.path+"."+key, ".")
		put(node, key, walk(lookup(node, key), next, steps[1:]))
		return node
	}
	steps := setStep.FindAllString(name, maxSteps)
	if len(steps) == 0 || steps[0][0] == '[' {
		from.refuse("must name a value, such as driver.version")
		return values
	}
	from.path = ""
	return walk(values, from, steps)
}

// maxSteps bounds the depth of a value that is set by its name.
const maxSteps = 32

// setValue returns what --set makes of a text: a boolean, a null, a list such as {a,b}, or else the text.
func (f field) setValue(text string, isText bool) *yaml.Node {
	if items, isList := strings.CutPrefix(text, "{"); isList && strings.HasSuffix(items, "}") && !variable.MatchString(text) {
		list := f.newNode(yaml.SequenceNode, "")
		for item := range strings.FieldsFuncSeq(strings.TrimSuffix(items, "}"), func(r rune) bool { return r == ',' }) {
			list.Content = append(list.Content, f.setValue(item, isText))
		}
		return list
	}
	node := f.newNode(yaml.ScalarNode, text)
	if isText || !slices.Contains([]string{"true", "false", "null"}, strings.ToLower(text)) {
		node.Tag, node.Style = "!!str", yaml.DoubleQuotedStyle
	}
	return node
}
