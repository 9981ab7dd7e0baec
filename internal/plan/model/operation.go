package model

import (
	"slices"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
)

// RebootTarget stands for the whole node among an operation's targets.
const RebootTarget = "reboot"

// Operation is work that needs a slot, from when it is first asked for until it is done or dropped.
// A DeviceNode's status shows it as a change.
type Operation struct {
	Reason v1alpha1.ChangeReason `json:"reason"`
	// Phase is empty until the node has had a slot. The operation then stays open until it has succeeded.
	Phase v1alpha1.ChangePhase `json:"phase,omitempty"`
	Hash  string               `json:"hash"`
	// Targets has a digest of the layout that each card in the operation is to get. The digest stands under
	// each of the card's keys, because a GPU that loses its driver leaves its fabric's card.
	Targets  map[string]string `json:"targets"`
	Policies []string          `json:"policies"`
	Approved bool              `json:"approved,omitempty"`
	// Working has the address of each GPU that worked before the operation began.
	Working []string `json:"working,omitempty"`
	// Served are the pools that had units before the operation began.
	Served []PoolName `json:"served,omitempty"`
	// Device is the address of the GPU that a repair is for, and Attempt names the remedy. A repair has no Targets.
	Device  string `json:"device,omitempty"`
	Attempt string `json:"attempt,omitempty"`
	// Held says why the operation looks like a mistake, if it does.
	Held string `json:"held,omitempty"`

	// Granted are the policies that an operation which has begun works towards.
	Granted *Grant `json:"granted,omitempty"`
	// Expected is how many units those policies are to leave on offer, by the address of the device.
	Expected map[string]int `json:"expected,omitempty"`
	// Refused are the policies that asked the operation's cards for the impossible from the start.
	Refused []string `json:"refused,omitempty"`
	// RebootedFrom is the boot that Riser has asked to end, so that it never asks for a second reboot.
	RebootedFrom string `json:"rebootedFrom,omitempty"`
}

// PoolName names one policy's part of a pool.
type PoolName struct {
	Policy   string `json:"policy"`
	Resource string `json:"resource"`
}

// PoolOf returns the pool that an assignment is to.
func PoolOf(to device.PoolAssignment) PoolName { return PoolName{to.Policy, to.Resource} }

// Grant is the part of a spec that says which policies a node has, as it was when a slot was granted.
type Grant struct {
	Policies []v1alpha1.AssignedPolicy `json:"policies,omitempty"`
	Released []v1alpha1.ReleasedPolicy `json:"released,omitempty"`
}

// Begun returns a copy of the operation that has had a slot, or nil.
func (s State) Begun() *Operation {
	if len(s.Operations) == 0 || s.Operations[0].Phase == "" {
		return nil
	}
	return new(s.Operations[0])
}

// RebootedFrom returns the boot that Riser has asked to end, or "".
func (s State) RebootedFrom() string {
	if len(s.Operations) == 0 {
		return ""
	}
	return s.Operations[0].RebootedFrom
}

// ReasonFor returns the reason of an operation with these targets. The most far-reaching target decides.
func ReasonFor(targets map[string]string) v1alpha1.ChangeReason {
	if targets[RebootTarget] != "" {
		return v1alpha1.ChangeForIOMMU
	}
	for key := range targets {
		if !device.IsAddress(key) {
			return v1alpha1.ChangeForDriver
		}
	}
	return v1alpha1.ChangeForPools
}

// Reboots reports whether the operation reboots the node for its IOMMU.
func (o *Operation) Reboots() bool { return o.Reason == v1alpha1.ChangeForIOMMU }

// Includes reports whether a card is one of the operation's own.
func (o *Operation) Includes(c *Card) bool {
	return slices.ContainsFunc(c.Keys, func(key string) bool { return o.Targets[key] != "" })
}

// Replaces reports whether the operation changes a vendor's driver.
func (o *Operation) Replaces(vendor v1alpha1.Vendor) bool { return o.Targets[string(vendor)] != "" }

// Reaches reports whether a card is one of the operation's own, or goes down with its driver or its reboot.
func (o *Operation) Reaches(c *Card) bool {
	return o.Includes(c) || o.Reboots() || o.Replaces(c.Vendor)
}
