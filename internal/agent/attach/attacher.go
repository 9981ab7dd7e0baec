// Package attach gives a pod the interfaces that its claims name DeviceNetworks for, and takes them back.
//
// The kubelet says which pod has a claim, and the runtime says through NRI which sandbox that pod has.
// A worker for each claim brings the host in line with the two. Containers wait for it, because the
// claim's CDI device exists only while the interfaces are in the sandbox.
package attach

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"riser.io/riser/internal/agent/nri"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/host"
)

// callTimeout bounds each wait of the kubelet's, and each request to the API server.
const callTimeout = 5 * time.Second

// Options configure an Attacher.
type Options struct {
	Config   *rest.Config
	NodeName string
	// CNIDir is the first of the host's directories in which CNI plugins are looked for.
	CNIDir string
}

// Attacher looks after the claims that name a network. Without any, it runs nothing and is
// connected to nothing. It is safe for concurrent use.
type Attacher struct {
	Options
	machine host.Machine
	disk    host.Files
	client  func() (*kubernetes.Clientset, error)
	// lifetime ends the workers and the connection.
	lifetime context.Context

	mu sync.Mutex
	// changed is closed, and replaced, by each update.
	changed chan struct{}
	workers map[types.UID]*worker
	// sandboxes has the sandbox of each pod, as far as the runtime has told.
	sandboxes map[types.UID]nri.Sandbox
	// connection is nil while there is no worker.
	connection *connection
}

// Start resumes the claims that an earlier agent has left, and works until ctx ends.
func Start(ctx context.Context, machine host.Machine, disk host.Files, options Options) *Attacher {
	a := &Attacher{
		Options: options, machine: machine, disk: disk, lifetime: ctx,
		client:  sync.OnceValues(func() (*kubernetes.Clientset, error) { return kubernetes.NewForConfig(options.Config) }),
		changed: make(chan struct{}), workers: map[types.UID]*worker{}, sandboxes: map[types.UID]nri.Sandbox{},
	}
	names, err := disk.ReadDir(recordDir)
	errs := []error{host.IgnoreAbsent(err)}
	for _, name := range names {
		if stem, isJSON := strings.CutSuffix(name, recordSuffix); isJSON && strings.HasPrefix(stem, recordPrefix) {
			_, err := a.find(types.UID(strings.TrimPrefix(stem, recordPrefix)))
			errs = append(errs, err)
		}
	}
	if err := errors.Join(errs...); err != nil {
		slog.Warn("The networks of some claims cannot be resumed", "error", err)
	}
	return a
}

// find returns a claim's worker, which it starts if the claim has only a record. It returns nil for a claim without either.
func (a *Attacher) find(uid types.UID) (*worker, error) {
	var w *worker
	if a.view(func() { w = a.workers[uid] }); w != nil {
		return w, nil
	}
	var stored record
	switch found, err := format(uid).Read(a.disk.ReadFile, &stored); {
	case err != nil || !found:
		return nil, err
	case stored.Node != a.NodeName: // It came with a disk image, and its addresses are another node's to release.
		return nil, a.disk.Remove(format(uid).Path)
	default:
		return a.startWorker(uid, stored), nil
	}
}

func (a *Attacher) startWorker(uid types.UID, r record) (w *worker) {
	a.update(func() {
		if w = a.workers[uid]; w != nil {
			return
		}
		w = &worker{Attacher: a, uid: uid, record: r, shown: r.clone()}
		a.workers[uid] = w
		if a.connection == nil {
			a.connection = a.connect()
		}
		go w.run(a.lifetime)
	})
	return w
}

// Prepare makes sure that the interfaces that a claim asks for will follow its pod's sandbox, and reports whether it asks for any.
func (a *Attacher) Prepare(ctx context.Context, claim *resourcev1.ResourceClaim, unitNamed func(string) (Unit, bool)) (bool, error) {
	wanted, err := interfacesOf(claim, unitNamed)
	if err != nil || len(wanted) == 0 {
		return false, err
	}
	pod, err := onlyPod(claim)
	if err != nil {
		return false, err
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	next := record{Version: recordVersion, Node: a.NodeName, Namespace: claim.Namespace, Name: claim.Name, Pod: pod, Interfaces: wanted}
	known, err := a.keepIfSame(ctx, claim.UID, next)
	if err != nil {
		return false, err
	}
	if !known {
		for i := range wanted {
			if err := a.readNetwork(ctx, claim.Namespace, &wanted[i]); err != nil {
				return false, err
			}
		}
		if err := next.save(a.disk, claim.UID); err != nil {
			return false, err
		}
		a.startWorker(claim.UID, next.clone())
	}
	return true, a.awaitRuntime(ctx)
}

// keepIfSame keeps the claim's record if that has the same pod and devices as next, and otherwise releases it.
func (a *Attacher) keepIfSame(ctx context.Context, uid types.UID, next record) (kept bool, err error) {
	w, err := a.find(uid)
	if w == nil {
		return false, err
	}
	var last record
	var released bool
	a.view(func() { last, released = w.shown, w.released })
	switch {
	case released:
	case last.Pod == next.Pod && slices.Equal(last.devices(), next.devices()):
		return true, nil
	case last.Attached && !a.isAbsent(last.Sandbox.Namespace):
		return false, fmt.Errorf("the claim's interfaces are still in the pod %s", last.Pod.Name)
	}
	return false, a.Release(ctx, uid)
}

// Release returns once a claim's interfaces are back on the host as they were found, and its addresses are free.
func (a *Attacher) Release(ctx context.Context, uid types.UID) error {
	w, err := a.find(uid)
	if err != nil {
		return err
	} else if w == nil {
		return a.disk.Remove(format(uid).Path + host.TempSuffix) // The agent may have been killed at its first write.
	}
	a.update(func() { w.released = true })
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return a.settle(ctx, func(other *worker) bool { return other == w })
}

// Overlook is called before a scan, and returns what to call with its inventory. That shows each VF which was with a pod meanwhile
// with the MTU that it is to get back. A plan would take the pod's own for drift, and drain the node for it.
func (a *Attacher) Overlook() func(*device.Inventory) {
	found := map[string]int{}
	collect := func() {
		for _, w := range a.workers {
			for _, vf := range w.shown.Interfaces {
				if vf.Attachment.Name != "" {
					found[w.shown.Sandbox.BootID+vf.Address] = vf.Attachment.Found.MTU
				}
			}
		}
	}
	a.view(collect)
	return func(inv *device.Inventory) {
		if a.view(collect); len(found) == 0 {
			return
		}
		for _, f := range inv.Functions() {
			if mtu, lent := found[inv.BootID+f.Address]; lent && f.Net.MTU != 0 {
				f.Net.MTU = mtu
			}
		}
	}
}

// errBusy is for a wait that has ended before the work.
var errBusy = errors.New("the claim's interfaces are still being set up or taken back")

// settle asks some workers for a round, and returns their errors once each has done one, or errBusy once ctx has ended.
func (a *Attacher) settle(ctx context.Context, chosen func(*worker) bool) error {
	tickets := map[*worker]int{}
	a.update(func() {
		for _, w := range a.workers {
			if chosen(w) {
				w.asked++
				tickets[w] = w.asked
			}
		}
	})
	var errs []error
	for w, ticket := range tickets {
		outcome := errBusy
		a.await(ctx, func() bool {
			done := w.answered >= ticket || w.ended
			if done {
				outcome = w.failure
			}
			return done
		})
		errs = append(errs, outcome)
	}
	return errors.Join(errs...)
}

func (a *Attacher) view(look func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	look()
}

func (a *Attacher) update(change func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	change()
	close(a.changed)
	a.changed = make(chan struct{})
}

// await returns once a condition holds, or ctx has ended. It calls holds with the lock.
func (a *Attacher) await(ctx context.Context, holds func() bool) {
	for {
		var held bool
		var changed chan struct{}
		if a.view(func() { held, changed = holds(), a.changed }); held {
			return
		}
		select {
		case <-ctx.Done():
			return
		case <-changed:
		}
	}
}
