package manifest

import (
	"bytes"
	"cmp"
	"context"

	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"riser.io/riser/api/v1alpha1"
)

// Validate says what the API server would find wrong with a DevicePolicy, a DeviceNetwork or a VMNodePool.
func Validate(ctx context.Context, data []byte) FileErrors {
	var r reader
	r.stream("", bytes.NewReader(data))
	for _, doc := range r.documents {
		admit(ctx, doc, cmp.Or[metav1.Object](otherKind(doc), &v1alpha1.DevicePolicy{}), &r.mistakes)
	}
	return r.mistakes
}

// otherKind returns an empty object for a document of the kinds, besides DevicePolicy, that admins write.
func otherKind(doc Document) metav1.Object {
	switch {
	case doc.APIVersion != apiVersion():
		return nil
	case doc.Kind == "DeviceNetwork":
		return &v1alpha1.DeviceNetwork{}
	case doc.Kind == "VMNodePool":
		return &v1alpha1.VMNodePool{}
	default:
		return nil
	}
}

// admit does to doc what the API server would. The object in into is complete only if no mistake was added.
func admit(ctx context.Context, doc Document, into metav1.Object, mistakes *FileErrors) {
	schema := schemas[doc.Kind]()
	before := len(*mistakes)
	c := converter{file: doc.File, mistakes: mistakes, places: map[string]place{}, explained: map[string]bool{}}
	object, _ := c.convert("", place{line: doc.Root.Line, node: doc.Root, schema: schema.inFile()}).(map[string]any)
	object["apiVersion"], object["kind"] = apiVersion(), doc.Kind

	openAPI, rules := schema.admit(ctx, object)
	for _, err := range openAPI {
		c.report(err, explainOpenAPI)
		c.explained[err.Field] = true
	}
	malformed := len(*mistakes) > before
	for _, err := range rules {
		if !malformed || !unevaluated(err) {
			c.report(err, explainRule)
		}
	}
	for _, err := range rules {
		c.explained[err.Field] = true
	}

	delete(object, "status")
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object, into); err != nil {
		mistakes.add(doc.Position(), "", "cannot be decoded as a %s: %v", doc.Kind, err)
		return
	}
	// A namespace may be left to kubectl.
	native := apivalidation.ValidateObjectMetaAccessor(into, into.GetNamespace() != "", apivalidation.NameIsDNSSubdomain, field.NewPath("metadata"))
	if policy, ok := into.(*v1alpha1.DevicePolicy); ok {
		native = append(native, metavalidation.ValidateLabelSelector(policy.Spec.NodeSelector,
			metavalidation.LabelSelectorValidationOptions{}, field.NewPath("spec", "nodeSelector"))...)
	}
	for _, err := range native {
		c.report(err, explainNative)
	}
}
