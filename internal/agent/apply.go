package agent

import (
	"context"
	"fmt"
	"slices"

	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/family"
	"riser.io/riser/internal/device/gpu"
	"riser.io/riser/internal/device/inventory"
	"riser.io/riser/internal/plan"
)

// apply checks again all that a step touches, which may have changed since the plan, and then takes the step.
func (r *runner) apply(ctx context.Context, step device.Step) error {
	if err := inventory.Recheck(r.machine, step.TakesFromHost); err != nil {
		return fmt.Errorf("%w. Stop using it on the host, or change the policy", err)
	}
	if r.held(step) {
		return errHeld
	}

	if step.Action == device.ActionReboot {
		return r.machine.Reboot(ctx)
	}
	defer r.links.Disturb(step)()
	switch session := r.session(step.Vendor); {
	case session == nil:
	case step.Action == device.ActionReset:
		return session.Reset(ctx, step.WholeGPUs())
	case step.Action == device.ActionCheck:
		return session.Check(ctx, step.Function)
	case step.Spec.NeedsGPUDriver():
		return session.Apply(ctx, step)
	case step.Action == device.ActionSwitchDriver:
		// No scan may open the driver again before it is on record as going.
		defer session.Release()()
		if err := session.Apply(ctx, step); err != nil {
			return err
		}
		return gpu.Allow(r.machine.Files(), step.Vendor, step.Value)
	default:
		// A VF's step is also one on its card, whose driver may stand behind the VF.
		defer session.Release(step.Function.Address, step.Function.Ref().Device())()
		if err := r.prepare(ctx, session, step); err != nil {
			return err
		}
	}
	return family.All().Apply(ctx, r.machine, step)
}

// prepare readies a vendor's driver for a family's step. Before an unbind it also makes sure that the
// daemons which were expected to let go have done so, since the kernel would wait for them without end.
func (r *runner) prepare(ctx context.Context, session device.Session, step device.Step) error {
	preparer, needed := session.(device.Preparer)
	if !needed {
		return nil
	}
	if err := preparer.Prepare(ctx, step); err != nil || !step.Unbinds() {
		return err
	}
	if left := r.processes.Find([]*device.Function{step.Function})[step.Function.Address]; len(left) > 0 {
		return fmt.Errorf("%s still has the GPU open. Stop it", left[0].Holder)
	}
	return nil
}

// held reports whether anything on the host is using what a step affects.
func (r *runner) held(step device.Step) bool {
	var affected []*device.Function
	for _, f := range step.Affects {
		if !f.IsSlice() {
			fresh := inventory.Read(r.machine, f.Address)
			fresh.GPU = f.GPU
			f = &fresh
		}
		if f.InOtherNetns {
			return true
		}
		affected = append(affected, f)
	}
	for _, found := range r.processes.Find(affected) {
		if slices.ContainsFunc(found, func(h plan.Holder) bool { return h.Obstructs(step) }) {
			return true
		}
	}
	return false
}
