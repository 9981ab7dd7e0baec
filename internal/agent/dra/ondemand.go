package dra

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/flowcontrol"
	"k8s.io/utils/ptr"

	"riser.io/riser/internal/device"
)

// servingTimeout is how long a claim waits for its slices to be served. The kubelet gives a call 45 seconds.
const servingTimeout = 30 * time.Second

// slicing is the state of the slices that are made for claims. The driver's lock guards it.
type slicing struct {
	// locks are by GPU. One is held from reading the claims until that GPU has their slices, and is taken before the driver's lock.
	locks map[string]*sync.Mutex
	// calls counts the calls of Slice that have ended. scanned is that count when the present pass began, and served the same for the last that served.
	calls, scanned, served int
	// servedAgain is closed, and replaced, whenever a pass serves.
	servedAgain chan struct{}
	// failures and backoff are by GPU, and for Tidy.
	failures map[string]error
	backoff  *flowcontrol.Backoff
}

func newSlicing() slicing {
	return slicing{
		locks: map[string]*sync.Mutex{}, servedAgain: make(chan struct{}), failures: map[string]error{},
		backoff: flowcontrol.NewBackOff(250*time.Millisecond, 2*time.Minute),
	}
}

// noteServed needs the lock.
func (s *slicing) noteServed() {
	close(s.servedAgain)
	s.served, s.servedAgain = s.scanned, make(chan struct{})
}

// Scanning says that a pass is about to read the devices. What it serves shows every slice that has been made by now.
func (d *Driver) Scanning() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.slicing.scanned = d.slicing.calls
}

// devicesOf returns the DRA devices that a unit comes as.
func devicesOf(u device.Unit, resource string) (all []unit) {
	if u.OnDemand == nil {
		return []unit{{Unit: u, resource: resource}}
	}
	if !u.OnDemand.DividedByOthers {
		all = append(all, unit{Unit: u, resource: resource, gpu: &u})
	}
	for i, p := range u.OnDemand.Placements {
		all = append(all, unit{Unit: u.SliceAt(p), resource: resource, gpu: &u, placement: p, rank: i + 1})
	}
	return all
}

func (u unit) isSlice() bool { return u.rank > 0 }

// wholeID returns the ID of the planner's unit, which for a placement is its GPU.
func (u unit) wholeID() string {
	if u.isSlice() {
		return u.gpu.ID
	}
	return u.ID
}

// GPU returns the ID of the device, or of the GPU on which it is made.
func (held Device) GPU() string {
	id, _, _ := strings.Cut(held.ID, "::")
	return id
}

func (held Device) isSlice() bool { return held.Slice != device.Place{} }

// clashesWith reports whether a unit cannot be used beside the device, though the two have different names.
func (held Device) clashesWith(u unit) bool {
	switch {
	case held.isSlice() && u.isSlice():
		return held.GPU() == u.gpu.ID && held.Slice.Overlaps(u.placement.Place)
	case u.isSlice():
		return held.ID == u.gpu.ID
	default:
		return held.isSlice() && held.GPU() == u.ID
	}
}

// forRequest returns the unit that a claim gets for an allocated device.
func (u unit) forRequest(claim *resourcev1.ResourceClaim, result resourcev1.DeviceRequestAllocationResult) (unit, error) {
	switch {
	case !u.isSlice():
		return u, nil
	case ptr.Deref(result.AdminAccess, false): // An admin's claim watches the GPU, and must not take a place on it.
		return unit{Unit: *u.gpu, resource: u.resource}, nil
	case claim.Annotations[resourcev1.ExtendedResourceClaimAnnotation] == "true":
		return u, fmt.Errorf("the pod asks for a whole GPU of %s, but was scheduled before the pool's DeviceClasses were written. Delete the pod", u.resource)
	default:
		return u, nil
	}
}

// placesOn returns the places that claims have on a GPU.
func placesOn(gpu string, claims map[types.UID]Claim) (places []device.Place) {
	for _, claim := range claims {
		for _, held := range claim.Devices {
			if held.isSlice() && held.GPU() == gpu {
				places = append(places, held.Slice)
			}
		}
	}
	return places
}

// unitNamed returns a device that is on offer or retired. It needs the lock.
func (d *Driver) unitNamed(name string) (unit, bool) {
	if u, kept := d.retired[name]; kept {
		return u, true
	}
	u, offered := d.offered[name]
	return u, offered
}

// gpuLock needs the driver's lock.
func (d *Driver) gpuLock(gpu string) *sync.Mutex {
	if d.slicing.locks[gpu] == nil {
		d.slicing.locks[gpu] = &sync.Mutex{}
	}
	return d.slicing.locks[gpu]
}

// lockGPUs locks the GPUs on which a claim has slices, or which it has whole from a pool with slices on demand. It returns them.
func (d *Driver) lockGPUs(uid types.UID) (gpus []string, unlock func()) {
	d.mu.Lock()
	locks := map[string]*sync.Mutex{}
	for _, held := range d.claims[uid].Devices {
		if u, _ := d.unitNamed(held.Name); held.isSlice() || u.gpu != nil && !held.Admin {
			locks[held.GPU()] = d.gpuLock(held.GPU())
		}
	}
	d.mu.Unlock()
	gpus = slices.Sorted(maps.Keys(locks))
	for _, gpu := range gpus {
		locks[gpu].Lock()
	}
	return gpus, func() {
		for _, lock := range locks {
			lock.Unlock()
		}
	}
}

// slice has a locked GPU sliced, and returns the number of that call. A call is never abandoned, as its outcome must be recorded.
func (d *Driver) slice(ctx context.Context, gpu string, keep, create []device.Place) (call int, err error) {
	defer d.Changed()
	err = d.Slice(context.WithoutCancel(ctx), gpu, keep, create)
	d.mu.Lock()
	defer d.mu.Unlock()
	d.slicing.calls++
	return d.slicing.calls, err
}

// makeSlices gives a claim that is on record its slices, or makes its GPUs whole, and waits until containers can have them.
func (d *Driver) makeSlices(ctx context.Context, uid types.UID) error {
	gpus, unlock := d.lockGPUs(uid)
	defer unlock()
	var call int
	for _, gpu := range gpus {
		claims, err := d.Claims()
		if err == nil {
			call, err = d.slice(ctx, gpu, placesOn(gpu, claims), placesOn(gpu, map[types.UID]Claim{uid: claims[uid]}))
		}
		if err != nil {
			return fmt.Errorf("%s: %w", gpu, err)
		}
	}
	ctx, cancel := context.WithTimeout(ctx, servingTimeout)
	defer cancel()
	for {
		d.mu.Lock()
		claim, recorded := d.claims[uid]
		awaited := slices.ContainsFunc(claim.Devices, func(held Device) bool {
			u, _ := d.unitNamed(held.Name)
			return held.isSlice() && (d.slicing.served < call || u.Access.Edits == nil)
		})
		again := d.slicing.servedAgain
		d.mu.Unlock()
		if !recorded { // The kubelet's calls run side by side, and one that it has given up on may end late.
			return errors.New("the claim was released while it was being prepared")
		}
		if !awaited {
			return nil
		}
		select {
		case <-again:
		case <-ctx.Done():
			return fmt.Errorf("its slices are made, but not yet ready for containers; `riser status %s` says why", d.NodeName)
		}
	}
}

// undoSlices undoes a claim's slices on its locked GPUs. It fails only while a working GPU keeps one of them, as for a process
// that still uses it: a pod cannot end before its claim is released, and a faulty GPU is not repaired before that either.
func (d *Driver) undoSlices(ctx context.Context, uid types.UID, gpus []string) error {
	for _, gpu := range gpus {
		others, err := d.Claims()
		if err != nil {
			return err
		}
		released := others[uid]
		delete(others, uid)
		if _, err = d.slice(ctx, gpu, placesOn(gpu, others), nil); err == nil {
			continue
		}
		d.mu.Lock()
		keepsSlice := slices.ContainsFunc(released.Devices, func(held Device) bool {
			u, served := d.unitNamed(held.Name)
			return served && u.Unhealthy == "" && held.isSlice() && held.GPU() == gpu && u.gpu.OnDemand.Made[held.Slice] != nil
		})
		d.mu.Unlock()
		if keepsSlice && !errors.Is(err, device.ErrStillDivided) {
			return fmt.Errorf("%s: %w", gpu, err)
		}
		slog.Warn("A released claim has left its GPU divided", "gpu", gpu, "claim", released.Namespace+"/"+released.Name, "error", err)
	}
	return nil
}

// Abandoned reports whether a GPU has something left from claims, though none of these claims has a slice on it.
func Abandoned(gpu *device.GPU, claims map[types.UID]Claim) bool {
	divided := gpu != nil && gpu.OnDemand != nil && (gpu.OnDemand.Unfinished || len(gpu.OnDemand.Made) > 0)
	return divided && len(placesOn(gpu.ID, claims)) == 0
}

// Tidy does in the background what no call of the kubelet's will: it undoes a GPU's slices that have no claim, and makes again
// those that a restart of the driver has taken from their claims.
func (d *Driver) Tidy(ctx context.Context, gpu *device.GPU) {
	d.mu.Lock()
	defer d.mu.Unlock()
	s := &d.slicing
	keep, create := d.wantedOn(gpu.ID)
	unclaimed := slices.ContainsFunc(slices.Collect(maps.Keys(gpu.OnDemand.Made)), func(p device.Place) bool { return !slices.Contains(keep, p) })
	// A Slicer reports a slice that it cannot undo only if it has none to make.
	create = slices.DeleteFunc(create, func(p device.Place) bool { return gpu.OnDemand.Made[p] != nil })
	if due := unclaimed || len(create) > 0 || gpu.OnDemand.Unfinished; !due || d.claims == nil {
		delete(s.failures, gpu.ID)
		s.backoff.Reset(gpu.ID)
		return
	}
	lock := d.gpuLock(gpu.ID)
	if s.backoff.IsInBackOffSinceUpdate(gpu.ID, time.Now()) || !lock.TryLock() {
		return
	}
	go func() {
		_, err := d.slice(ctx, gpu.ID, keep, create)
		lock.Unlock()
		d.mu.Lock()
		defer d.mu.Unlock()
		s.failures[gpu.ID] = err
		s.backoff.Next(gpu.ID, time.Now())
		time.AfterFunc(s.backoff.Get(gpu.ID), d.Changed)
		d.Changed()
	}()
}

// TidyError returns why the last attempt of Tidy on a GPU failed, while another is due.
func (d *Driver) TidyError(gpuID string) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.slicing.failures[gpuID]
}

// wantedOn returns the places that claims have on a GPU, and those of them that may be made now. It needs the lock.
func (d *Driver) wantedOn(gpu string) (keep, create []device.Place) {
	for _, claim := range d.claims {
		for _, held := range claim.Devices {
			if u, served := d.unitNamed(held.Name); served && u.Unhealthy == "" && held.isSlice() && held.GPU() == gpu {
				create = append(create, held.Slice)
			}
		}
	}
	return placesOn(gpu, d.claims), create
}
