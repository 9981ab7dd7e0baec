package vm_test

import (
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/lab/cluster"
	"riser.io/riser/internal/lab/cluster/clustertest"
)

func TestAVMThatCannotMigrateIsStoppedOnlyIfThePolicyAllowsIt(t *testing.T) {
	s := begin(t)
	n := s.Node(instincts(1))
	policy := s.Policy("gpus", wholeGPUs)
	policy.AwaitReady()
	instance := &virtv1.VirtualMachineInstance{}
	s.Create(instance, "{metadata: {namespace: default, name: "+s.ID+"}, spec: {nodeSelector: {"+clustertest.Label+": "+s.ID+"}, "+
		"evictionStrategy: LiveMigrate, domain: {devices: {hostDevices: [{name: gpu, deviceName: "+gpus+"}]}}}}")
	clustertest.AwaitEqual(s, virtv1.Running, func() (virtv1.VirtualMachineInstancePhase, error) {
		err := lab.Client.Get(t.Context(), client.ObjectKeyFromObject(instance), instance)
		return instance.Status.Phase, err
	})

	const forContainers = "pools: [{resourceName: amd.com/gpu, match: {kind: GPU, vendors: [amd]}}]"
	policy.Update(forContainers)
	n.AwaitNotReady(v1alpha1.ReasonDrainBlocked, "VM default/"+s.ID, "evictionStrategy: LiveMigrate", "Stop the VM")
	s.Patch(instance, "{spec: {evictionStrategy: LiveMigrateIfPossible}}")
	n.AwaitNotReady(v1alpha1.ReasonDrainBlocked, "VM default/"+s.ID, "add VirtualMachines")
	var launcher corev1.Pod
	s.Check(lab.Client.Get(t.Context(), cluster.LauncherKey(instance), &launcher))
	require.Nil(t, launcher.DeletionTimestamp)

	policy.Update(forContainers + "\nrollout: {alsoEvict: [VirtualMachines]}")
	policy.AwaitReady()
}

func TestAHostIsDrainedOfSeveralOfAPoolsVMs(t *testing.T) {
	s := begin(t)
	guests := newTenant(t, s)
	n := s.Node(instincts(2))
	policy := s.Policy("gpus", wholeGPUs)
	policy.AwaitReady()
	pool := newPool(s, "replicas: 2, hostDevices: [{deviceName: "+gpus+"}], tenant: {kubeconfigSecretName: tenant}")
	guests.awaitReady(pool)

	policy.Update("pools: [{resourceName: amd.com/gpu, match: {kind: GPU, vendors: [amd]}}]\nrollout: {alsoEvict: [VirtualMachines]}")
	policy.AwaitReady()
	n.AwaitAllocatable("amd.com/gpu", 2)
	require.NotContains(t, slices.Collect(maps.Values(guests.cordoned())), false, "each VM's Node was drained first")
	s.Check(lab.Client.Delete(t.Context(), pool))
	clustertest.AwaitEqual(s, 0, func() (int, error) { return len(vmsOf(t, pool)), nil })
}
