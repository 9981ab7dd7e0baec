package controlplane

import (
	"fmt"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// AnyFields returns the YAML of a CRD without a schema.
func AnyFields(kind schema.GroupVersionKind, plural, scope string) []byte {
	return fmt.Appendf(nil, `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: %[4]s.%[1]s}
spec:
  group: %[1]s
  scope: %[5]s
  names: {kind: %[3]s, plural: %[4]s}
  versions:
  - {name: %[2]s, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
`, kind.Group, kind.Version, kind.Kind, plural, scope)
}
