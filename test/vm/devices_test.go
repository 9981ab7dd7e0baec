package vm_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/lab/cluster"
	"riser.io/riser/internal/lab/cluster/clustertest"
	"riser.io/riser/internal/lab/simhost"
)

func TestOneNodeServesContainersAndVMs(t *testing.T) {
	s := begin(t)
	hardware := simhost.H100(4)
	hardware.NVIDIA = nil
	n, forVMs := s.Node(hardware), []string{simhost.H100Address(2), simhost.H100Address(3)}
	policy := s.Policy("gpus", fmt.Sprintf(`
drivers: {nvidia: {source: Container, version: "580.65.06"}}
pools:
- {resourceName: nvidia.com/h100, match: {kind: GPU, addresses: [%q, %q]}, mode: VirtualMachine}
- {resourceName: nvidia.com/gpu, match: {kind: GPU}}`, forVMs[0], forVMs[1]))
	policy.AwaitReady()
	n.AwaitOffered("nvidia.com/gpu", simhost.H100UUID(0), simhost.H100UUID(1))
	n.AwaitOffered("nvidia.com/h100", forVMs...)

	pool := newPool(s, "hostDevices: [{deviceName: nvidia.com/gpu}]")
	s.AwaitNotReady(pool, v1alpha1.ReasonPoolMismatch, "mode Container")
	require.Empty(t, vmsOf(t, pool))
	s.Patch(pool, "{spec: {firmware: UEFI, hostDevices: [{deviceName: nvidia.com/h100, count: 2}]}}")
	s.AwaitReady(pool)
	require.ElementsMatch(t, forVMs, strings.Split(received(t, n, &vmsOf(t, pool)[0]).Env["PCI_RESOURCE_NVIDIA_COM_H100"], ","))
	require.Contains(t, meta.FindStatusCondition(pool.Status.Conditions, v1alpha1.ConditionMMIOWindowTooSmall).Message, "512 GiB")

	writes := len(n.Host.Writes())
	mend := lab.Images.Break("nvidia/driver", cluster.ImageSlow)
	s.Check(lab.Client.DeleteAllOf(t.Context(), &corev1.Pod{}, client.InNamespace(cluster.Namespace), client.MatchingLabels{"app.kubernetes.io/component": "driver"}))
	n.AwaitOffered("nvidia.com/gpu")
	mend()
	n.AwaitOffered("nvidia.com/gpu", simhost.H100UUID(0), simhost.H100UUID(1))
	for _, w := range n.Host.Writes()[writes:] {
		require.NotContains(t, forVMs, w.Device, w)
	}
	n.AwaitOffered("nvidia.com/h100", forVMs...)
	s.AwaitReady(pool)

	t.Log("the operator's log names the node of each driver change, and the devices of each VM that it deletes")
	awaitLogged(s, "Changed a node's drivers", "node="+n.Name, "Vendor:nvidia", "Ready:true")
	vm := vmsOf(t, pool)[0].Name
	s.Patch(pool, "{spec: {replicas: 0}}")
	awaitLogged(s, "Deleted a VM", "vm="+vm, "node="+n.Name, "nvidia.com/h100")
}

// awaitLogged waits for a line of the operator's log that has all of the words.
func awaitLogged(s *clustertest.Scenario, words ...string) {
	s.Await(func() error {
		text, err := os.ReadFile(lab.Operators[0].Log)
		s.Check(err)
		for line := range strings.Lines(string(text)) {
			if !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(line, word) }) {
				return nil
			}
		}
		return fmt.Errorf("no line of the operator's log has %q", words)
	})
}

func TestTheVGPUManagersDevicesReachAVM(t *testing.T) {
	s := begin(t)
	hardware := simhost.H100(1)
	hardware.NVIDIA = nil
	n := s.Node(hardware)
	policy := s.Policy("vgpus", fmt.Sprintf(`
drivers: {nvidia: {source: Container, module: VGPUManager, image: registry.example/%s, version: "580.65.05"}}
pools: [{resourceName: nvidia.com/H100-40C, match: {kind: GPU}, vgpu: {type: H100-40C}, mode: VirtualMachine}]`, s.ID))
	policy.AwaitReady()
	n.AwaitAllocatable("nvidia.com/H100-40C", 2)
	awaitPermitted(t, s, "nvidia.com/H100-40C NVIDIA H100-40C true")
	pool := newPool(s, "hostDevices: [{deviceName: nvidia.com/H100-40C}]")
	s.AwaitReady(pool)
	require.Contains(t, n.Host.VGPUs(simhost.H100Address(0)), received(t, n, &vmsOf(t, pool)[0]).Env["MDEV_PCI_RESOURCE_NVIDIA_COM_H100-40C"])

	s.Check(lab.Client.Delete(t.Context(), pool))
	policy.Delete()
	policy.AwaitGone()
	require.Empty(t, n.Host.NVIDIAVersion())
}

func TestEachSRIOVInterfaceHasItsOwnNetworkAndVF(t *testing.T) {
	s := begin(t)
	n := s.Node(simhost.Server(simhost.ConnectX5()...))
	pool := newPool(s, "liveMigration: true, networks: [{name: vlan30}, {name: default/vlan40}, {name: plain}]")
	s.AwaitNotReady(pool, v1alpha1.ReasonNetworkNotFound, "default/vlan30")
	for _, vlan := range []int{30, 40} {
		s.Create(&v1alpha1.DeviceNetwork{}, fmt.Sprintf("{metadata: {namespace: default, name: vlan%d}, spec: {resourceName: example.com/vf, vlan: %[1]d}}", vlan))
	}
	s.Create(&unstructured.Unstructured{}, "{apiVersion: k8s.cni.cncf.io/v1, kind: NetworkAttachmentDefinition, metadata: {namespace: default, name: plain}}")
	s.AwaitNotReady(pool, v1alpha1.ReasonPoolNotFound, "example.com/vf")
	require.Empty(t, vmsOf(t, pool))
	s.Policy("vfs", "pools: [{resourceName: example.com/vf, match: {kind: NIC, vendors: [mellanox]}, sriov: {numVFs: 1}, mode: VFIO}]").AwaitReady()
	s.AwaitReady(pool)
	require.True(t, meta.IsStatusConditionTrue(pool.Status.Conditions, v1alpha1.ConditionLiveMigratable))

	vm := &vmsOf(t, pool)[0]
	var interfaces []string
	for i, network := range vm.Spec.Template.Spec.Networks[1:] {
		binding := vm.Spec.Template.Spec.Domain.Devices.Interfaces[i+1]
		require.Equal(t, network.Name, binding.Name)
		interfaces = append(interfaces, fmt.Sprint(network.Multus.NetworkName, " ", binding.SRIOV != nil, " ", binding.Bridge != nil))
	}
	require.Equal(t, []string{"vlan30 true false", "default/vlan40 true false", "plain false true"}, interfaces)
	require.Equal(t, new(true), vm.Spec.Template.Spec.Domain.Devices.NetworkInterfaceMultiQueue)
	require.Equal(t, virtv1.EvictionStrategyLiveMigrateIfPossible, *vm.Spec.Template.Spec.EvictionStrategy)
	vfs := received(t, n, vm).Devices["example.com/vf"]
	require.Len(t, vfs, 2)
	for _, vf := range vfs {
		info, err := n.Host.Files().ReadFile("/var/run/k8s.cni.cncf.io/devinfo/dp/example.com-vf-" + vf + "-device.json")
		require.NoError(t, err)
		require.Contains(t, string(info), `"pci-address":"`+vf+`"`)
	}
}
