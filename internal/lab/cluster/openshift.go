package cluster

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/internal/lab/simhost"
	"riser.io/riser/internal/operator/foreign"
	"riser.io/riser/internal/operator/openshift"
)

// RHCOS is the distribution of the nodes of an OpenShift cluster, unless they name another.
var RHCOS = simhost.OS{ID: "rhel", Version: "9.6", Build: "9.6.20251020-0", Kernel: "5.14.0-570.el9.x86_64"}

func (c *Cluster) isOpenShift() bool { return slices.Contains(c.options.With, OpenShift) }

// joinOpenShift makes a node one of OpenShift's workers.
func joinOpenShift(options *NodeOptions) {
	options.Hardware.OS = cmp.Or(options.Hardware.OS, RHCOS)
	options.Labels = labels.Merge(labels.Set{"node.openshift.io/os_id": options.Hardware.OS.ID}, options.Labels)
}

func (c *Cluster) installOpenShift(ctx context.Context) (standIn, error) {
	constraints := schema.GroupVersionKind{Group: "security.openshift.io", Version: "v1", Kind: "SecurityContextConstraints"}
	if err := c.define(ctx,
		kind{openshift.MachineConfigKind, "machineconfigs", clusterScoped, "machineconfigs.yaml"},
		kind{openshift.PoolKind, "machineconfigpools", clusterScoped, "machineconfigpools.yaml"},
		kind{constraints, "securitycontextconstraints", clusterScoped, "securitycontextconstraints.yaml"},
		kind{openshift.ProxyKind, "proxies", clusterScoped, ""},
		kind{openshift.ImageStreamKind, "imagestreams", namespaced, ""},
	); err != nil {
		return nil, err
	}
	m := &machineConfigOperator{Cluster: c, applied: map[*Node][]machineConfig{}}
	return m.pass, c.create(ctx,
		"{apiVersion: v1, kind: Namespace, metadata: {name: openshift}}",
		"{apiVersion: config.openshift.io/v1, kind: Proxy, metadata: {name: cluster}}",
		fmt.Sprintf(`{apiVersion: image.openshift.io/v1, kind: ImageStream, metadata: {namespace: openshift, name: driver-toolkit},
		  spec: {tags: [{name: %q, from: {kind: DockerImage, name: "registry.example/driver-toolkit:%[1]s"}}]}}`, RHCOS.Build),
		`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: "system:openshift:scc:privileged"},
		  rules: [{apiGroups: [security.openshift.io], resources: [securitycontextconstraints], resourceNames: [privileged], verbs: [use]}]}`,
		`{apiVersion: machineconfiguration.openshift.io/v1, kind: MachineConfigPool, metadata: {name: worker},
		  spec: {machineConfigSelector: {matchLabels: {machineconfiguration.openshift.io/role: worker}},
		         nodeSelector: {matchExpressions: [{key: node.openshift.io/os_id, operator: Exists}]}}}`,
	)
}

// machineConfigOperator applies each pool's files and kernel arguments to its nodes, and reboots them one by one.
type machineConfigOperator struct {
	*Cluster
	applied map[*Node][]machineConfig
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
	} `json:"spec"`
}

func (m *machineConfigOperator) pass(ctx context.Context) error {
	// Before the pools, so that a pause is seen with all that was written after it.
	configs, err := listAs[machineConfig](ctx, m.Cluster, openshift.MachineConfigKind)
	if err != nil {
		return err
	}
	pools, err := listAs[machineConfigPool](ctx, m.Cluster, openshift.PoolKind)
	var nodes corev1.NodeList
	if err := errors.Join(err, m.Client.List(ctx, &nodes)); err != nil {
		return err
	}
	for _, pool := range pools {
		members := slices.DeleteFunc(slices.Clone(nodes.Items), func(node corev1.Node) bool { return poolOf(node.Labels, pools) != pool.Name })
		err = errors.Join(err, m.syncPool(ctx, pool, members, configs))
	}
	return err
}

func matches(selector *metav1.LabelSelector, set labels.Set) bool {
	compiled, err := metav1.LabelSelectorAsSelector(selector)
	return err == nil && compiled.Matches(set)
}

// poolOf returns the one pool that configures a node: master, or else a custom one, or else worker.
func poolOf(node labels.Set, pools []machineConfigPool) (name string) {
	for _, pool := range pools {
		outranks := name == "" || name == "worker" || pool.Name == "master"
		if outranks && matches(pool.Spec.NodeSelector, node) {
			name = pool.Name
		}
	}
	return name
}

// syncPool renders a pool's configuration, even under a pause, and takes one node to it. The pool's status
// follows only when all its nodes have it, and none is cordoned.
func (m *machineConfigOperator) syncPool(ctx context.Context, pool machineConfigPool, members []corev1.Node, all []machineConfig) error {
	const annotation = "machineconfiguration.openshift.io/currentConfig"
	configs := slices.DeleteFunc(slices.Clone(all), func(config machineConfig) bool { return !matches(pool.Spec.MachineConfigSelector, config.Labels) })
	sources, hash := []corev1.ObjectReference{}, sha256.New()
	for _, config := range configs {
		sources = append(sources, corev1.ObjectReference{Name: config.Name})
		_, _ = fmt.Fprint(hash, config.Name, config.Spec) // A hash takes every write.
	}
	rendered := fmt.Sprintf("rendered-%s-%x", pool.Name, hash.Sum(nil)[:16])
	list, _ := json.Marshal(sources) // Plain data always encodes.
	patch := func(part string) client.Patch {
		return client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{%q: {"configuration": {"name": %q, "source": %s}}}`, part, rendered, list))
	}
	object := foreign.Object(openshift.PoolKind, client.ObjectKey{Name: pool.Name})
	if err := m.Client.Patch(ctx, object, patch("spec")); err != nil || pool.Spec.Paused {
		return err
	}

	for _, n := range m.Nodes() {
		i := slices.IndexFunc(members, func(node corev1.Node) bool { return node.Name == n.Name })
		if i < 0 || members[i].Annotations[annotation] == rendered {
			continue
		}
		if !slices.EqualFunc(m.applied[n], configs, func(a, b machineConfig) bool { return reflect.DeepEqual(a.Spec, b.Spec) }) {
			if err := m.apply(n, configs); err != nil {
				return err
			}
		}
		return m.Client.Patch(ctx, &members[i], client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"metadata": {"annotations": {%q: %q}}}`, annotation, rendered)))
	}
	if slices.ContainsFunc(members, func(node corev1.Node) bool { return node.Spec.Unschedulable }) {
		return nil
	}
	// A CRD without a schema has no subresource.
	if err := m.Client.Status().Patch(ctx, object, patch("status")); !apierrors.IsNotFound(err) {
		return err
	}
	return m.Client.Patch(ctx, object, patch("status"))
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
