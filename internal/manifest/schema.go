package manifest

import (
	"context"
	"maps"
	"sync"

	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/cel"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/defaulting"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	celconfig "k8s.io/apiserver/pkg/apis/cel"
	"sigs.k8s.io/yaml"

	"riser.io/riser/charts"
)

// crdSchema defaults and validates objects of one kind, with the API server's own code.
type crdSchema struct {
	structural *schema.Structural
	openAPI    validation.SchemaValidator
	rules      *cel.Validator
	namespaced bool
}

// schemas compiles each kind's schema when it is first needed.
var schemas = map[string]func() *crdSchema{
	policyKind:      sync.OnceValue(func() *crdSchema { return loadSchema("riser.io_devicepolicies.yaml") }),
	"DeviceNetwork": sync.OnceValue(func() *crdSchema { return loadSchema("riser.io_devicenetworks.yaml") }),
	"VMNodePool":    sync.OnceValue(func() *crdSchema { return loadSchema("riser.io_vmnodepools.yaml") }),
}

// loadSchema compiles one of the chart's CRDs. The CRDs are a part of the program, so only a bad build can fail here.
func loadSchema(file string) *crdSchema {
	data, err := charts.CRDs.ReadFile("riser/crds/" + file)
	utilruntime.Must(err)
	var crd apiextensionsv1.CustomResourceDefinition
	utilruntime.Must(yaml.Unmarshal(data, &crd))
	var props apiextensions.JSONSchemaProps
	utilruntime.Must(apiextensionsv1.Convert_v1_JSONSchemaProps_To_apiextensions_JSONSchemaProps(crd.Spec.Versions[0].Schema.OpenAPIV3Schema, &props, nil))
	structural, err := schema.NewStructural(&props)
	utilruntime.Must(err)
	openAPI, _, err := validation.NewSchemaValidator(&props)
	utilruntime.Must(err)
	return &crdSchema{
		structural: structural, openAPI: openAPI, rules: cel.NewValidator(structural, true, celconfig.PerCallLimit),
		namespaced: crd.Spec.Scope == apiextensionsv1.NamespaceScoped,
	}
}

// admit fills in an object's defaults, and returns what breaks OpenAPI and what breaks CEL rules.
func (s *crdSchema) admit(ctx context.Context, object map[string]any) (openAPI, rules field.ErrorList) {
	defaulting.Default(object, s.structural)
	rules, _ = s.rules.Validate(ctx, nil, s.structural, object, nil, celconfig.RuntimeCELCostBudget)
	return validation.ValidateCustomResource(nil, object, s.openAPI), rules
}

// inFile returns the shape of an object in a file. A CRD leaves metadata undescribed. What the
// cluster writes, which kubectl get prints, is marked as preserving unknown fields.
func (s *crdSchema) inFile() *schema.Structural {
	var (
		ignored = schema.Structural{Extensions: schema.Extensions{XPreserveUnknownFields: true}}
		text    = schema.Structural{Generic: schema.Generic{Type: "string"}}
		object  = schema.Generic{Type: "object"}
		textMap = schema.Structural{Generic: object, AdditionalProperties: &schema.StructuralOrBool{Structural: &text}}
	)
	metadata := map[string]schema.Structural{"name": text, "labels": textMap, "annotations": textMap}
	if s.namespaced {
		metadata["namespace"] = text
	}
	for name := range (metav1.ObjectMeta{}).SwaggerDoc() {
		if _, read := metadata[name]; !read && name != "" {
			metadata[name] = ignored
		}
	}
	shape := *s.structural
	shape.Properties = maps.Clone(shape.Properties)
	shape.Properties["metadata"] = schema.Structural{Generic: object, Properties: metadata}
	shape.Properties["status"] = ignored
	return &shape
}
