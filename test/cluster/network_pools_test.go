package cluster_test

import (
	"fmt"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/lab/cluster/clustertest"
)

// networksFollowTheirPools needs Multus.
func networksFollowTheirPools(t *testing.T) {
	s := clustertest.New(t, lab)
	whole, exclusive, dpdk := own(s, "whole"), own(s, "exclusive"), own(s, "dpdk")
	networkOn := func(name, spec string) *v1alpha1.DeviceNetwork {
		network := &v1alpha1.DeviceNetwork{}
		s.Create(network, fmt.Sprintf("{metadata: {namespace: default, name: %s-%s}, spec: {resourceName: %s}}", s.ID, name, spec))
		return network
	}
	onWhole, onExclusive, onVFIO := networkOn("whole", whole), networkOn("exclusive", exclusive), networkOn("dpdk", dpdk+", type: InfiniBand")
	s.Policy("nics", fmt.Sprintf(`pools:
- {resourceName: %s, match: {kind: NIC, interfaces: [%s]}}
- {resourceName: %s, match: {kind: NIC, interfaces: [absent0]}, rdma: true, rdmaMode: Exclusive}
- {resourceName: %s, match: {kind: NIC, interfaces: [absent1]}, mode: VFIO}`, whole, interface0, exclusive, dpdk))
	s.AwaitNotReady(onVFIO, v1alpha1.ReasonPoolMismatch, "ib-sriov-cni")
	clustertest.AwaitEqual(s, true, func() (bool, error) {
		definition, err := definitionOf(t, onExclusive)
		config, _, _ := unstructured.NestedString(definition.Object, "spec", "config")
		return strings.Contains(config, `{"type":"rdma"}`), err
	})

	t.Log("only a node can tell whether a match finds VFs")
	s.AwaitReady(onWhole)
	s.Node(connectX5())
	s.AwaitNotReady(onWhole, v1alpha1.ReasonPoolMismatch, "host-device")
}
