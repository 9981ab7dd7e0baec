// Package cache keeps the operator's cache small and cheap to fill. The cache holds only the fields that the
// controllers read, and no pods but the agents'. A cached object is therefore incomplete, and shares
// memory with others: never change one, and never write one back whole.
package cache

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"
	ctrlcache "sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/checks"
)

const nodeIndex = "node"

// Cache configures the manager's cache, and reads its informers' stores directly.
type Cache struct {
	// Options are for the manager.
	Options ctrlcache.Options

	api rest.Interface
	// A store is nil until the manager has been asked for its informer.
	agents, slices, deviceNodes toolscache.Indexer
}

// New returns the cache of an operator in a namespace.
func New(config *rest.Config, namespace string) (c *Cache, err error) {
	config = rest.CopyConfig(config)
	config.APIPath, config.GroupVersion, config.NegotiatedSerializer = "/apis", &v1alpha1.GroupVersion, scheme.Codecs.WithoutConversion()
	c = &Cache{}
	c.Options = ctrlcache.Options{
		NewInformer:                  c.newInformer,
		DefaultTransform:             new(interner).transform,
		DefaultUnsafeDisableDeepCopy: new(true),
		ByObject: map[client.Object]ctrlcache.ByObject{
			&corev1.Pod{}:               {Namespaces: map[string]ctrlcache.Config{namespace: {}}, Label: checks.AgentLabels().AsSelector()},
			&resourcev1.ResourceSlice{}: {Field: fields.OneTermEqualSelector(resourcev1.ResourceSliceSelectorDriver, v1alpha1.DRADriver)},
		},
	}
	c.api, err = rest.RESTClientFor(config)
	return c, err
}

func (c *Cache) newInformer(source toolscache.ListerWatcher, kind runtime.Object, resync time.Duration, indexers toolscache.Indexers) toolscache.SharedIndexInformer {
	store := new(toolscache.Indexer)
	switch kind.(type) {
	case *v1alpha1.DeviceNode:
		source = &toolscache.ListWatch{ListWithContextFunc: toolscache.ToListerWithContext(source).ListWithContext, WatchFuncWithContext: c.watchDeviceNodes}
		store = &c.deviceNodes
	case *corev1.Pod:
		store, indexers[nodeIndex] = &c.agents, byNode
	case *resourcev1.ResourceSlice:
		store, indexers[nodeIndex] = &c.slices, byNode
	}
	informer := toolscache.NewSharedIndexInformer(source, kind, resync, indexers)
	*store = informer.GetIndexer()
	return informer
}

func byNode(object any) ([]string, error) { return []string{NodeOf(object.(client.Object))}, nil }

func onNode[T any](store toolscache.Indexer, node string) []T {
	found, _ := store.ByIndex(nodeIndex, node) // The index exists.
	objects := make([]T, len(found))
	for i, object := range found {
		objects[i] = *object.(*T)
	}
	return objects
}

// OnNode returns a node's agent pods, and its ResourceSlices of Riser's driver.
func (c *Cache) OnNode(node string) ([]corev1.Pod, []resourcev1.ResourceSlice) {
	return onNode[corev1.Pod](c.agents, node), onNode[resourcev1.ResourceSlice](c.slices, node)
}

// IndexKeys returns the distinct keys in an index of DeviceNodes, without reading any node.
func (c *Cache) IndexKeys(index string) []string { return c.deviceNodes.ListIndexFuncValues(index) }

// NodeOf returns the name of the node of a pod or a ResourceSlice.
func NodeOf(object client.Object) string {
	if slice, ok := object.(*resourcev1.ResourceSlice); ok {
		return ptr.Deref(slice.Spec.NodeName, "")
	}
	return object.(*corev1.Pod).Spec.NodeName
}
