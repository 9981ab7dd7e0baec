package manifest

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// report adds a validator's error, unless it follows from a mistake that is known already.
func (c *converter) report(err *field.Error, message func(*field.Error, place) string) {
	for path := err.Field; ; path = parent(path) {
		if c.explained[path] {
			return
		}
		if path == "" {
			break
		}
	}
	// An absent field is reported at the nearest enclosing field.
	path := err.Field
	for c.places[path].node == nil {
		path = parent(path)
	}
	c.mistakes.add(Position{c.file, c.places[path].line}, err.Field, "%s", message(err, c.places[path]))
}

// explainOpenAPI words an error for someone who has the file in front of them, not the schema.
func explainOpenAPI(err *field.Error, p place) string {
	bounds := limits(p.schema)
	switch {
	case err.Type == field.ErrorTypeRequired:
		missing := p.schema.Properties[strings.TrimPrefix(err.Field, parent(err.Field)+".")]
		if choices := enum(&missing); len(choices) > 0 {
			return "missing; set it to one of " + strings.Join(choices, ", ")
		}
		return strings.TrimSuffix("missing; add it. "+oneLine(missing.Description), " ")
	case err.Type == field.ErrorTypeNotSupported:
		if meant := Closest(p.node.Value, enum(p.schema)...); meant != "" {
			return fmt.Sprintf("%s is not allowed; did you mean %s?", describe(p.node), meant)
		}
		return fmt.Sprintf("%s is not allowed; use one of %s", describe(p.node), strings.Join(enum(p.schema), ", "))
	case err.Type == field.ErrorTypeTooLong && bounds.MaxLength != nil:
		return fmt.Sprintf("%s is longer than the limit of %d characters. %s", describe(p.node), *bounds.MaxLength, oneLine(p.doc))
	case bounds.MinProperties != nil && len(p.node.Content) == 0:
		return "is empty; set at least one of " + strings.Join(slices.Sorted(maps.Keys(p.schema.Properties)), ", ")
	case bounds.Minimum != nil && bounds.Maximum != nil:
		return fmt.Sprintf("%s is out of range; use a number from %.0f to %.0f", p.node.Value, *bounds.Minimum, *bounds.Maximum)
	case bounds.Pattern != "" || bounds.MinLength != nil:
		return fmt.Sprintf("%s is not valid. %s", describe(p.node), oneLine(p.doc))
	default:
		return err.ErrorBody()
	}
}

// explainRule passes on a CEL rule's message, which is written for users.
func explainRule(err *field.Error, _ place) string { return err.Detail }

// explainNative words an error of Kubernetes' own checks, on names, labels and selectors.
func explainNative(err *field.Error, _ place) string {
	if err.Type == field.ErrorTypeRequired {
		return "missing; add it"
	}
	detail, _, _ := strings.Cut(err.Detail, " (e.g. ") // a regular expression follows
	if value, ok := err.BadValue.(string); ok && value != "" {
		return fmt.Sprintf("%q is not valid: %s", excerpt(value), detail)
	}
	return detail
}

// unevaluated reports whether a CEL rule could not be run, as when a field that it reads is missing.
func unevaluated(err *field.Error) bool {
	return strings.Contains(err.Detail, "evaluating rule") || strings.Contains(err.Detail, "for rule") ||
		err.Type == field.ErrorTypeInternal
}

func enum(s *schema.Structural) []string {
	var choices []string
	for _, choice := range limits(s).Enum {
		choices = append(choices, fmt.Sprint(choice.Object))
	}
	return choices
}

func oneLine(text string) string { return strings.Join(strings.Fields(text), " ") }
