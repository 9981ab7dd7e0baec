package model

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
)

// Wanted is what the policies ask of the node. The match stage returns it.
type Wanted struct {
	Layout
	// Entries are in order of precedence, without those that cannot stand beside an earlier one.
	Entries []*Entry
	// Named has the first entry with each resource name, even if that entry is left out of Entries.
	Named []*Entry
	// Withheld are the resource names of which no unit may be offered or changed.
	Withheld sets.Set[string]
	// Owners has the entry that took each function: as a unit, as a unit that it cannot have, as a
	// companion in a unit's IOMMU group, or as a GPU that it wants to divide and cannot.
	Owners map[device.Ref]*Entry
	// DriverVFs are the cards whose VFs a driver makes.
	DriverVFs []DriverVFs

	// Refused gives, by a card's index, the policies that ask it for the impossible or disagree about it.
	Refused []sets.Set[string]
	// Displaced gives the policy that has taken the name of a pool which was left out for that.
	Displaced map[PoolName]string
	// Excluders gives, by a device's address, the policies that keep it from the default policy.
	Excluders map[string][]string
	// NeedIOMMU are the policies with a VFIO pool on a node that has no IOMMU.
	NeedIOMMU sets.Set[string]
	Ties      []Tie
	Overrides []v1alpha1.Override
}

// Entry is one pool of one policy, with its defaults filled in. API is empty for DevicePlugin.
type Entry struct {
	v1alpha1.Pool
	Policy string
	// Undecided holds the addresses of the cards whose future VFs the pool may or may not match.
	Undecided sets.Set[string]
	// MayFill is true if the pool may get units that cannot be foreseen.
	MayFill bool
}

func (e *Entry) String() string { return fmt.Sprintf("pool %s of policy %s", e.ResourceName, e.Policy) }

// Blame makes a problem that of the entry's pool and policy.
func (e *Entry) Blame(p v1alpha1.Problem) v1alpha1.Problem {
	p.ResourceName = e.ResourceName
	return About(p, e.Policy)
}

// Name returns the entry's part of its pool.
func (e *Entry) Name() PoolName { return PoolName{e.Policy, e.ResourceName} }

// DriverVFs is a pool's hold on the VFs that a card gets from its driver.
type DriverVFs struct {
	Device     *device.Function
	Assignment device.PoolAssignment
	// Gain is how many units the pool gains, or loses, with the coming change of driver.
	Gain int
}

// Tie is a disagreement between two policies of equal priority. First is the one whose name sorts first.
type Tie struct {
	First, Second string
	// Card is nil if the policies disagree about the whole node.
	Card *Card
	What string
}

// Lists reports whether any policy still has a pool that would offer units as an assignment did.
func (w *Wanted) Lists(to device.PoolAssignment) bool {
	return slices.ContainsFunc(w.Entries, func(e *Entry) bool { return e.ResourceName == to.Resource && e.API == to.API })
}
