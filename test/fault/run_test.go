package fault_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/lab/cluster"
	"riser.io/riser/internal/lab/cluster/clustertest"
	"riser.io/riser/internal/lab/simhost"
)

// run is one playing of a history, on nodes of its own.
type run struct {
	*world
	*clustertest.Scenario
	machine  machine
	nodes    []*node
	policies policies
	observer *observer
	trace    *trace
	// jobs counts the pods that occupy has started.
	jobs int

	// fail ends the run. The first cause counts.
	fail context.CancelCauseFunc
	// lasting are the faults that go on in the background.
	lasting sync.WaitGroup
}

type node struct {
	*clustertest.Node
	// first is the Node before any policy.
	first *corev1.Node

	traps                 traps
	kubeletDown, linkDown sync.Mutex
	// ended is the last start of the agent that a fault has ended.
	ended atomic.Int64
	// nursed has, by address, the last attempt after which the admin asked for a repair.
	nursed map[string]string
	// offered has the VFs as they were before any pod had a network.
	offered map[string]simhost.Attachment
}

// play plays a history and its ending. It returns the first thing that went wrong, and when the test
// ends logs what led up to it: long logs get cut, so the cause comes first.
func play(t *testing.T, w *world, m machine, history []event) error {
	ctx, fail := context.WithCancelCause(t.Context())
	defer fail(nil)
	r := &run{world: w, machine: m, policies: policies{}, trace: &trace{}, fail: fail}
	r.setUp(ctx, t)

	faults, lift := context.WithCancel(ctx)
	for _, n := range r.nodes {
		n.Host.Intercept(r.springTraps(faults, n))
	}
	r.perform(ctx, history...)
	lift()
	r.lasting.Wait()
	r.perform(ctx, converge(), deletePolicies(), deletePods(), awaitFirstState(), judgeEvictions())

	if ctx.Err() != nil {
		t.Cleanup(func() {
			t.Logf("What happened, with the history's events marked >:\n%s", strings.ReplaceAll(r.trace.String(), r.ID+"-", ""))
		})
	}
	return context.Cause(ctx)
}

func (r *run) perform(ctx context.Context, events ...event) {
	for _, e := range events {
		if ctx.Err() != nil {
			return
		}
		r.trace.note("> %s", e.text)
		if err := e.do(ctx, r); err != nil {
			r.fail(fmt.Errorf("%s: %w", e.text, err))
		}
		sleep(ctx, e.rest)
	}
}

func (r *run) background(fault func() error) {
	r.lasting.Go(func() {
		if err := fault(); err != nil {
			r.fail(err)
		}
	})
}

// setUp adds the nodes and their observer. Like the scenario's removal, it needs the API server throughout.
func (r *run) setUp(ctx context.Context, t *testing.T) {
	r.api.RLock()
	defer r.api.RUnlock()
	t.Cleanup(func() {
		defer r.api.RUnlock()
		r.Check(lab.Client.DeleteAllOf(context.WithoutCancel(ctx), &v1alpha1.DevicePolicy{}, client.MatchingLabels{clustertest.Label: r.ID}))
	})
	r.Scenario = clustertest.New(t, lab)
	t.Cleanup(r.api.RLock)

	store, err := openStore(ctx, r.ID)
	r.Check(err)
	r.observer = newObserver(r, store)
	for index := range nodeCount {
		n := r.StartNode(cluster.NodeOptions{Hardware: r.machine.hardware(), Labels: map[string]string{indexLabel: fmt.Sprint(index)}, Grace: time.Second})
		n.Kubelet.AwaitDevicesAfterReboot() // A holder that outlives a reboot is the harder case for the promises.
		r.nodes = append(r.nodes, &node{Node: n, nursed: map[string]string{}})
		r.observer.watch(ctx, n.Node)
	}
	go func() {
		if err := store.follow(ctx, r.observer.stored); err != nil {
			r.fail(err)
		}
	}()
	for _, n := range r.nodes {
		n.AwaitJoined()
		n.first = n.Object()
	}
}

// trace is a run's record of what was done and seen. It is safe for concurrent use.
type trace struct {
	mu   sync.Mutex
	text strings.Builder
}

func (t *trace) note(format string, args ...any) {
	t.mu.Lock()
	defer t.mu.Unlock()
	fmt.Fprintln(&t.text, time.Now().Format("15:04:05.000"), fmt.Sprintf(format, args...))
}

func (t *trace) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.String()
}
