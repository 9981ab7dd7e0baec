package manifest

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Document is one Kubernetes object in a user's file.
type Document struct {
	File                   string
	APIVersion, Kind, Name string
	// Root is the object's mapping, which holds no alias, no merge key and no key twice.
	// A node has an Anchor only if an alias referred to it.
	Root *yaml.Node
}

// Position is where the field at a path of keys is, or would have to be.
func (d Document) Position(path ...string) Position {
	return Position{File: d.File, Line: lookup(d.Root, path...).Line}
}

// Boolean returns a scalar's value as kubectl reads it, if that is a boolean.
func Boolean(node *yaml.Node) (value, ok bool) {
	value, ok = resolve(node).(bool)
	return value, ok
}

func (r *reader) decode(file string, data []byte) {
	roots, mistake := parse(file, data)
	if mistake != nil {
		r.mistakes = append(r.mistakes, *mistake)
	}
	e := expander{file: file, sizes: map[*yaml.Node]int{}}
	for _, root := range roots {
		if _, mistake := e.expand(root, "", 0); mistake != nil {
			r.mistakes = append(r.mistakes, *mistake)
			return
		}
		objects := []*yaml.Node{root}
		if root.Kind == yaml.SequenceNode {
			objects = root.Content
		}
		for _, object := range objects {
			r.object(Document{File: file, Root: object})
		}
	}
}

// object adds a document, or the items of a list. An object without a type gets the type in doc.
func (r *reader) object(doc Document) {
	if isNull(doc.Root) {
		return
	}
	if doc.Root.Kind != yaml.MappingNode {
		r.mistakes.add(doc.Position(), "", "found %s in place of an object with apiVersion and kind", describe(doc.Root))
		return
	}
	untyped := doc.Kind+lookup(doc.Root, "kind").Value+lookup(doc.Root, "apiVersion").Value == ""
	// Helm's Chart.yaml has an apiVersion and no kind, and kustomize lets either be left out.
	mayLackType := slices.Contains([]string{"Chart.yaml", "kustomization.yaml", "kustomization.yml"}, filepath.Base(doc.File))
	if r.bare && (untyped || mayLackType) {
		r.documents = append(r.documents, doc)
		return
	}
	doc.APIVersion = r.typeField(doc, "apiVersion", doc.APIVersion)
	doc.Kind = r.typeField(doc, "kind", doc.Kind)
	doc.Name = lookup(doc.Root, "metadata", "name").Value
	if doc.APIVersion == "" || doc.Kind == "" {
		return
	}

	itemKind, isList := strings.CutSuffix(doc.Kind, "List")
	mayHoldPolicies := itemKind == "" || itemKind == policyKind
	switch items := lookup(doc.Root, "items"); {
	case isList && items.Kind == yaml.SequenceNode:
		for _, root := range items.Content {
			// The items of a typed list may leave their type out.
			next := Document{File: doc.File, Root: root}
			if itemKind != "" {
				next.APIVersion, next.Kind = doc.APIVersion, itemKind
			}
			r.object(next)
		}
	case isList && mayHoldPolicies:
		r.mistakes.add(doc.Position("items"), "items", "a %s must have its objects in a list named items", doc.Kind)
	default:
		r.documents = append(r.documents, doc)
	}
}

// typeField returns apiVersion or kind, and reports it if it is missing.
func (r *reader) typeField(doc Document, name, assumed string) string {
	if value := cmp.Or(lookup(doc.Root, name).Value, assumed); value != "" {
		return value
	}
	for key := range fields(doc.Root) {
		if key.Value != name && Closest(key.Value, name) != "" {
			r.mistakes.add(Position{doc.File, key.Line}, key.Value, "unknown field; did you mean %s?", name)
			return ""
		}
	}
	r.mistakes.add(doc.Position(name), name, "missing; every object needs apiVersion and kind, such as %s and %s", apiVersion(), policyKind)
	return ""
}
