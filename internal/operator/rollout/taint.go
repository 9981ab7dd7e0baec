package rollout

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/checks"
	"riser.io/riser/internal/operator/fleet"
	"riser.io/riser/internal/operator/labels"
)

// noTaint is the effect of a taint that the Node does not have.
const noTaint corev1.TaintEffect = ""

// effectFor returns the effect that the taint of a node with a slot is to have. A node that may stand
// still for long takes pods again once the scheduler knows which units it has withdrawn.
func effectFor(s checks.State, g *grant, justGranted bool) corev1.TaintEffect {
	change, had := underWay(s, g), ownTaint(s.Node).Effect
	known := change != nil
	standsStill := known && slices.Contains([]v1alpha1.ChangePhase{v1alpha1.ChangeDraining, v1alpha1.ChangeFailed}, change.Phase)
	switch {
	case g.Soak != nil:
		return noTaint // The soak is a test under load.
	case justGranted, known && change.Reboot, known && change.Phase == v1alpha1.ChangeDraining && !s.Advertised():
		return corev1.TaintEffectNoSchedule
	case standsStill && s.Advertised():
		return corev1.TaintEffectPreferNoSchedule
	case had == corev1.TaintEffectPreferNoSchedule:
		return had
	default:
		return corev1.TaintEffectNoSchedule
	}
}

func ownTaint(node *corev1.Node) corev1.Taint {
	taint, _ := fleet.First(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == v1alpha1.TaintChanging })
	return taint
}

// taint gives the Node's taint this effect. Other taints stay as they are.
func (c *controller) taint(ctx context.Context, s checks.State, effect corev1.TaintEffect) error {
	if ownTaint(s.Node).Effect == effect {
		return nil
	}
	taint := corev1.Taint{Key: v1alpha1.TaintChanging, Effect: effect, TimeAdded: new(metav1.NewTime(c.Clock.Now()))}
	// This label changes with the taint, and a write of its own would conflict with the taint's.
	steady := fleet.LabelEdits{v1alpha1.LabelNVIDIASteady: nil}
	if effect == noTaint && labels.NVIDIASteady(s) {
		steady[v1alpha1.LabelNVIDIASteady] = new("true")
	}
	if err := fleet.SetTaint(ctx, c.Client, s.Node, taint, steady); !fleet.Refused(err) {
		return err
	}
	return fleet.SetTaint(ctx, c.Client, s.Node, taint, nil) // A cluster that refuses the label must not stop the rollout.
}
