package cluster

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/internal/operator/checks"
	"riser.io/riser/internal/operator/foreign"
	"riser.io/riser/internal/operator/openshift"
)

// machineConfigOperator applies each pool's files and kernel arguments to its nodes, which it cordons, drains and reboots.
type machineConfigOperator struct {
	*Cluster
	applied map[*Node][]machineConfig
	updates map[*Node]*nodeUpdate
}

// nodeUpdate is under way on a node. Neither a pause nor a change of the pool stops it.
type nodeUpdate struct {
	rendered string
	configs  []machineConfig
	// pods are those that the drain has found. One that comes later is not waited for.
	pods []corev1.Pod
}

type machineConfig struct {
	metav1.ObjectMeta `json:"metadata"`

	Spec struct {
		KernelArguments []string `json:"kernelArguments"`
		Config          struct {
			Storage struct {
				Files []struct {
					Path     string `json:"path"`
					Contents struct {
						Source string `json:"source"`
					} `json:"contents"`
				} `json:"files"`
			} `json:"storage"`
		} `json:"config"`
	} `json:"spec"`
}

type machineConfigPool struct {
	metav1.ObjectMeta `json:"metadata"`

	Spec struct {
		MachineConfigSelector *metav1.LabelSelector `json:"machineConfigSelector"`
		NodeSelector          *metav1.LabelSelector `json:"nodeSelector"`
		Paused                bool                  `json:"paused"`
		MaxUnavailable        *intstr.IntOrString   `json:"maxUnavailable"`
	} `json:"spec"`
}

func (m *machineConfigOperator) pass(ctx context.Context) error {
	// Before the pools, so that a pause is seen with all that was written after it.
	configs, err := listAs[machineConfig](ctx, m.Cluster, openshift.MachineConfigKind)
	if err != nil {
		return err
	}
	pools, err := listAs[machineConfigPool](ctx, m.Cluster, openshift.PoolKind)
	if err != nil {
		return err
	}
	nodes, err := m.joinedNodes(ctx)
	if err != nil {
		return err
	}
	maps.DeleteFunc(m.updates, func(n *Node, _ *nodeUpdate) bool { return !slices.Contains(m.Nodes(), n) })
	for _, pool := range pools {
		members := slices.DeleteFunc(slices.Clone(nodes), func(n joinedNode) bool { return poolOf(n.object.Labels, pools) != pool.Name })
		err = errors.Join(err, m.syncPool(ctx, pool, members, configs))
	}
	for _, n := range nodes {
		if update := m.updates[n.Node]; update != nil {
			err = errors.Join(err, m.continueUpdate(ctx, n, update))
		}
	}
	return err
}

// matches is false for an empty selector.
func matches(selector *metav1.LabelSelector, set labels.Set) bool {
	compiled, err := metav1.LabelSelectorAsSelector(selector)
	return err == nil && !compiled.Empty() && compiled.Matches(set)
}

// poolOf returns the one pool that configures a node: master, or else a custom one, or else worker.
// A node in two custom pools has none.
func poolOf(node labels.Set, pools []machineConfigPool) string {
	var master, worker, custom string
	for _, pool := range pools {
		switch {
		case !matches(pool.Spec.NodeSelector, node):
		case pool.Name == "master":
			master = pool.Name
		case pool.Name == "worker":
			worker = pool.Name
		case custom != "":
			return ""
		default:
			custom = pool.Name
		}
	}
	return cmp.Or(master, custom, worker)
}

// contentHash stands for what MachineConfigs hold, whatever their names.
func contentHash(configs []machineConfig) string {
	hash := sha256.New()
	for _, config := range configs {
		_, _ = fmt.Fprint(hash, config.Spec) // A hash takes every write.
	}
	return fmt.Sprintf("%x", hash.Sum(nil)[:16])
}

// unavailable reports whether a node counts against its pool's maxUnavailable, whoever has cordoned it.
func (m *machineConfigOperator) unavailable(n joinedNode) bool {
	return n.object.Spec.Unschedulable || !(checks.State{Node: n.object}).NodeReady() || m.updates[n.Node] != nil
}

// syncPool renders a pool's configuration, even under a pause, and begins to take one available node to it. The pool's
// status follows only when all its nodes have it, and are available.
func (m *machineConfigOperator) syncPool(ctx context.Context, pool machineConfigPool, members []joinedNode, all []machineConfig) error {
	configs := slices.DeleteFunc(slices.Clone(all), func(config machineConfig) bool { return !matches(pool.Spec.MachineConfigSelector, config.Labels) })
	sources := []corev1.ObjectReference{}
	for _, config := range configs {
		sources = append(sources, corev1.ObjectReference{Name: config.Name})
	}
	rendered := "rendered-" + pool.Name + "-" + contentHash(configs)
	list, _ := json.Marshal(sources) // Plain data always encodes.
	patch := func(part string) client.Patch {
		return client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{%q: {"configuration": {"name": %q, "source": %s}}}`, part, rendered, list))
	}
	object := foreign.Object(openshift.PoolKind, client.ObjectKey{Name: pool.Name})
	if err := m.Client.Patch(ctx, object, patch("spec")); err != nil || pool.Spec.Paused {
		return err
	}

	budget, err := intstr.GetScaledValueFromIntOrPercent(intstr.ValueOrDefault(pool.Spec.MaxUnavailable, intstr.FromInt32(1)), len(members), false)
	available := slices.DeleteFunc(slices.Clone(members), m.unavailable)
	if err != nil || len(members)-len(available) >= max(budget, 1) {
		return err
	}
	for _, n := range available {
		if n.object.Annotations[checks.AnnotationCurrentConfig] != rendered {
			return m.beginUpdate(ctx, n, &nodeUpdate{rendered: rendered, configs: configs})
		}
	}
	if len(available) < len(members) {
		return nil
	}
	// A CRD without a schema has no subresource.
	if err := m.Client.Status().Patch(ctx, object, patch("status")); !apierrors.IsNotFound(err) {
		return err
	}
	return m.Client.Patch(ctx, object, patch("status"))
}

// beginUpdate cordons a node, unless the new configuration holds nothing new for it.
func (m *machineConfigOperator) beginUpdate(ctx context.Context, n joinedNode, update *nodeUpdate) error {
	if contentHash(update.configs) == contentHash(m.applied[n.Node]) {
		annotated := n.object.DeepCopy()
		annotated.Annotations = labels.Merge(annotated.Annotations, labels.Set{checks.AnnotationCurrentConfig: update.rendered, checks.AnnotationDesiredConfig: update.rendered})
		return m.Client.Patch(ctx, annotated, client.MergeFrom(n.object))
	}
	var pods corev1.PodList
	if err := m.Client.List(ctx, &pods, client.MatchingFields{"spec.nodeName": n.Name}); err != nil {
		return err
	}
	update.pods = slices.DeleteFunc(pods.Items, func(pod corev1.Pod) bool {
		owner := metav1.GetControllerOf(&pod)
		return owner != nil && owner.Kind == "DaemonSet"
	})
	if err := m.mark(ctx, n, update.rendered, false); err != nil {
		return err
	}
	m.updates[n.Node] = update
	return nil
}

// continueUpdate evicts a node's pods, and reboots it once they have gone.
func (m *machineConfigOperator) continueUpdate(ctx context.Context, n joinedNode, update *nodeUpdate) (err error) {
	update.pods = slices.DeleteFunc(update.pods, func(pod corev1.Pod) bool {
		eviction := &policyv1.Eviction{DeleteOptions: &metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &pod.UID}}}
		refusal := m.Client.SubResource("eviction").Create(ctx, &pod, eviction)
		gone := apierrors.IsNotFound(refusal) || apierrors.IsConflict(refusal)
		if !gone {
			err = errors.Join(err, refusal)
		}
		return gone
	})
	if len(update.pods) > 0 {
		return err
	}
	if contentHash(update.configs) != contentHash(m.applied[n.Node]) {
		if err := m.apply(n.Node, update.configs); err != nil {
			return err
		}
	}
	if err := m.mark(ctx, n, update.rendered, true); err != nil {
		return err
	}
	delete(m.updates, n.Node)
	return nil
}

// mark tells on a Node which configuration it is to have. It is cordoned until it has that.
func (m *machineConfigOperator) mark(ctx context.Context, n joinedNode, rendered string, done bool) error {
	annotations := map[string]string{checks.AnnotationDesiredConfig: rendered}
	if done {
		annotations[checks.AnnotationCurrentConfig] = rendered
	}
	patch, _ := json.Marshal(map[string]any{"metadata": map[string]any{"annotations": annotations}, "spec": map[string]bool{"unschedulable": !done}}) // Plain data always encodes.
	return m.Client.Patch(ctx, n.object.DeepCopy(), client.RawPatch(types.MergePatchType, patch))
}

func (m *machineConfigOperator) apply(n *Node, configs []machineConfig) error {
	var errs []error
	for _, config := range m.applied[n] {
		for _, file := range config.Spec.Config.Storage.Files {
			errs = append(errs, n.Host.Files().Remove(file.Path))
		}
	}
	arguments := []string{n.kernelArguments}
	for _, config := range configs {
		arguments = append(arguments, config.Spec.KernelArguments...)
		for _, file := range config.Spec.Config.Storage.Files {
			text, err := url.PathUnescape(strings.TrimPrefix(file.Contents.Source, "data:,"))
			errs = append(errs, err, n.Host.Files().WriteFile(file.Path, []byte(text), 0o644))
		}
	}
	m.applied[n] = configs
	return errors.Join(append(errs, n.Host.ConfigureBoot(strings.Join(arguments, " ")), n.Reboot())...)
}
