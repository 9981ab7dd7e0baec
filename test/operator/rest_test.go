package operator_test

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"riser.io/riser/api/v1alpha1"
)

// coalescing is the longest that a controller puts work off in order to batch it, or to retry after a conflict.
const coalescing = 500 * time.Millisecond

// stays waits until the expectations are met, and checks that they remain so until the operator and
// the agents have answered every write that was made, their own included.
func stays(t *testing.T, expectations ...expectation) {
	t.Helper()
	eventually(t, expectations...)
	var deferred float64
	var deferredAt time.Time
	eventually(t, func() error {
		asked := time.Now()
		done, err := atRest(t.Context())
		must(t, all(expectations))
		if err != nil {
			return err
		}
		// A queue does not show the keys that it holds back, so those get the time to come due.
		if done.deferred != deferred {
			deferred, deferredAt = done.deferred, time.Now()
		}
		if asked.Before(deferredAt.Add(coalescing)) {
			return errors.New("a controller keeps putting work off")
		}
		return nil
	})
}

// agents has each *node of the test as a key, and operators the *progress of each operator that runs.
var agents, operators sync.Map

// atRest returns no error if nothing is left to happen, other than by a timer. An event that an
// operator has read is either in the hands of a goroutine that can run, or in a reconcile.
func atRest(ctx context.Context) (work, error) {
	before, err := readWork()
	errs := []error{err}
	// The agents come first, so that the operators must have seen what the agents wrote.
	for n := range agents.Range {
		errs = append(errs, n.(*node).caughtUp(ctx))
	}
	var standbys, leaders int
	for key := range operators.Range {
		p := key.(*progress)
		if p.leads() {
			leaders++
		} else {
			standbys++
		}
		errs = append(errs, p.caughtUp(ctx))
	}
	if standbys > 0 && leaders == 0 {
		errs = append(errs, errors.New("no operator has started all its controllers"))
	}
	if err := errors.Join(errs...); err != nil {
		return work{}, err
	}
	if othersCanRun() {
		return work{}, errors.New("a goroutine is still busy")
	}
	after, err := readWork()
	if after.active > 0 || after != before {
		return work{}, errors.Join(err, errors.New("the controllers are still reconciling"))
	}
	return after, err
}

// work counts the reconciles of all controllers, which run in this process.
type work struct{ active, finished, deferred float64 }

func readWork() (work, error) {
	families, err := metrics.Registry.Gather()
	sums := map[string]float64{}
	for _, family := range families {
		for _, series := range family.GetMetric() {
			sums[family.GetName()] += series.GetGauge().GetValue() + series.GetCounter().GetValue()
		}
	}
	w := work{sums["controller_runtime_active_workers"], sums["controller_runtime_reconcile_total"], sums["workqueue_retries_total"]}
	if err == nil && w.finished == 0 {
		err = errors.New("the metrics show no reconcile")
	}
	return w, err
}

var busyGoroutine = regexp.MustCompile(`(?m)^goroutine \d+ \[(running|runnable|preempted|GC assist)`)

// othersCanRun stops the world, and reports whether any goroutine but the caller's is not blocked.
func othersCanRun() bool {
	for size := 4 << 20; ; size *= 2 {
		stacks := make([]byte, size)
		if n := runtime.Stack(stacks, true); n < size {
			return len(busyGoroutine.FindAll(stacks[:n], 2)) > 1
		}
	}
}

// caughtUp is met once the scripted agent has reported on the DeviceNode's present spec.
func (n *node) caughtUp(ctx context.Context) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	var own v1alpha1.DeviceNode
	if err := admin.Get(ctx, client.ObjectKey{Name: n.name}, &own); err != nil {
		return client.IgnoreNotFound(err)
	}
	if own.Spec != nil && !n.script.silent && own.Status.ObservedGeneration != own.Generation {
		return fmt.Errorf("the agent of %s has yet to report", n.name)
	}
	return nil
}

// versions holds the resourceVersion of each object of a collection.
type versions map[types.UID]string

// collection is what one informer watches.
type collection struct{ path, labels, fields string }

// progress is how far one operator has come, as its log and its connections show.
type progress struct {
	mu sync.Mutex
	// working says, for each controller that has begun to start, whether its workers run.
	working map[string]bool
	seen    map[collection]versions
}

func newProgress() *progress {
	return &progress{working: map[string]bool{}, seen: map[collection]versions{}}
}

var starting = regexp.MustCompile(`"msg"="Starting (EventSource|workers)".*"controller"="([^"]+)"`)

func (p *progress) logged(line string) {
	if match := starting.FindStringSubmatch(line); match != nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.working[match[2]] = p.working[match[2]] || match[1] == "workers"
	}
}

// leads reports whether the operator's controllers all work.
func (p *progress) leads() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.working) > 0 && !slices.Contains(slices.Collect(maps.Values(p.working)), false)
}

// follow notes each event that the operator reads from a watch.
func (p *progress) follow(next http.RoundTripper) http.RoundTripper {
	return roundTripper(func(r *http.Request) (*http.Response, error) {
		query := r.URL.Query()
		if !query.Has("watch") {
			return next.RoundTrip(r)
		}
		// In JSON, each event is one line.
		r = r.Clone(r.Context())
		accepted := slices.DeleteFunc(strings.Split(r.Header.Get("Accept"), ","), func(format string) bool { return strings.Contains(format, "protobuf") })
		r.Header.Set("Accept", strings.Join(accepted, ","))
		response, err := next.RoundTrip(r)
		if err != nil || response.StatusCode != http.StatusOK {
			return response, err
		}
		watched := collection{r.URL.Path, query.Get("labelSelector"), query.Get("fieldSelector")}
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.seen[watched] == nil || query.Has("sendInitialEvents") {
			p.seen[watched] = versions{}
		}
		response.Body = &lineTap{Closer: response.Body, lines: bufio.NewReader(response.Body), tap: func(line []byte) error { return p.note(watched, line) }}
		return response, nil
	})
}

func (p *progress) note(watched collection, line []byte) error {
	var event struct {
		Type   watch.EventType
		Object metav1.PartialObjectMetadata
	}
	err := json.Unmarshal(line, &event)
	p.mu.Lock()
	defer p.mu.Unlock()
	switch event.Type {
	case watch.Added, watch.Modified:
		p.seen[watched][event.Object.UID] = event.Object.ResourceVersion
	case watch.Deleted:
		delete(p.seen[watched], event.Object.UID)
	}
	return err
}

// caughtUp is met once the operator's watches have brought all that is stored.
func (p *progress) caughtUp(ctx context.Context) error {
	p.mu.Lock()
	watched := slices.Collect(maps.Keys(p.seen))
	p.mu.Unlock()
	if len(watched) == 0 {
		return errors.New("the operator watches nothing yet")
	}
	for _, c := range watched {
		stored, err := c.list(ctx)
		if err != nil {
			return err
		}
		p.mu.Lock()
		seen := maps.Clone(p.seen[c])
		p.mu.Unlock()
		if !maps.Equal(seen, stored) {
			return fmt.Errorf("of %s the operator has seen %v, but %v is stored", c.path, seen, stored)
		}
	}
	return nil
}

func (c collection) list(ctx context.Context) (versions, error) {
	body, err := plane.Client.Discovery().RESTClient().Get().AbsPath(c.path).Param("labelSelector", c.labels).Param("fieldSelector", c.fields).
		SetHeader("Accept", "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1").DoRaw(ctx)
	if err != nil {
		return nil, err
	}
	var list metav1.PartialObjectMetadataList
	err = json.Unmarshal(body, &list)
	stored := versions{}
	for _, object := range list.Items {
		stored[object.UID] = object.ResourceVersion
	}
	return stored, err
}

// lineTap shows each line of a stream to tap before its reader gets the line.
type lineTap struct {
	io.Closer

	lines *bufio.Reader
	tap   func([]byte) error
	rest  []byte
}

func (l *lineTap) Read(into []byte) (n int, err error) {
	if len(l.rest) == 0 {
		if l.rest, err = l.lines.ReadBytes('\n'); err == nil {
			err = l.tap(l.rest)
		}
	}
	n = copy(into, l.rest)
	l.rest = l.rest[n:]
	return n, err
}
