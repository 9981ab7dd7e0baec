package clustertest

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/checks"
)

// Claim creates a ResourceClaim for count units of a pool, and returns an edit that gives it to a pod's container.
// fields are further ones of its request, in YAML.
func (s *Scenario) Claim(resource string, count int, fields ...string) func(*corev1.Pod) {
	s.t.Helper()
	claim := &resourcev1.ResourceClaim{}
	s.Create(claim, fmt.Sprintf("{metadata: {namespace: default, generateName: %s-}, spec: {devices: {requests: [{name: units, exactly: {deviceClassName: %s, count: %d, %s}}]}}}",
		s.ID, v1alpha1.DeviceClassName(resource), count, strings.Join(fields, ", ")))
	return func(pod *corev1.Pod) {
		pod.Spec.ResourceClaims = append(pod.Spec.ResourceClaims, corev1.PodResourceClaim{Name: claim.Name, ResourceClaimName: &claim.Name})
		resources := &pod.Spec.Containers[0].Resources
		resources.Claims = append(resources.Claims, corev1.ResourceClaim{Name: claim.Name})
	}
}

// ClaimProfile is Claim for one GPU, or one slice of a GPU, by its attribute profile.
func (s *Scenario) ClaimProfile(resource, profile string) func(*corev1.Pod) {
	s.t.Helper()
	return s.Claim(resource, 1, fmt.Sprintf(`selectors: [{cel: {expression: 'device.attributes[%q].profile == %q'}}]`, v1alpha1.DRADriver, profile))
}

// Published returns the devices of a pool in the node's ResourceSlices, without those that are tainted.
func (n *Node) Published(resource string) ([]resourcev1.Device, error) {
	var list resourcev1.ResourceSliceList
	err := n.scenario.Cluster.Client.List(n.scenario.t.Context(), &list, client.MatchingFields{resourcev1.ResourceSliceSelectorNodeName: n.Name})
	var devices []resourcev1.Device
	for _, slice := range list.Items {
		devices = append(devices, slice.Spec.Devices...)
	}
	return slices.DeleteFunc(devices, func(d resourcev1.Device) bool { return checks.PoolOf(d) != resource || len(d.Taints) > 0 }), err
}

// AwaitPublished waits until there are count such devices, and returns them.
func (n *Node) AwaitPublished(resource string, count int) (devices []resourcev1.Device) {
	n.scenario.t.Helper()
	AwaitEqual(n.scenario, count, func() (_ int, err error) {
		devices, err = n.Published(resource)
		return len(devices), err
	})
	return devices
}
