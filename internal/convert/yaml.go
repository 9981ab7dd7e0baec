package convert

import (
	"bytes"
	"regexp"
	"slices"

	"go.yaml.in/yaml/v3"
)

// YAML returns the objects as a stream of documents, with their fields in the API's own order.
func (r Result) YAML() ([]byte, error) {
	var text bytes.Buffer
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	encoder.CompactSeqIndent()
	for _, object := range r.Objects {
		var document yaml.Node
		if err := yaml.Unmarshal(object, &document); err != nil {
			return nil, err
		}
		restyle(&document)
		if err := encoder.Encode(&document); err != nil {
			return nil, err
		}
	}
	return text.Bytes(), nil
}

var (
	plainText = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9._/-]*$`)
	// keyword matches the words that some version of YAML reads as something other than text.
	keyword = regexp.MustCompile(`^(?i:y|n|yes|no|on|off|true|false|null)$`)
)

// restyle puts each list of plain values on one line, and quotes only what could be misread.
func restyle(node *yaml.Node) {
	isText := node.Kind == yaml.ScalarNode && node.ShortTag() == "!!str"
	isPlain := plainText.MatchString(node.Value) && !keyword.MatchString(node.Value)
	switch node.Style = 0; {
	case isText && !isPlain:
		node.Style = yaml.DoubleQuotedStyle
	case node.Kind == yaml.SequenceNode && !slices.ContainsFunc(node.Content, func(item *yaml.Node) bool { return item.Kind != yaml.ScalarNode }):
		node.Style = yaml.FlowStyle
	}
	for _, child := range node.Content {
		restyle(child)
	}
}
