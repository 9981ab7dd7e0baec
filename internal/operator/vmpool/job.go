package vmpool

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
)

// A job looks again at pauses that grow from the first of these to the second. The tenant's pods are not watched.
const firstPause, longestPause = time.Second, 8 * time.Second

// task is what is to be done to a tenant's Node. The steps are taken in this order.
type task struct {
	// vm keeps a task apart from that of an earlier VM of the same name, and instance from that of an earlier start.
	vm, instance types.UID

	uncordon, drain, remove bool
	// unlessReady leaves a Node alone that has recovered, which the watch may be slow to show.
	unlessReady bool
}

// job is a task under way.
type job struct {
	task     task
	cancel   context.CancelFunc
	progress atomic.Pointer[progress]
}

type progress struct {
	done bool
	// blocker names what a drain waits for.
	blocker string
}

// request has a task done to a machine's Node, for as long as each pass asks for it, and says how far it has got.
func (p *pass) request(m *machine, want task) progress {
	t, node := p.tenant, m.vm.Name
	want.vm, p.requested = m.vm.UID, append(p.requested, node)
	j := t.jobs[node]
	if j == nil || j.task != want {
		if j != nil {
			j.cancel()
		}
		ctx, cancel := context.WithCancel(t.life)
		j = &job{task: want, cancel: cancel}
		j.progress.Store(&progress{})
		t.jobs[node] = j
		go t.work(ctx, node, j)
	}
	return *j.progress.Load()
}

// keepJobs ends the jobs of all Nodes but these.
func (t *tenant) keepJobs(nodes []string) {
	for node, j := range t.jobs {
		if !slices.Contains(nodes, node) {
			j.cancel()
			delete(t.jobs, node)
		}
	}
}

func (t *tenant) work(ctx context.Context, node string, j *job) {
	pauses := workqueue.NewTypedItemExponentialFailureRateLimiter[string](firstPause, longestPause)
	for {
		t.turn.Lock()
		now := t.step(ctx, node, j.task)
		t.turn.Unlock()
		if was := j.progress.Swap(&now); *was != now {
			pauses.Forget(node)
			t.changed()
		}
		if now.done || !sleep(ctx, pauses.When(node)) {
			return
		}
	}
}
