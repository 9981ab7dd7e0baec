package vmpool

import (
	"bytes"
	"context"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/fleet"
)

// formerDrainTimeout is the default that the API server stored in pools before they had a finalizer.
const formerDrainTimeout = 10 * time.Minute

func (p *pass) deleting() bool { return p.pool.DeletionTimestamp != nil }

func (p *pass) protected() bool { return slices.Contains(p.pool.Finalizers, v1alpha1.FinalizerDrain) }

// protect adds the finalizer, and removes a drain timeout that no admin chose.
func (p *pass) protect(ctx context.Context) error {
	// The cached pool lacks the records of who wrote what.
	var whole v1alpha1.VMNodePool
	if err := p.kinds.Client.Get(ctx, client.ObjectKeyFromObject(p.pool), &whole); err != nil {
		return client.IgnoreNotFound(err)
	}
	defaulted := timeoutWasDefaulted(&whole)
	written, err := fleet.Patch(ctx, p.Client, p.pool, "adding the finalizer", func(pool *v1alpha1.VMNodePool) {
		if pool.Finalizers = append(pool.Finalizers, v1alpha1.FinalizerDrain); defaulted {
			pool.Spec.Rollout.DrainTimeout = nil
		}
	})
	if err != nil {
		return err
	}
	if p.pool = written; defaulted {
		p.Events.Eventf(p.pool, nil, corev1.EventTypeNormal, "DrainTimeoutRemoved", "Upgrade",
			"spec.rollout.drainTimeout held the former default of 10m, and was removed so that no drain is cut off. Set it again if you want it.")
	}
	return nil
}

// timeoutWasDefaulted is for a pool without a finalizer, which has a status only if an earlier release wrote it.
// Only an apply records that an admin wrote a field; to any other request the API server attributes the defaults too.
func timeoutWasDefaulted(pool *v1alpha1.VMNodePool) bool {
	const field = "drainTimeout"
	applied := strings.Contains(pool.Annotations[corev1.LastAppliedConfigAnnotation], field) ||
		slices.ContainsFunc(pool.ManagedFields, func(entry metav1.ManagedFieldsEntry) bool {
			return entry.Operation == metav1.ManagedFieldsOperationApply && entry.FieldsV1 != nil && bytes.Contains(entry.FieldsV1.GetRawBytes(), []byte(field))
		})
	timeout := pool.Spec.Rollout.DrainTimeout
	return pool.Status.ObservedGeneration > 0 && timeout != nil && timeout.Duration == formerDrainTimeout && !applied
}

// mustDrain reports whether a pool that is being deleted has a VM left that it must drain first.
// The garbage collector deletes the VMs of a pool without a tenant, and `--cascade=orphan` keeps them.
func (p *pass) mustDrain() bool {
	return p.pool.Spec.Tenant != nil && !slices.Contains(p.pool.Finalizers, metav1.FinalizerOrphanDependents) &&
		slices.ContainsFunc(p.machines, func(m *machine) bool { return m.vm.DeletionTimestamp == nil })
}

// release lets a deleted pool go.
func (p *pass) release(ctx context.Context) error {
	p.disconnect(client.ObjectKeyFromObject(p.pool))
	_, err := fleet.Patch(ctx, p.Client, p.pool, "removing the finalizer", func(pool *v1alpha1.VMNodePool) { controllerutil.RemoveFinalizer(pool, v1alpha1.FinalizerDrain) })
	return client.IgnoreNotFound(err)
}

// retireAll drains and deletes every VM, and says what keeps it from the tenant.
func (p *pass) retireAll(ctx context.Context) (*v1alpha1.Problem, error) {
	noTenant, err := p.readTenant(ctx)
	if err != nil {
		return nil, err
	}
	if p.tenant != nil {
		noTenant = nil // The connection has outlasted its Secret, and is all that the drains need.
	}
	_, err = p.act(ctx, goal{}, false)
	return noTenant, err
}

// withWayOut adds to what a deletion waits for how to stop waiting.
func (p *pass) withWayOut(problem *v1alpha1.Problem) *v1alpha1.Problem {
	if problem == nil || !p.deleting() {
		return problem
	}
	return fleet.Problemf(problem.Reason, "%.600s To delete the pool's VMs without a drain, run "+
		"`kubectl patch vmnodepool -n %s %s --type merge -p '{\"spec\":{\"rollout\":{\"drainTimeout\":\"1s\"}}}'`.", problem.Message, p.pool.Namespace, p.pool.Name)
}
