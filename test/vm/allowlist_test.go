package vm_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	virtv1 "kubevirt.io/api/core/v1"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/lab/cluster"
	"riser.io/riser/internal/lab/cluster/clustertest"
	"riser.io/riser/internal/lab/simhost"
)

// The shared cluster has KubeVirt from the start, so this test has a cluster of its own.
func TestKubeVirtIsMissedAndNoticed(t *testing.T) {
	t.Parallel()
	s := clustertest.Alone(t)
	s.Node(instincts(1))
	policy, pool := s.Policy("gpus", wholeGPUs), newPool(s, "hostDevices: [{deviceName: "+gpus+"}]")
	policy.AwaitNotReady(v1alpha1.ReasonKubeVirtMissing)
	s.AwaitNotReady(pool, v1alpha1.ReasonKubeVirtMissing)

	s.Check(s.Cluster.Install(t.Context(), cluster.KubeVirt))
	policy.AwaitReady()
	awaitPermitted(t, s, gpus+" 1002:74A1 true")
	s.AwaitReady(pool)
	s.Check(s.Cluster.Client.Delete(t.Context(), pool))
	policy.Delete()
	policy.AwaitGone()
	permitted, err := s.Cluster.PermittedDevices(t.Context())
	require.NoError(t, err)
	require.Nil(t, permitted, "an empty list would permit nothing")
}

func TestTheAllowListKeepsOthersEntries(t *testing.T) {
	s := begin(t)
	s.Node(instincts(1))
	const theirs, theirEntry = "{pciVendorSelector: '8086:6F54', resourceName: intel.com/qat}", "intel.com/qat 8086:6F54 false"
	list := func(entries string) { configure(t, s, "permittedHostDevices: {pciHostDevices: ["+entries+"]}") }

	existing := &virtv1.VirtualMachine{}
	s.Create(existing, `{metadata: {namespace: default, name: old}, spec: {runStrategy: Halted,
	  template: {spec: {domain: {devices: {hostDevices: [{name: a, deviceName: intel.com/qat}]}}}}}}`)
	policy := s.Policy("gpus", wholeGPUs)
	policy.AwaitNotReady(v1alpha1.ReasonAllowListConflict, "lock out intel.com/qat", "default/old")
	awaitPermitted(t, s)

	list(theirs + ", {pciVendorSelector: '1002:74A1', resourceName: " + gpus + "}")
	policy.AwaitNotReady(v1alpha1.ReasonAllowListConflict, "externalResourceProvider")
	list(theirs + ", {pciVendorSelector: '1002:74a1', resourceName: example.com/other}")
	policy.AwaitNotReady(v1alpha1.ReasonAllowListConflict, "two VMs", "example.com/other")
	list(theirs)
	policy.AwaitReady()
	awaitPermitted(t, s, theirEntry, gpus+" 1002:74A1 true")
	list(theirs)
	awaitPermitted(t, s, theirEntry, gpus+" 1002:74A1 true")

	configure(t, s, "developerConfiguration: {featureGates: []}")
	policy.AwaitNotReady(v1alpha1.ReasonFeatureGateMissing, "HostDevices")
	policy.Delete()
	policy.AwaitGone()
	permitted, err := lab.PermittedDevices(t.Context())
	require.NoError(t, err)
	require.Equal(t, []string{theirEntry}, permitted)
}

func TestKubeVirtSparesTheVGPUsOfPoolsThatAreNotForItsVMs(t *testing.T) {
	s := begin(t)
	hardware := simhost.H100(1)
	hardware.NVIDIA = nil
	n := s.Node(hardware)
	configure(t, s, "developerConfiguration: {featureGates: []}")
	policy := s.Policy("vgpus", `
drivers: {nvidia: {source: Container, module: VGPUManager, image: registry.example/spared, version: "580.65.05"}}
pools: [{resourceName: example.com/vgpu, match: {kind: GPU}, vgpu: {type: H100-40C}, mode: VirtualMachine, api: DRA}]`)
	policy.AwaitReady()
	awaitPermitted(t, s, "example.com/vgpu NVIDIA H100-40C true")
	removed, err := lab.Heartbeat(t.Context(), n.Node)
	require.NoError(t, err)
	require.Zero(t, removed)
	policy.Delete()
	policy.AwaitGone()
	awaitPermitted(t, s)
}
