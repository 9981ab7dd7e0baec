package vmpool

import (
	"cmp"
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/fleet"
)

func (p *pass) writeStatus(ctx context.Context, problem *v1alpha1.Problem) error {
	status := v1alpha1.VMNodePoolStatus{
		ObservedGeneration: p.pool.Generation, Replicas: int32(len(p.machines)), Selector: v1alpha1.LabelVMNodePool + "=" + p.pool.Name,
	}
	for _, m := range p.machines {
		if m.ready {
			status.ReadyReplicas++
		}
		if !m.outdated {
			status.UpdatedReplicas++
		}
	}
	progress := fmt.Sprintf("%d of %d VMs are ready.", status.ReadyReplicas, *p.pool.Spec.Replicas)
	summary := fleet.Summarise(p.withWayOut(cmp.Or(problem, p.waitingFor(progress))), progress)
	switch tooSmall, err := p.mmio(ctx); {
	case err != nil:
		return err
	case tooSmall != nil:
		summary.Add(v1alpha1.ConditionMMIOWindowTooSmall, metav1.ConditionTrue, tooSmall.Reason, tooSmall.Message)
	}
	if tied := p.notMigratable(); tied != nil {
		summary.Add(v1alpha1.ConditionLiveMigratable, metav1.ConditionFalse, tied.Reason, tied.Message)
	} else {
		summary.Add(v1alpha1.ConditionLiveMigratable, metav1.ConditionTrue, "AsExpected", "The VMs can be migrated to other hosts while they run.")
	}
	status.Conditions = summary.Conditions(p.pool.Status.Conditions, p.pool.Generation, p.Clock.Now())
	if equality.Semantic.DeepEqual(p.pool.Status, status) {
		return nil
	}
	_, err := fleet.PatchStatus(ctx, p.Client, p.pool, "writing the status", func(pool *v1alpha1.VMNodePool) { pool.Status = status })
	if err == nil {
		p.Warn(p.pool, p.pool.Status.Conditions, status.Conditions)
	}
	return err
}

// waitingFor names the machine that best explains why the pool is not as its spec says, if it is not.
func (p *pass) waitingFor(progress string) *v1alpha1.Problem {
	var draining, pending, outdated *v1alpha1.Problem
	for _, m := range p.machines {
		switch name := m.vm.Name; {
		case m.blocker != "":
			draining = cmp.Or(draining, fleet.Problemf(v1alpha1.ReasonDraining, "%s The drain of the Node %s waits for %s.", progress, name, m.blocker))
		case m.leaving():
			draining = cmp.Or(draining, fleet.Problemf(v1alpha1.ReasonReplacing, "%s The VM %s is being removed.", progress, name))
		case !m.running():
			pending = cmp.Or(pending, fleet.Problemf(v1alpha1.ReasonVMsPending,
				"%s The VM %s is not running. If this lasts, see `kubectl describe -n %s vm %[2]s`.", progress, name, m.vm.Namespace))
		case !m.ready && p.approvalFailure() != "":
			pending = cmp.Or(pending, fleet.Problemf(v1alpha1.ReasonVMsPending,
				"%s The tenant has no Node %s that is Ready, and its certificate requests cannot be approved (%s). Check the rights of the kubeconfig's user.",
				progress, name, p.approvalFailure()))
		case !m.ready:
			pending = cmp.Or(pending, fleet.Problemf(v1alpha1.ReasonVMsPending,
				"%s The tenant has no Node %s that is Ready. If this lasts, see the VM's console and its bootstrap data.", progress, name))
		case m.outdated && fleet.Budget(p.pool.Spec.Rollout.MaxUnavailable, 0) == 0:
			outdated = fleet.Problemf(v1alpha1.ReasonRolloutPaused, "%s Some have an older template, and rollout.maxUnavailable is 0.", progress)
		case m.outdated:
			outdated = fleet.Problemf(v1alpha1.ReasonReplacing, "%s Some have an older template, and wait for their turn.", progress)
		}
	}
	return cmp.Or(draining, p.repairHeld, pending, outdated)
}
