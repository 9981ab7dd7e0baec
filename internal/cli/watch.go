package cli

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const (
	// frameInterval lets a burst of events share one frame.
	frameInterval = 200 * time.Millisecond
	// reconnectInterval is the pause between a watch's end and the next list.
	reconnectInterval = 2 * time.Second
)

// mirror is a live copy of the objects of a query. An informer would not tell when the copy is stale.
type mirror struct {
	// objects is nil until the first list has returned.
	objects map[client.ObjectKey]client.Object
	// err says why the objects are no longer followed.
	err error
}

// follow keeps m current until ctx ends. Only the receiver of updates touches m, so m needs no lock.
func (c *cluster) follow(ctx context.Context, q query, m *mirror, updates chan<- func()) {
	update := func(change func()) {
		select {
		case updates <- change:
		case <-ctx.Done():
		}
	}
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		if err := c.listAndWatch(ctx, q, m, update); err != nil && ctx.Err() == nil {
			update(func() { m.err = err })
		}
	}, reconnectInterval)
}

func (c *cluster) listAndWatch(ctx context.Context, q query, m *mirror, update func(func())) error {
	listed := map[client.ObjectKey]client.Object{}
	version, err := c.list(ctx, q, func(o client.Object) { listed[client.ObjectKeyFromObject(o)] = slim(o) })
	if err != nil {
		return err
	}
	from := &client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: version}}
	events, err := c.client.Watch(ctx, q.newList(), append([]client.ListOption{from}, q.options...)...)
	if err != nil {
		return c.explain(q, err)
	}
	defer events.Stop()

	update(func() { m.objects, m.err = listed, nil })
	for event := range events.ResultChan() {
		object, ok := event.Object.(client.Object)
		switch {
		case !ok:
			return nil // The watch has failed. If the cause lasts, the next list names it.
		case event.Type == watch.Deleted:
			update(func() { delete(m.objects, client.ObjectKeyFromObject(object)) })
		default:
			update(func() { m.objects[client.ObjectKeyFromObject(object)] = slim(object) })
		}
	}
	return nil
}

// watch shows a view whenever it changes, until ctx ends. After the first frame, a lost connection only marks the view as stale.
func (c *cluster) watch(ctx context.Context, v view, show func(r result, stale error) error) error {
	var followers sync.WaitGroup
	defer followers.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	updates, mirrors := make(chan func()), make([]mirror, len(v.queries))
	for i, q := range v.queries {
		followers.Go(func() { c.follow(ctx, q, &mirrors[i], updates) })
	}
	var frame <-chan time.Time // The channel is nil while no frame is due.
	for {
		select {
		case <-ctx.Done():
			return nil // An interrupt is how a watch is meant to end.
		case update := <-updates:
			if update(); frame == nil {
				frame = time.After(frameInterval)
			}
		case <-frame:
			frame = nil
			if err := showMirrors(mirrors, v, show); err != nil {
				return err
			}
		}
	}
}

// showMirrors shows a frame once every query has been listed. Before that, a failure ends the watch.
func showMirrors(mirrors []mirror, v view, show func(result, error) error) error {
	var objects []client.Object
	var stale error
	for _, m := range mirrors {
		objects, stale = slices.AppendSeq(objects, maps.Values(m.objects)), cmp.Or(stale, m.err)
	}
	if slices.ContainsFunc(mirrors, func(m mirror) bool { return m.objects == nil }) {
		return stale
	}
	r, err := v.summarise(objects)
	if err != nil {
		return err
	}
	return show(r, stale)
}
