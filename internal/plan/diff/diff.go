// Package diff compares each card's hardware with the wanted layout and with the layout in force. The stage finds
// the steps to each, and the offers that the wanted layout takes away.
package diff

import (
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"riser.io/riser/internal/device"
	"riser.io/riser/internal/plan/model"
)

// Cards returns a diff for each of the node's cards.
func Cards(n *model.Node, w *model.Wanted) (diffs []*model.Diff, found model.Findings) {
	for _, c := range n.Cards {
		d := &model.Diff{
			Card: c, ToInForce: pathTo(n, c, n.InForce, &found), ToWanted: pathTo(n, c, w.Layout, &found),
			Rebuilds: sets.New[string](), Offered: sets.New[device.Ref](), Suspended: sets.New[string](),
		}
		if c.IsDriver() {
			d.ToWanted.Steps = driverSteps(n, c)
		}
		keepForProtectedVFs(w, &d.ToWanted)
		found.Poll = putOffRepairs(n, d) || found.Poll // No event says that a repair has come due.
		for _, step := range d.ToInForce.Steps {
			if !step.Restoring {
				d.Rebuilds.Insert(step.Key())
			}
		}
		unsettled := model.Unsettled(d.ToInForce.Steps)
		for _, f := range d.ToInForce.Units {
			if !n.AwaitsRebuild(n.State.Offers[f.Address]) && !f.Predicted && !unsettled.Has(f.Ref()) && f.InUse == "" {
				d.Offered.Insert(f.Ref())
			}
		}
		for _, offer := range c.Offers {
			if n.AwaitsRebuild(offer) || n.AwaitsDriver(offer) {
				d.Suspended.Insert(offer.Assignment.Policy)
			}
		}
		d.Losses = losses(n, w, d)
		d.Initiators, d.Policies = initiators(d), policiesOn(n, d)
		diffs = append(diffs, d)
	}
	return diffs, found
}

// keepForProtectedVFs leaves a card's MTU and autoprobe as they are while a pool that needs them has to
// do without a VF. That is also so whenever a read times out, since an unknown use counts as the host's.
func keepForProtectedVFs(w *model.Wanted, path *model.Path) {
	path.Steps = slices.DeleteFunc(path.Steps, func(step device.Step) bool {
		if !step.Restoring || step.OnDriver() {
			return false
		}
		for _, vf := range step.Function.VFs {
			pool := w.Owners[vf.Ref()]
			if _, assigned := w.Assignments[vf.Ref()]; assigned || pool == nil || vf.InUse == "" {
				continue
			}
			needsMTU := step.Setting == device.SettingMTU && pool.SRIOV != nil && pool.SRIOV.MTU != nil
			needsAutoprobe := step.Setting == device.SettingAutoprobe && !pool.Mode.Passthrough()
			if needsMTU || needsAutoprobe {
				path.Governed[model.SettingOf{Ref: step.Ref(), Setting: step.Setting}] = pool.Policy
				return true
			}
		}
		return false
	})
}

// putOffRepairs leaves a card one repair at a time, besides those that have failed. A repair takes its unit off offer
// without a slot, and on every node at once after an upgrade. A card that is to change gets none, because only
// the units on offer are in force, and the repaired one would stay off offer for as long as that change waits.
func putOffRepairs(n *model.Node, d *model.Diff) (putOff bool) {
	due := slices.DeleteFunc(slices.Clone(d.ToInForce.Steps), func(step device.Step) bool {
		return !step.Spec.Repairs || n.Attempts[step.Key()].Failure != ""
	})
	if len(due) == 0 {
		return false
	}
	reassigned := func(f *device.Function) bool {
		return d.ToInForce.Assignments[f.Ref()] != d.ToWanted.Assignments[f.Ref()]
	}
	changes := func(step device.Step) bool { return !step.Spec.Repairs }
	if !slices.ContainsFunc(d.ToInForce.Units, reassigned) && !slices.ContainsFunc(d.ToWanted.Steps, changes) {
		due = due[1:]
	}
	later := model.KeysOf(due)
	for _, path := range []*model.Path{&d.ToInForce, &d.ToWanted} {
		path.Steps = slices.DeleteFunc(path.Steps, func(step device.Step) bool { return later.Has(step.Key()) })
	}
	return len(due) > 0
}

func initiators(d *model.Diff) sets.Set[string] {
	policies, was, next := sets.New[string](), d.ToInForce, d.ToWanted
	for _, step := range next.Steps {
		if !d.Rebuilds.Has(step.Key()) {
			policies.Insert(step.Policy)
		}
	}
	for _, f := range next.Units {
		if to := next.Assignments[f.Ref()]; to != was.Assignments[f.Ref()] {
			policies.Insert(to.Policy)
		}
	}
	for _, loss := range d.Losses {
		if policies.Insert(loss.Displacers...); !loss.Overridden {
			policies.Insert(loss.Assignment.Policy)
		}
	}
	// Without a driver, a GPU's division has neither steps nor units yet.
	for _, address := range d.Keys {
		if division, divided := next.Divisions[address]; divided && division.Policy != was.Divisions[address].Policy {
			policies.Insert(division.Policy)
		}
	}
	return policies
}

func policiesOn(n *model.Node, d *model.Diff) []string {
	policies := sets.New[string]()
	if driver := n.Drivers[d.Vendor]; d.IsDriver() {
		policies.Insert(driver.Owner, driver.WantedBy)
	}
	for _, path := range []model.Path{d.ToInForce, d.ToWanted} {
		for _, f := range path.Units {
			policies.Insert(path.Assignments[f.Ref()].Policy)
		}
		for _, step := range path.Steps {
			policies.Insert(step.Policy)
		}
		for _, address := range d.Keys {
			policies.Insert(path.Divisions[address].Policy)
		}
	}
	return sets.List(policies.Delete(""))
}
