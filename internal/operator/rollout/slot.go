package rollout

import (
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/checks"
	"riser.io/riser/internal/operator/fleet"
)

// storeSlot makes the cluster show the grant: first the record, then the DeviceNode, then the taint. stored is true
// if the DeviceNode had to be written. was is the node's grant from before this reconcile.
func (c *controller) storeSlot(ctx context.Context, s checks.State, g, was *grant) (stored bool, err error) {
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
	newlyApproved := !moved && g.Approved && !have.Approved
	if stored = moved || newlyApproved || !equality.Semantic.DeepEqual(have.Soak, g.Soak); stored {
		_, err := fleet.Patch(ctx, c.Client, s.DeviceNode, "storing the slot", func(node *v1alpha1.DeviceNode) {
			node.Spec.Slot = &v1alpha1.Slot{Change: g.Change, Policies: g.Policies, Approved: g.Approved, Drained: !moved && have.Drained, Soak: g.Soak}
			if have != nil && moved {
				fleet.SetOrDelete(node.Annotations, v1alpha1.AnnotationApprove, unspentApprovals(s))
			}
		})
		if err != nil {
			return false, err
		}
	}
	if moved {
		// A change names its devices only in its summary.
		change, _ := fleet.First(s.DeviceNode.Status.Changes(), func(c v1alpha1.Change) bool { return c.Hash == g.Change })
		log.FromContext(ctx).Info("Granted a slot", "node", s.Node.Name, "change", g.Change, "policies", g.Policies, "summary", change.Summary)
		c.Events.Eventf(s.DeviceNode, nil, corev1.EventTypeNormal, "SlotGranted", "Grant", "%s",
			checks.Clip("Change "+g.Change+" may go ahead, for policy "+checks.List(g.Policies)+"."))
	}
	return stored, c.taint(ctx, s, effectFor(s, g, moved))
}

// release undoes storeSlot in the opposite order, so that a taint never outlives its slot.
func (c *controller) release(ctx context.Context, s checks.State, g *grant) error {
	if err := c.taint(ctx, s, noTaint); err != nil {
		return err
	}
	if err := c.removeSlot(ctx, s, unspentApprovals(s)); err != nil {
		return err
	}
	c.ledger.amend(s.Node.Name, g, nil)
	log.FromContext(ctx).Info("Released a slot", "node", s.Node.Name, "change", g.Change, "policies", g.Policies)
	if s.Spec().Slot != nil {
		c.Events.Eventf(s.DeviceNode, nil, corev1.EventTypeNormal, "SlotReleased", "Release", "The node has given its slot back, and no longer counts against rollout.maxUnavailable.")
	}
	return nil
}

// revokeUngrantedSlot deals with a node that was granted nothing. A slot in its spec is forged, unless another
// operator has recorded it, and goes at once. A taint may be all that is left of a real slot, so it
// stays until the agent's report shows that nothing is under way.
func (c *controller) revokeUngrantedSlot(ctx context.Context, s checks.State, reported bool, policies fleet.Policies) error {
	if s.Spec().Slot == nil && !s.Tainted(v1alpha1.TaintChanging) {
		return nil
	}
	if err := c.record.refresh(ctx); err != nil || c.ledger.slot(s.Node.Name) != nil {
		return err
	}
	if err := c.removeSlot(ctx, s, s.DeviceNode.Annotations[v1alpha1.AnnotationApprove]); err != nil {
		return err
	}
	if s.Spec().Slot != nil {
		log.FromContext(ctx).Info("Revoked a slot that was never granted", "node", s.Node.Name, "change", s.Spec().Slot.Change)
		c.Events.Eventf(s.DeviceNode, nil, corev1.EventTypeWarning, "SlotRevoked", "Release",
			"spec.slot was removed, because the operator did not grant it. To let more nodes change at once, raise rollout.maxUnavailable.")
	}
	if !s.Tainted(v1alpha1.TaintChanging) {
		return nil
	}
	var noRoom bool
	if change := s.Change(); reported && change != nil && change.Phase == v1alpha1.ChangeWaiting {
		full, closed := c.ledger.obstacles(s.Node.Name, union(change.Policies), policies)
		noRoom = len(full)+len(closed) > 0
	}
	if finished(s, nil) || len(possiblePolicies(s, policies)) == 0 || noRoom {
		return c.taint(ctx, s, noTaint)
	}
	return nil
}

// removeSlot removes spec.slot, if there is one, and leaves the node these approvals.
func (c *controller) removeSlot(ctx context.Context, s checks.State, approvals string) error {
	if s.Spec().Slot == nil {
		return nil
	}
	_, err := fleet.Patch(ctx, c.Client, s.DeviceNode, "removing the slot", func(node *v1alpha1.DeviceNode) {
		node.Spec.Slot = nil
		fleet.SetOrDelete(node.Annotations, v1alpha1.AnnotationApprove, approvals)
	})
	return err
}

// unspentApprovals returns the annotation riser.io/approve with only the changes that the node still reports.
func unspentApprovals(s checks.State) string {
	var kept []string
	for _, change := range s.DeviceNode.Status.Changes() {
		if slices.Contains(checks.Listed(s.DeviceNode, v1alpha1.AnnotationApprove), change.Hash) {
			kept = append(kept, change.Hash)
		}
	}
	return strings.Join(kept, ",")
}

func sameSlot(a, b *v1alpha1.Slot) bool {
	return a != nil && b != nil && a.Change == b.Change && slices.Equal(a.Policies, b.Policies)
}
