package convert

import (
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"riser.io/riser/internal/manifest"
)

var (
	templateAction = regexp.MustCompile(`\{\{.*?\}\}`)
	// actionMark matches the word that stands for an action while a template is parsed.
	actionMark = regexp.MustCompile(`riser-action-\d+-`)
)

// parseTemplate parses a text that may become YAML only once its actions, such as an unquoted {{name}}, are filled in.
// The actions stay in the values, where they count as variables.
func parseTemplate(name, text string) ([]manifest.Document, manifest.FileErrors) {
	documents, mistakes := manifest.ParseAny(name, text)
	if len(mistakes) == 0 || !templateAction.MatchString(text) {
		return documents, mistakes
	}
	actions := map[string]string{}
	marked, wrong := manifest.ParseAny(name, templateAction.ReplaceAllStringFunc(text, func(action string) string {
		mark := "riser-action-" + strconv.Itoa(len(actions)) + "-"
		actions[mark] = action
		return mark
	}))
	if len(wrong) > 0 {
		return nil, mistakes
	}
	var restore func(*yaml.Node)
	restore = func(node *yaml.Node) {
		node.Value = actionMark.ReplaceAllStringFunc(node.Value, func(mark string) string { return actions[mark] })
		for _, inner := range node.Content {
			restore(inner)
		}
	}
	for _, doc := range marked {
		restore(doc.Root)
	}
	return marked, nil
}

// isTemplate reports whether the field is a text with an action in it, in a place where some tool fills those in.
func (f field) isTemplate() bool {
	_, inValues := f.origins[f.node]
	filledIn := inValues || kindOf(f.doc) == argoSetKind
	return filledIn && f.present() && strings.Contains(f.node.Value, "{{")
}

// addText adds the values that a field holds as text. A template whose actions decide its very shape is out of reach.
func (r *release) addText(values field) {
	if _, mistakes := parseTemplate(values.file, values.text()); len(mistakes) > 0 && values.isTemplate() {
		r.miss(values, "this template")
	} else {
		r.add(values.embedded()...)
	}
}
