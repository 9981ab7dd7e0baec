package rollout

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/checks"
	"riser.io/riser/internal/operator/fleet"
)

// hold makes the cluster show the grant: first the record, then the DeviceNode, then the taint. It
// reports whether it had to write the DeviceNode. Before this reconcile the ledger had the node down for was.
func (c *Controller) hold(ctx context.Context, s checks.State, g, was *grant) (stored bool, err error) {
	have := s.Spec().Slot
	moved := !sameSlot(have, &g.Slot)
	if moved {
		if err := c.record.confirm(ctx, s.Node.Name, g); err != nil {
			// After a lost race the ledger has the winner's grants, which may include this one.
			if !lostRace(err) {
				c.ledger.amend(s.Node.Name, g, was)
			}
			return false, err
		}
	}
	if stored = moved || (g.Approved && !have.Approved) || !equality.Semantic.DeepEqual(have.Soak, g.Soak); stored {
		slot := fleet.Fields{"change": g.Change, "policies": g.Policies, "approved": g.Approved, "soak": nil}
		if g.Soak != nil {
			slot["soak"] = fleet.Fields{"since": g.Soak.Since, "until": g.Soak.Until, "fault": g.Soak.Fault}
		}
		patch := fleet.Patch{Spec: fleet.Fields{"slot": slot}}
		if have != nil && moved {
			slot["drained"], patch.Metadata = nil, withoutSpentApprovals(s)
		}
		if _, err := fleet.Write(ctx, c.client, s.DeviceNode, patch); err != nil {
			return false, fmt.Errorf("storing the slot of DeviceNode %s: %w", s.Node.Name, err)
		}
	}
	if moved {
		c.events.Eventf(s.DeviceNode, nil, corev1.EventTypeNormal, "SlotGranted", "Grant", "%s",
			checks.Clip("Change "+g.Change+" may go ahead, for policy "+checks.List(g.Policies)+"."))
	}
	return stored, c.taint(ctx, s, effectFor(s, g, moved))
}

// release undoes hold in the opposite order, so that a taint never outlives its slot.
func (c *Controller) release(ctx context.Context, s checks.State, g *grant) error {
	if err := c.taint(ctx, s, noTaint); err != nil {
		return err
	}
	if err := c.removeSlot(ctx, s, withoutSpentApprovals(s)); err != nil {
		return err
	}
	c.ledger.amend(s.Node.Name, g, nil)
	if s.Spec().Slot != nil {
		c.events.Eventf(s.DeviceNode, nil, corev1.EventTypeNormal, "SlotReleased", "Release", "The node has given its slot back.")
	}
	return nil
}

// disown deals with a node that was granted nothing. A slot in its spec is forged, unless another
// operator has recorded it, and goes at once. A taint may be all that is left of a real slot, so it
// stays until the agent's report shows that nothing is under way.
func (c *Controller) disown(ctx context.Context, s checks.State, policies fleet.Policies, noRoom bool) error {
	if s.Spec().Slot == nil && !s.Tainted(v1alpha1.TaintChanging) {
		return nil
	}
	if err := c.record.refresh(ctx); err != nil || c.ledger.slot(s.Node.Name) != nil {
		return err
	}
	if err := c.removeSlot(ctx, s, nil); err != nil {
		return err
	}
	if s.Spec().Slot != nil {
		c.events.Eventf(s.DeviceNode, nil, corev1.EventTypeWarning, "SlotRevoked", "Release",
			"spec.slot was removed, because the operator did not grant it. To let more nodes change at once, raise rollout.maxUnavailable.")
	}
	if !s.Tainted(v1alpha1.TaintChanging) {
		return nil
	}
	if finished(s, nil) || len(suspects(s, policies)) == 0 || (noRoom && s.Change().Phase == v1alpha1.ChangeWaiting) {
		return c.taint(ctx, s, noTaint)
	}
	return nil
}

func (c *Controller) removeSlot(ctx context.Context, s checks.State, metadata fleet.Fields) error {
	if s.Spec().Slot == nil {
		return nil
	}
	if _, err := fleet.Write(ctx, c.client, s.DeviceNode, fleet.Patch{Metadata: metadata, Spec: fleet.Fields{"slot": nil}}); err != nil {
		return fmt.Errorf("removing the slot of DeviceNode %s: %w", s.Node.Name, err)
	}
	return nil
}

// withoutSpentApprovals returns metadata that keeps only the approvals of changes which the node still reports.
func withoutSpentApprovals(s checks.State) fleet.Fields {
	var kept []string
	for _, change := range s.DeviceNode.Status.Changes() {
		if slices.Contains(checks.Listed(s.DeviceNode, v1alpha1.AnnotationApprove), change.Hash) {
			kept = append(kept, change.Hash)
		}
	}
	annotations := fleet.Fields{v1alpha1.AnnotationApprove: nil}
	if kept != nil {
		annotations[v1alpha1.AnnotationApprove] = strings.Join(kept, ",")
	}
	return fleet.Fields{"annotations": annotations}
}

// sameSlot reports whether both exist, and are for the same change and policies.
func sameSlot(a, b *v1alpha1.Slot) bool {
	return a != nil && b != nil && a.Change == b.Change && slices.Equal(a.Policies, b.Policies)
}
