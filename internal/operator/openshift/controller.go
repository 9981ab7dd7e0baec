package openshift

import (
	"context"
	"fmt"
	"reflect"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/fleet"
	"riser.io/riser/internal/operator/foreign"
)

// labelOS is on every Node of an OpenShift cluster.
const labelOS = "node.openshift.io/os_id"

// Controller writes MachineConfigs, and says what each node still waits for.
type Controller struct {
	*fleet.Provider
	kinds  *foreign.Kinds
	cached client.Reader
	nodes  fleet.Trigger

	mu sync.Mutex
	// pools are those that policies name. One that does not exist is nil.
	pools map[string]*machineConfigPool
}

// Register adds the controller to the manager.
func Register(mgr manager.Manager, view *fleet.View, kinds *foreign.Kinds) (*Controller, error) {
	c := &Controller{kinds: kinds, cached: mgr.GetCache()}
	var b *builder.Builder
	c.Provider, b = fleet.NewProvider(mgr, view, "openshift", func(p fleet.Policy) *v1alpha1.Problem {
		if p.Spec.MachineConfigPool == "" {
			return nil
		}
		return fleet.Problemf(v1alpha1.ReasonMachineConfigPending, "The MachineConfigs are being written. If this lasts, see the log of riser-operator.")
	}, c.provide)
	changed := func(metav1.Object) { c.Wake() }
	kinds.Watch(foreign.Watch{Kind: PoolKind.GroupKind(), Defined: c.Wake, Changed: changed})
	kinds.Watch(foreign.Watch{Kind: MachineConfigKind.GroupKind(), Defined: c.Wake, Changed: changed, Selector: v1alpha1.LabelManagedBy + "=" + fleet.ManagedBy})
	return c, b.Complete(c.Provider)
}

func (c *Controller) provide(ctx context.Context, policies fleet.Policies) (map[string]v1alpha1.Problem, error) {
	pools, err := c.readPools(ctx, policies)
	if err != nil {
		return nil, err
	}
	problems := map[string]v1alpha1.Problem{}
	g := goal{wanted: map[string]*unstructured.Unstructured{}, released: map[string]v1alpha1.DeletionPolicy{}}
	for _, policy := range policies {
		name := policy.Spec.MachineConfigPool
		if name != "" && pools[name] == nil && !policy.Released {
			problems[policy.Name], g.unsure = *noSuchPool(name), true
		}
		for _, n := range needs() {
			switch {
			case name == "" || !n.wantedBy(policy.Assignment()):
			case policy.Released:
				g.released[n.configName(name)] = policy.Spec.DeletionPolicy
			case pools[name] != nil:
				g.want(n.machineConfig(pools[name]), policy.Spec.DeletionPolicy)
			}
		}
	}
	if err := c.write(ctx, g); err != nil {
		return nil, fmt.Errorf("writing MachineConfigs: %w", err)
	}
	return problems, nil
}

func noSuchPool(name string) *v1alpha1.Problem {
	return fleet.Problemf(v1alpha1.ReasonMachineConfigRequired, "There is no MachineConfigPool %s. Create it, or correct spec.machineConfigPool.", name)
}

// readPools also wakes the nodes, if what they wait for has changed.
func (c *Controller) readPools(ctx context.Context, policies fleet.Policies) (map[string]*machineConfigPool, error) {
	pools := map[string]*machineConfigPool{}
	for _, policy := range policies {
		name := policy.Spec.MachineConfigPool
		if _, read := pools[name]; read || name == "" {
			continue
		}
		object, err := c.kinds.Get(ctx, PoolKind, client.ObjectKey{Name: name})
		if pools[name] = nil; object != nil {
			var pool machineConfigPool
			pool, err = foreign.Decode[machineConfigPool](object)
			pool.ObjectMeta, pools[name] = metav1.ObjectMeta{Name: name}, &pool
		}
		if err != nil {
			return nil, err
		}
	}
	c.mu.Lock()
	changed := len(c.pools)+len(pools) > 0 && !reflect.DeepEqual(c.pools, pools)
	c.pools = pools
	c.mu.Unlock()
	if changed {
		c.nodes.WakeAll(ctx, c.cached, &v1alpha1.DeviceNodeList{}, 0)
	}
	return pools, nil
}
