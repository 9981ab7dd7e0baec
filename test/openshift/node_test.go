package openshift_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/lab/cluster"
	"riser.io/riser/internal/lab/simhost"
	"riser.io/riser/internal/operator/driver/kmm"
	"riser.io/riser/internal/operator/foreign"
	"riser.io/riser/internal/operator/openshift"
)

func TestEachNodeIsJudgedByItsOwnConfiguration(t *testing.T) {
	s, first := begin(t)
	cordoned := s.Node(simhost.AMDServer(simhost.MI210(1)...))
	s.Patch(cordoned.Object(), "{spec: {unschedulable: true}}")
	s.Policy("vfio", vfio+inWorker)
	t.Log("a cordoned node is skipped, and uses up the pool's budget")
	cordoned.AwaitNotReady(v1alpha1.ReasonMachineConfigRequired, "oc adm uncordon")
	first.AwaitNotReady(v1alpha1.ReasonMachineConfigPending, "cordoned or not Ready")

	t.Log("with a larger budget it only keeps the pool's status from moving")
	workers := foreign.Object(openshift.PoolKind, client.ObjectKey{Name: "worker"})
	s.Patch(workers, "{spec: {maxUnavailable: 2}}")
	defer s.Patch(workers, "{spec: {maxUnavailable: null}}")
	first.AwaitReady()

	t.Log("a node that joins later has yet to reboot, and offers nothing until it has")
	pause(s, true)
	defer pause(s, false)
	later := s.Node(simhost.AMDServer(simhost.MI210(1)...))
	later.AwaitNotReady(v1alpha1.ReasonMachineConfigRequired, "paused")
	require.NotEqual(t, "vfio-pci", later.Device(simhost.AMDAddress(0)).Driver)
	first.AwaitReady()

	t.Log("a master that is a worker too gets no MachineConfig of the workers'")
	s.Create(foreign.Object(openshift.PoolKind, client.ObjectKey{}), `{apiVersion: machineconfiguration.openshift.io/v1, kind: MachineConfigPool, metadata: {name: master},
	  spec: {machineConfigSelector: {matchLabels: {machineconfiguration.openshift.io/role: master}}, nodeSelector: {matchLabels: {node-role.kubernetes.io/master: ""}}}}`)
	hardware := simhost.AMDServer(simhost.MI210(1)...)
	hardware.KernelArguments = ""
	master := s.Node(hardware)
	s.Patch(master.Object(), "{metadata: {labels: {node-role.kubernetes.io/master: ''}}}") // A kubelet may not give itself a role.
	master.AwaitNotReady(v1alpha1.ReasonMachineConfigRequired, "its own, master,")
}

func TestGIMIsBuiltButNotLoadedBeforeTheNodesReboot(t *testing.T) {
	s := beginEmpty(t)
	useProxy(s)
	n := s.Node(simhost.Server(simhost.MI300X(1)...))
	pause(s, true)
	defer pause(s, false)
	policy := s.Policy("gim", inWorker+`drivers: {amd: {source: KMM, module: GIM, version: 8.7.0.K, image: registry.example/gim}}
pools: [{resourceName: amd.com/gpu_vf, match: {kind: GPU}, sriov: {numVFs: 8}, mode: VirtualMachine}]`)
	awaitDriver(s, n, "is ready, and waits")
	modules, err := lab.Modules(t.Context())
	require.NoError(t, err)
	for _, module := range modules {
		require.NotContains(t, n.Object().Labels, kmm.VersionLabel(cluster.Namespace, module.Name))
	}
	n.AwaitOffered("amd.com/gpu_vf")
	pause(s, false)
	policy.AwaitReady()
	n.AwaitAllocatable("amd.com/gpu_vf", 8)
}
