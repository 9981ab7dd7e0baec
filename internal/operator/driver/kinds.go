package driver

import (
	"context"
	"fmt"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/internal/operator/driver/kmm"
	"riser.io/riser/internal/operator/foreign"
)

// optionalKinds caches kinds that a cluster may lack, for as long as their CRDs exist. The objects are
// read for every node, which is too often to ask the API server.
type optionalKinds struct {
	kinds *foreign.Kinds
	cache cache.Cache
	// changed is given the name of each object that is added, changed or deleted.
	changed func(name string)

	mu      sync.Mutex
	watched map[schema.GroupVersionKind]bool
}

// Served reports whether the kind exists, and starts or stops its watch to match.
func (k *optionalKinds) Served(ctx context.Context, kind schema.GroupVersionKind) (bool, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	served, err := k.kinds.Served(ctx, kind.GroupKind())
	if err != nil || served == k.watched[kind] {
		return served, err
	}
	object := foreign.Object(kind, client.ObjectKey{})
	if served {
		err = k.watch(ctx, object)
	} else {
		err = k.cache.RemoveInformer(ctx, object)
	}
	if err != nil {
		return false, fmt.Errorf("changing the watch on %s: %w", kind.Kind, err)
	}
	k.watched[kind] = served
	return served, nil
}

func (k *optionalKinds) watch(ctx context.Context, kind client.Object) error {
	informer, err := k.cache.GetInformer(ctx, kind, cache.BlockUntilSynced(false))
	if err != nil {
		return err
	}
	notify := func(object any) {
		if name, err := toolscache.DeletionHandlingObjectToName(object); err == nil {
			k.changed(name.Name)
		}
	}
	_, err = informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{
		AddFunc: notify, DeleteFunc: notify,
		UpdateFunc: func(was, is any) {
			// KMM counts each node that it loads in the status of a Module, which concerns no other node.
			if old, now := was.(*unstructured.Unstructured), is.(*unstructured.Unstructured); old.GetKind() != kmm.KindModule || old.GetGeneration() != now.GetGeneration() {
				notify(is)
			}
		},
	})
	return err
}
