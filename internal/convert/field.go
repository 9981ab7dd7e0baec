package convert

import (
	"encoding/json"
	"fmt"
	"iter"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/util/intstr"

	"riser.io/riser/internal/manifest"
)

// field is a place in a source, which may be absent. Reading a field marks it as dealt with, so that
// whatever no converter has asked for can be reported at the end.
type field struct {
	*source
	node *yaml.Node
	place
}

// place is where the user wrote a field.
type place struct {
	file, path string
	// line is the field's or, if the field is absent, the nearest enclosing field's.
	line int
	// defaultOf names the chart, if the field is one of its defaults.
	defaultOf string
}

// source is one document of another tool's.
type source struct {
	*importer
	doc manifest.Document
	// foldCase is true if the tool reads its keys in any case.
	foldCase bool
	// read holds the values that were dealt with whole, and entered the sets of fields that were looked into.
	read, entered map[*yaml.Node]bool
	// asked holds the known fields that were left empty.
	asked map[*yaml.Node]bool
}

func (s *source) root() field {
	return field{source: s, place: place{file: s.doc.File}}.child(s.doc.Root, "", s.doc.Root.Line)
}

// child returns a field within f. A value that was merged from several files keeps the place that it came from.
func (f field) child(node *yaml.Node, path string, line int) field {
	if origin, merged := f.origins[node]; merged {
		return field{f.source, node, origin}
	}
	if f.defaultOf != "" {
		line = f.line
	}
	return field{f.source, node, place{f.file, strings.TrimPrefix(path, "."), line, f.defaultOf}}
}

func (f field) present() bool { return f.node != nil && f.node.ShortTag() != "!!null" }

// get follows a path of keys with dots between them.
func (f field) get(path string) field {
	for key := range strings.SplitSeq(path, ".") {
		f = f.at(key)
	}
	return f
}

// at returns the field of one key, which may have dots in it.
func (f field) at(key string) field {
	next := f.child(nil, f.path+"."+key, f.line)
	for name, value := range f.entries() {
		inAnotherCase := f.foldCase && strings.EqualFold(name, key)
		if name == key || inAnotherCase {
			next, f.asked[value.node] = value, !value.present()
		}
	}
	if next.node == nil && !slices.Contains(f.sought[f.place], key) {
		f.sought[f.place] = append(f.sought[f.place], key)
	}
	return next
}

// entries yields a mapping's fields in their order.
func (f field) entries() iter.Seq2[string, field] {
	return func(yield func(string, field) bool) {
		if !f.is(yaml.MappingNode, "a set of fields") {
			return
		}
		f.entered[f.node] = true
		for i := 0; i+1 < len(f.node.Content); i += 2 {
			key := f.node.Content[i]
			if !yield(key.Value, f.child(f.node.Content[i+1], f.path+"."+key.Value, key.Line)) {
				return
			}
		}
	}
}

func (f field) items() (items []field) {
	if f.is(yaml.SequenceNode, "a list") {
		f.entered[f.node] = true
		for i, node := range f.node.Content {
			items = append(items, f.child(node, fmt.Sprintf("%s[%d]", f.path, i), node.Line))
		}
	}
	return items
}

// oneOrMany returns the items of a list, or else the field itself.
func (f field) oneOrMany() []field {
	if f.present() && f.node.Kind == yaml.SequenceNode {
		return f.items()
	}
	return []field{f}
}

// is reports whether the field is present, and of a kind. Another kind is a mistake in the input.
func (f field) is(kind yaml.Kind, what string) bool {
	if differs := f.present() && f.node.Kind != kind; differs && f.isTemplate() {
		f.lose(unknownVariable)
	} else if differs {
		f.refuse("must be %s", what)
	}
	return f.present() && f.node.Kind == kind
}

func (f field) text() string {
	if !f.is(yaml.ScalarNode, "a single value") {
		return ""
	}
	f.read[f.node] = true
	return f.node.Value
}

func (f field) texts() (texts []string) {
	for _, item := range f.items() {
		texts = append(texts, item.text())
	}
	return texts
}

func (f field) textMap() map[string]string {
	texts := map[string]string{}
	for key, value := range f.entries() {
		texts[key] = value.text()
	}
	return texts
}

// number returns nil if the field is absent.
func (f field) number() *int32 {
	text := f.text()
	n, err := strconv.ParseInt(text, 10, 32)
	if err != nil && text != "" && !f.unfilled() {
		f.refuse("must be a whole number")
	}
	if err != nil {
		return nil
	}
	return new(int32(n))
}

// positive returns nil for zero too, which these tools take for unset.
func (f field) positive() *int32 {
	if n := f.number(); n != nil && *n != 0 {
		return n
	}
	return nil
}

func (f field) flag(otherwise bool) bool {
	if f.text() == "" || f.unfilled() {
		return otherwise
	}
	// A chart prints a value into its objects without the quotes.
	_, inValues := f.origins[f.node]
	if inValues && slices.Contains([]string{"true", "false"}, f.node.Value) {
		return f.node.Value == "true"
	}
	value, ok := manifest.Boolean(f.node)
	if !ok {
		f.refuse("must be true or false")
	}
	return value
}

// variable matches what Flux, envsubst or a template fills in before a file is applied.
var variable = regexp.MustCompile(`\$\{\w[^}]*\}|\{\{.*?\}\}`)

// unfilled reports whether the field's text has a variable in it, and then loses the field.
func (f field) unfilled() bool {
	found := variable.MatchString(f.text())
	if found {
		f.lose(unknownVariable)
	}
	return found
}

// embedded opens the documents in a field whose text is a file of its own.
func (f field) embedded() (roots []field) {
	documents, mistakes := parseTemplate(fmt.Sprintf("%s (%s)", f.file, f.path), f.text())
	f.mistakes = append(f.mistakes, mistakes...)
	for _, doc := range documents {
		roots = append(roots, f.open(doc))
	}
	return roots
}

// choice returns the field's value, which must be absent or one of these.
func (f field) choice(values ...string) string {
	text := f.text()
	if f.unfilled() {
		return ""
	}
	if text != "" && !slices.Contains(values, text) {
		f.refuse("must be one of %s", strings.Join(values, ", "))
	}
	return text
}

// amount returns a number or a percentage, or nil.
func (f field) amount() *intstr.IntOrString {
	if text := f.text(); text != "" {
		return new(intstr.Parse(text))
	}
	return nil
}

// decode reads a string that holds JSON, with the text around it that makes it whole.
func (f field) decode(before, after string, into any) {
	if text := strings.TrimSpace(f.text()); text != "" {
		if err := json.Unmarshal(f.withoutSecrets([]byte(before+text+after)), into); err != nil {
			f.refuse("must hold JSON: %v", err)
		}
	}
}

// set reports whether the field says anything: whether it holds a value other than false, 0 and "".
func (f field) set() bool { return f.node != nil && saysAnything(f.node) }

func saysAnything(node *yaml.Node) bool {
	switch node.Kind {
	case yaml.MappingNode:
		for i := 1; i < len(node.Content); i += 2 {
			if saysAnything(node.Content[i]) {
				return true
			}
		}
		return false
	case yaml.SequenceNode:
		return len(node.Content) > 0
	default:
		value, isFlag := manifest.Boolean(node)
		isFalse := isFlag && !value
		return !isFalse && node.ShortTag() != "!!null" && !slices.Contains([]string{"", "0", "0s"}, node.Value)
	}
}
