package kmm_test

import (
	"context"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/driver/kmm"
	"riser.io/riser/internal/operator/driver/variant"
	"riser.io/riser/internal/operator/foreign"
)

// testCluster is one namespace, in which the test plays KMM.
type testCluster struct {
	client.Client
	t         *testing.T
	namespace string
	// kinds are those that this version of KMM has.
	kinds []string
}

func newCluster(t *testing.T, kinds ...string) *testCluster {
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "riser-"}}
	require.NoError(t, apiServer.Create(t.Context(), namespace))
	return &testCluster{apiServer, t, namespace.Name, kinds}
}

func (c *testCluster) Served(_ context.Context, kind schema.GroupVersionKind) (bool, error) {
	return slices.Contains(c.kinds, kind.Kind), nil
}

func (*testCluster) Interrupted(context.Context, string, map[string]string) (bool, error) {
	return false, nil
}

func (c *testCluster) ensure(host v1alpha1.HostStatus, fields string) variant.Progress {
	installer := kmm.NewInstaller(c, c, c, c.namespace)
	v, err := installer.Variant(parse(c.t, fields), host)
	require.NoError(c.t, err)
	progress, err := installer.Ensure(c.t.Context(), v)
	require.NoError(c.t, err)
	return progress
}

// modules leaves out those that only wait for the garbage collector.
func (c *testCluster) modules() (modules []*kmm.Module) {
	var list unstructured.UnstructuredList
	list.SetGroupVersionKind(kmm.GVK(kmm.KindModule + "List"))
	require.NoError(c.t, c.List(c.t.Context(), &list, client.InNamespace(c.namespace)))
	for i := range list.Items {
		module, err := foreign.Decode[kmm.Module](&list.Items[i])
		require.NoError(c.t, err)
		if module.DeletionTimestamp == nil {
			modules = append(modules, &module)
		}
	}
	return modules
}

// report says how a Module's image stands, as KMM 2.6 does.
func (c *testCluster) report(module *kmm.Module, state string) *unstructured.Unstructured {
	images := foreign.Object(kmm.GVK(kmm.KindImages), keyOf(module))
	images.SetOwnerReferences([]metav1.OwnerReference{*metav1.NewControllerRef(module, kmm.GVK(kmm.KindModule))})
	images.Object["spec"] = map[string]any{"tolerations": []any{map[string]any{"operator": "Exists"}}}
	images.Object["status"] = map[string]any{"imagesStates": []any{map[string]any{"image": module.Mapping().ContainerImage, "status": state}}}
	require.NoError(c.t, c.Create(c.t.Context(), images))
	return images
}

func keyOf(module *kmm.Module) client.ObjectKey {
	return client.ObjectKey{Namespace: module.Namespace, Name: module.Name}
}

func TestAnOldKMMGetsNoModule(t *testing.T) {
	for _, fields := range []string{"", "precompiled: true"} {
		c := newCluster(t, kmm.KindModule)
		progress := c.ensure(ubuntu, fields)
		require.Empty(t, c.modules(), fields)
		require.True(t, progress.Failed)
		require.Contains(t, progress.Message, "KMM 2.4")
	}
}

func TestOnlyAModuleWithoutAnImageIsDeletedForNewInputs(t *testing.T) {
	for state, stays := range map[string]bool{"": false, kmm.ImageExists: true, kmm.ImageNeedsBuilding: false, kmm.ImageDoesNotExist: false} {
		c := newCluster(t, kmm.KindModule, kmm.KindImages)
		c.ensure(rhcos, "")
		c.report(c.modules()[0], state)
		c.ensure(rhcos, "")
		require.Len(t, c.modules(), 1, "the same inputs would only fail again")
		require.False(t, c.ensure(rhcos, "build: {mirror: 'https://mirror.example'}").Failed, state)
		require.Equal(t, stays, len(c.modules()) == 1, state)
	}
}

func TestAModuleThatANodeHasLoadedIsNeverDeletedForNewInputs(t *testing.T) {
	c := newCluster(t, kmm.KindModule, kmm.KindImages)
	c.ensure(rhcos, "")
	c.report(c.modules()[0], kmm.ImageNeedsBuilding)
	module := foreign.Object(kmm.GVK(kmm.KindModule), keyOf(c.modules()[0]))
	require.NoError(t, c.Get(t.Context(), client.ObjectKeyFromObject(module), module))
	require.NoError(t, unstructured.SetNestedField(module.Object, int64(1), "status", "moduleLoader", "desiredNumber"))
	require.NoError(t, c.Update(t.Context(), module))
	c.ensure(rhcos, "build: {mirror: 'https://mirror.example'}")
	require.Len(t, c.modules(), 1)
}

func TestAModuleIsMadeAnewOnlyOnceTheRecordOfItsFailureHasGone(t *testing.T) {
	c := newCluster(t, kmm.KindModule, kmm.KindImages)
	c.ensure(ubuntu, "")
	images := c.report(c.modules()[0], kmm.ImageDoesNotExist)
	require.NoError(t, c.Delete(t.Context(), foreign.Object(kmm.GVK(kmm.KindModule), keyOf(c.modules()[0]))))
	require.False(t, c.ensure(ubuntu, "").Failed)
	require.Empty(t, c.modules())
	require.NoError(t, c.Delete(t.Context(), images))
	c.ensure(ubuntu, "")
	require.Len(t, c.modules(), 1)
}

func TestABuildLeavesTheModulesNodesIfKMMGivesItNoTolerations(t *testing.T) {
	c := newCluster(t, kmm.KindModule, kmm.KindImages)
	c.ensure(ubuntu, "")
	images := c.report(c.modules()[0], kmm.ImageNeedsBuilding)
	c.ensure(ubuntu, "")
	require.Equal(t, c.modules()[0].Spec.Selector, c.modules()[0].Mapping().Build.Selector)

	delete(images.Object, "spec")
	require.NoError(t, c.Update(t.Context(), images))
	c.ensure(ubuntu, "")
	require.Equal(t, anyAMD64, c.modules()[0].Mapping().Build.Selector)
}

func TestABuildOnRHCOSThatHasNoDriverToolkitHasFailed(t *testing.T) {
	c := newCluster(t, kmm.KindModule, kmm.KindImages)
	c.ensure(rhcos, "")
	c.report(c.modules()[0], kmm.ImageNeedsBuilding)
	progress := c.ensure(rhcos, "")
	require.True(t, progress.Failed)
	require.Contains(t, progress.Message, "driver-toolkit")
}
