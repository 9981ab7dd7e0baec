package rollout

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/checks"
	"riser.io/riser/internal/operator/fleet"
)

// drainPlan is what stands between a node and its change.
type drainPlan struct {
	// evictable are the pods that no guard protects.
	evictable []target
	// newcomers came after the taint. Evicted, they would come back, so they stay for a reboot if their budgets allow it.
	newcomers []*corev1.Pod
	// waiting names those that are expected to end without more help.
	waiting []string
	// guarded names the pods that each guard protects, and refused says which evictions the API server turned down.
	guarded map[checks.Guard][]string
	refused []string
	// stuck is true if a holder that Riser does not evict keeps the change from starting.
	stuck bool
	// unreported is true if the drain has to look again by itself, because the agent will not report its progress.
	unreported bool
}

// target is a pod to evict.
type target struct {
	pod *corev1.Pod
	// device is the unit that the pod holds, if it holds one.
	device string
	// evacuated is true for a VM that an eviction moves. KubeVirt refuses every dry run for such a VM.
	evacuated bool
}

func (w *drainPlan) clear() bool {
	return len(w.evictable)+len(w.waiting)+len(w.guarded)+len(w.refused) == 0
}

// obstacles says what blocks the drain, and the ways out.
func (w *drainPlan) obstacles() []string {
	var sentences []string
	for guard, pods := range w.guarded {
		sentences = append(sentences, fmt.Sprintf("Riser does not evict %s: %s. %s", guard.Protects, strings.Join(pods, ", "), guard.WayOut))
	}
	slices.Sort(sentences)
	return append(sentences, w.refused...)
}

// planDrain sorts the pods that have to leave the node by what is to be done about each.
func (c *controller) planDrain(ctx context.Context, s checks.State, t terms, pins pins) (*drainPlan, error) {
	w := &drainPlan{guarded: map[checks.Guard][]string{}, stuck: heldByHost(t.holders)}
	if !t.wholeNode && !slices.ContainsFunc(t.holders, v1alpha1.Holder.IsPod) {
		return w, nil
	}
	// Only this node's pods are candidates, whatever its agent names.
	onNode := metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector(fleet.NodeNameField, s.Node.Name).String()}
	pods, err := c.api.CoreV1().Pods(metav1.NamespaceAll).List(ctx, onNode)
	if err != nil {
		return nil, fmt.Errorf("listing the pods of node %s: %w", s.Node.Name, err)
	}

	// holding has each holder's pod, and evictFor a unit for which the pod may be evicted.
	holding, evictFor := sets.New[types.UID](), map[types.UID]string{}
	for _, holder := range t.holders {
		if !holder.IsPod() {
			continue
		}
		if pod := pins.resolve(holder, pods.Items); pod == nil {
			w.waiting = append(w.waiting, holder.String())
		} else if holding.Insert(pod.UID); t.mode == v1alpha1.DrainEvict && !holder.WaitOnly {
			evictFor[pod.UID] = holder.Device
		}
	}

	var bystanders []*corev1.Pod
	for i := range pods.Items {
		pod := &pods.Items[i]
		switch device, evict := evictFor[pod.UID]; {
		case evict && opensUnrequested(pod, s.Change()):
			w.guarded[unrequested] = append(w.guarded[unrequested], describe(pod))
		case evict:
			if err := c.classify(ctx, w, pod, device, t, false); err != nil {
				return nil, err
			}
		case holding.Has(pod.UID):
			w.waiting, w.stuck = append(w.waiting, describe(pod)), w.stuck || t.wholeNode
		case t.wholeNode && checks.StoppedByReboot(pod):
			bystanders = append(bystanders, pod)
		}
	}
	if w.stuck {
		return w, nil
	}
	tainted := ownTaint(s.Node).TimeAdded
	for _, pod := range bystanders {
		w.unreported = true
		if err := c.classify(ctx, w, pod, "", t, tainted.Before(&pod.CreationTimestamp)); err != nil {
			return nil, err
		}
	}
	return w, nil
}

// classify enters a pod that Riser is to evict, unless a guard protects it.
func (c *controller) classify(ctx context.Context, w *drainPlan, pod *corev1.Pod, device string, t terms, newcomer bool) error {
	if pod.DeletionTimestamp != nil {
		w.waiting = append(w.waiting, describe(pod))
		return nil
	}
	instance, err := c.kinds.InstanceOf(ctx, pod)
	if err != nil {
		return err
	}
	switch guard, evacuated := checks.GuardOf(pod, instance, t.alsoEvict), checks.Evacuated(instance); {
	case guard != nil:
		w.guarded[*guard] = append(w.guarded[*guard], describe(pod))
	case newcomer && !evacuated:
		w.newcomers = append(w.newcomers, pod)
	default:
		w.evictable = append(w.evictable, target{pod, device, evacuated})
	}
	return nil
}

// heldByHost reports whether something that is no pod holds a device. What is on a pod's device may go with that pod.
func heldByHost(holders []v1alpha1.Holder) bool {
	return slices.ContainsFunc(holders, func(h v1alpha1.Holder) bool {
		return !h.WaitOnly && !slices.ContainsFunc(holders, func(other v1alpha1.Holder) bool { return other.Device == h.Device && other.IsPod() })
	})
}
