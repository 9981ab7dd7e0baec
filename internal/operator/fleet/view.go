// Package fleet is what the operator's controllers share: a trimmed, cached view of nodes and
// policies, the watches on it, and the ways to write to it.
package fleet

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/cache"
	"riser.io/riser/internal/operator/checks"
)

// NodeNameField selects pods by their node.
const NodeNameField = "spec.nodeName"

// View reads nodes and policies from the cache. What it returns shares memory with the cache,
// and must not be changed.
type View struct {
	reader client.Reader
	cache  *cache.Cache
	refuse func(context.Context, Policies) error

	mu        sync.Mutex
	selectors map[string]Policy
}

// NewView returns a view of the cache of a manager that has the cache's Options, and has yet to start.
func NewView(ctx context.Context, mgr manager.Manager, c *cache.Cache) (*View, error) {
	_, agentsErr := mgr.GetCache().GetInformer(ctx, &corev1.Pod{})
	_, slicesErr := mgr.GetCache().GetInformer(ctx, &resourcev1.ResourceSlice{})
	deviceNodes, err := mgr.GetCache().GetInformer(ctx, &v1alpha1.DeviceNode{})
	if err := errors.Join(agentsErr, slicesErr, err); err != nil {
		return nil, err
	}
	return &View{reader: mgr.GetClient(), cache: c}, errors.Join(
		deviceNodes.AddIndexers(toolscache.Indexers{offersField: offersOf, poolsField: poolsOf}),
		mgr.GetFieldIndexer().IndexField(ctx, &v1alpha1.DeviceNode{}, passthroughField, passthroughPools),
	)
}

// Through returns a view of the same cache through another reader.
func (v *View) Through(reader client.Reader) *View { return &View{reader: reader, cache: v.cache} }

// State returns what is known about one node. Its Node is nil if there is no such Node.
func (v *View) State(ctx context.Context, name string) (state checks.State, err error) {
	if state.Node, err = Find[corev1.Node](ctx, v.reader, name); err != nil {
		return state, err
	}
	if state.DeviceNode, err = Find[v1alpha1.DeviceNode](ctx, v.reader, name); err != nil {
		return state, err
	}
	state.Agents, state.Slices = v.cache.OnNode(name)
	slices.SortFunc(state.Agents, func(a, b corev1.Pod) int { return strings.Compare(a.Name, b.Name) })
	return state, nil
}

// Each visits every node, and is for a start or a change of policy, never for one node's event.
func (v *View) Each(ctx context.Context, visit func(checks.State)) error {
	var nodes corev1.NodeList
	if err := v.reader.List(ctx, &nodes); err != nil {
		return fmt.Errorf("listing Nodes: %w", err)
	}
	for i := range nodes.Items {
		state, err := v.State(ctx, nodes.Items[i].Name)
		if err != nil {
			return err
		}
		if state.Node != nil {
			visit(state)
		}
	}
	return nil
}

// Object is a pointer to a Kubernetes object of type T.
type Object[T any] interface {
	*T
	client.Object
}

// Find returns the cluster-scoped object of that name, or nil if there is none.
func Find[T any, P Object[T]](ctx context.Context, reader client.Reader, name string) (P, error) {
	object := P(new(T))
	err := reader.Get(ctx, client.ObjectKey{Name: name}, object)
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("reading %T %s: %w", object, name, err)
	}
	return object, nil
}
