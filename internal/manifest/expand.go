package manifest

import (
	"cmp"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

const (
	// maxDepth bounds the nesting of a document.
	maxDepth = 100
	// maxFields bounds one mapping, since the YAML library compares each of its keys with every other.
	maxFields = 1000
)

// expander rewrites one file's trees so that they hold no alias, no merge key and no key twice.
// An alias comes to share its anchor's node, so the work is linear whatever the aliases amount to.
// The YAML library's own limit counts nodes and not bytes, so it would let a long text be repeated.
type expander struct {
	file string
	// sizes has the expanded size of each anchor that is complete, roughly in bytes.
	sizes map[*yaml.Node]int
	// repeated is the sum of the sizes of all aliases.
	repeated int
}

// expand rewrites node in place, and returns its size. After a mistake the tree is of no use.
func (e *expander) expand(node *yaml.Node, path string, depth int) (int, *Mistake) {
	if depth > maxDepth {
		return 0, e.mistake(node.Line, path, "nested deeper than the limit of %d levels", maxDepth)
	}
	if node.Kind == yaml.AliasNode {
		size, complete := e.sizes[node.Alias]
		if !complete {
			return 0, e.mistake(node.Line, path, "the alias *%s is inside its own anchor; write the value out", excerpt(node.Value))
		}
		if e.repeated += size; e.repeated > MaxFileSize {
			return 0, e.mistake(node.Line, path, "the aliases up to here repeat more than the limit of %d MiB a file; use fewer", MaxFileSize>>20)
		}
		anchored, name := node.Alias, node.Value
		*node = *anchored
		node.Anchor, anchored.Anchor = "", name
		return size, nil
	}

	size := len(node.Value) + len(", ")
	for i, content := range node.Content {
		contentPath := path
		if node.Kind == yaml.SequenceNode {
			contentPath = item(path, i)
		} else if i%2 == 1 {
			contentPath = child(path, node.Content[i-1].Value)
		}
		contentSize, mistake := e.expand(content, contentPath, depth+1)
		if mistake != nil {
			return 0, mistake
		}
		size += contentSize
	}
	if node.Kind == yaml.MappingNode {
		if mistake := e.flatten(node, path); mistake != nil {
			return 0, mistake
		}
	}
	if node.Anchor != "" {
		e.sizes[node], node.Anchor = size, "" // The first alias puts the anchor back.
	}
	return size, nil
}

// flatten has the YAML library check a mapping's keys and resolve its merges. The mapping's own
// fields keep their order and their lines, and the merged fields follow.
func (e *expander) flatten(mapping *yaml.Node, path string) *Mistake {
	var all map[string]yaml.Node
	if len(mapping.Content) <= 2*maxFields {
		if err := mapping.Decode(&all); err != nil {
			line, cause := splitError(err)
			return e.mistake(cmp.Or(line, mapping.Line), path, "%s", explainKeys(cause, path))
		}
	}
	if max(len(mapping.Content)/2, len(all)) > maxFields {
		return e.mistake(mapping.Line, path, "has more than the limit of %d fields; split it", maxFields)
	}
	var content []*yaml.Node
	for key, value := range fields(mapping) {
		if key.Tag != "!!merge" {
			content = append(content, key, value)
			delete(all, key.Value)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(all)) {
		content = append(content, &yaml.Node{Kind: yaml.ScalarNode, Value: name, Line: all[name].Line}, new(all[name]))
	}
	mapping.Content = content
	return nil
}

// explainKeys adds the fix to what the YAML library finds wrong with the keys of the mapping at path.
func explainKeys(cause, path string) string {
	switch twice := strings.Contains(cause, "already defined"); {
	case twice && path == "":
		return cause + `; put a line "---" between two objects`
	case twice:
		return cause + "; remove one of the two"
	case strings.Contains(cause, "merge"):
		return "only fields can be merged with <<"
	default:
		return "a key must be text; if this is a template, render it first"
	}
}

func (e *expander) mistake(line int, path, format string, args ...any) *Mistake {
	return &Mistake{Position: Position{e.file, line}, Field: excerpt(path), Message: fmt.Sprintf(format, args...)}
}

// fields yields the keys and values of a mapping, and nothing for any other node.
func fields(node *yaml.Node) iter.Seq2[*yaml.Node, *yaml.Node] {
	return func(yield func(key, value *yaml.Node) bool) {
		for i := 0; node.Kind == yaml.MappingNode && i+1 < len(node.Content); i += 2 {
			if !yield(node.Content[i], node.Content[i+1]) {
				return
			}
		}
	}
}

// lookup returns the value at a path of keys. An absent value is a null, on the line
// of the last mapping of the path that exists.
func lookup(node *yaml.Node, path ...string) *yaml.Node {
	if len(path) == 0 {
		return node
	}
	for key, value := range fields(node) {
		if key.Value == path[0] {
			return lookup(value, path[1:]...)
		}
	}
	return &yaml.Node{Kind: yaml.ScalarNode, Line: node.Line}
}
