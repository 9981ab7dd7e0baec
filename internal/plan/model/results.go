package model

import (
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
)

// A card goes through three stages as a Diff, a Verdict and a CardSchedule. Each embeds the one before, so a
// stage can be given only what the stages before it have returned.

// Diff is how a card's hardware stands to both layouts. The diff stage returns one for each card.
type Diff struct {
	*Card
	ToWanted, ToInForce Path
	// Rebuilds are the keys of the steps that only make the card what it is in force, as after a reboot.
	Rebuilds sets.Set[string]
	// Offered are the units on offer now, and Losses those that the wanted layout takes away.
	Offered sets.Set[device.Ref]
	Losses  []Loss
	// Suspended are the policies that have units on the card which are to come back.
	Suspended sets.Set[string]
	// Initiators are the policies for whose sake the card is to become other than it is in force.
	Initiators sets.Set[string]
	// Policies have, or want, something of the card.
	Policies []string
}

// Refuse is Findings.Refuse for the card. A driver that has failed with no step left fails the card.
func (d *Diff) Refuse(found *Findings, why v1alpha1.Problem) {
	found.Refuse(d.Card, why, d.Policies...)
	if why.Reason == v1alpha1.ReasonDriverFailed && len(d.ToWanted.Steps) == 0 {
		found.Fail(d.Card)
	}
}

// Path leads from a card's hardware to a layout.
type Path struct {
	Layout
	// Units are the functions that the layout assigns, predicted ones included.
	Units []*device.Function
	// Steps make the hardware match the layout, in order.
	Steps []device.Step
	// Governed gives the policy that wants each setting that has a goal, met or not.
	Governed map[SettingOf]string
}

// SettingOf names one setting of one function.
type SettingOf struct {
	Ref     device.Ref
	Setting device.Setting
}

// Loss is an offer that the wanted layout takes away, with or without a step.
type Loss struct {
	Offer
	// Overridden is true if the unit is lost by another policy's doing, and not by an edit of its own.
	Overridden bool
	// Displacers cost the pool its unit without taking that unit: by taking the pool's name, or by
	// excluding the unit, which the default policy then leaves out.
	Displacers []string
}

// Gate says whether a card can go to the wanted layout at all.
type Gate int

// The gates. A card can be both unreachable and blocked.
const (
	Open Gate = 0
	// Unreachable means that the card gets none of the layout, because an essential part cannot be had.
	Unreachable Gate = 1 << iota
	// Blocked means that no step may be taken, because of who else may be using the card.
	Blocked
)

// Is reports whether a card is closed for a reason.
func (g Gate) Is(reason Gate) bool { return g&reason != 0 }

// Verdict says what may be done to a card, and who has a say. The safety stage returns one for each card.
type Verdict struct {
	*Diff
	Gate Gate
	// Steps are those to the wanted layout that are allowed, with Disruptive set. InterimSteps are those that the
	// card may take while it stays as it is: to be rebuilt after a reboot, or to be cleaned up after a policy.
	Steps, InterimSteps []device.Step
	// NeedsSlot is true if the card can reach the wanted layout only with a slot from each policy in Budgets.
	NeedsSlot bool
	Budgets   sets.Set[string]
	// Held says why the card's change looks like a mistake, if it does.
	Held string
}

// Reboot is the case for rebooting the node. The reboot stage returns it.
type Reboot struct {
	// Step is set if a reboot would help and is allowed, and Budgets are then the policies that must have room for it.
	Step    *device.Step
	Budgets sets.Set[string]
	// From is the boot that Riser has asked to end, for as long as that matters.
	From string
	// Undecided is true while a device that may need the IOMMU cannot be identified.
	Undecided bool
}

// Decision says which operation runs and which wait. The rollout stage returns it.
type Decision struct {
	// Operation is the one that has begun, and Slot the spec's slot if that is for it. Either may be nil.
	Operation *Operation
	Slot      *v1alpha1.Slot
	Queue     []Queued
	// ExceedsGrant is true if the spec has moved on in a way that the operation's slot does not cover.
	ExceedsGrant bool
}

// Queued is an operation that has not begun, with what it is asked for.
type Queued struct {
	Operation
	Cards  []*Verdict
	Reboot bool
	// TakesOver is true if it is to replace the operation under way.
	TakesOver bool
}

// Grants reports whether the node has the slot for a card's change.
func (d Decision) Grants(c *Verdict) bool {
	return d.Slot != nil && d.Operation.Includes(c.Card) && sets.New(d.Operation.Policies...).IsSuperset(c.Budgets)
}

// GrantsReboot reports whether the node has the slot for a reboot that it needs.
func (d Decision) GrantsReboot(r Reboot) bool {
	return r.Step != nil && d.Slot != nil && d.Operation.Reboots()
}

// CardSchedule is what a card does in this plan.
type CardSchedule struct {
	*Verdict
	// Path is ToWanted if the card moves on, and ToInForce if it keeps serving as it did.
	Path *Path
	// AwaitsSlot is true if the card needs a slot that the node does not have.
	AwaitsSlot bool
	// Active are the steps that the card is working on, and Batch those of them to start now.
	Active, Batch []device.Step
}

// FollowsWanted reports whether the card follows the wanted layout.
func (c *CardSchedule) FollowsWanted() bool { return c.Path == &c.ToWanted }

// Schedule is what the node does in this plan. The schedule stage returns it.
type Schedule struct {
	Cards []*CardSchedule
	// Reboot has From set if this plan starts the reboot. RebootFailed is true if the last try failed.
	Reboot       Reboot
	RebootFailed bool
	Batches      [][]device.Step
	// Withdrawn are the functions that a step which is under way, or due, takes off offer.
	Withdrawn sets.Set[device.Ref]
	// Repairs are the jobs that go on. Suspended are the functions that those take off offer, and that are to come back as they were.
	Repairs   []*RepairJob
	Suspended sets.Set[device.Ref]
}

// BringsDriverForVMs reports whether a driver is to be replaced by one under which containers cannot use the GPUs.
func (s *Schedule) BringsDriverForVMs(d Driver) bool {
	return d.Changing() && d.Wanted.ForVMs && slices.ContainsFunc(s.Cards, func(c *CardSchedule) bool {
		return c.IsDriver() && c.Vendor == d.Vendor && !c.Gate.Is(Unreachable)
	})
}

// Offering is what the node offers, now and in the end. The advertise stage returns it.
type Offering struct {
	Pools        []Pool
	Offers       map[string]Offer
	Faults       []v1alpha1.DeviceFault
	Labels       map[string]string
	NewVFIOUnits []*device.Function
	// Predicted has the assignments of the units that each device will offer, and Served counts the
	// units that it offers now. Both are by address.
	Predicted map[string][]device.PoolAssignment
	Served    map[string]int
	// Awaited gives, for each card, who holds a unit that is to join another pool.
	Awaited map[*Card][]v1alpha1.Holder
}

// Fills reports whether an entry's policy has a unit in the entry's pool.
func (o *Offering) Fills(e *Entry) bool { return slices.Contains(o.Pool(e).Policies, e.Policy) }

// Pool returns an entry's pool.
func (o *Offering) Pool(e *Entry) Pool {
	return o.Pools[slices.IndexFunc(o.Pools, func(pool Pool) bool { return pool.ResourceName == e.ResourceName })]
}

// Pool is one resource name on one node.
type Pool struct {
	ResourceName string
	// Mode and API are those of the units on offer, or else of the first entry with the name. API is
	// empty for DevicePlugin.
	Mode v1alpha1.Mode
	API  v1alpha1.API
	// Passthrough describes the pool's units, in the modes that use VFIO.
	Passthrough *v1alpha1.PassthroughStatus
	// Before is how many healthy units are on offer, and Count how many will be once the steps are done.
	Before, Count int
	// Driverless is how many of Count need a driver that the plan removes, and does not replace.
	Driverless int
	// Policies are those that assign a unit to the pool.
	Policies []string

	// Units are those to offer now, each through its own API.
	Units []device.Unit
	// Retired are units that are no longer offered but still held, so that their containers can restart.
	Retired []device.Unit
	// Lost counts the pool's GPUs that have failed so badly that they cannot even be listed as unhealthy.
	Lost int
	// Foreign is true while another plugin serves the name.
	Foreign bool
}
