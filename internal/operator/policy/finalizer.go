package policy

import (
	"context"
	"slices"

	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/checks"
	"riser.io/riser/internal/operator/driver"
	"riser.io/riser/internal/operator/fleet"
	"riser.io/riser/internal/operator/health"
	"riser.io/riser/internal/operator/labels"
)

// removeFinalizer removes the finalizer, if a second look confirms that no node is left to wait for. The
// tally alone could miss an assignment that was being written when the deletion began.
func (c *controller) removeFinalizer(ctx context.Context, p fleet.Policy, status v1alpha1.DevicePolicyStatus) error {
	c.assigner.Flush()
	waits := false
	err := c.View.Each(ctx, func(s checks.State) {
		if reason, _ := cleanup(p, s); reason != "" {
			waits = true
		}
	})
	if err != nil {
		return err
	}
	if waits {
		c.changes.Wake(p.Name, coalesce)
		return nil
	}
	for _, provider := range c.providers {
		switch problem, err := provider.Release(ctx, p); {
		case err != nil:
			return err
		case problem != nil:
			status.Conditions = fleet.Summarise(problem, "").Conditions(p.Status.Conditions, p.Generation, c.Clock.Now())
			return c.writeStatus(ctx, p, status)
		}
	}
	_, err = fleet.Patch(ctx, c.Client, p.DevicePolicy, "removing the finalizer", func(o *v1alpha1.DevicePolicy) { controllerutil.RemoveFinalizer(o, v1alpha1.Finalizer) })
	return err
}

// cleanup says why a policy that is being deleted waits for the node, if it does.
func cleanup(p fleet.Policy, s checks.State) (v1alpha1.Reason, string) {
	spec := s.Spec()
	_, assigned := fleet.Assigned(spec, p.Name)
	entry, released := fleet.Released(spec, p.Name)
	inUse := s.Reported() && slices.Contains(s.DeviceNode.Status.Policies, p.Name)
	slotted := spec.Slot != nil && slices.Contains(spec.Slot.Policies, p.Name)
	// A DeviceNode without a report may replace one that had the policy.
	unknown := !s.Reported() && p.Selects(s)

	onNode := assigned || released || inUse || unknown
	reportDue := !s.Reported() && s.Live()
	if p.Assignment().DeletionPolicy == v1alpha1.DeletionRetain {
		if onNode && entry.DeletionPolicy != v1alpha1.DeletionRetain {
			return v1alpha1.ReasonAgentPending, "The change of deletionPolicy to Retain has not reached the node yet."
		}
		// The slot stays if the node is changing for another policy too.
		slotted = slotted && fleet.Retained(spec, spec.Slot.Policies)
	} else if onNode || slotted || reportDue {
		if verdict := s.For(p.Name).Verdict(); !verdict.OK {
			return verdict.Reason, verdict.Message
		}
		return v1alpha1.ReasonRestoring, "The agent is putting back what the policy changed."
	}

	concerned := released || p.Selects(s)
	if concerned && driver.Leftover(s) {
		return v1alpha1.ReasonRestoring, "The driver's labels, and its DaemonSet or Module, are being removed."
	}
	labelled, flagged := concerned && labels.Leftovers(s), concerned && health.Leftover(s)
	if slotted || labelled || flagged {
		return v1alpha1.ReasonRestoring, "Riser's labels, taint and condition are being removed from the Node."
	}
	return "", ""
}
