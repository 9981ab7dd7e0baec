package cluster_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/lab/cluster/clustertest"
	"riser.io/riser/internal/operator/foreign"
)

// podsFollowWhatNodesStillOffer needs Multus.
func podsFollowWhatNodesStillOffer(t *testing.T) {
	s := clustertest.New(t, lab)
	n, claimed, renamed := s.Node(connectX5()), own(s, "claimed"), own(s, "renamed")
	const pools = `rollout: {drain: Manual}
pools:
- {resourceName: %s, match: {kind: NIC, interfaces: [%s]}, sriov: {numVFs: 2}, api: %s}
- {resourceName: %s, match: {kind: NIC, interfaces: [%s]}, sriov: {numVFs: 2}}`
	policy := s.Policy("vfs", fmt.Sprintf(pools, claimed, interface0, v1alpha1.APIDRA, renamed, interface1))
	policy.AwaitReady()
	policy.Update(fmt.Sprintf(pools, claimed, interface0, "DevicePlugin", own(s, "new"), interface1))
	clustertest.AwaitEqual(s, true, func() (bool, error) { return n.DeviceNode().Status.Change != nil, nil })

	define := func(name, resource string) {
		s.Create(&unstructured.Unstructured{}, fmt.Sprintf(
			"{apiVersion: k8s.cni.cncf.io/v1, kind: NetworkAttachmentDefinition, metadata: {namespace: default, name: %s-%s, annotations: {%s: %s}}}",
			s.ID, name, foreign.AnnotationResourceName, resource))
	}
	define("renamed", renamed)
	define("claimed", claimed)
	var required string
	clustertest.AwaitEqual(s, true, func() (bool, error) {
		configuration, err := lab.ControlPlane.Client.AdmissionregistrationV1().MutatingWebhookConfigurations().Get(t.Context(), "riser-webhook", metav1.GetOptions{})
		required = configuration.String()
		return strings.Contains(required, s.ID+"-claimed"), err
	})
	if !strings.Contains(required, s.ID+"-renamed") {
		t.Error("in an outage, a pod on the pool's old name would be admitted without its VF")
	}

	pod := n.Pod(nil, s.Claim(claimed, 1), attaching(s.ID+"-claimed"))
	stored, err := pod.Get()
	s.Check(err)
	require.Empty(t, stored.Spec.Containers[0].Resources.Limits)
	require.Len(t, pod.AwaitRunning().Devices[claimed], 1)
}
