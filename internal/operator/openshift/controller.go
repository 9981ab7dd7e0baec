package openshift

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/checks"
	"riser.io/riser/internal/operator/fleet"
	"riser.io/riser/internal/operator/foreign"
)

// controller writes MachineConfigs.
type controller struct {
	*fleet.Provider
	env   fleet.Env
	kinds *foreign.Kinds
	cache *Cache

	// backoff spaces out the passes while a MachineConfig waits for nodes, pods or a window.
	backoff workqueue.TypedRateLimiter[struct{}]
	// guardedNode is the last node on which a pod stood in the way. Only the running pass uses it.
	guardedNode string
}

// The pause before a waiting MachineConfig is looked at again doubles from the first to the last.
const firstPause, lastPause = time.Second, 30 * time.Second

// Register adds the controller to the manager. The controller keeps the cache up to date.
func Register(env fleet.Env, kinds *foreign.Kinds, cache *Cache) (*fleet.Provider, error) {
	c := &controller{env: env, kinds: kinds, cache: cache, backoff: workqueue.NewTypedItemExponentialFailureRateLimiter[struct{}](firstPause, lastPause)}
	c.Provider = &fleet.Provider{Condition: v1alpha1.ConditionMachineConfigsReady, Provide: c.provide, Needs: func(p fleet.Policy) *v1alpha1.Problem {
		if p.Spec.MachineConfigPool == "" {
			return nil
		}
		return writing()
	}}
	changed := func(metav1.Object) { c.Wake() }
	kinds.Watch(foreign.Watch{Kind: PoolKind.GroupKind(), Defined: c.Wake, Changed: changed})
	kinds.Watch(foreign.Watch{Kind: MachineConfigKind.GroupKind(), Defined: c.Wake, Changed: changed, Selector: v1alpha1.LabelManagedBy + "=" + fleet.ManagedBy})
	edited := fleet.Call(func() {
		c.backoff.Forget(struct{}{}) // After an edit, nodes are soon likely to change.
		c.Wake()
	})
	specOrApproval := predicate.Or[client.Object](predicate.GenerationChangedPredicate{}, predicate.AnnotationChangedPredicate{})
	return c.Provider, c.Controller(env, "openshift").Watches(&v1alpha1.DevicePolicy{}, edited, builder.WithPredicates(specOrApproval)).Complete(fleet.Reconciler(c.Run))
}

func writing() *v1alpha1.Problem {
	return fleet.Problemf(v1alpha1.ReasonMachineConfigPending, "The MachineConfigs are being written. If this lasts, see the log of riser-operator.")
}

func (c *controller) provide(ctx context.Context, policies fleet.Policies) (map[string]*v1alpha1.Problem, error) {
	pools, existing, err := read(ctx, c.kinds)
	if err != nil {
		return nil, err
	}
	c.cache.update(ctx, c.env.Manager.GetCache(), pools, existing)
	configs := configsOf(existing, pools, policies)
	problems, unsettled := map[string]*v1alpha1.Problem{}, false
	var errs []error
	for _, name := range slices.Sorted(maps.Keys(configs)) {
		m := configs[name]
		var result outcome
		if m.want != nil {
			result, err = c.ensure(ctx, m, pools, policies)
		} else {
			result, err = c.retire(ctx, m, pools, policies)
		}
		for _, owner := range m.owners {
			if err != nil {
				problems[owner.Name] = writing()
			} else if problem := result.problems[owner.Name]; problem != nil {
				problems[owner.Name] = problem
			}
		}
		if err != nil {
			errs = append(errs, fmt.Errorf("writing MachineConfig %s: %w", name, err))
		}
		unsettled = unsettled || result.unsettled
	}
	for _, policy := range policies {
		if name := policy.Spec.MachineConfigPool; name != "" && pools[name] == nil && !policy.Released {
			problems[policy.Name] = noSuchPool(name)
		}
	}
	c.scheduleRecheck(unsettled)
	return problems, errors.Join(errs...)
}

// configsOf returns Riser's existing MachineConfigs and those that policies ask for, by name.
func configsOf(existing []unstructured.Unstructured, pools map[string]*machineConfigPool, policies fleet.Policies) map[string]*config {
	configs := map[string]*config{}
	for _, n := range needs() {
		for _, policy := range policies {
			pool := pools[policy.Spec.MachineConfigPool]
			if pool == nil || policy.Released || !n.wantedBy(policy.Assignment()) {
				continue
			}
			name := n.configName(pool.Name)
			configs[name] = cmp.Or(configs[name], &config{need: n, name: name, want: n.machineConfig(pool)})
			configs[name].owners = append(configs[name].owners, policy)
		}
		for i := range existing {
			if name := existing[i].GetName(); strings.HasSuffix(name, n.suffix()) {
				configs[name] = cmp.Or(configs[name], &config{need: n, name: name, owners: policies.Only(checks.Listed(&existing[i], annotationPolicies)...)})
				configs[name].have = &existing[i]
			}
		}
	}
	return configs
}

// scheduleRecheck polls while a MachineConfig waits, since the operator does not watch pods, and one
// node's event must not cost a pass over all of them.
func (c *controller) scheduleRecheck(unsettled bool) {
	if unsettled {
		c.WakeAfter(c.backoff.When(struct{}{}))
	} else {
		c.backoff.Forget(struct{}{})
	}
}

func noSuchPool(name string) *v1alpha1.Problem {
	return fleet.Problemf(v1alpha1.ReasonMachineConfigRequired, "There is no MachineConfigPool %s. Create it, or correct spec.machineConfigPool.", name)
}

// read returns the cluster's MachineConfigPools, and Riser's MachineConfigs.
func read(ctx context.Context, kinds *foreign.Kinds) (map[string]*machineConfigPool, []unstructured.Unstructured, error) {
	objects, err := kinds.List(ctx, PoolKind.GroupKind())
	if err != nil {
		return nil, nil, err
	}
	pools, err := decodePools(objects)
	if err != nil {
		return nil, nil, err
	}
	configs, err := kinds.List(ctx, MachineConfigKind.GroupKind(), client.MatchingLabels{v1alpha1.LabelManagedBy: fleet.ManagedBy})
	return pools, configs, err
}
