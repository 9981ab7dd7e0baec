package fleet

import (
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/checks"
)

// passthroughField indexes DeviceNodes by the VFIO pools in which they have units.
const passthroughField = "passthrough"

func passthroughPools(node client.Object) []string {
	return slices.Collect(maps.Keys(passthroughOf(node)))
}

// Passthrough is what one node's agent says of a pool's units, for VMs.
type Passthrough struct {
	v1alpha1.PassthroughStatus
	Node        string
	AddressBits int32
}

// Passthrough returns an entry for each node that has units in a VFIO pool.
func (v *View) Passthrough(ctx context.Context, resource string) ([]Passthrough, error) {
	var nodes v1alpha1.DeviceNodeList
	if err := v.reader.List(ctx, &nodes, client.MatchingFields{passthroughField: resource}); err != nil {
		return nil, fmt.Errorf("listing the nodes of %s: %w", resource, err)
	}
	var all []Passthrough
	for i := range nodes.Items {
		// An agent is believed only about the pools that it was given.
		if node := &nodes.Items[i]; given(node, resource) {
			all = append(all, passthroughOf(node)[resource])
		}
	}
	return all, nil
}

// given reports whether the node's spec has a pool of that name, or had one that the node is yet to give up.
func given(node *v1alpha1.DeviceNode, resource string) bool {
	inSpec := node.Spec != nil && slices.ContainsFunc(node.Spec.Policies, func(p v1alpha1.AssignedPolicy) bool { return p.HasPool(resource) })
	return inSpec || slices.Contains(checks.Listed(node, v1alpha1.AnnotationWithdrawn), resource)
}

func passthroughOf(object client.Object) map[string]Passthrough {
	node, pools := object.(*v1alpha1.DeviceNode), map[string]Passthrough{}
	for _, pool := range node.Status.Pools {
		if pool.Passthrough != nil {
			pools[pool.ResourceName] = Passthrough{*pool.Passthrough, node.Name, node.Status.Host.AddressBits}
		}
	}
	return pools
}

// OnPassthroughChange is a source that calls changed when what Passthrough returns may have changed.
func (e Env) OnPassthroughChange(changed func()) source.Source {
	differs := predicate.NewPredicateFuncs(func(node client.Object) bool { return len(passthroughOf(node)) > 0 })
	differs.UpdateFunc = func(update event.UpdateEvent) bool {
		return !reflect.DeepEqual(passthroughOf(update.ObjectOld), passthroughOf(update.ObjectNew))
	}
	return source.Kind[client.Object](e.Manager.GetCache(), &v1alpha1.DeviceNode{}, Call(changed), differs)
}
