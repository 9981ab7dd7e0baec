// Package network keeps a NetworkAttachmentDefinition for each DeviceNetwork.
package network

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/checks"
	"riser.io/riser/internal/operator/fleet"
	"riser.io/riser/internal/operator/foreign"
)

type controller struct {
	fleet.Env
	kinds   *foreign.Kinds
	changes fleet.Trigger
	offered *fleet.Offers

	mu sync.Mutex
	// whole has the pools of which some node offered a whole NIC when that was last read.
	whole sets.Set[string]
}

// Register adds the controller to the manager.
func Register(ctx context.Context, env fleet.Env, kinds *foreign.Kinds) error {
	c := &controller{Env: env, kinds: kinds, offered: env.View.OfferedPools()}
	wakeAll := func() { c.changes.WakeAll(ctx, env.Manager.GetCache(), &v1alpha1.DeviceNetworkList{}, 0) }
	kinds.Watch(foreign.Watch{Kind: foreign.AttachmentKind.GroupKind(), Defined: wakeAll, Changed: func(definition metav1.Object) {
		c.changes.WakeKey(client.ObjectKey{Namespace: definition.GetNamespace(), Name: definition.GetName()}, 0)
	}})
	return env.Controller("network").For(&v1alpha1.DeviceNetwork{}).
		WatchesRawSource(&c.changes).WatchesRawSource(env.OnPolicyChange(wakeAll)).WatchesRawSource(c.offered.OnChange(env, wakeAll)).
		Complete(fleet.Reconciler(c.reconcile))
}

// poolsOfWholeNICs returns the pools of which some node offers a whole NIC. Reading a change keeps OnChange
// from reporting it, so whoever reads it first wakes the other networks.
func (c *controller) poolsOfWholeNICs(ctx context.Context) sets.Set[string] {
	c.mu.Lock()
	defer c.mu.Unlock()
	whole := sets.New[string]()
	for _, offer := range c.offered.List() {
		if offer.WholeNICs {
			whole.Insert(offer.ResourceName)
		}
	}
	if !whole.Equal(c.whole) {
		c.whole = whole
		c.changes.WakeAll(ctx, c.Manager.GetCache(), &v1alpha1.DeviceNetworkList{}, 0)
	}
	return whole
}

// reconcile writes one network's definition and status. The garbage collector deletes the definition.
func (c *controller) reconcile(ctx context.Context, req client.ObjectKey) (time.Duration, error) {
	network := &v1alpha1.DeviceNetwork{}
	if err := c.Client.Get(ctx, req, network); err != nil || network.DeletionTimestamp != nil {
		return 0, client.IgnoreNotFound(err)
	}
	policies, err := c.View.Policies(ctx)
	if err != nil {
		return 0, err
	}
	problem, err := c.define(ctx, network, policies)
	if fleet.Refused(err) {
		problem = fleet.Problemf(v1alpha1.ReasonDefinitionRefused, "The API server refuses the NetworkAttachmentDefinition: %s", checks.Sentence(err.Error()))
	} else if err != nil {
		return 0, err
	}
	unsuited := checkPool(&network.Spec, policies, c.poolsOfWholeNICs(ctx))
	ready := "Pods can attach to the network " + req.String() + "."
	if problem != nil && problem.Reason == v1alpha1.ReasonMultusMissing {
		problem, ready = checkClaimable(&network.Spec, policies), "Claims can name the network "+req.String()+". The cluster has no Multus."
	}
	summary := fleet.Summarise(cmp.Or(problem, unsuited), ready)
	return 0, errors.Join(err, c.writeStatus(ctx, network, summary))
}

// define writes the definition, unless Multus is missing or someone else has one of that name.
func (c *controller) define(ctx context.Context, network *v1alpha1.DeviceNetwork, policies fleet.Policies) (*v1alpha1.Problem, error) {
	if served, err := c.kinds.Served(ctx, foreign.AttachmentKind.GroupKind()); err != nil || !served {
		return &v1alpha1.Problem{Reason: v1alpha1.ReasonMultusMissing}, err
	}
	key := client.ObjectKeyFromObject(network)
	config, err := Config(network, policies)
	if err != nil {
		return nil, fmt.Errorf("encoding the configuration of %s: %w", key, err)
	}
	have, err := c.kinds.Get(ctx, foreign.AttachmentKind, key)
	if err != nil {
		return nil, err
	}
	if have != nil && !metav1.IsControlledBy(have, network) {
		return fleet.Problemf(v1alpha1.ReasonDefinitionConflict,
			"The NetworkAttachmentDefinition %s was not made for this network, so Riser leaves it as it is. Delete it, or rename the network.", key), nil
	}

	want := cmp.Or(have.DeepCopy(), foreign.Object(foreign.AttachmentKind, key))
	want.SetAnnotations(labels.Merge(want.GetAnnotations(), labels.Set{foreign.AnnotationResourceName: network.Spec.ResourceName}))
	want.Object["spec"] = map[string]any{"config": config}
	switch {
	case have == nil:
		want.SetOwnerReferences(fleet.OwnedBy(network, "DeviceNetwork"))
		return nil, c.kinds.Client.Create(ctx, want)
	case !equality.Semantic.DeepEqual(have, want):
		return nil, c.kinds.Client.Update(ctx, want)
	default:
		return nil, nil
	}
}

// exclusiveRDMA reports whether a pool has rdmaMode: Exclusive on all nodes. The plugins that move an RDMA device fail on any other node.
func exclusiveRDMA(resource string, policies fleet.Policies) bool {
	other := func(pool *v1alpha1.Pool) bool { return pool.RDMAMode != v1alpha1.RDMAExclusive }
	pool := policies.Pool(resource, other)
	return pool != nil && !other(pool)
}

// checkClaimable says why a network is of no use on a cluster without Multus, unless claims can name it.
func checkClaimable(spec *v1alpha1.DeviceNetworkSpec, policies fleet.Policies) *v1alpha1.Problem {
	const missing = "The cluster has no kind NetworkAttachmentDefinition. Install Multus"
	claimable := func(pool *v1alpha1.Pool) bool { return pool.API == v1alpha1.APIDRA && !pool.Mode.Passthrough() }
	if pool := policies.Pool(spec.ResourceName, claimable); pool == nil || !claimable(pool) {
		return fleet.Problemf(v1alpha1.ReasonMultusMissing, "%s, or have claims name the network, which takes a pool with api: DRA and mode: Container.", missing)
	}
	if why := spec.NeedsMultus(); why != "" {
		return fleet.Problemf(v1alpha1.ReasonMultusMissing, "%s. No claim can name the network: %s.", missing, why)
	}
	return nil
}

func checkPool(spec *v1alpha1.DeviceNetworkSpec, policies fleet.Policies, wholeNICs sets.Set[string]) *v1alpha1.Problem {
	suits := func(pool *v1alpha1.Pool) bool {
		allowsType := len(pool.Match.LinkTypes) == 0 || slices.Contains(pool.Match.LinkTypes, spec.Type)
		return pool.Match.Kind == v1alpha1.KindNIC && allowsType
	}
	switch pool := policies.Pool(spec.ResourceName, suits); {
	case pool == nil:
		return fleet.Problemf(v1alpha1.ReasonPoolNotFound, "No DevicePolicy has a pool %s. Add one, or correct spec.resourceName.", spec.ResourceName)
	case !suits(pool):
		return fleet.Problemf(v1alpha1.ReasonPoolMismatch, "The pool %s is not one of %s NICs. Correct spec.resourceName or spec.type.", spec.ResourceName, spec.Type)
	case spec.Type == v1alpha1.LinkInfiniBand && pool.Mode.Passthrough():
		return fleet.Problemf(v1alpha1.ReasonPoolMismatch,
			"The pool %s is on VFIO, and ib-sriov-cni needs a network interface. Use mode: Container, or write a definition of your own.", spec.ResourceName)
	case wholeNICs.Has(spec.ResourceName):
		return fleet.Problemf(v1alpha1.ReasonPoolMismatch,
			"The pool %s has whole NICs, and the SR-IOV plugins attach only VFs whose card is on the node. "+
				"Give the pool sriov, or write a definition for the host-device plugin.", spec.ResourceName)
	default:
		return nil
	}
}

func (c *controller) writeStatus(ctx context.Context, network *v1alpha1.DeviceNetwork, summary fleet.Summary) error {
	conditions := summary.Conditions(network.Status.Conditions, network.Generation, c.Clock.Now())
	if equality.Semantic.DeepEqual(network.Status.Conditions, conditions) {
		return nil
	}
	status := v1alpha1.DeviceNetworkStatus{ObservedGeneration: network.Generation, Conditions: conditions}
	_, err := fleet.PatchStatus(ctx, c.Client, network, "writing the status", func(n *v1alpha1.DeviceNetwork) { n.Status = status })
	return err
}
