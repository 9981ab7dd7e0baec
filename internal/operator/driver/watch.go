package driver

import (
	"context"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/fleet"
)

const (
	// everything is the sweeper's only key.
	everything = "drivers"
	// sweepAfter lets one sweep answer many nodes' events.
	sweepAfter = time.Second
)

// watchNodes runs a node's reconcile when its own objects or driver pods change, and when an object
// that it has a use for comes or goes.
func (c *controller) watchNodes(local cache.Cache) error {
	daemonSets := handler.Funcs{
		CreateFunc: func(ctx context.Context, e event.CreateEvent, _ fleet.Queue) { c.wakeUsers(ctx, e.Object.GetName()) },
		DeleteFunc: func(ctx context.Context, e event.DeleteEvent, _ fleet.Queue) { c.wakeUsers(ctx, e.Object.GetName()) },
	}
	return c.NodeController("driver", fleet.Agents).
		WatchesRawSource(&c.nodes).
		WatchesRawSource(source.Kind[client.Object](local, &corev1.Pod{}, fleet.ByNode())).
		WatchesRawSource(source.Kind[client.Object](local, &appsv1.DaemonSet{}, daemonSets)).
		Complete(c.PerNode(c.reconcile))
}

// watchUses sweeps at the start, whenever a node gives up a use, and when a driver's pod has gone.
func (c *controller) watchUses(local cache.Cache) error {
	released := func(was []string, is ...string) {
		if slices.ContainsFunc(was, func(name string) bool { return !slices.Contains(is, name) }) {
			c.sweeps.Wake(everything, sweepAfter)
		}
	}
	onRelease := handler.Funcs{
		UpdateFunc: func(_ context.Context, e event.UpdateEvent, _ fleet.Queue) {
			released(uses(e.ObjectOld), uses(e.ObjectNew)...)
		},
		DeleteFunc: func(_ context.Context, e event.DeleteEvent, _ fleet.Queue) { released(uses(e.Object)) },
	}
	onPodGone := handler.Funcs{
		DeleteFunc: func(context.Context, event.DeleteEvent, fleet.Queue) { c.sweeps.Wake(everything, sweepAfter) },
	}
	c.sweeps.Wake(everything, sweepAfter)
	return c.Controller("driver-sweep").
		WatchesRawSource(&c.sweeps).Watches(&corev1.Node{}, onRelease).Watches(&v1alpha1.DeviceNode{}, onRelease).
		WatchesRawSource(source.Kind[client.Object](local, &corev1.Pod{}, onPodGone)).
		Complete(fleet.Reconciler(func(ctx context.Context, _ client.ObjectKey) (time.Duration, error) {
			return 0, c.sweep(ctx)
		}))
}

// wakeUsers queues the nodes that have a use for a variant or a vendor, and a sweep in case none has.
func (c *controller) wakeUsers(ctx context.Context, name string) {
	var users v1alpha1.DeviceNodeList
	if err := c.Client.List(ctx, &users, client.MatchingFields{usesField: name}); err != nil {
		log.FromContext(ctx).Error(err, "Listing the cached DeviceNodes")
	}
	for i := range users.Items {
		c.nodes.Wake(users.Items[i].Name, 0)
	}
	c.sweeps.Wake(everything, sweepAfter)
}
