package fleet

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	"riser.io/riser/api/v1alpha1"
)

// Provider keeps the objects that pools need outside their nodes, such as DeviceClasses, in step
// with all policies at once. A provider reports on each policy in a condition of its own.
type Provider struct {
	// Condition is the type of that condition.
	Condition string
	// Needs says what a policy waits for until Provide has seen it, or returns nil if the policy needs nothing.
	Needs func(Policy) *v1alpha1.Problem
	// Provide brings the objects in line with the policies, and returns what is wrong with each policy, by name.
	Provide func(context.Context, Policies) (map[string]*v1alpha1.Problem, error)
	// Warning is optional, and returns a second condition, which a policy has only while there is a problem.
	Warning func(Policy) (condition string, problem *v1alpha1.Problem)

	env    Env
	passes Trigger

	// working is held throughout a pass, and guards released, which holds the policies that wait only for providers.
	working  sync.Mutex
	released sets.Set[types.UID]
}

// Controller starts to build the provider's controller, for the caller to complete with Run.
func (p *Provider) Controller(env Env, name string) *builder.Builder {
	p.env, p.released = env, sets.New[types.UID]()
	p.Wake()
	return env.Controller(name).WatchesRawSource(&p.passes).
		Watches(&v1alpha1.DevicePolicy{}, Call(p.Wake), builder.WithPredicates(predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
			was, is := e.ObjectOld.(*v1alpha1.DevicePolicy), e.ObjectNew.(*v1alpha1.DevicePolicy)
			return was.UID != is.UID || was.Generation != is.Generation || lostCondition(was.Status.Conditions, is.Status.Conditions)
		}}))
}

// Coalesce is how long a controller that works on all objects at once waits, so that one pass answers many events.
const Coalesce = 200 * time.Millisecond

// Wake asks for a pass.
func (p *Provider) Wake() { p.WakeAfter(Coalesce) }

// WakeAfter asks for a pass after a delay, to look again at what is not watched.
func (p *Provider) WakeAfter(delay time.Duration) { p.passes.Wake("policies", delay) }

// Run is the Reconciler of the provider's controller.
func (p *Provider) Run(ctx context.Context, _ client.ObjectKey) (time.Duration, error) {
	p.working.Lock()
	defer p.working.Unlock()
	_, err := p.pass(ctx)
	return 0, err
}

func (p *Provider) pass(ctx context.Context) (map[string]*v1alpha1.Problem, error) {
	policies, err := p.env.View.Policies(ctx)
	if err != nil {
		return nil, err
	}
	existing := sets.New[types.UID]()
	for i, policy := range policies {
		existing.Insert(policy.UID)
		policies[i].Released = p.released.Has(policy.UID)
	}
	p.released = p.released.Intersection(existing)
	problems, err := p.Provide(ctx, policies)
	if err != nil && problems == nil {
		return nil, err
	}
	for _, policy := range policies {
		err = errors.Join(err, p.report(ctx, policy, problems[policy.Name]))
	}
	return problems, err
}

func (p *Provider) report(ctx context.Context, policy Policy, problem *v1alpha1.Problem) error {
	old := policy.Status.Conditions
	conditions, status := slices.Clone(old), metav1.ConditionFalse
	switch {
	case problem != nil:
	case policy.Deleting() && !meta.IsStatusConditionFalse(old, p.Condition):
		return nil // The deletion waits for Release, and has no use for a new condition.
	case p.Needs(policy) != nil:
		status, problem = metav1.ConditionTrue, Problemf(v1alpha1.ReasonReady, "Riser has written what this generation of the policy needs.")
	}
	p.env.setCondition(&conditions, policy.Generation, p.Condition, status, problem)
	if p.Warning != nil {
		kind, warning := p.Warning(policy)
		p.env.setCondition(&conditions, policy.Generation, kind, metav1.ConditionTrue, warning)
	}
	if equality.Semantic.DeepEqual(old, conditions) {
		return nil
	}
	_, err := PatchStatus(ctx, p.env.Client, policy.DevicePolicy, "writing the condition "+p.Condition, func(o *v1alpha1.DevicePolicy) { o.Status.Conditions = conditions })
	if err == nil {
		p.env.Warn(policy.DevicePolicy, old, conditions)
	}
	return err
}

// Problem says what keeps a policy's pools from being used, if anything does. Only the policy is read.
func (p *Provider) Problem(policy Policy) *v1alpha1.Problem {
	switch c := meta.FindStatusCondition(policy.Status.Conditions, p.Condition); {
	case c == nil || c.ObservedGeneration != policy.Generation:
		return p.Needs(policy)
	case c.Status == metav1.ConditionFalse:
		return &v1alpha1.Problem{Reason: v1alpha1.Reason(c.Reason), Message: c.Message}
	default:
		return nil
	}
}

// Release removes what was provided for a policy alone. The policy's finalizer must stay until Release
// returns neither an error nor a problem, which says what the removal waits for.
func (p *Provider) Release(ctx context.Context, policy Policy) (*v1alpha1.Problem, error) {
	p.working.Lock()
	defer p.working.Unlock()
	// The nodes may only just have given up a pool of an earlier version, so every policy gets a pass.
	p.released.Insert(policy.UID)
	problems, err := p.pass(ctx)
	// A pass that fails holds up only the policies that use this provider, or did until an edit.
	if used := p.Needs(policy) != nil || meta.FindStatusCondition(policy.Status.Conditions, p.Condition) != nil; used && err != nil {
		return nil, err
	}
	return problems[policy.Name], nil
}
