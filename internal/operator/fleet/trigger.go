package fleet

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// Trigger is a source through which one controller wakes another, or itself for another key.
type Trigger struct {
	mu    sync.Mutex
	queue Queue
	// early holds the keys that were woken before the controller started.
	early []client.ObjectKey
}

// Start implements source.Source.
func (t *Trigger) Start(_ context.Context, queue Queue) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, key := range t.early {
		queue.Add(reconcile.Request{NamespacedName: key})
	}
	t.queue, t.early = queue, nil
	return nil
}

// Wake queues a name after a delay.
func (t *Trigger) Wake(name string, after time.Duration) {
	t.WakeKey(client.ObjectKey{Name: name}, after)
}

// WakeKey is Wake for a name in a namespace.
func (t *Trigger) WakeKey(key client.ObjectKey, after time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.queue != nil {
		t.queue.AddAfter(reconcile.Request{NamespacedName: key}, after)
	} else if !slices.Contains(t.early, key) {
		t.early = append(t.early, key)
	}
}

// WakeAll queues every cached object of a list's kind.
func (t *Trigger) WakeAll(ctx context.Context, cached client.Reader, list client.ObjectList, after time.Duration) {
	for _, request := range cachedKeys(ctx, cached, list) {
		t.WakeKey(request.NamespacedName, after)
	}
}

func cachedKeys(ctx context.Context, cached client.Reader, list client.ObjectList) (requests []reconcile.Request) {
	err := cached.List(ctx, list)
	if err == nil {
		err = meta.EachListItem(list, func(object runtime.Object) error {
			requests = append(requests, reconcile.Request{NamespacedName: client.ObjectKeyFromObject(object.(client.Object))})
			return nil
		})
	}
	if err != nil && ctx.Err() == nil {
		log.FromContext(ctx).Error(err, "Listing cached objects", "list", fmt.Sprintf("%T", list))
	}
	return requests
}

// String names the source in the log.
func (*Trigger) String() string { return "trigger" }
