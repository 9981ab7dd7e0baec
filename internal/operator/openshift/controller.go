package openshift

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/checks"
	"riser.io/riser/internal/operator/fleet"
	"riser.io/riser/internal/operator/foreign"
)

// Controller writes MachineConfigs, and says what each node still waits for.
type Controller struct {
	*fleet.Provider
	env   fleet.Env
	kinds *foreign.Kinds
	nodes fleet.Trigger

	// backoff spaces out the passes while a MachineConfig waits for nodes, pods or a window.
	backoff workqueue.TypedRateLimiter[struct{}]
	// guardedNode is the last node on which a pod stood in the way. Only the running pass uses it.
	guardedNode string

	// mu is for the readers outside a pass.
	mu sync.Mutex
	// pools has every pool while a policy names one. A pool that is named and does not exist is nil.
	pools map[string]*machineConfigPool
	// unwritten has the names of the MachineConfigs that are asked for, and may not be created yet.
	unwritten sets.Set[string]
}

// The pause before a waiting MachineConfig is looked at again doubles from the first to the last.
const firstPause, lastPause = time.Second, 30 * time.Second

// Register adds the controller to the manager.
func Register(env fleet.Env, kinds *foreign.Kinds) (*Controller, error) {
	c := &Controller{env: env, kinds: kinds, backoff: workqueue.NewTypedItemExponentialFailureRateLimiter[struct{}](firstPause, lastPause)}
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
	return c, c.Controller(env, "openshift").Watches(&v1alpha1.DevicePolicy{}, edited, builder.WithPredicates(specOrApproval)).Complete(fleet.Reconciler(c.Run))
}

func writing() *v1alpha1.Problem {
	return fleet.Problemf(v1alpha1.ReasonMachineConfigPending, "The MachineConfigs are being written. If this lasts, see the log of riser-operator.")
}

func (c *Controller) provide(ctx context.Context, policies fleet.Policies) (map[string]*v1alpha1.Problem, error) {
	if err := c.readPools(ctx, policies); err != nil {
		return nil, err
	}
	existing, err := c.kinds.List(ctx, MachineConfigKind.GroupKind(), client.MatchingLabels{v1alpha1.LabelManagedBy: fleet.ManagedBy})
	if err != nil {
		return nil, err
	}
	configs := configsOf(existing, c.pools, policies)
	problems, unwritten, unsettled := map[string]*v1alpha1.Problem{}, sets.New[string](), false
	var errs []error
	for _, name := range slices.Sorted(maps.Keys(configs)) {
		m, act := configs[name], c.ensure
		if m.want == nil {
			act = c.retire
		}
		result, err := act(ctx, m, policies)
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
		if result.unsettled && m.want != nil {
			unwritten.Insert(name)
		}
		unsettled = unsettled || result.unsettled
	}
	for _, policy := range policies {
		if name := policy.Spec.MachineConfigPool; name != "" && c.pools[name] == nil && !policy.Released {
			problems[policy.Name] = noSuchPool(name)
		}
	}
	c.remember(ctx, c.pools, unwritten)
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
func (c *Controller) scheduleRecheck(unsettled bool) {
	if unsettled {
		c.WakeAfter(c.backoff.When(struct{}{}))
	} else {
		c.backoff.Forget(struct{}{})
	}
}

func noSuchPool(name string) *v1alpha1.Problem {
	return fleet.Problemf(v1alpha1.ReasonMachineConfigRequired, "There is no MachineConfigPool %s. Create it, or correct spec.machineConfigPool.", name)
}

// readPools reads the MachineConfigPools, if a policy names any. Which pool a node has depends on all of them.
func (c *Controller) readPools(ctx context.Context, policies fleet.Policies) error {
	pools := map[string]*machineConfigPool{}
	for _, policy := range policies {
		if name := policy.Spec.MachineConfigPool; name != "" {
			pools[name] = nil
		}
	}
	if len(pools) > 0 {
		objects, err := c.kinds.List(ctx, PoolKind.GroupKind())
		if err != nil {
			return err
		}
		existing, err := decodePools(objects)
		if err != nil {
			return err
		}
		for name, pool := range existing {
			pool.ObjectMeta, pools[name] = metav1.ObjectMeta{Name: name}, pool
		}
	}
	c.remember(ctx, pools, c.unwritten)
	return nil
}

// remember stores what the nodes wait for, and wakes them if that has changed.
func (c *Controller) remember(ctx context.Context, pools map[string]*machineConfigPool, unwritten sets.Set[string]) {
	c.mu.Lock()
	samePools := len(c.pools)+len(pools) == 0 || reflect.DeepEqual(c.pools, pools)
	changed := !samePools || !c.unwritten.Equal(unwritten)
	c.pools, c.unwritten = pools, unwritten
	c.mu.Unlock()
	if changed {
		c.nodes.WakeAll(ctx, c.env.Manager.GetCache(), &v1alpha1.DeviceNodeList{}, 0)
	}
}
