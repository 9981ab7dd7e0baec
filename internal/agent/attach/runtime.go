package attach

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"

	"riser.io/riser/internal/agent/cdi"
	"riser.io/riser/internal/agent/nri"
	"riser.io/riser/internal/host"
)

// redialInterval is how soon a runtime that has restarted, or has dropped the plugin, is tried again.
const redialInterval = time.Second

// connection keeps the attacher a plugin of the runtime's. Its state needs the attacher's lock.
type connection struct {
	*Attacher
	close context.CancelFunc
	// synchronized is true while the runtime sends its events, and failure is why it last did not.
	synchronized bool
	failure      error
}

func (a *Attacher) connect() *connection {
	ctx, cancel := context.WithCancel(a.lifetime)
	c := &connection{Attacher: a, close: cancel}
	go wait.UntilWithContext(ctx, func(ctx context.Context) {
		conn, err := a.machine.Files().Dial(ctx, nri.Socket)
		if err == nil {
			a.update(func() { c.failure = nil })
			if err = nri.Serve(ctx, conn, c); ctx.Err() == nil {
				slog.Warn("The runtime no longer tells of pods through NRI", "error", err)
			}
		}
		a.update(func() { c.synchronized, c.failure = false, err })
	}, redialInterval)
	return c
}

// awaitRuntime fails unless the runtime will tell of a pod's next sandbox.
func (a *Attacher) awaitRuntime(ctx context.Context) error {
	failure := errors.New("it has not answered")
	a.await(ctx, func() bool {
		c := a.connection
		known := c != nil && (c.synchronized || c.failure != nil)
		if known {
			failure = c.failure
		}
		return known
	})
	if failure != nil {
		return fmt.Errorf("a claim's network needs NRI, and the container runtime of %s does not serve that at %s: %w. "+
			`containerd 1.7 needs disable = false under [plugins."io.containerd.nri.v1.nri"], and a restart`, a.NodeName, nri.Socket, host.Cause(failure))
	}
	return nil
}

// isAbsent reports whether a file, such as that of a namespace, is known to be gone. A doubt must not cost a pod its interface.
func (a *Attacher) isAbsent(path string) bool {
	_, err := a.machine.Stat(path)
	return errors.Is(err, fs.ErrNotExist)
}

// Synchronize implements nri.Handler. The list does not say which sandboxes have stopped, but those have no namespace any more.
func (c *connection) Synchronize(all []nri.Sandbox) {
	var running []nri.Sandbox
	for _, s := range all {
		if s.Namespace != "" && !c.isAbsent(s.Namespace) {
			running = append(running, s)
		}
	}
	c.update(func() {
		inUse := map[string]bool{}
		for _, w := range c.workers {
			inUse[w.shown.Sandbox.ID] = true
			w.asked++
		}
		clear(c.sandboxes)
		for _, s := range running {
			if other, listed := c.sandboxes[s.Pod]; !listed || !inUse[other.ID] {
				c.sandboxes[s.Pod] = s
			}
		}
		c.synchronized = true
	})
}

func ofPod(uid types.UID) func(*worker) bool {
	return func(w *worker) bool { return w.shown.Pod.UID == uid }
}

// RunSandbox implements nri.Handler. Work that takes too long goes on, and only the containers wait for it.
func (c *connection) RunSandbox(ctx context.Context, s nri.Sandbox) error {
	c.update(func() { c.sandboxes[s.Pod] = s })
	if err := c.settle(ctx, ofPod(s.Pod)); !errors.Is(err, errBusy) {
		return err
	}
	return nil
}

// StopSandbox implements nri.Handler. What cannot be undone in time is undone after the namespace has gone, as all is with CRI-O.
func (c *connection) StopSandbox(ctx context.Context, s nri.Sandbox) {
	c.update(func() {
		if c.sandboxes[s.Pod].ID == s.ID {
			delete(c.sandboxes, s.Pod)
		}
		for _, w := range c.workers {
			if w.shown.Sandbox.ID == s.ID {
				w.stopped = s.ID
			}
		}
	})
	_ = c.settle(ctx, ofPod(s.Pod)) // The workers log their failures, and try again.
}

// CreateContainer implements nri.Handler. It also holds back the containers that do not list the claim, and so lack its CDI device.
func (c *connection) CreateContainer(ctx context.Context, s nri.Sandbox, mounts []string) (err error) {
	lacks := func(w *worker) bool {
		return w.shown.Pod.UID == s.Pod && (!w.shown.Attached || w.shown.Sandbox.ID != s.ID)
	}
	c.update(func() {
		if s.Namespace != "" {
			c.sandboxes[s.Pod] = s
		}
	})
	cause := c.settle(ctx, ofPod(s.Pod))
	if errors.Is(cause, errLost) {
		return cause
	}
	c.view(func() {
		for _, w := range c.workers {
			if lacks(w) {
				err = errors.Join(fmt.Errorf("the pod lacks the interfaces of its claim %s", w.shown.Name), cause)
			}
		}
		// The kubelet does not prepare a claim anew for a pod that gets it while a pod that was deleted by force still runs.
		for _, mount := range mounts {
			uid, isClaim := cdi.NetworkClaim(mount)
			if w := c.workers[types.UID(uid)]; isClaim && w != nil && w.shown.Pod.UID != s.Pod {
				err = fmt.Errorf("the interfaces of the claim %s are still in the pod %s", w.shown.Name, w.shown.Pod.Name)
			}
		}
	})
	return err
}
