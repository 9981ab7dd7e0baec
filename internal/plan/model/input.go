// Package model holds the values that the planner's stages take and return, and answers the questions
// that several stages ask, such as who holds a device and whether an operation needs approval.
package model

import (
	"cmp"
	"slices"
	"time"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
)

// Input is all that a plan depends on. Only Inventory and Spec are required, and planning modifies nothing.
type Input struct {
	Inventory *device.Inventory
	Spec      v1alpha1.DeviceNodeSpec
	// Generation is the spec's, and goes into an operation's hash, so that no grant can be used twice.
	Generation int64
	State      State
	Usage      Usage
	// OnDemandRefusal is set if the cluster cannot have slices on demand. Its message is a phrase, with the way out.
	OnDemandRefusal *v1alpha1.Problem
	// Now dates the faults that are new.
	Now time.Time

	// Running are the steps of the batches that have not returned.
	Running []device.Step
	// Attempts says how steps fared when they were last tried, by their keys.
	Attempts map[string]Attempt
}

// Usage says who else uses or serves the devices.
type Usage struct {
	// Unknown says why the kubelet could not be asked. Everything then counts as held.
	Unknown string
	// Holders are by device ID.
	Holders map[string][]Holder
	// ForeignResources are the resource names that another device plugin serves.
	ForeignResources map[string]bool
	// ForeignDevices gives the resource name under which another plugin serves a device ID.
	ForeignDevices map[string]string
	// ForeignGPUs gives, by a vendor's ID, another DRA driver that serves all of the vendor's GPUs.
	ForeignGPUs map[string]string
}

// Holder is something that uses a device.
type Holder struct {
	v1alpha1.Holder
	// Resource is the name under which the kubelet allocated the device, and is empty for a
	// holder that was seen on the host itself.
	Resource string
	// API is DRA for a holder through a ResourceClaim, and otherwise empty.
	API v1alpha1.API
	// ID is the kubelet's own name for the device, if the key in Usage.Holders stands for it.
	ID string
	// Service marks one of a vendor's own daemons, which let a GPU be divided or its driver be replaced.
	Service bool
	// Yields marks such a daemon that lets go of a GPU when the step which unbinds that GPU asks it to.
	Yields bool
	// BearsReset marks such a daemon that may keep a GPU open while it is reset.
	BearsReset bool
}

// Obstructs reports whether the holder stands in the way of a step.
func (h Holder) Obstructs(step device.Step) bool {
	needsGPUClosed := step.Setting == device.SettingDriver || step.Action == device.ActionReset && !h.BearsReset
	return !h.Service || needsGPUClosed && !h.Yields
}

// Same reports whether both are one holder. A pod can be found by name through the kubelet, and by UID through an open file.
func (h Holder) Same(other v1alpha1.Holder) bool {
	return h.String() == other.String() || h.PodUID != "" && h.PodUID == other.PodUID
}

// Attempt is the outcome of an earlier try at a step.
type Attempt struct {
	// Done is true if the step succeeded, and Failure says why it failed, if it did.
	Done    bool
	Failure string
	// NeedsReboot is true if that failure lasts until the node reboots.
	NeedsReboot bool
	// CannotStart is true if that failure says nothing about the device.
	CannotStart bool
	// BackingOff is true until it is time to try again.
	BackingOff bool
}

// ExcuseAllocated takes back, in the inventory, the host's use of each function that the kubelet has
// allocated, if that use is only a pod's upper device. Some CNI plugins leave a pod's own VF in the
// host's namespace, and give the pod a macvlan or the like on top of it. The rebinding of an allocated VF is excused too.
func (in Input) ExcuseAllocated() {
	for _, f := range in.Inventory.Functions() {
		_, offered := in.State.Offers[f.Address]
		mayBeAllocated := offered && in.Usage.Unknown != ""
		allocated := mayBeAllocated || slices.ContainsFunc(in.Usage.Holders[f.Address], func(h Holder) bool { return h.Resource != "" })
		if f.UsedByPod && allocated {
			f.InUse, f.UsedByPod = "", false
		}
		if allocated {
			in.excuseRebind(f)
		}
	}
}

// rebindGrace is how long a pod's VF may be without its driver. ib-sriov-cni rebinds a VF to give it a GUID, and again
// to take that back, which takes a few seconds each time.
const rebindGrace = 30 * time.Second

// excuseRebind shows an allocated VF as it was last seen, while its driver has gone or has yet to make its devices.
// Otherwise the VF would look changed by hand, and the node would ask for a slot and evict the pod that is starting.
func (in Input) excuseRebind(f *device.Function) {
	offer := in.State.Offers[f.Address]
	wasWhole := offer.NetDriver != "" && offer.BootID == in.Inventory.BootID && len(offer.Net.Interfaces) > 0
	sameDriver := f.Driver == "" || f.Driver == offer.NetDriver
	lostRDMA := offer.Net.RDMA != nil && f.Net.RDMA == nil
	incomplete := f.Driver == "" || len(f.Net.Interfaces) == 0 || lostRDMA
	if f.Parent == nil || f.InOtherNetns || f.ReadError != "" || !wasWhole || !sameDriver || !incomplete {
		return
	}
	if since := cmp.Or(offer.RebindingSince, &in.Now); in.Now.Sub(*since) < rebindGrace {
		f.Driver, f.Net, f.RebindingSince = offer.NetDriver, offer.Net, new(*since)
	}
}
