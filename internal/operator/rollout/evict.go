package rollout

import (
	"context"
	"errors"
	"fmt"
	"regexp"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/checks"
	"riser.io/riser/internal/operator/fleet"
)

// evictAll evicts the pods that may be evicted. No pod is evicted while another cannot be moved, since
// they would lose their work for a change that cannot start.
func (c *controller) evictAll(ctx context.Context, s checks.State, w *drainPlan) error {
	targets := w.evictable
	w.evictable = nil
	if w.stuck || len(w.guarded) > 0 {
		return nil
	}
	if err := c.dryRunEvictions(ctx, w, targets); err != nil || len(w.refused) > 0 {
		return err
	}

	purpose := "to change a device that it holds"
	if s.Change().Reboot {
		purpose = "to reboot its node"
	}
	if isRepair(*s.Change()) {
		purpose = "to repair a device that it holds"
		if s.Change().Reboot {
			purpose = "to reboot its node for the repair of a device"
		}
	}
	for _, t := range targets {
		if err := c.confirmSpec(ctx, s.DeviceNode); err != nil {
			return err
		}
		switch err := fleet.Evict(ctx, c.api, t.pod); {
		case err == nil:
			log.FromContext(ctx).Info("Evicted a pod", "node", s.Node.Name, "pod", client.ObjectKeyFromObject(t.pod), "device", t.device, "change", s.Change().Hash)
			c.Events.Eventf(t.pod, s.DeviceNode, corev1.EventTypeNormal, "Evicted", "Evict", "%s",
				checks.Clip("Riser evicted the pod "+purpose+", for policy "+checks.List(s.Change().Policies)+"."))
			w.waiting = append(w.waiting, describe(t.pod))
		case c.evacuates(ctx, t.pod, err):
			log.FromContext(ctx).Info("Evicted a VM, which KubeVirt moves", "node", s.Node.Name, "pod", client.ObjectKeyFromObject(t.pod), "device", t.device)
			w.waiting, w.unreported = append(w.waiting, describe(t.pod)), true
		case apierrors.IsNotFound(err):
		default:
			if err := w.refuse(t.pod, err); err != nil {
				return err
			}
		}
	}
	return nil
}

// confirmSpec returns a conflict if a node's spec has changed since the cache read it. An eviction cannot be taken
// back, and on a busy cluster the cache can be seconds behind an admin who has just stopped the drain.
func (c *controller) confirmSpec(ctx context.Context, cached *v1alpha1.DeviceNode) error {
	live, err := fleet.Find[v1alpha1.DeviceNode](ctx, c.Manager.GetAPIReader(), cached.Name)
	if err != nil {
		return err
	}
	if live == nil || live.Generation != cached.Generation {
		return apierrors.NewConflict(v1alpha1.GroupVersion.WithResource("devicenodes").GroupResource(), cached.Name, errors.New("its spec has changed"))
	}
	return nil
}

// evacuates reports whether KubeVirt has refused an eviction because it is moving the pod's VM instead. KubeVirt marks the
// instance before it answers. If the instance cannot be read, the refusal stands until the next attempt.
func (c *controller) evacuates(ctx context.Context, pod *corev1.Pod, refusal error) bool {
	if !apierrors.IsTooManyRequests(refusal) || apierrors.HasStatusCause(refusal, policyv1.DisruptionBudgetCause) {
		return false
	}
	instance, err := c.kinds.InstanceOf(ctx, pod)
	return err == nil && instance != nil && instance.Status.EvacuationNodeName != ""
}

// dryRunEvictions learns by dry runs which evictions would be refused.
func (c *controller) dryRunEvictions(ctx context.Context, w *drainPlan, targets []target) error {
	pods := w.newcomers
	for _, t := range targets {
		if len(targets) > 1 && !t.evacuated {
			pods = append(pods, t.pod)
		}
	}
	for _, pod := range pods {
		if err := fleet.Evict(ctx, c.api, pod, metav1.DryRunAll); err != nil && !apierrors.IsNotFound(err) {
			if err := w.refuse(pod, err); err != nil {
				return err
			}
		}
	}
	return nil
}

// budgetName finds the budget in a refusal. The API server names it nowhere else, and the name only improves a message.
var budgetName = regexp.MustCompile(`disruption budget (\S+)`)

// refuse puts a refused eviction into words that stay the same from one try to the next. Any other error is returned.
func (w *drainPlan) refuse(pod *corev1.Pod, err error) error {
	var refused *apierrors.StatusError
	if !errors.As(err, &refused) || apierrors.IsConflict(err) {
		return fmt.Errorf("evicting %s: %w", describe(pod), err)
	}
	fix := "Allow the disruption, or revert the policy."
	if checks.VirtualMachine(pod) != "" {
		fix = "Stop the VM, or revert the policy."
	}
	why := fmt.Sprintf("the eviction of %s was refused: %s %s", describe(pod), checks.Sentence(refused.Error()), fix)
	if cause, ok := apierrors.StatusCause(refused, policyv1.DisruptionBudgetCause); ok {
		if match := budgetName.FindStringSubmatch(cause.Message); match != nil {
			why = fmt.Sprintf("%s is protected by PodDisruptionBudget %s/%s. %s", describe(pod), pod.Namespace, match[1], fix)
		}
	}
	w.refused = append(w.refused, why)
	return nil
}
