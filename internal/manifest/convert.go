package manifest

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
)

// converter turns one document into JSON's types by following a schema. The converter reports what
// only the text can explain, such as a missing quote, and leaves those values out.
type converter struct {
	file     string
	mistakes *FileErrors

	// places says where each field came from, by its path.
	places map[string]place
	// explained holds the paths that have a mistake already, and need no second message.
	explained map[string]bool
}

// place is a field of the document.
type place struct {
	line int
	node *yaml.Node
	// schema describes the field, and doc is the description of the field or of its list.
	schema *schema.Structural
	doc    string
}

func (c *converter) refuse(path, format string, args ...any) {
	c.mistakes.add(Position{c.file, c.places[path].line}, path, format, args...)
	c.explained[path] = true
}

// convert returns the value at p, or nil if the value is to be left out.
func (c *converter) convert(path string, p place) any {
	c.places[path] = p
	switch p.schema.Type {
	case "object":
		return c.object(path, p)
	case "array":
		return c.list(path, p)
	}
	if p.node.Kind != yaml.ScalarNode {
		c.refuse(path, "must be a single value, not %s", describe(p.node))
		return nil
	}
	read := asString
	switch {
	case p.schema.XIntOrString:
		read = asIntOrString
	case p.schema.Type == "integer":
		read = asInteger
	case p.schema.Type == "boolean":
		read = asBoolean
	}
	value, problem := read(p.node)
	if problem != "" {
		c.refuse(path, "%s", problem)
	}
	return value
}

func (c *converter) object(path string, p place) any {
	if p.node.Kind != yaml.MappingNode {
		c.refuse(path, `must be fields of the form "name: value", not %s`, describe(p.node))
		return nil
	}
	object := map[string]any{}
	for key, node := range fields(p.node) {
		fieldPath := child(path, key.Value)
		s, known := p.schema.Properties[key.Value]
		if free := p.schema.AdditionalProperties; free != nil {
			s = *free.Structural
		} else if !known && p.schema.XPreserveUnknownFields {
			continue // a CNI plugin's own
		} else if !known {
			c.mistakes.add(Position{c.file, key.Line}, fieldPath, "unknown field; %s", c.suggest(path, key.Value))
			continue
		}
		field := place{line: key.Line, node: node, schema: &s, doc: s.Description}
		c.places[fieldPath] = field
		switch {
		case s.XPreserveUnknownFields && s.Type == "": // the cluster's to write
		case isNull(node) && !known:
			c.refuse(fieldPath, `has no value; give one, or "" for an empty one`)
		case isNull(node) && needsItems(&s):
			c.refuseEmptyList(fieldPath, p.schema, key.Value)
		case isNull(node) && s.Nullable:
			// The CRD keeps such a null only to refuse it, as the policy would select more than was meant.
			c.refuse(fieldPath, "has no value; fill it in or remove it")
		case node.Kind == yaml.SequenceNode && len(node.Content) == 0 && needsItems(&s):
			c.refuseEmptyList(fieldPath, p.schema, key.Value)
		case !isNull(node):
			if value := c.convert(fieldPath, field); value != nil {
				object[key.Value] = value
			}
		}
	}
	return object
}

func (c *converter) refuseEmptyList(path string, parent *schema.Structural, name string) {
	if slices.Contains(limits(parent).Required, name) {
		c.refuse(path, "the list is empty; add at least one entry")
	} else {
		c.refuse(path, "the list is empty; add at least one entry, or remove the field")
	}
}

func (c *converter) list(path string, p place) any {
	if p.node.Kind != yaml.SequenceNode {
		fix := `start each entry with "- "`
		if p.node.Kind == yaml.ScalarNode && p.schema.Items.Type == "string" {
			fix = "write [" + describe(p.node) + "]"
		}
		c.refuse(path, "must be a list, not %s; %s", describe(p.node), fix)
		return nil
	}
	nodes := p.node.Content
	if most := limits(p.schema).MaxItems; most != nil && int64(len(nodes)) > *most {
		c.refuse(path, "has %d entries, past the limit of %d; remove some, or move them to another policy", len(nodes), *most)
		return nil
	}
	list := make([]any, len(nodes))
	for i, node := range nodes {
		entry := place{line: node.Line, node: node, schema: p.schema.Items, doc: p.doc}
		if isNull(node) {
			c.places[item(path, i)] = entry
			c.refuse(item(path, i), "the entry is empty; fill it in or remove it")
			continue
		}
		list[i] = c.convert(item(path, i), entry)
	}
	return list
}

// suggest guesses what was meant by a field that the object at path cannot have: a misspelt
// name, or the right one at the wrong indentation.
func (c *converter) suggest(path, name string) string {
	properties := c.places[path].schema.Properties
	names := slices.Sorted(maps.Keys(properties))
	for _, sibling := range names {
		if _, ok := properties[sibling].Properties[name]; ok && !properties[sibling].XPreserveUnknownFields {
			c.explained[child(child(path, sibling), name)] = true
			return "indent it under " + sibling
		}
	}
	if meant := Closest(name, names...); meant != "" {
		if isNull(lookup(c.places[path].node, meant)) {
			c.explained[child(path, meant)] = true
		}
		return "did you mean " + meant + "?"
	}
	if outer := parent(path); path != "" {
		if _, ok := c.places[outer].schema.Properties[name]; ok {
			return fmt.Sprintf("it belongs beside %s, not under it", strings.TrimPrefix(path, outer+"."))
		}
	}
	return "the fields here are " + strings.Join(names, ", ")
}

// parent returns the path of the object or list that holds the field at path.
func parent(path string) string { return path[:max(strings.LastIndexAny(path, ".["), 0)] }

func limits(s *schema.Structural) *schema.ValueValidation {
	return cmp.Or(s.ValueValidation, &schema.ValueValidation{})
}

func needsItems(s *schema.Structural) bool {
	least := limits(s).MinItems
	return least != nil && *least > 0
}
