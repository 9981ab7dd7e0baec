package attach

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math"
	"os"
	"slices"
	"time"

	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"

	"riser.io/riser/internal/agent/cdi"
	"riser.io/riser/internal/agent/nri"
	"riser.io/riser/internal/host"
)

// worker keeps one claim's interfaces in its pod's sandbox. A call that hangs holds up no other claim.
type worker struct {
	*Attacher
	uid types.UID

	// These are for the worker's own goroutine. failedToAttach is true if the last try did.
	record         record
	failedToAttach bool
	reported       []resourcev1.AllocatedDeviceStatus

	// The rest needs the attacher's lock. shown is a copy of the record.
	shown record
	// released is true once the kubelet has given up the claim, and stopped is the last of its sandboxes that was said to stop.
	released bool
	stopped  string
	// asked counts the requests for a round. The last round has seen so many as answered, and ended with failure.
	asked, answered int
	failure         error
	ended           bool
}

// goal is what a round works towards.
type goal struct {
	released bool
	stopped  string
	// sandbox is the pod's, if one is known.
	sandbox nri.Sandbox
}

func (w *worker) run(ctx context.Context) {
	firstRetry := wait.Backoff{Duration: time.Second, Factor: 2, Steps: math.MaxInt, Cap: 30 * time.Second}
	for retry := firstRetry; ctx.Err() == nil; {
		var g goal
		var ticket int
		w.view(func() { g, ticket = goal{w.released, w.stopped, w.sandboxes[w.record.Pod.UID]}, w.asked })
		err := w.converge(ctx, g)
		if err != nil {
			slog.Warn("A claim's interfaces are not as they should be", "namespace", w.record.Namespace, "claim", w.record.Name, "error", err)
		}
		ended := g.released && err == nil
		if w.answer(ticket, err, ended); ended {
			return
		}
		reported := g.released || w.report(ctx, err)
		if err == nil && w.record.Attached && reported {
			retry = firstRetry
			w.await(ctx, func() bool { return w.asked > ticket })
		} else if w.rest(ctx, ticket, retry.Step()) && w.record.Sandbox.ID == "" {
			w.followClaim(ctx)
		}
	}
}

// rest waits for a request for another round, and reports whether none has come in time.
func (w *worker) rest(ctx context.Context, ticket int, longest time.Duration) (undisturbed bool) {
	ctx, cancel := context.WithTimeout(ctx, longest)
	defer cancel()
	w.await(ctx, func() bool { return w.asked > ticket })
	return ctx.Err() != nil
}

func (w *worker) answer(ticket int, failure error, ended bool) {
	w.update(func() {
		if w.answered, w.failure, w.ended = ticket, failure, ended; !ended {
			return
		}
		if delete(w.workers, w.uid); len(w.workers) == 0 {
			w.connection.close()
			w.connection = nil
			clear(w.sandboxes)
		}
	})
}

// save shows the record to the other goroutines, and stores it.
func (w *worker) save() error {
	w.update(func() { w.shown = w.record.clone() })
	return w.record.save(w.disk, w.uid)
}

// converge takes the interfaces out of a sandbox only on proof that it has ended, or if they never got there whole.
func (w *worker) converge(ctx context.Context, g goal) error {
	bootID, err := host.Attribute(w.machine, "/proc/sys/kernel/random/boot_id")
	if err != nil {
		return err
	}
	if last := w.record.Sandbox; last.ID != "" {
		replaced := g.sandbox.ID != "" && g.sandbox.ID != last.ID
		over := g.released || replaced || g.stopped == last.ID || last.BootID != bootID || w.isAbsent(last.Namespace)
		if w.record.Attached && !over {
			return errors.Join(w.admitContainers(), w.checkStillInPod())
		}
		if err := w.detach(ctx, last.BootID == bootID); err != nil {
			return err
		}
		// A claim that is released must not depend on room on the disk.
		if err := w.save(); err != nil && !g.released {
			return err
		}
	}
	switch s := g.sandbox; {
	case g.released:
		return errors.Join(w.disk.Remove(format(w.uid).Path+host.TempSuffix), w.disk.Remove(format(w.uid).Path))
	case s.ID == "":
		return nil
	case w.onHostNetwork(s):
		return fmt.Errorf("the pod has no network namespace of its own for the interfaces of its claim %s. Remove hostNetwork, or the claim's network", w.record.Name)
	case w.isAbsent(s.Namespace):
		return nil
	default:
		err := w.attach(ctx, sandbox{ID: s.ID, Namespace: s.Namespace, BootID: bootID})
		w.failedToAttach = err != nil
		return err
	}
}

// onHostNetwork also knows a runtime that names a file for the host's own namespace.
func (w *worker) onHostNetwork(s nri.Sandbox) bool {
	if s.Namespace == "" {
		return true
	}
	own, ownErr := w.machine.Stat("/proc/1/ns/net")
	pods, podsErr := w.machine.Stat(s.Namespace)
	return ownErr == nil && podsErr == nil && os.SameFile(own, pods)
}

// admitContainers stores the record first, or the next agent would take the interfaces from running containers.
func (w *worker) admitContainers() error {
	if err := w.record.save(w.disk, w.uid); err != nil {
		return err
	}
	w.update(func() { w.shown = w.record.clone() })
	return cdi.WriteNetwork(w.disk, string(w.uid), w.record.Sandbox.Namespace)
}

func (w *worker) attach(ctx context.Context, s sandbox) error {
	if w.failedToAttach {
		w.rereadNetworks(ctx)
	}
	names, err := w.chooseNames(s.Namespace)
	if err != nil {
		return err
	}
	next := w.record.clone()
	for i := range next.Interfaces {
		vf := &next.Interfaces[i]
		if vf.Attachment, err = w.survey(vf, names[i]); err != nil {
			return w.cannotJoin(vf, err)
		}
	}
	w.record, w.record.Sandbox = next, s
	if err := w.save(); err != nil {
		return err
	}
	for i := range w.record.Interfaces {
		vf := &w.record.Interfaces[i]
		if err := w.plugIn(ctx, vf); err != nil {
			return w.cannotJoin(vf, err)
		}
		slog.Info("A pod has its interface", "namespace", w.record.Namespace, "pod", w.record.Pod.Name,
			"device", vf.Address, "interface", vf.Attachment.Name, "addresses", vf.Attachment.IPs)
	}
	w.record.Attached, w.record.Since = true, metav1.Now().Rfc3339Copy()
	return w.admitContainers()
}

func (w *worker) cannotJoin(vf *claimedVF, cause error) error {
	return fmt.Errorf("%s cannot join the network %s/%s: %w", vf.Address, w.record.Namespace, vf.Network, cause)
}

// rereadNetworks lets an admin correct a network without making the pod anew. Without a usable answer, the last spec stands.
func (w *worker) rereadNetworks(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	for i := range w.record.Interfaces {
		_ = w.readNetwork(ctx, w.record.Namespace, &w.record.Interfaces[i])
	}
}

// chooseNames numbers the interfaces of all of the pod's claims, by the claims' names, so that it does not matter which worker comes first.
func (w *worker) chooseNames(namespace string) (names []string, err error) {
	present, err := w.machine.Interfaces(namespace)
	if err != nil {
		return nil, fmt.Errorf("listing the pod's interfaces: %w", err)
	}
	inPod := sets.New[string]()
	for _, other := range present {
		inPod.Insert(other.Name)
	}
	claims := map[string]record{}
	w.view(func() {
		for _, other := range w.workers {
			if other.shown.Pod.UID == w.record.Pod.UID {
				claims[other.shown.Name] = other.shown
			}
		}
	})
	claims[w.record.Name] = w.record
	taken := inPod.Clone()
	for _, claim := range claims {
		for _, vf := range claim.Interfaces {
			taken.Insert(vf.Attachment.Name, vf.WantedName)
		}
	}
	for _, claim := range slices.Sorted(maps.Keys(claims)) {
		for _, vf := range claims[claim].Interfaces {
			name := cmp.Or(vf.Attachment.Name, vf.WantedName)
			for number := 1; name == ""; number++ {
				if free := fmt.Sprint("net", number); !taken.Has(free) {
					name = free
				}
			}
			if taken.Insert(name); claim != w.record.Name {
				continue
			}
			if inPod.Has(name) {
				return nil, w.cannotJoin(&vf, fmt.Errorf("the pod has an interface %s already. Choose another interfaceName", name))
			}
			names = append(names, name)
		}
	}
	return names, nil
}

// detach undoes however much of an attachment was done. After a reboot, only the addresses are left of it.
func (w *worker) detach(ctx context.Context, sameBoot bool) error {
	w.record.Attached = false
	_ = w.save() // A full disk must not keep the interfaces from the host.
	if err := cdi.RemoveNetwork(w.disk, string(w.uid)); err != nil {
		return err
	}
	// The plugins come first, for all VFs. The dhcp plugin gives an address back through the pod's interface,
	// and until then its daemon keeps the namespace from ending, and so the kernel from handing any VF back.
	unreleased := make([]error, len(w.record.Interfaces))
	for i := range w.record.Interfaces {
		if vf := &w.record.Interfaces[i]; vf.Attachment.Name != "" {
			w.deletePlugins(ctx, vf)
			unreleased[i] = w.releaseAddresses(ctx, vf)
		}
	}
	var errs []error
	for i := range w.record.Interfaces {
		vf := &w.record.Interfaces[i]
		if vf.Attachment.Name == "" {
			continue
		}
		if err := errors.Join(unreleased[i], w.unplug(vf, sameBoot)); err != nil {
			errs = append(errs, fmt.Errorf("%s cannot leave the network %s/%s: %w", vf.Address, w.record.Namespace, vf.Network, err))
			continue
		}
		slog.Info("An interface is back from its pod", "namespace", w.record.Namespace, "pod", w.record.Pod.Name, "device", vf.Address)
		vf.Attachment = attachment{}
	}
	if len(errs) == 0 {
		w.record.Sandbox = sandbox{}
	}
	return errors.Join(errs...)
}

// followClaim finds the pod of a claim that has none with a sandbox. The kubelet does not prepare a claim
// anew if it goes to its next pod before the last has been cleaned up.
func (w *worker) followClaim(ctx context.Context) {
	client, err := w.client()
	if err != nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	claim, err := client.ResourceV1().ResourceClaims(w.record.Namespace).Get(ctx, w.record.Name, metav1.GetOptions{})
	if err != nil || claim.UID != w.uid || claim.Status.Allocation == nil {
		return
	}
	allocated := sets.New[string]()
	for _, result := range claim.Status.Allocation.Devices.Results {
		if result.Pool == w.NodeName {
			allocated.Insert(result.Device)
		}
	}
	if next, err := onlyPod(claim); err == nil && next != w.record.Pod && allocated.HasAll(w.record.devices()...) {
		w.record.Pod, w.reported = next, nil
		_ = w.save() // Nothing is attached before another save has succeeded.
	}
}
