package rollout

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/checks"
	"riser.io/riser/internal/operator/fleet"
)

// noTaint is the effect of a taint that the Node does not have.
const noTaint corev1.TaintEffect = ""

// effectFor returns the effect that the taint of a node with a slot is to have. A node that may stand
// still for long takes pods again once the scheduler knows which units it has withdrawn.
func effectFor(s checks.State, g *grant, justGranted bool) corev1.TaintEffect {
	change, had := underWay(s, g), ownTaint(s.Node).Effect
	known := change != nil
	switch {
	case g.Soak != nil:
		return noTaint // The soak is a test under load.
	case justGranted, known && change.Reboot, known && change.Phase == v1alpha1.ChangeDraining && !s.Advertised():
		return corev1.TaintEffectNoSchedule
	case known && s.Advertised() && (change.Phase == v1alpha1.ChangeDraining || change.Phase == v1alpha1.ChangeFailed):
		return corev1.TaintEffectPreferNoSchedule
	case had == corev1.TaintEffectPreferNoSchedule:
		return had
	default:
		return corev1.TaintEffectNoSchedule
	}
}

// ownTaint returns the Node's taint riser.io/changing, which is zero if it has none.
func ownTaint(node *corev1.Node) corev1.Taint {
	if i := slices.IndexFunc(node.Spec.Taints, isOwnTaint); i >= 0 {
		return node.Spec.Taints[i]
	}
	return corev1.Taint{}
}

func isOwnTaint(taint corev1.Taint) bool { return taint.Key == v1alpha1.TaintChanging }

// taint gives the Node's taint this effect. Other taints stay as they are.
func (c *Controller) taint(ctx context.Context, s checks.State, effect corev1.TaintEffect) error {
	if ownTaint(s.Node).Effect == effect {
		return nil
	}
	taints := slices.DeleteFunc(slices.Clone(s.Node.Spec.Taints), isOwnTaint)
	if effect != noTaint {
		taints = append(taints, corev1.Taint{Key: v1alpha1.TaintChanging, Effect: effect, TimeAdded: new(metav1.NewTime(c.clock.Now()))})
	}
	if _, err := fleet.Write(ctx, c.client, s.Node, fleet.Patch{Spec: fleet.Fields{"taints": taints}}); err != nil {
		return fmt.Errorf("changing the taint %s of Node %s: %w", v1alpha1.TaintChanging, s.Node.Name, err)
	}
	return nil
}
