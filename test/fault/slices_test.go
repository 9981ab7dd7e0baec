package fault_test

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"

	"riser.io/riser/internal/lab/fakenvml"
	"riser.io/riser/internal/lab/kubelet"
	"riser.io/riser/internal/lab/simhost"
)

const (
	noSliceLeaks  invariant = "a GPU has just the slices of its holders"
	foreignStays  invariant = "no slice that someone else made is destroyed"
	noOverlap     invariant = "no two pods share a memory block"
	heldSliceLive invariant = "a running pod's slice exists"
)

// foreignProfile is the admin's. No pod claims it, as a slice that is just like one which Riser is making could be either's.
const foreignProfile = "1g.20gb"

// sliceWatcher checks the invariants of slices on demand at each allocation, and at each write to a GPU.
type sliceWatcher struct {
	run  *run
	node *node

	// mu keeps the admin's hand out of a write of Riser's.
	mu sync.Mutex
	// foreign are the starts of the admin's slices on the first GPU.
	foreign []int
}

// heldPart is what a pod has of a GPU. The whole GPU has no profile.
type heldPart struct {
	fakenvml.Instance
	address string
	size    int
}

// partOf reads the name that CDI has for a device: the GPU's UUID, followed for a slice by its profile and start.
func partOf(h kubelet.Holding) (part heldPart) {
	for index, address := range h100s.functions() {
		if rest, onIt := strings.CutPrefix(h.ID, simhost.H100UUID(index)); onIt {
			profile, start, _ := strings.Cut(strings.TrimPrefix(rest, "-"), "-")
			part.address, part.Profile = address, strings.Replace(profile, ".me", "+me", 1)
			part.Start, _ = strconv.Atoi(start) // The whole GPU starts at 0.
		}
	}
	part.size = map[string]int{"1g.10gb": 1, "1g.10gb+me": 1, "2g.20gb": 2, "3g.40gb": 4, "4g.40gb": 4, "7g.80gb": 8, "": 8}[part.Profile]
	return part
}

// watchSlices must come before any other interceptor, so that it sees a write just as it takes effect.
func watchSlices(r *run, n *node) *sliceWatcher {
	w := &sliceWatcher{run: r, node: n}
	n.Kubelet.OnAllocate(w.allocated)
	n.Host.Intercept(func(write simhost.Write, apply func() error) error {
		switch write.Op {
		case simhost.OpMIG, simhost.OpNVIDIAReset:
			return w.writing(write, apply)
		case simhost.OpRemoveDriver:
			r.activity.add("drivers removed")
			for _, h := range n.Kubelet.Holdings() {
				if h.Admitted {
					r.fail(heldSliceLive.violated("the driver is removed while %s has %s", h.Pod, h.ID))
				}
			}
		}
		return apply()
	})
	return w
}

// usable reports whether a GPU has the part now, with something to compute on.
func (w *sliceWatcher) usable(part heldPart) bool {
	driver := w.node.Host.NVIDIA()
	enabled, instances := driver.MIG(part.address)
	if part.Profile == "" {
		return !enabled
	}
	return slices.Contains(instances, part.Instance) && len(driver.Computes(part.address)[part.Start]) > 0
}

func (w *sliceWatcher) allocated(h kubelet.Holding) {
	part := partOf(h)
	w.run.trace.note("%s gets %s", h.Pod, h.ID)
	w.run.activity.add("allocations")
	if !w.usable(part) {
		w.run.fail(heldSliceLive.violated("%s got %s, which is not there", h.Pod, h.ID))
	}
	for _, other := range w.node.Kubelet.Holdings() {
		theirs := partOf(other)
		if other.UID != h.UID && theirs.address == part.address && theirs.Start < part.Start+part.size && part.Start < theirs.Start+theirs.size {
			w.run.fail(noOverlap.violated("%s got %s, while %s has %s", h.Pod, h.ID, other.Pod, other.ID))
		}
	}
}

func (w *sliceWatcher) writing(write simhost.Write, apply func() error) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.run.trace.note("%s", write)
	w.run.activity.add(strings.TrimSpace(fmt.Sprintf("writes to hosts: %s %s", write.Op, write.Value)))
	boot, running := w.node.Host.BootID(), slices.DeleteFunc(w.node.Kubelet.Holdings(), func(h kubelet.Holding) bool { return !h.Admitted || !w.usable(partOf(h)) })
	foreign := slices.DeleteFunc(slices.Clone(w.foreign), func(start int) bool { return !w.usable(foreignPart(start)) })
	err := apply()
	var violations []error
	for _, h := range running {
		if !w.usable(partOf(h)) {
			violations = append(violations, heldSliceLive.violated("%s takes %s from %s", write, h.ID, h.Pod))
		}
	}
	for _, start := range foreign {
		if !w.usable(foreignPart(start)) {
			violations = append(violations, foreignStays.violated("%s takes the slice at %d", write, start))
		}
	}
	if len(violations) > 0 && w.node.Host.BootID() == boot {
		w.run.fail(violations[0])
	}
	return err
}

func foreignPart(start int) heldPart {
	return heldPart{Instance: fakenvml.Instance{Profile: foreignProfile, Start: start}, address: simhost.H100Address(0)}
}

// toggleForeign destroys the admin's slice at a start, or makes one there if MIG is on and there is room.
func (w *sliceWatcher) toggleForeign(start int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	part, driver := foreignPart(start), w.node.Host.NVIDIA()
	if i := slices.Index(w.foreign, start); i >= 0 {
		driver.Destroy(part.address, start)
		w.foreign = slices.Delete(w.foreign, i, i+1)
	} else if enabled, _ := driver.MIG(part.address); enabled && driver.Divide(part.address, part.Instance) == nil {
		w.foreign = append(w.foreign, start)
		w.run.fired("slice made by hand", w.node.Name)
	}
}

// removeForeign has the admin destroy those slices. Nothing announces that, so it restarts the agent, which would otherwise take minutes to look.
func (w *sliceWatcher) removeForeign() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, start := range w.foreign {
		w.node.Host.NVIDIA().Destroy(simhost.H100Address(0), start)
	}
	if len(w.foreign) > 0 {
		w.node.kill()
	}
	w.foreign = nil
}

func (w *sliceWatcher) forgetForeign() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.foreign = nil
}

// checkSlices returns nil if each GPU has the slices of its holders and no other, and has MIG off without any.
func (w *sliceWatcher) checkSlices() error {
	holdings := w.node.Kubelet.Holdings()
	for _, address := range h100s.functions() {
		var held []fakenvml.Instance
		for _, h := range holdings {
			if part := partOf(h); part.address == address && part.Profile != "" {
				held = append(held, part.Instance)
			}
		}
		slices.SortFunc(held, func(a, b fakenvml.Instance) int { return a.Start - b.Start })
		if enabled, instances := w.node.Host.NVIDIA().MIG(address); !slices.Equal(instances, held) || enabled != (len(held) > 0) {
			return fmt.Errorf("%s has %v (MIG on: %t), and pods hold %v", address, instances, enabled, held)
		}
	}
	return nil
}
