package fault_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"syscall"
	"time"

	"riser.io/riser/internal/lab/cluster"
	"riser.io/riser/internal/lab/simhost"
)

// fired counts a fault that really struck. One that finds its target down already does not.
func (r *run) fired(kind, where string) {
	r.faults.add(kind)
	r.trace.note("%s: %s", where, kind)
}

// lasting returns an event whose fault goes on while the history does. It is left out if the lock
// shows that the last one of its kind is not over.
func lasting(text string, lock func(*run) *sync.Mutex, fault func(context.Context, *run) error) event {
	return event{text: text, do: func(ctx context.Context, r *run) error {
		if busy := lock(r); busy.TryLock() {
			r.background(func() error {
				defer busy.Unlock()
				return fault(ctx, r)
			})
		}
		return nil
	}}
}

func killAgent(index int) event {
	return event{text: fmt.Sprint("kill the agent of node ", index), do: func(_ context.Context, r *run) error {
		if n := r.nodes[index]; n.kill() {
			r.fired("agent killed at a random moment", n.Name)
		}
		return nil
	}}
}

// kill reports whether there was an agent to kill.
func (n *node) kill() bool {
	start := int64(n.Agent.Starts())
	n.Agent.Kill()
	return n.ended.Swap(start) < start
}

func reboot(index int, renumber bool) event {
	return event{text: fmt.Sprintf("reboot node %d (IOMMU groups renumbered: %t)", index, renumber), do: func(_ context.Context, r *run) error {
		n := r.nodes[index]
		if renumber {
			n.Host.RenumberGroups()
		}
		n.ended.Store(int64(n.Agent.Starts()))
		r.fired("reboot", n.Name)
		return n.Reboot()
	}}
}

func stopKubelet(index int, length time.Duration) event {
	return lasting(fmt.Sprintf("stop the kubelet of node %d for %s", index, length),
		func(r *run) *sync.Mutex { return &r.nodes[index].kubeletDown },
		func(ctx context.Context, r *run) error {
			n := r.nodes[index]
			r.fired("kubelet restart", n.Name)
			n.Kubelet.Stop()
			sleep(ctx, length)
			return n.Kubelet.Start()
		})
}

func cutOff(index int, length time.Duration) event {
	return lasting(fmt.Sprintf("cut the agent of node %d off for %s", index, length),
		func(r *run) *sync.Mutex { return &r.nodes[index].linkDown },
		func(ctx context.Context, r *run) error {
			n := r.nodes[index]
			r.fired("API outage for one agent", n.Name)
			n.SetAgentConnected(false)
			sleep(ctx, length)
			n.SetAgentConnected(true)
			return nil
		})
}

func stopAPIServer(length time.Duration) event {
	return event{text: fmt.Sprint("kill the API server, and start it after ", length), do: func(ctx context.Context, r *run) error {
		r.fired("API server killed", "cluster")
		r.background(func() error { return r.outage(ctx, length) })
		return nil
	}}
}

func failOver(orderly bool) event {
	kind, end := "operator failover after SIGKILL", (*cluster.Child).Kill
	if orderly {
		kind, end = "operator failover after SIGTERM", func(operator *cluster.Child) {
			operator.Stop()
			operator.Release()
		}
	}
	return lasting(kind, func(r *run) *sync.Mutex { return &r.electing }, func(ctx context.Context, r *run) error {
		r.fired(kind, "cluster")
		return r.failOver(ctx, end)
	})
}

// trapKind is what a trap does to the write that springs it.
type trapKind string

const (
	killBefore trapKind = "agent killed before a write"
	killAfter  trapKind = "agent killed after a write"
	refuse     trapKind = "write fails"
	failAfter  trapKind = "write fails, but takes effect"
	ignore     trapKind = "write succeeds, but has no effect"
	hang       trapKind = "write hangs"
)

// trap lets skip writes to the host go by, and strikes the next.
type trap struct {
	kind   trapKind
	skip   int
	length time.Duration
}

// traps wait for a node's writes, one after another.
type traps struct {
	mu    sync.Mutex
	queue []trap
}

func setTrap(index int, t trap) event {
	text := fmt.Sprintf("on node %d, after %d more writes: %s", index, t.skip, t.kind)
	if t.kind == hang {
		text += fmt.Sprint(" for ", t.length)
	}
	return event{text: text, do: func(_ context.Context, r *run) error {
		traps := &r.nodes[index].traps
		traps.mu.Lock()
		defer traps.mu.Unlock()
		traps.queue = append(traps.queue, t)
		return nil
	}}
}

// spring returns the trap that strikes this write, or the zero trap.
func (t *traps) spring() (sprung trap) {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case len(t.queue) == 0:
	case t.queue[0].skip > 0:
		t.queue[0].skip--
	default:
		sprung, t.queue = t.queue[0], t.queue[1:]
	}
	return sprung
}

// springTraps returns the interceptor that does what a node's traps say, until faults ends.
func (r *run) springTraps(faults context.Context, n *node) simhost.Interceptor {
	return func(w simhost.Write, apply func() error) error {
		if w.Op == simhost.OpRemoveDriver {
			return apply() // It is not the agent's.
		}
		start, t := n.Agent.Starts(), n.traps.spring()
		// A kernel that fails to run is a fault of the GPU, and only an injury may be that.
		spoilsCheck := w.Op == simhost.OpNVIDIACheck && slices.Contains([]trapKind{refuse, failAfter, ignore}, t.kind)
		// AMD's counts outlast a reset, so nothing could tell one that did not happen.
		fakesReset := w.Op == simhost.OpRecoverGPU && t.kind == ignore
		// Nor could anything tell that a CNI plugin has done nothing.
		if w.Op == simhost.OpCNI && t.kind == ignore {
			return apply()
		}
		if t.kind == "" || spoilsCheck || fakesReset || faults.Err() != nil {
			return apply()
		}
		r.fired(string(t.kind), fmt.Sprintf("%s, at %s", n.Name, w))
		if slices.Contains([]simhost.Op{simhost.OpNVIDIAReset, simhost.OpNVIDIACheck, simhost.OpRecoverGPU}, w.Op) {
			r.activity.add("at a reset or a check: " + string(t.kind))
		}
		switch t.kind {
		case killBefore:
			n.kill()
			return syscall.EINTR
		case killAfter:
			defer n.kill()
			return apply()
		case refuse:
			return syscall.EIO
		case failAfter:
			return errors.Join(apply(), syscall.EIO)
		case ignore:
			return nil
		default:
			// A write dies with its agent: a successor is not started beside a process that is still in the kernel.
			if sleep(faults, t.length); n.Agent.Starts() != start {
				return syscall.EINTR
			}
			return apply()
		}
	}
}
