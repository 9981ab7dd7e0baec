// Package controlplanetest gives a test a bare API server, with no controller and no Riser.
package controlplanetest

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"riser.io/riser/internal/lab/controlplane"
)

// Start returns an administrator's client of an API server that runs until the test ends.
func Start(t *testing.T) client.Client {
	t.Helper()
	plane, err := controlplane.Start(t.Context(), controlplane.Options{Dir: t.TempDir()})
	require.NoError(t, err)
	t.Cleanup(plane.Stop)
	objects, err := plane.ObjectClient()
	require.NoError(t, err)
	return objects
}

// Define adds a namespaced kind without a schema, and waits until it is served.
func Define(t *testing.T, objects client.Client, kind schema.GroupVersionKind, plural string) {
	t.Helper()
	definition := &unstructured.Unstructured{}
	require.NoError(t, yaml.Unmarshal(controlplane.AnyFields(kind, plural, "Namespaced"), definition))
	require.NoError(t, objects.Create(t.Context(), definition))
	var list unstructured.UnstructuredList
	list.SetGroupVersionKind(kind)
	require.Eventually(t, func() bool { return objects.List(t.Context(), &list) == nil }, time.Minute, 50*time.Millisecond)
}
