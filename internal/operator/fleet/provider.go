package fleet

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"riser.io/riser/api/v1alpha1"
)

// Provider keeps the objects that pools need outside their nodes, such as DeviceClasses, in step
// with all policies at once.
type Provider struct {
	// Conditions returns those that the provider adds to a policy's status. By default there are none.
	Conditions func(Policy) []metav1.Condition

	view *View
	// provide brings those objects in line with policies, and returns what is wrong with each policy, by name.
	provide func(context.Context, Policies) (map[string]v1alpha1.Problem, error)
	// needs says what a policy waits for while provide has yet to see it, if it waits for anything.
	needs func(Policy) *v1alpha1.Problem

	self, verdicts Trigger

	// working is held throughout a pass. It guards released, which holds the policies that are
	// deleted in all but name.
	working  sync.Mutex
	released map[types.UID]bool

	mu       sync.Mutex
	seen     Policies
	problems map[string]v1alpha1.Problem
}

// NewProvider returns a provider, and its controller for the caller to complete with it.
func NewProvider(mgr manager.Manager, view *View, name string,
	needs func(Policy) *v1alpha1.Problem, provide func(context.Context, Policies) (map[string]v1alpha1.Problem, error),
) (*Provider, *builder.Builder) {
	p := &Provider{view: view, needs: needs, provide: provide, released: map[types.UID]bool{}}
	p.Conditions = func(Policy) []metav1.Condition { return nil }
	p.Wake()
	return p, Controller(mgr, name).WatchesRawSource(&p.self).WatchesRawSource(OnPolicyChange(mgr, p.Wake))
}

// Wake asks for a pass, which then answers all that happens meanwhile.
func (p *Provider) Wake() {
	const coalesce = 200 * time.Millisecond
	p.self.Wake("policies", coalesce)
}

// Reconcile makes a pass.
func (p *Provider) Reconcile(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
	p.working.Lock()
	defer p.working.Unlock()
	return Result(0, p.pass(ctx))
}

func (p *Provider) pass(ctx context.Context) error {
	policies, err := p.view.Policies(ctx)
	if err != nil {
		return err
	}
	maps.DeleteFunc(p.released, func(uid types.UID, _ bool) bool {
		return !slices.ContainsFunc(policies, func(policy Policy) bool { return policy.UID == uid })
	})
	for i := range policies {
		policies[i].Released = p.released[policies[i].UID]
	}
	problems, err := p.provide(ctx, policies)
	if err != nil && problems == nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, policy := range policies {
		if p.needs(policy) != nil || !problems[policy.Name].Same(p.problems[policy.Name]) {
			p.verdicts.Wake(policy.Name, 0)
		}
	}
	p.seen, p.problems = policies, problems
	return err
}

// Problem says what keeps a policy's pools from being used, if anything does.
func (p *Provider) Problem(policy Policy) *v1alpha1.Problem {
	p.mu.Lock()
	defer p.mu.Unlock()
	if seen, _ := p.seen.Named(policy.Name); !seen.SameSpec(policy.DevicePolicy) {
		return p.needs(policy)
	}
	if problem, found := p.problems[policy.Name]; found {
		return &problem
	}
	return nil
}

// Verdicts yields the policies whose Problem may have changed.
func (p *Provider) Verdicts() source.Source { return &p.verdicts }

// Release removes what was provided for a policy alone. Its finalizer must stay until this returns
// neither an error nor a problem, which says what the removal waits for.
func (p *Provider) Release(ctx context.Context, policy Policy) (*v1alpha1.Problem, error) {
	p.working.Lock()
	defer p.working.Unlock()
	p.mu.Lock()
	seen, found := p.seen.Named(policy.Name) // An edit may have come since the last pass.
	p.mu.Unlock()
	needed := p.needs(policy) != nil || (found && p.needs(seen) != nil)

	// The nodes may only just have given up a pool of an earlier version, so every policy gets a pass.
	// A pass that fails holds up only the policies that use this provider.
	p.released[policy.UID] = true
	if err := p.pass(ctx); err != nil && needed {
		return nil, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if problem, found := p.problems[policy.Name]; found {
		return &problem, nil
	}
	return nil, nil
}
