package holders_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	podresources "k8s.io/kubelet/pkg/apis/podresources/v1"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/agent/cdi"
	"riser.io/riser/internal/agent/deviceplugin"
	"riser.io/riser/internal/agent/holders"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/family"
	"riser.io/riser/internal/device/inventory"
	"riser.io/riser/internal/host"
	"riser.io/riser/internal/lab/kubelet"
	"riser.io/riser/internal/lab/simhost"
	"riser.io/riser/internal/plan"
)

const name, port = "example.com/nic", "0000:04:00.0"

// node is a kubelet, to which Riser offers one port.
type node struct {
	*simhost.Host
	machine host.Machine
	kubelet *kubelet.Kubelet
	plugins *deviceplugin.Server
	finder  *holders.Finder
}

func start(t *testing.T) *node {
	t.Parallel()
	n := &node{}
	n.Host, n.machine = simhost.Start(t, simhost.Server(simhost.ConnectX5()...))
	var err error
	n.kubelet, err = kubelet.New(n.Host, kubelet.Options{})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, n.kubelet.Close()) })
	require.NoError(t, n.kubelet.Run(t.Context(), pod("agent")))

	files := cdi.NewWriter(n.Files())
	n.plugins = deviceplugin.NewServer(n.Files(), deviceplugin.Hooks{Allocating: files.Allocating, Disconnected: func() {}})
	t.Cleanup(func() { require.NoError(t, n.plugins.Close()) })
	pool := plan.Pool{ResourceName: name, Units: []device.Unit{{ID: port, Device: port}}}
	require.NoError(t, files.Write(pool, nil))
	require.NoError(t, n.plugins.Serve(t.Context(), pool))
	n.await(t, name, 1)
	n.finder = holders.NewFinder(n.machine, family.Vendors(), kubelet.Dir, "uid-agent", n.plugins)
	return n
}

func (n *node) await(t *testing.T, resource string, count int) {
	require.Eventually(t, func() bool {
		healthy, _ := n.kubelet.Devices(resource)
		return len(healthy) == count
	}, time.Minute, time.Millisecond)
}

func (n *node) usage(t *testing.T) plan.Usage {
	return n.finder.Find(t.Context(), []string{name}, nil).Usage
}

func pod(name string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name, UID: types.UID("uid-" + name)},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "main"}}},
	}
}

func needy() []corev1.Container {
	return []corev1.Container{{Name: "needy", Resources: corev1.ResourceRequirements{Limits: corev1.ResourceList{name: resource.MustParse("1")}}}}
}

func TestAPodHoldsItsDeviceUntilItFinishes(t *testing.T) {
	for kind, equip := range map[string]func(*corev1.PodSpec){
		"container":      func(spec *corev1.PodSpec) { spec.Containers = needy() },
		"init container": func(spec *corev1.PodSpec) { spec.InitContainers = needy() },
	} {
		t.Run(kind, func(t *testing.T) {
			n, job := start(t), pod("job")
			equip(&job.Spec)
			require.NoError(t, n.kubelet.Run(t.Context(), job))
			require.Equal(t, map[string][]plan.Holder{
				port: {{Holder: v1alpha1.Holder{Namespace: "default", Pod: "job", PodUID: job.UID}, Resource: name, ID: port}},
			}, n.usage(t).Holders)

			require.NoError(t, n.kubelet.Finish(job.UID))
			require.Empty(t, n.usage(t).Holders)
		})
	}
}

func TestAKubeletThatDoesNotListTheAgentIsNotBelieved(t *testing.T) {
	n, job := start(t), pod("job")
	job.Spec.Containers = needy()
	require.NoError(t, n.kubelet.Run(t.Context(), job))
	require.NoError(t, n.kubelet.Finish(job.UID))
	require.NoError(t, n.kubelet.Finish("uid-agent"))
	require.Equal(t, job.UID, n.usage(t).Holders[port][0].PodUID)
}

func TestAKubeletThatIsDownLeavesHoldersUnknown(t *testing.T) {
	n := start(t)
	n.kubelet.Stop()
	require.Contains(t, n.usage(t).Unknown, "pod-resources/kubelet.sock")
}

func TestAnAllocationSinceTheLastLookStopsAWithdrawal(t *testing.T) {
	n, job := start(t), pod("job")
	job.Spec.Containers = needy()
	before := n.finder.Find(t.Context(), nil, nil)
	require.NoError(t, n.kubelet.Run(t.Context(), job))
	require.False(t, n.plugins.Withdraw(nil, before.Allocations))

	after := n.finder.Find(t.Context(), nil, nil)
	require.NotEmpty(t, after.Usage.Holders[port])
	require.True(t, n.plugins.Withdraw(nil, after.Allocations))
	n.await(t, name, 0)
}

func TestOtherPluginsAreToldFromRisers(t *testing.T) {
	const gpus, gpu = "nvidia.com/gpu", "0000:18:00.0"
	n := start(t)
	require.Empty(t, n.usage(t).ForeignResources)

	information := "Model: \t\t NVIDIA H100\nGPU UUID: \t GPU-1234\nDevice Minor: \t 0\n"
	require.NoError(t, n.Files().WriteFile("/proc/driver/nvidia/gpus/"+gpu+"/information", []byte(information), 0o444))
	other, err := kubelet.StartPlugin(t.Context(), n.Host, gpus, []string{"GPU-1234::0"}, nil)
	require.NoError(t, err)
	n.await(t, gpus, 1)
	require.Equal(t, map[string]string{gpu: gpus}, n.usage(t).ForeignDevices)

	require.NoError(t, other.Stop())
	n.await(t, gpus, 0)
	require.Empty(t, n.usage(t).ForeignResources)

	socket, err := n.Files().Listen(kubelet.Dir + "/plugins_registry/example.com_nic.sock")
	require.NoError(t, err)
	require.True(t, n.usage(t).ForeignResources[name], "a plugin with Riser's own IDs is known by its socket")
	require.NoError(t, socket.Close())
	require.Empty(t, n.usage(t).ForeignResources, "a socket that nobody serves is none")

	socket, err = n.Files().Listen(kubelet.Dir + "/plugins_registry/gpu.nvidia.com-reg.sock")
	require.NoError(t, err)
	require.Equal(t, map[string]string{"10de": "gpu.nvidia.com"}, n.usage(t).ForeignGPUs)
	require.NoError(t, socket.Close())
}

func TestProcessesAreFoundByTheirOpenFiles(t *testing.T) {
	const uid = "0b0e3f0c-6a57-4d0a-9d53-0f6a1a2b3c4d"
	n := start(t)
	require.NoError(t, n.Rebind(port, "vfio-pci"))
	functions := []*device.Function{new(inventory.Read(n.machine, port)), new(inventory.Read(n.machine, "0000:04:00.1"))}
	require.Empty(t, holders.NewProcessFinder(n.machine, family.Vendors()).Find(functions))

	_, err := n.Hold("qemu", port)
	require.NoError(t, err)
	privileged, err := n.Spawn("ib_write_bw", uid)
	require.NoError(t, err)
	require.NoError(t, privileged.Open(functions[1].Net.RDMA.Nodes[0]))

	found := holders.NewProcessFinder(n.machine, family.Vendors()).Find(functions)
	require.Regexp(t, `^process \d+ \(qemu\)$`, found[port][0].String())
	require.Equal(t, types.UID(uid), found["0000:04:00.1"][0].PodUID)
}

func TestAFunctionThatCannotBeReadInTimeHasAnUnknownHolder(t *testing.T) {
	t.Parallel()
	h, machine := simhost.Start(t, simhost.H100(1))
	gpu, nic := inventory.Read(machine, simhost.H100Address(0)), inventory.Read(machine, simhost.H100NICAddress(0))
	_, err := h.BlockReads("/proc/driver/nvidia/gpus")
	require.NoError(t, err)

	found := holders.NewProcessFinder(machine, family.Vendors()).Find([]*device.Function{&gpu, &nic})
	require.Len(t, found, 1)
	require.Contains(t, found[gpu.Address][0].Description, "an unknown holder")
}

// Multus asks once for each pod that starts, so a burst of pods uses up what the kubelet allows.
func TestTheKubeletsRateLimitIsWaitedOut(t *testing.T) {
	n := start(t)
	conn, err := n.Files().Connect(kubelet.Dir + "/pod-resources/kubelet.sock")
	require.NoError(t, err)
	defer conn.Close()
	other := podresources.NewPodResourcesListerClient(conn)
	for range 3 {
		for calls, err := 0, error(nil); err == nil && calls < 100; calls++ {
			_, err = other.List(t.Context(), &podresources.ListPodResourcesRequest{})
		}
		require.Empty(t, n.usage(t).Unknown)
	}
}
