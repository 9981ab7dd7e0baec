// Package plan decides what a node should do next. Make is a pure function of what was
// discovered, what was journalled and what is wanted; the agent and `riser plan` both call it.
//
// It works in this order:
//
//   - entries.go puts the pools in order of precedence;
//   - drivers.go, divide.go, gpus.go and claim.go turn them into a layout: each vendor's driver,
//     each card's VFs or slices, and each unit's pool;
//   - steps.go compares a layout with the hardware, disruption.go says whom each step disturbs, and
//     losses.go what the layout takes away without a step;
//   - refusals.go and ties.go keep a card as it is if an edit cannot work, and held.go if it looks like a slip;
//   - request.go and change.go ask for slots, and until one is granted hold a card to its old layout;
//   - granted.go, progress.go and shortfall.go follow the change that has begun;
//   - schedule.go picks the steps that can run now, and offers.go the units that can be served now;
//   - originals.go and bindings.go keep the record from which Restore works.
package plan

import (
	"slices"
	"time"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
)

// Input is all that a plan depends on. Only Inventory and Spec are required, and none of it is modified.
type Input struct {
	Inventory *device.Inventory
	Spec      v1alpha1.DeviceNodeSpec
	// Generation is the spec's. It goes into a change's hash, so that no grant can be used twice.
	Generation int64
	State      State
	Usage      Usage
	// Now dates the faults that are new.
	Now time.Time

	// Running are the steps of the batches that have not returned.
	Running []device.Step
	// Attempts says how steps fared when they were last tried, by their keys.
	Attempts map[string]Attempt
}

// Usage says who else has a hand on the devices.
type Usage struct {
	// Unknown says why the kubelet could not be asked. Everything then counts as held.
	Unknown string
	// Holders are by device ID.
	Holders map[string][]Holder
	// ForeignResources are the resource names that another device plugin serves.
	ForeignResources map[string]bool
	// ForeignDevices gives the resource name under which another plugin serves a device ID.
	ForeignDevices map[string]string
	// ForeignGPUs gives, by a vendor's ID, another DRA driver that serves all of its GPUs.
	ForeignGPUs map[string]string
}

// Holder is something that uses a device.
type Holder struct {
	v1alpha1.Holder
	// Resource is the name under which the kubelet allocated the device. It is empty for a
	// holder that was seen on the host itself.
	Resource string
	// API is DRA for a holder through a ResourceClaim, and otherwise empty.
	API v1alpha1.API
	// ID is the kubelet's own name for the device, if the key in Usage.Holders stands for it.
	ID string
	// Service marks one of a vendor's own daemons, which let a GPU be divided or its driver be replaced.
	Service bool
}

// Obstructs reports whether the holder stands in the way of a step.
func (h Holder) Obstructs(step device.Step) bool {
	return !h.Service || step.Setting == device.SettingDriver
}

// Attempt is the outcome of an earlier try at a step.
type Attempt struct {
	// Failure says why it failed, if it did.
	Failure string
	// BackingOff is true until it is time to try again.
	BackingOff bool
}

// Plan is where a node is going, and what it can do about that now.
type Plan struct {
	// Partial is true if more may follow that cannot be known until some step is done.
	Partial bool
	// Steps lead from the hardware as it is to what the spec asks for.
	Steps []device.Step
	// Pools has an entry for each resource name in the spec, in order, then any that are left over.
	Pools []Pool
	// Problems need an admin.
	Problems  []v1alpha1.Problem
	Overrides []v1alpha1.Override
	// Faults say which units are unhealthy.
	Faults []v1alpha1.DeviceFault
	// Labels are what the Node should carry.
	Labels map[string]string

	// Active are the steps that the node is working on, whether or not they can start yet.
	Active []device.Step
	// Batches are those of them to start now. A batch runs in order, and beside the other batches.
	Batches [][]device.Step
	// NewVFIOUnits are the VFIO units that are about to be offered, unless a process has them open.
	NewVFIOUnits []*device.Function
	// Pending says what is under way or waited for.
	Pending []v1alpha1.Problem
	// Poll is true if the plan waits for something that raises no event, such as a pod's end.
	Poll bool
	// Change is the disruptive change that is asked for or under way.
	Change *v1alpha1.Change
	// Queued are further changes that are asked for.
	Queued []v1alpha1.Change
	// Policies are those that the node acts on, or has yet to clean up after.
	Policies []string
	// State must be journalled before anything else in the plan is acted on.
	State State
}

// Pool is one resource name on one node.
type Pool struct {
	ResourceName string
	// Mode and API are those of the units on offer, or else of the first entry with the name. API is
	// empty for DevicePlugin.
	Mode v1alpha1.Mode
	API  v1alpha1.API
	// Passthrough describes the units that it claims, in the modes that use VFIO.
	Passthrough *v1alpha1.PassthroughStatus
	// Before is how many healthy units are on offer, and Count how many will be once the steps are done.
	Before, Count int
	// Driverless is how many of Count need a driver that the plan removes, and does not replace.
	Driverless int
	// Policies are those that claim a unit for it.
	Policies []string

	// Units are those to offer now, each through its own API.
	Units []device.Unit
	// Retired are units that are no longer offered but still held, so that their containers can restart.
	Retired []device.Unit
	// Lost counts its GPUs that have failed so badly that they cannot even be listed as unhealthy.
	Lost int
	// Foreign is true while another plugin serves the name.
	Foreign bool
}

// Make returns the plan for one node.
func Make(in Input) *Plan {
	p := newPlanner(in)
	p.run()
	if p.outgrown {
		return keepToGrant(in, p)
	}
	return p.finish()
}

func (p *planner) run() {
	p.resolveHolders()
	p.rememberFaults()
	p.orderEntries()
	p.chooseDrivers()
	p.divide()
	p.divideGPUs()
	p.claim()
	p.explainEmptyPools()

	for _, c := range p.cards {
		p.compare(c)
	}
	for _, c := range p.cards {
		p.assess(c)
	}
	p.guardChange()
	p.holdEdits()
	p.considerReboot()
	p.askForSlots()
	for _, c := range p.cards {
		p.schedule(c)
	}
	p.scheduleReboot()

	p.withdrawn = p.withdrawals()
	for _, c := range p.cards {
		p.countOffered(c)
		p.offer(c)
		p.count(c)
		p.updateOriginals(c)
	}
	p.reportVanished()
	p.retireOffers()
	p.labelGPUs()
	p.reportTies()
	p.reportChange()
	p.reportQueue()
}

// planner is the working state of one call of Make.
type planner struct {
	Input
	Families device.Families
	Vendors  device.Vendors
	topology
	// holds and foreign are Usage.Holders and Usage.ForeignDevices, by address.
	holds   map[string][]hold
	foreign map[string]string

	// policies are the assigned ones. Any other has left the node.
	policies map[string]*v1alpha1.AssignedPolicy
	released map[string]v1alpha1.ReleasedPolicy
	entries  []*entry
	// displaced gives the policy that has taken the name of a pool which was dropped for that.
	displaced map[PoolName]string
	ties      []tie
	// originals is Memory.Originals, without what no longer applies.
	originals map[device.Ref]Original
	// old is the layout that is in force, and wanted the one that the spec asks for.
	old, wanted layout
	// owners has the pool that took each function: as a unit, as a unit that it cannot have, as a
	// companion in a unit's IOMMU group, or as a GPU that it wants to divide and cannot.
	owners map[device.Ref]*entry
	// offered holds what was on offer before this plan, and withdrawn what its steps take off offer.
	offered, withdrawn set[device.Ref]

	reboot rebootNeed
	// change is the one that has begun, and granted is true if the spec's slot is for it.
	change  *Change
	granted bool
	queue   []queuedChange
	// outgrown is true if the spec has moved on in a way that the change's slot does not cover.
	outgrown bool

	findings findings
	pools    pools
	out      *Plan
}

func newPlanner(in Input) *planner {
	p := &planner{
		Input:     in,
		Families:  in.Inventory.Families,
		Vendors:   in.Inventory.Vendors,
		owners:    map[device.Ref]*entry{},
		displaced: map[PoolName]string{},
		released:  map[string]v1alpha1.ReleasedPolicy{},
		offered:   set[device.Ref]{},
		topology:  newTopology(in.Inventory, in.Inventory.Vendors),
		policies:  map[string]*v1alpha1.AssignedPolicy{},
		wanted:    newLayout(),
		out: &Plan{Labels: map[string]string{}, State: State{
			Originals: map[device.Ref]Original{},
			Divisions: map[string]device.Division{},
			Offers:    map[string]Offer{},
			Faults:    map[string][]Fault{},
		}},
	}
	for i := range in.Spec.Policies {
		p.policies[in.Spec.Policies[i].Name] = &in.Spec.Policies[i]
	}
	for _, released := range in.Spec.Released {
		p.released[released.Name] = released
	}
	p.originals = p.applicableOriginals()
	p.old = p.layoutInForce()
	return p
}

// assigned reports whether a policy still selects the node.
func (p *planner) assigned(policy string) bool { return p.policies[policy] != nil }

// isDefault reports whether a policy is the chart's default, and still selects the node.
func (p *planner) isDefault(policy string) bool {
	return p.assigned(policy) && p.policies[policy].Default
}

// retained reports whether a policy has left with Retain, which lets go of its units at once. Any other
// that has left keeps them on offer until the node has a slot.
func (p *planner) retained(policy string) bool {
	return !p.assigned(policy) && p.released[policy].DeletionPolicy == v1alpha1.DeletionRetain
}

func (p *planner) finish() *Plan {
	p.recordChanges()
	p.checkDriverless()
	p.checkMinimums()
	p.checkRuntime()
	p.checkHostPaths()
	p.checkRDMAMode()
	p.checkQuarantine()
	out := p.out
	out.Pools = p.pools.list()
	// A pool that has just been withdrawn is listed for what it had, and leaves with the next plan.
	out.Poll = out.Poll || slices.ContainsFunc(out.Pools, func(pool Pool) bool { return pool.Before > 0 && len(pool.Units) == 0 })
	out.Problems, out.Pending, out.Overrides = p.findings.lists()

	policies := set[string]{}
	for name := range p.policies {
		policies.add(name)
	}
	for _, original := range out.State.Originals {
		for _, saved := range original.Settings {
			policies.add(saved.Policy)
		}
	}
	for _, offer := range out.State.Offers {
		policies.add(offer.Assignment.Policy)
	}
	for _, change := range out.State.changes() {
		policies.add(slices.DeleteFunc(slices.Clone(change.Policies), p.retained)...)
	}
	out.Policies = policies.sorted()
	return out
}
