// Package driver installs the GPU drivers that policies ask for. The controller prepares the wanted driver for a
// node, keeps on the node exactly what its agent allows, and says in spec.drivers how both stand.
// The condition DriverNotReady says what a driver waits for.
package driver

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/checks"
	"riser.io/riser/internal/operator/driver/kmm"
	"riser.io/riser/internal/operator/driver/nvidia"
	"riser.io/riser/internal/operator/driver/variant"
	"riser.io/riser/internal/operator/fleet"
	"riser.io/riser/internal/operator/foreign"
	"riser.io/riser/internal/operator/openshift"
)

// installer is one way to put a vendor's driver on nodes.
type installer interface {
	Vendor() v1alpha1.Vendor
	// Variant applies a configuration to a node. The error is a phrase for an admin.
	Variant(*v1alpha1.Drivers, v1alpha1.HostStatus) (variant.Variant, error)
	// Ensure writes the variant's object, which loads nothing until a node is labelled for it. The progress is
	// done once the image can be pulled.
	Ensure(context.Context, variant.Variant) (variant.Progress, error)
	// Objects returns the objects of all variants.
	Objects(context.Context) ([]client.Object, error)

	// Labels returns a Node's labels for a variant that is to be loaded, or else prepared or unloaded.
	Labels(name, digest string, placed bool) map[string]string
	// Owns reports whether a Node label is one that Labels may return.
	Owns(label string) bool
	// Present returns the variants of which a node's labels or pods show any trace.
	Present(labels map[string]string, pods []corev1.Pod) []variant.Presence
	Starting(name string) variant.Progress
	Leaving(name string) variant.Progress
}

type controller struct {
	fleet.Env
	// local is for the drivers' objects, which the manager's cache lacks.
	local      client.Client
	installers []installer
	builds     *openshift.Builds
	// nodes and sweeps wake the two controllers.
	nodes, sweeps fleet.Trigger
	// sweeping keeps two sweeps from deleting Modules at once.
	sweeping sync.Mutex
}

// Register adds to the manager a controller for each node's drivers, and one that deletes what no node uses.
func Register(ctx context.Context, env fleet.Env, others *foreign.Kinds) error {
	mgr, namespace := env.Manager, env.Namespace
	local, err := newCluster(ctx, mgr, namespace)
	if err != nil {
		return fmt.Errorf("setting up the drivers' cache: %w", err)
	}
	c := &controller{Env: env, local: local.GetClient(), builds: &openshift.Builds{Kinds: others, Clock: env.Clock}}
	kinds := &optionalKinds{kinds: others, cache: local.GetCache(), watched: map[schema.GroupVersionKind]bool{}, changed: func(name string) { c.wakeUsers(ctx, kmm.VariantOf(name)) }}
	for _, kind := range []string{kmm.KindModule, kmm.KindImages} {
		others.Watch(foreign.Watch{Kind: kmm.GVK(kind).GroupKind(), Defined: func() { c.wakeUsers(ctx, string(v1alpha1.VendorAMD)) }})
	}
	c.installers = []installer{&nvidia.Installer{Client: c.local, Namespace: namespace}, kmm.NewInstaller(c.local, kinds, c.builds, namespace)}
	return errors.Join(mgr.Add(local), indexUses(ctx, mgr.GetFieldIndexer()), c.watchNodes(local.GetCache()), c.watchUses(local.GetCache()))
}

// reconcile takes one node's drivers a step further.
func (c *controller) reconcile(ctx context.Context, s checks.State) (again time.Duration, err error) {
	if !s.HasSpec() {
		return 0, nil
	}
	var pods corev1.PodList
	if err := c.local.List(ctx, &pods, client.MatchingFields{fleet.NodeNameField: s.Node.Name}); err != nil {
		return 0, fmt.Errorf("listing the driver pods of node %s: %w", s.Node.Name, err)
	}

	var (
		entries  []v1alpha1.DriverInstallation
		edits    = fleet.LabelEdits{}
		messages []string
		reason   = v1alpha1.ReasonDriverPending
	)
	for _, installer := range c.installers {
		t := &task{controller: c, installer: installer, State: s, pods: pods.Items, pullers: sets.New[string]()}
		result, failure := t.run(ctx)
		if failure != nil {
			// One vendor's trouble must not hold up the other's driver.
			err, result = errors.Join(err, failure), t.afterFailure(failure)
		}
		if result.listed() {
			entries = append(entries, result.DriverInstallation)
		}
		if result.message != "" {
			messages = append(messages, result.message)
		}
		if result.Failed {
			reason, again = v1alpha1.ReasonDriverFailed, recheckAfter
		}
		maps.Copy(edits, result.edits)
	}
	var problem *v1alpha1.Problem
	if len(messages) > 0 {
		problem = fleet.Problemf(reason, "%s", strings.Join(messages, " "))
	} else if err != nil {
		problem = s.Condition(v1alpha1.ConditionDriverNotReady)
	}
	return again, errors.Join(err, c.write(ctx, s, problem, entries, edits))
}

// write records an installation before it labels the Node for it. The record fails if the agent has
// changed its mind meanwhile, so an agent never takes a node for empty while a driver is on its way.
func (c *controller) write(ctx context.Context, s checks.State, problem *v1alpha1.Problem, entries []v1alpha1.DriverInstallation, edits fleet.LabelEdits) (err error) {
	// The condition comes first, so that the cause is there when the agent reports a failure.
	if s.DeviceNode, err = c.SetNodeCondition(ctx, s.DeviceNode, v1alpha1.ConditionDriverNotReady, problem); err != nil {
		return err
	}
	if old := s.DeviceNode.Spec.Drivers; !slices.Equal(old, entries) {
		// A policy's finalizer waits for the entry to go, so what the entry stood for goes first.
		if len(entries) < len(old) {
			if err := c.sweep(ctx); err != nil {
				return err
			}
		}
		if _, err := fleet.Patch(ctx, c.Client, s.DeviceNode, "recording the drivers", func(n *v1alpha1.DeviceNode) { n.Spec.Drivers = entries }); err != nil {
			return err
		}
		log.FromContext(ctx).Info("Changed a node's drivers", "node", s.Node.Name, "from", old, "to", entries)
	}
	if len(edits) > 0 {
		if _, err := fleet.Patch(ctx, c.Client, s.Node, "changing the driver labels", edits.Apply); err != nil {
			return err
		}
		log.FromContext(ctx).Info("Changed the labels that place driver pods", "node", s.Node.Name, "labels", edits)
	}
	return nil
}

// Leftover reports whether anything is still to be removed of a driver that the node has no more use for.
func Leftover(s checks.State) bool {
	return slices.ContainsFunc(s.Spec().Drivers, func(entry v1alpha1.DriverInstallation) bool {
		report, reported := reportOn(s.DeviceNode, entry.Vendor)
		return reported && report.Allowed == "" && wanted(s.DeviceNode, entry.Vendor) == ""
	})
}

// reportOn returns the agent's word on a driver, which it has only if the node has the vendor's GPUs.
func reportOn(node *v1alpha1.DeviceNode, vendor v1alpha1.Vendor) (v1alpha1.DriverStatus, bool) {
	return fleet.First(node.Status.Drivers, func(report v1alpha1.DriverStatus) bool { return report.Vendor == vendor })
}

// wanted returns the digest of the driver that a node's policies ask for, if Riser installs that there.
func wanted(node *v1alpha1.DeviceNode, vendor v1alpha1.Vendor) (digest string) {
	if report, _ := reportOn(node, vendor); node.Spec != nil && !report.KeepsOwn() {
		if policy := node.Spec.DriverPolicy(vendor); policy != nil {
			digest, _ = policy.Drivers.Config(vendor)
		}
	}
	return digest
}
