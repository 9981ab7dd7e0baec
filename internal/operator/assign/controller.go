// Package assign keeps one DeviceNode per Node, whose spec holds the policies that select the
// node and those that have left it.
package assign

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/checks"
	"riser.io/riser/internal/operator/fleet"
	"riser.io/riser/internal/operator/withdraw"
)

// OpenShift judges a node by the cached MachineConfigPools.
type OpenShift interface {
	// Missing says what a node with these policies needs of a MachineConfig, and does not have yet.
	Missing(checks.State, []v1alpha1.AssignedPolicy, fleet.Policies) *v1alpha1.Problem
	// RebootFor returns those of a node's policies for whose MachineConfigs it has yet to reboot.
	RebootFor(checks.State, []v1alpha1.AssignedPolicy, fleet.Policies) []string
	// NodeChanges yields the nodes for which either may have changed.
	NodeChanges() source.Source
}

// Controller writes spec.policies, spec.released and spec.openShift, the condition MachineConfigMissing, and what the annotations say of single devices.
type Controller struct {
	fleet.Env
	openShift OpenShift

	// working is held for reading by each reconcile, so that Flush can wait for them.
	working sync.RWMutex
	// last is each node's latest DeviceNode, which stands in for a DeviceNode that was deleted by hand.
	last fleet.Table[*v1alpha1.DeviceNode]
	// selections says, by policy, whether its latest edit left it selecting a node.
	selections fleet.Table[selection]
}

// Register adds the controller to the manager.
func Register(env fleet.Env, openShift OpenShift) (*Controller, error) {
	c := &Controller{Env: env, openShift: openShift}
	return c, env.NodeController("assign", fleet.PolicyEdits).WatchesRawSource(openShift.NodeChanges()).
		// A DeviceClass can have a policy refused.
		WatchesRawSource(env.EveryNode(&resourcev1.DeviceClass{})).Complete(fleet.Reconciler(c.reconcile))
}

// Flush waits for the reconciles that are under way. Later reconciles see every policy that the
// caller has seen, or a later version of it.
func (c *Controller) Flush() {
	c.working.Lock()
	defer c.working.Unlock()
}

// reconcile brings one node's DeviceNode in line with the policies.
func (c *Controller) reconcile(ctx context.Context, key client.ObjectKey) (time.Duration, error) {
	c.working.RLock()
	defer c.working.RUnlock()

	s, err := c.View.State(ctx, key.Name)
	if err != nil {
		return 0, err
	}
	if s.Node == nil || ownedByPredecessor(s) {
		c.last.Delete(key.Name)
		return 0, c.remove(ctx, s.DeviceNode)
	}
	policies, err := c.View.Policies(ctx)
	if err != nil {
		return 0, err
	}
	if err := c.findEmptySelectors(ctx, c.withLastDeviceNode(s), policies); err != nil {
		return 0, err
	}
	if !s.HasSpec() {
		return 0, c.create(ctx, s, policies)
	}
	return 0, c.update(ctx, s, policies)
}

// withLastDeviceNode returns the node's state with its latest DeviceNode, if it has lost that or its spec.
func (c *Controller) withLastDeviceNode(s checks.State) checks.State {
	if last := c.last.Get(s.Node.Name); last != nil && !s.HasSpec() {
		s.DeviceNode = last
	}
	return s
}

// create writes a whole spec where there is none. A spec that lacks a policy releases that
// policy's devices, so it waits until all of the node's policies can be assigned. Requests for a repair or
// a check go with the spec that had them, since the agent may have met them already.
func (c *Controller) create(ctx context.Context, s checks.State, policies fleet.Policies) error {
	past := c.withLastDeviceNode(s)
	if awaitsFinalizer(past, policies) {
		return nil
	}
	want := c.desired(past, policies)
	copyDeviceRequests(want, cmp.Or(s.DeviceNode, past.DeviceNode))
	if s.DeviceNode != nil {
		return c.patch(ctx, s.DeviceNode, want)
	}
	// An agent that found no record of its driver would withdraw the GPUs.
	want.Spec.Drivers = past.Spec().Drivers
	// The client decodes its answer into the object, which shares its pools with the cache.
	if err := c.Client.Create(ctx, want.DeepCopy()); err != nil {
		return fmt.Errorf("creating DeviceNode %s: %w", want.Name, err)
	}
	return nil
}

func (c *Controller) update(ctx context.Context, s checks.State, policies fleet.Policies) error {
	want := c.desired(s, policies)
	copyDeviceRequests(want, s.DeviceNode)
	copyRequests(want, s.DeviceNode)
	// Other controllers write these.
	spec := s.DeviceNode.Spec
	want.Spec.Drivers, want.Spec.Slot, want.Spec.AllowedRepairs, want.Spec.TestResults = spec.Drivers, spec.Slot, spec.AllowedRepairs, spec.TestResults
	c.last.Set(want.Name, s.DeviceNode)
	// The condition comes before a policy and goes after it, so that the node is never Ready without its MachineConfig.
	missing := c.openShift.Missing(s, slices.Concat(want.Spec.Policies, s.Spec().Policies), policies)
	have, err := c.SetNodeCondition(ctx, s.DeviceNode, v1alpha1.ConditionMachineConfigMissing, missing)
	if err != nil {
		return err
	}
	if equality.Semantic.DeepEqual(have.Spec, want.Spec) && equality.Semantic.DeepEqual(have.OwnerReferences, want.OwnerReferences) &&
		maps.Equal(have.Annotations, withOwnAnnotations(have.Annotations, want)) {
		return nil
	}
	return c.patch(ctx, have, want)
}

// withOwnAnnotations returns a copy of annotations in which the keys that this controller keeps or consumes are as in want.
func withOwnAnnotations(annotations map[string]string, want *v1alpha1.DeviceNode) map[string]string {
	merged := labels.Merge(annotations, nil)
	for _, key := range []string{
		v1alpha1.AnnotationWithdrawn, v1alpha1.AnnotationQuarantine, v1alpha1.AnnotationRelease, v1alpha1.AnnotationClearFault,
		v1alpha1.AnnotationRepair, v1alpha1.AnnotationCheck,
	} {
		fleet.SetOrDelete(merged, key, want.Annotations[key])
	}
	return merged
}

func (c *Controller) patch(ctx context.Context, have, want *v1alpha1.DeviceNode) error {
	written, err := fleet.Patch(ctx, c.Client, have, "assigning the policies", func(node *v1alpha1.DeviceNode) {
		node.OwnerReferences, node.Annotations, node.Spec = want.OwnerReferences, withOwnAnnotations(node.Annotations, want), want.Spec
	})
	if err == nil {
		c.last.Set(written.Name, written)
	}
	return err
}

// remove deletes a DeviceNode whose Node is gone, without waiting for the garbage collector.
func (c *Controller) remove(ctx context.Context, orphan *v1alpha1.DeviceNode) error {
	if orphan == nil || orphan.DeletionTimestamp != nil {
		return nil
	}
	// The cache may merely not have seen the Node yet.
	node, err := fleet.Find[corev1.Node](ctx, c.Manager.GetAPIReader(), orphan.Name)
	if hasOwner := node != nil && !ownedByPredecessor(checks.State{Node: node, DeviceNode: orphan}); err != nil || hasOwner {
		return err
	}
	err = c.Client.Delete(ctx, orphan.DeepCopy(), client.Preconditions{UID: &orphan.UID}, client.DisableReadYourWritesConsistency)
	if client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("deleting DeviceNode %s: %w", orphan.Name, err)
	}
	return nil
}

// ownedByPredecessor reports whether the DeviceNode belongs to an earlier Node of the same name.
func ownedByPredecessor(s checks.State) bool {
	return s.DeviceNode != nil && slices.ContainsFunc(s.DeviceNode.OwnerReferences, func(owner metav1.OwnerReference) bool {
		return owner.Kind == "Node" && owner.Name == s.Node.Name && owner.UID != s.Node.UID
	})
}

// desired returns the parts of the node's DeviceNode that this controller writes.
func (c *Controller) desired(s checks.State, policies fleet.Policies) *v1alpha1.DeviceNode {
	want := &v1alpha1.DeviceNode{
		ObjectMeta: metav1.ObjectMeta{
			Name: s.Node.Name,
			OwnerReferences: []metav1.OwnerReference{
				{APIVersion: "v1", Kind: "Node", Name: s.Node.Name, UID: s.Node.UID, Controller: new(true)},
			},
		},
		Spec: new(Spec(s, policies)),
	}
	if checks.OnOpenShift(s.Node) {
		want.Spec.OpenShift = &v1alpha1.OpenShiftSpec{RebootFor: c.openShift.RebootFor(s, want.Spec.Policies, policies)}
	}
	withdraw.Record(want, s.DeviceNode)
	return want
}
