// Package reference writes the manual's generated pages: the API's and the commands'.
package reference

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"sigs.k8s.io/yaml"

	"riser.io/riser/charts"
)

const heading = `# API reference

<!-- Generated from api/ by "make generate". -->

Every field of riser.io/v1alpha1. A field in **bold** is required wherever its parent is set.
`

// Write describes every kind, as Markdown.
func Write(w io.Writer) error {
	p := page{seen: map[string]string{}}
	p.WriteString(heading)
	for _, plural := range []string{"devicepolicies", "devicenetworks", "vmnodepools", "devicenodes"} {
		var crd apiextensionsv1.CustomResourceDefinition
		text, err := charts.CRDs.ReadFile("riser/crds/riser.io_" + plural + ".yaml")
		if err = errors.Join(err, yaml.Unmarshal(text, &crd)); err != nil {
			return fmt.Errorf("reading the CRD of %s: %w", plural, err)
		}
		schema := crd.Spec.Versions[0].Schema.OpenAPIV3Schema
		p.kind = crd.Spec.Names.Kind
		fmt.Fprintf(&p, "\n## %s\n\n%s\n\n| Field | Type | Default | Meaning |\n|---|---|---|---|\n", p.kind, cell(schema.Description))
		p.fields("spec", schema.Properties["spec"])
		p.fields("status", schema.Properties["status"])
	}
	if len(p.undescribed) > 0 {
		return fmt.Errorf("these fields need a comment in api/: %s", strings.Join(p.undescribed, ", "))
	}
	_, err := io.WriteString(w, p.String())
	return err
}

type page struct {
	strings.Builder
	kind string
	// seen says where each set of fields was first described.
	seen        map[string]string
	undescribed []string
}

func (p *page) fields(parent string, schema apiextensionsv1.JSONSchemaProps) {
	for _, name := range slices.Sorted(maps.Keys(schema.Properties)) {
		field, path := schema.Properties[name], parent+"."+name
		shown, meaning, value := "`"+path+"`", cell(field.Description), ""
		if meaning == "" {
			p.undescribed = append(p.undescribed, path)
		}
		if slices.Contains(schema.Required, name) {
			shown = "**" + shown + "**"
		}
		if field.Default != nil && field.Type != "object" {
			value = "`" + string(field.Default.Raw) + "`"
		}
		inner := field
		if field.Items != nil {
			inner, path = *field.Items.Schema, path+"[]"
		}
		shape, _ := json.Marshal(inner.Properties) // It was JSON a moment ago.
		// A null is kept only for a rule to refuse it, so it makes no other shape.
		shape = bytes.ReplaceAll(shape, []byte(`,"nullable":true`), nil)
		first, repeated := p.seen[string(shape)]
		if repeated && len(inner.Properties) > 0 {
			meaning += " Its fields are those of " + first + "."
		}
		fmt.Fprintf(p, "| %s | %s | %s | %s |\n", shown, typeOf(field), value, meaning)
		if !repeated && name != "conditions" {
			p.seen[string(shape)] = p.kind + "'s `" + path + "`"
			p.fields(path, inner)
		}
	}
}

func typeOf(schema apiextensionsv1.JSONSchemaProps) string {
	var values []string
	for _, value := range schema.Enum {
		values = append(values, "`"+strings.Trim(string(value.Raw), `"`)+"`")
	}
	switch {
	case values != nil:
		return strings.Join(values, ", ")
	case schema.Items != nil:
		return "list of " + typeOf(*schema.Items.Schema)
	case schema.AdditionalProperties != nil && schema.AdditionalProperties.Schema != nil:
		return "map of " + typeOf(*schema.AdditionalProperties.Schema)
	case schema.XIntOrString:
		return "integer or string"
	case schema.Minimum != nil && schema.Maximum != nil && *schema.Maximum < math.MaxInt32:
		return fmt.Sprintf("%.0f to %.0f", *schema.Minimum, *schema.Maximum)
	default:
		return cmp.Or(schema.Type, "any")
	}
}

func cell(text string) string {
	return strings.NewReplacer("|", `\|`, "<", "&lt;", "*", `\*`).Replace(strings.Join(strings.Fields(text), " "))
}
