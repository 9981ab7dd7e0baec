// Package vmpool runs each VMNodePool's VMs, and drains their Nodes in the tenant before they stop.
package vmpool

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/checks"
	"riser.io/riser/internal/operator/fleet"
	"riser.io/riser/internal/operator/foreign"
)

const (
	// retryInterval is for what is not watched: Secrets, and a tenant that is down.
	retryInterval = 10 * time.Second
	// tenantInterval is how often a tenant that is up must answer, and how often its Secret is read.
	tenantInterval = time.Minute
)

type controller struct {
	fleet.Env
	kinds   *foreign.Kinds
	changes fleet.Trigger
	// tenants is by pool. Their watches end with life.
	tenants fleet.Table[*tenant]
	life    context.Context
}

// Register adds the controller to the manager.
func Register(ctx context.Context, env fleet.Env, kinds *foreign.Kinds) error {
	c := &controller{Env: env, kinds: kinds, life: ctx}
	wakeAll := func() { c.changes.WakeAll(ctx, env.Manager.GetCache(), &v1alpha1.VMNodePoolList{}, time.Second) }
	wakeOwner := func(object metav1.Object) {
		c.changes.WakeKey(client.ObjectKey{Namespace: object.GetNamespace(), Name: object.GetLabels()[v1alpha1.LabelVMNodePool]}, fleet.Coalesce)
	}
	for _, kind := range []schema.GroupVersionKind{virtv1.VirtualMachineGroupVersionKind, virtv1.VirtualMachineInstanceGroupVersionKind} {
		kinds.Watch(foreign.Watch{Kind: kind.GroupKind(), Selector: v1alpha1.LabelVMNodePool, Defined: wakeAll, Changed: wakeOwner})
	}
	specOrHistory := predicate.Or[client.Object](predicate.GenerationChangedPredicate{}, predicate.AnnotationChangedPredicate{})
	return env.Controller("vmpool").For(&v1alpha1.VMNodePool{}, builder.WithPredicates(specOrHistory)).
		WatchesRawSource(&c.changes).WatchesRawSource(env.OnPolicyChange(wakeAll)).WatchesRawSource(env.OnPassthroughChange(wakeAll)).
		Complete(fleet.Reconciler(c.reconcile))
}

// pass is one reconcile of one pool.
type pass struct {
	*controller
	pool     *v1alpha1.VMNodePool
	machines []*machine
	// sriov says of each of the template's networks whether it is on a VFIO pool.
	sriov []bool
	// userdata names the Secret that VMs boot from, unless the pool has none that can be used.
	userdata string
	// tenant is nil unless the pool has one, and it answers.
	tenant *tenant
	// requested are the Nodes for which the pass has asked for a task.
	requested []string
	// repairHeld says why a broken VM is not replaced.
	repairHeld *v1alpha1.Problem
	again      time.Duration
}

func (p *pass) lookAgain(after time.Duration) { p.again = min(cmp.Or(p.again, after), after) }

// reconcile takes one pool a step further.
func (c *controller) reconcile(ctx context.Context, key client.ObjectKey) (time.Duration, error) {
	p := &pass{controller: c, pool: &v1alpha1.VMNodePool{}}
	err := c.Client.Get(ctx, key, p.pool)
	if released := p.deleting() && !p.protected(); err != nil || released {
		c.disconnect(key)
		return 0, client.IgnoreNotFound(err)
	}
	if !p.protected() {
		if err := p.protect(ctx); err != nil {
			return 0, err
		}
	}
	served, err := p.kinds.Served(ctx, virtv1.VirtualMachineGroupVersionKind.GroupKind())
	if served {
		err = p.readMachines(ctx)
	}

	var problem *v1alpha1.Problem
	switch {
	case err != nil:
	case p.deleting() && !p.mustDrain():
		return 0, p.release(ctx)
	case p.deleting():
		problem, err = p.retireAll(ctx)
	case !served:
		problem = fleet.Problemf(v1alpha1.ReasonKubeVirtMissing, "The cluster has no kind VirtualMachine. Install KubeVirt.")
	default:
		problem, err = p.run(ctx)
	}
	return p.finish(ctx, problem, err)
}

// finish reports the outcome of a pass, and says when the next is due.
func (p *pass) finish(ctx context.Context, problem *v1alpha1.Problem, err error) (time.Duration, error) {
	if errors.Is(err, errConnecting) {
		return retryInterval, nil
	}
	if fleet.Refused(err) {
		problem = fleet.Problemf(v1alpha1.ReasonVMRefused, "The API server refuses: %s", checks.Sentence(err.Error()))
		if apierrors.IsForbidden(err) && strings.Contains(err.Error(), "in API group") {
			problem = fleet.Problemf(v1alpha1.ReasonVMRefused, "Riser may not manage VMs here. Add %s to the chart's vmNodePools.namespaces.", p.pool.Namespace)
		}
	} else if err != nil {
		return 0, err
	}
	if problem != nil {
		p.lookAgain(retryInterval)
	} else if p.pool.Spec.Tenant != nil {
		p.lookAgain(tenantInterval)
	}
	return p.again, errors.Join(err, p.writeStatus(ctx, problem))
}

// run returns what keeps the pool from getting to its spec.
func (p *pass) run(ctx context.Context) (*v1alpha1.Problem, error) {
	badInput, inputErr := p.checkInputs(ctx)
	noTenant, tenantErr := p.readTenant(ctx)
	if err := errors.Join(inputErr, tenantErr); err != nil {
		return nil, err
	}
	seen := p.observe()
	if err := p.recordOutages(ctx, seen); err != nil {
		return nil, err
	}
	for _, m := range p.machines {
		joined := p.pool.Spec.Tenant == nil || m.node.ready
		m.ready = m.running() && !m.leaving() && joined
		if m.outdated && badInput == nil {
			meets, err := p.meetsTemplate(ctx, m)
			if err != nil {
				return nil, err
			}
			m.outdated = !meets
		}
	}

	// No VM is given up for one that cannot be made, or while it is unknown which of them serve.
	problem, replicas := cmp.Or(badInput, noTenant), int(*p.pool.Spec.Replicas)
	g := goal{replicas: replicas, budget: fleet.Budget(p.pool.Spec.Rollout.MaxUnavailable, replicas), replace: problem == nil}
	repairs := planRepairs(p.pool, p.machines, seen)
	if p.repairHeld = repairs.held; repairs.wait > 0 {
		p.lookAgain(repairs.wait)
	}
	var refusal error
	needsSuccessor := len(repairs.start) > 0 || slices.ContainsFunc(p.machines, func(m *machine) bool { return m.outdated })
	if g.replace && needsSuccessor {
		refusal = p.trySuccessor(ctx)
		g.replace = refusal == nil
	}
	if g.replace {
		if err := p.startRepairs(ctx, repairs); err != nil {
			return nil, err
		}
	}
	// A tenant may need its first Nodes before it can answer.
	mayJoin := noTenant == nil || noTenant.Reason == v1alpha1.ReasonTenantUnreachable
	taken, err := p.act(ctx, g, badInput == nil && mayJoin)
	return cmp.Or(problem, taken), errors.Join(refusal, err)
}

// trySuccessor returns the API server's refusal of a new VM, in a dry run.
func (p *pass) trySuccessor(ctx context.Context) error {
	err := p.kinds.Client.Create(ctx, render(p.pool, vmName(p.pool, int(*p.pool.Spec.Replicas)), p.sriov), client.DryRunAll)
	// A quota that is used up has room again once the old VM has gone.
	if apierrors.IsForbidden(err) && strings.Contains(err.Error(), "exceeded quota") {
		return nil
	}
	return client.IgnoreAlreadyExists(err)
}
