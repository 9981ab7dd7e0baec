package fault_test

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/internal/lab/cluster"
)

// world is what histories share when they run side by side. A fault of the API server or the
// operator strikes all of them, and counts once.
type world struct {
	patience time.Duration
	// faults counts those that fired, slips those that were made, and activity the ordinary things that were seen to happen.
	faults, slips, activity tally

	// api is locked for writing during an outage, and for reading by the test's own requests.
	api sync.RWMutex
	// electing is locked during a failover, and guards leader, the operator that is thought to lead.
	electing sync.Mutex
	leader   int
	// shaken is when the last outage or failover ended.
	shaken atomic.Pointer[time.Time]
}

func newWorld(t *testing.T, patience time.Duration) *world {
	require.NoError(t, lab.Install(t.Context(), cluster.KMM))
	t.Cleanup(lab.Images.Break(crashingDriver, cluster.ImageCrashes))
	t.Cleanup(lab.Images.Break(missingDriver, cluster.ImageUnbuildable))
	w := &world{patience: patience}
	w.shaken.Store(new(time.Now()))
	return w
}

// await calls check, while the API server is up, until it returns nil. Its patience starts anew
// with each fault that strikes all histories, and with each answer that check has not given before:
// a busy machine is slow, but only a stuck cluster stands still or goes in circles.
func (w *world) await(ctx context.Context, check func() error) error {
	var progressed time.Time
	for answers := map[string]bool{}; ; {
		w.api.RLock()
		err := check()
		w.api.RUnlock()
		if err == nil {
			return nil
		}
		if !answers[err.Error()] {
			answers[err.Error()], progressed = true, time.Now()
		}
		if min(time.Since(progressed), time.Since(*w.shaken.Load())) > w.patience {
			return err
		}
		if !sleep(ctx, 200*time.Millisecond) {
			return context.Cause(ctx)
		}
	}
}

// sleep reports whether ctx lasted.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

// outage kills the API server, and starts it again after a while, even if ctx has ended by then.
func (w *world) outage(ctx context.Context, length time.Duration) error {
	w.api.Lock()
	defer w.api.Unlock()
	lab.ControlPlane.StopAPIServer()
	sleep(ctx, length)
	err := lab.ControlPlane.StartAPIServer(context.WithoutCancel(ctx))
	w.shaken.Store(new(time.Now()))
	return err
}

// failOver ends operators in turn until the lease has changed hands, as it does not say whose it is.
func (w *world) failOver(ctx context.Context, end func(*cluster.Child)) error {
	defer func() { w.shaken.Store(new(time.Now())) }()
	before, err := w.awaitLeader(ctx)
	for now := before; err == nil && now == before; now, err = w.awaitLeader(ctx) {
		end(lab.Operators[w.leader])
		w.leader = (w.leader + 1) % len(lab.Operators)
	}
	return err
}

// awaitLeader returns the identity of the next operator to renew the lease.
func (w *world) awaitLeader(ctx context.Context) (identity string, err error) {
	since := time.Now()
	err = w.await(ctx, func() error {
		var lease coordinationv1.Lease
		if err := lab.Client.Get(ctx, client.ObjectKey{Namespace: cluster.Namespace, Name: "riser-operator"}, &lease); err != nil {
			return err
		}
		if identity = ptr.Deref(lease.Spec.HolderIdentity, ""); identity == "" || !lease.Spec.RenewTime.After(since) {
			return fmt.Errorf("no operator has renewed the lease since %s", since.Format(time.TimeOnly))
		}
		return nil
	})
	return identity, err
}

// tally counts things by kind. Its zero value is ready, and safe for concurrent use.
type tally struct {
	mu     sync.Mutex
	counts map[string]int
}

func (t *tally) add(kind string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.counts == nil {
		t.counts = map[string]int{}
	}
	t.counts[kind]++
}

func (t *tally) total() (total int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, count := range t.counts {
		total += count
	}
	return total
}

func (t *tally) kinds() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.counts)
}

func (t *tally) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	var text strings.Builder
	for _, kind := range slices.Sorted(maps.Keys(t.counts)) {
		fmt.Fprintf(&text, "%6d  %s\n", t.counts[kind], kind)
	}
	return text.String()
}
