// Package link watches the node's DeviceNode, and keeps the agent's part of its status up to date.
package link

import (
	"context"
	"fmt"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"

	"riser.io/riser/api/v1alpha1"
)

const resource = "devicenodes"

// Link follows one DeviceNode, and is safe for concurrent use.
type Link struct {
	client      rest.Interface
	name        string
	specChanged func()
	// writes has the node's name in it while a write may be due.
	writes workqueue.TypedRateLimitingInterface[string]
	// interimSince is when the present run of interim reports began. Only the writer uses it.
	interimSince time.Time

	mu sync.Mutex
	// node is the newest version that was seen or written, or nil if there is none.
	node   *v1alpha1.DeviceNode
	report *Report
}

// New returns a link to the DeviceNode of that name. The link calls specChanged when there is a new spec.
func New(config *rest.Config, name string, specChanged func()) (*Link, error) {
	scheme := runtime.NewScheme()
	if err := v1alpha1.AddToScheme(scheme); err != nil {
		return nil, err
	}
	config = rest.CopyConfig(config)
	config.APIPath, config.GroupVersion = "/apis", &v1alpha1.GroupVersion
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	client, err := rest.RESTClientFor(config)
	if err != nil {
		return nil, fmt.Errorf("making an API client: %w", err)
	}
	writes := workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[string](minRetry, maxRetry))
	return &Link{client: client, name: name, specChanged: specChanged, writes: writes}, nil
}

// Run watches and writes until ctx ends, and outlasts any outage of the API server.
func (l *Link) Run(ctx context.Context) {
	seen := func(object any) {
		if node, ok := object.(*v1alpha1.DeviceNode); ok {
			l.observe(node)
		}
	}
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(l.client, resource, "", fields.OneTermEqualSelector(metav1.ObjectNameField, l.name)),
		ObjectType:    &v1alpha1.DeviceNode{},
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc:    seen,
			UpdateFunc: func(_, object any) { seen(object) },
			DeleteFunc: func(any) { l.observe(nil) },
		},
	})
	context.AfterFunc(ctx, l.writes.ShutDown)
	go informer.RunWithContext(ctx)
	for name, closed := l.writes.Get(); !closed; name, closed = l.writes.Get() {
		l.write(ctx)
		l.writes.Done(name)
	}
}

// Node returns the DeviceNode as last seen, or nil. The caller must not modify it.
func (l *Link) Node() *v1alpha1.DeviceNode {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.node
}

func (l *Link) observe(node *v1alpha1.DeviceNode) {
	l.mu.Lock()
	old := l.node
	same := old != nil && node != nil && old.UID == node.UID
	if same {
		// The watch can lag behind the answer to a write.
		if order, err := resourceversion.CompareResourceVersion(node.ResourceVersion, old.ResourceVersion); err == nil && order < 0 {
			node = old
		}
	}
	l.node = node
	l.mu.Unlock()

	if !same || node.Generation != old.Generation {
		l.specChanged()
	}
	l.writes.Add(l.name)
}
