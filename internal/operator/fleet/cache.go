package fleet

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/checks"
)

// NodeNameField selects pods and ResourceSlices by their node, in the cache and in the API server.
const NodeNameField = "spec.nodeName"

// Cache shapes the manager's cache. That keeps only what the controllers read, and no pods but the
// agents in the namespace. A cached object is therefore incomplete, and must never be written back whole.
type Cache struct {
	// Options are for the manager.
	Options cache.Options

	api rest.Interface
	// agents and slices are their informers' own stores. Each reconcile of a node reads both.
	agents, slices toolscache.Indexer
	// deviceNodes is that informer's store, whose index lists the Offers.
	deviceNodes toolscache.Indexer
}

// NewCache returns the cache of an operator in a namespace.
func NewCache(config *rest.Config, namespace string) (*Cache, error) {
	agents, err := labels.Parse(checks.AgentSelector)
	if err != nil {
		return nil, fmt.Errorf("parsing the agents' selector: %w", err)
	}
	config = rest.CopyConfig(config)
	config.APIPath, config.GroupVersion, config.NegotiatedSerializer = "/apis", &v1alpha1.GroupVersion, scheme.Codecs.WithoutConversion()
	c := &Cache{}
	c.Options = cache.Options{
		NewInformer:                  c.newInformer,
		DefaultTransform:             new(sharer).transform,
		DefaultUnsafeDisableDeepCopy: new(true),
		ByObject: map[client.Object]cache.ByObject{
			&corev1.Pod{}:               {Namespaces: map[string]cache.Config{namespace: {}}, Label: agents},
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
		store, indexers[offersField], indexers[poolsField] = &c.deviceNodes, offersOf, poolsOf
	case *corev1.Pod:
		store, indexers[NodeNameField] = &c.agents, byNode
	case *resourcev1.ResourceSlice:
		store, indexers[NodeNameField] = &c.slices, byNode
	}
	informer := toolscache.NewSharedIndexInformer(source, kind, resync, indexers)
	*store = informer.GetIndexer()
	return informer
}

func byNode(object any) ([]string, error) { return []string{nodeOf(object.(client.Object))}, nil }

// onNode returns a node's objects in one of the two stores.
func onNode[T any](store toolscache.Indexer, node string) []T {
	found, _ := store.ByIndex(NodeNameField, node) // The index exists.
	objects := make([]T, len(found))
	for i, object := range found {
		objects[i] = *object.(*T)
	}
	return objects
}

// View returns a view of the cache of a manager that has these Options, and has yet to start.
func (c *Cache) View(ctx context.Context, mgr manager.Manager) (*View, error) {
	_, agentsErr := mgr.GetCache().GetInformer(ctx, &corev1.Pod{})
	_, slicesErr := mgr.GetCache().GetInformer(ctx, &resourcev1.ResourceSlice{})
	indexErr := mgr.GetFieldIndexer().IndexField(ctx, &v1alpha1.DeviceNode{}, passthroughField, passthroughPools)
	return &View{reader: mgr.GetClient(), cache: c}, errors.Join(agentsErr, slicesErr, indexErr)
}

func nodeOf(object client.Object) string {
	if slice, ok := object.(*resourcev1.ResourceSlice); ok {
		return ptr.Deref(slice.Spec.NodeName, "")
	}
	return object.(*corev1.Pod).Spec.NodeName
}
