package convert

import (
	"encoding/json"
	"slices"
	"strings"

	"riser.io/riser/internal/manifest"
)

// Draft is an import before its validation, which takes most of an import's time.
type Draft struct {
	Objects string
	Notes   []Note
	Refused bool

	documents []manifest.Document
	sought    map[place][]string
}

// NewDraft converts documents.
func NewDraft(documents []manifest.Document, options Options) Draft {
	im := newImporter(documents, options)
	im.convert()
	objects, _ := json.Marshal(im.outputs) // An output that cannot be encoded shows as a change.
	return Draft{Objects: string(objects), Notes: im.notes, Refused: len(im.mistakes) > 0, documents: documents, sought: im.sought}
}

// Sought returns the paths of the settings that the import has looked for and not found, in one document or in any embedded text.
func (d Draft) Sought(document int) (paths []string) {
	for at, keys := range d.sought {
		startsLater := func(doc manifest.Document) bool { return doc.Root.Line > at.line }
		within := !startsLater(d.documents[document]) && !slices.ContainsFunc(d.documents[document+1:], func(doc manifest.Document) bool { return !startsLater(doc) })
		if at.file == d.documents[document].File && !within {
			continue
		}
		for _, key := range keys {
			paths = append(paths, strings.TrimPrefix(at.path+"."+key, "."))
		}
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

// Kinds returns the kinds of operators and of GitOps tools that Import reads.
func Kinds() (kinds []string) {
	for _, kind := range slices.Concat(operatorKinds(), deployerKinds()) {
		kinds = append(kinds, kind.Kind)
	}
	return kinds
}
