package cluster

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"riser.io/riser/internal/operator/driver/kmm"
	"riser.io/riser/internal/operator/driver/variant"
	"riser.io/riser/internal/operator/foreign"
)

// LabelHasModules is on a namespace whose deletion KMM's webhook would refuse.
const LabelHasModules = "kmm.node.k8s.io/contains-modules"

func (c *Cluster) installKMM(ctx context.Context) (standIn, error) {
	k := &kmmStandIn{Cluster: c, jobs: map[types.UID]*imageJob{}, pushed: sets.New[string](), placements: map[placementKey]*placement{}}
	return k.pass, c.define(ctx,
		kind{kmm.GVK(kmm.KindImages), "moduleimagesconfigs", namespaced, ""}, kind{kmm.GVK(kmm.KindModule), "modules", namespaced, "kmm-modules.yaml"})
}

// Modules returns KMM's Modules in Riser's namespace.
func (c *Cluster) Modules(ctx context.Context) ([]kmm.Module, error) {
	return listAs[kmm.Module](ctx, c, kmm.GVK(kmm.KindModule), client.InNamespace(Namespace))
}

// kmmStandIn does for amdgpu and gim what KMM does. It finds or makes a Module's image if the Module selects
// a node, and keeps the module loaded on those nodes whose version label matches. Where the releases from 2.4 on
// differ, it follows the harshest.
type kmmStandIn struct {
	*Cluster
	// jobs are by the UID of their Module.
	jobs map[types.UID]*imageJob
	// pushed has the images that a build or a signing has left in the registry.
	pushed     sets.Set[string]
	placements map[placementKey]*placement
}

// joinedNode is one of the lab's nodes with its Node.
type joinedNode struct {
	*Node
	object *corev1.Node
}

func (c *Cluster) joinedNodes(ctx context.Context) (joined []joinedNode, err error) {
	var objects corev1.NodeList
	if err := c.Client.List(ctx, &objects); err != nil {
		return nil, err
	}
	for _, n := range c.Nodes() {
		if i := slices.IndexFunc(objects.Items, func(object corev1.Node) bool { return object.Name == n.Name }); i >= 0 {
			joined = append(joined, joinedNode{n, &objects.Items[i]})
		}
	}
	return joined, nil
}

// admits reports whether the scheduler may give the node a pod with this selector and these tolerations.
func (n joinedNode) admits(selector map[string]string, tolerations []corev1.Toleration) bool {
	for _, taint := range n.object.Spec.Taints {
		tolerated := slices.ContainsFunc(tolerations, func(t corev1.Toleration) bool { return t.ToleratesTaint(logr.Discard(), &taint, false) })
		if !tolerated && taint.Effect != corev1.TaintEffectPreferNoSchedule {
			return false
		}
	}
	return labels.SelectorFromSet(selector).Matches(labels.Set(n.object.Labels))
}

func (n joinedNode) targetOf(module *kmm.Module) bool {
	return n.admits(module.Spec.Selector, module.Spec.Tolerations) && module.Mapping().Literal == n.Host.KernelRelease()
}

func (k *kmmStandIn) pass(ctx context.Context) error {
	modules, err := k.Modules(ctx)
	if err != nil || len(modules)+len(k.placements) == 0 {
		return err
	}
	var workers corev1.PodList
	nodes, err := k.joinedNodes(ctx)
	if err := errors.Join(err, k.Client.List(ctx, &workers, client.InNamespace(Namespace), client.MatchingLabels{variant.LabelComponent: kmm.WorkerComponent})); err != nil {
		return err
	}
	maps.DeleteFunc(k.placements, func(key placementKey, _ *placement) bool { return !slices.Contains(k.Nodes(), key.node) })

	var errs []error
	loadable := map[string]*kmm.Module{}
	for i := range modules {
		module := &modules[i]
		if err := k.syncFinalizer(ctx, module, len(modules) == 1); err != nil {
			return err
		}
		if module.DeletionTimestamp != nil {
			continue
		}
		// Without the image's state, the nodes would take a Module for one that they are to unload.
		state, err := k.syncImage(ctx, module, nodes)
		if err != nil {
			return err
		}
		if state == kmm.ImageExists || k.inUse(module.Name) {
			loadable[module.Name] = module
		}
	}
	for _, n := range nodes {
		errs = append(errs, k.syncNode(ctx, n, loadable, workers.Items))
	}
	return errors.Join(errs...)
}

// syncFinalizer keeps a Module until no node has it loaded. The namespace loses its label only with a Module that is alone in it.
func (k *kmmStandIn) syncFinalizer(ctx context.Context, module *kmm.Module, alone bool) error {
	const finalizer = "kmm.node.kubernetes.io/module-finalizer"
	object := foreign.Object(kmm.GVK(kmm.KindModule), client.ObjectKey{Namespace: Namespace, Name: module.Name})
	object.SetResourceVersion(module.ResourceVersion)
	object.SetFinalizers(module.Finalizers)
	patch, changed := client.MergeFromWithOptions(object.DeepCopy(), client.MergeFromWithOptimisticLock{}), false
	if module.DeletionTimestamp == nil {
		changed = controllerutil.AddFinalizer(object, finalizer)
	} else if !k.inUse(module.Name) {
		changed = controllerutil.RemoveFinalizer(object, finalizer)
		delete(k.jobs, module.UID)
	}
	if !changed {
		return nil
	}
	guard := `""`
	if alone && module.DeletionTimestamp != nil {
		guard = "null"
	}
	label := client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"metadata": {"labels": {%q: %s}}}`, LabelHasModules, guard))
	if err := k.Client.Patch(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: Namespace}}, label); err != nil {
		return err
	}
	return k.Client.Patch(ctx, object, patch)
}
