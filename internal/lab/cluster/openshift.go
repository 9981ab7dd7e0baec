package cluster

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"riser.io/riser/internal/lab/simhost"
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
		kind{openshift.BuildKind, "builds", namespaced, ""},
	); err != nil {
		return nil, err
	}
	m := &machineConfigOperator{Cluster: c, applied: map[*Node][]machineConfig{}, updates: map[*Node]*nodeUpdate{}}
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
