package cli

import (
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
	mu sync.Mutex
	// objects is nil until the first list has returned.
	objects map[client.ObjectKey]client.Object
	// err says why the objects are no longer followed.
	err error
}

// follow keeps m current until ctx ends, and calls changed after each change.
func (c *cluster) follow(ctx context.Context, q query, m *mirror, changed func()) {
	update := func(change func()) {
		m.mu.Lock()
		change()
		m.mu.Unlock()
		changed()
	}
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		if err := c.listAndWatch(ctx, q, m, update); err != nil {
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
func (c *cluster) watch(ctx context.Context, v view, s *screen) error {
	var followers sync.WaitGroup
	defer followers.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	dirty := make(chan struct{}, 1)
	mirrors := make([]mirror, len(v.queries))
	for i, q := range v.queries {
		followers.Go(func() {
			c.follow(ctx, q, &mirrors[i], func() {
				select {
				case dirty <- struct{}{}:
				default:
				}
			})
		})
	}
	for {
		select {
		case <-dirty:
		case <-ctx.Done():
		}
		objects, complete, stale := snapshot(mirrors)
		switch {
		case ctx.Err() != nil:
			return nil // An interrupt is how a watch is meant to end.
		case !complete && stale != nil:
			return stale
		case !complete:
			continue
		}
		r, err := v.summarise(objects)
		if err != nil {
			return err
		}
		if err := s.show(r, stale); err != nil {
			return err
		}
		time.Sleep(frameInterval)
	}
}

// snapshot returns the mirrors' objects, whether all have been listed, and the first of their errors.
func snapshot(mirrors []mirror) (objects []client.Object, complete bool, stale error) {
	complete = true
	for i := range mirrors {
		m := &mirrors[i]
		m.mu.Lock()
		objects = slices.AppendSeq(objects, maps.Values(m.objects))
		complete = complete && m.objects != nil
		if stale == nil {
			stale = m.err
		}
		m.mu.Unlock()
	}
	return objects, complete, stale
}
