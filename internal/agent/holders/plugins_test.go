package holders_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	pluginapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"riser.io/riser/internal/agent/deviceplugin"
	"riser.io/riser/internal/agent/holders"
	"riser.io/riser/internal/device/family"
	"riser.io/riser/internal/device/inventory"
	"riser.io/riser/internal/lab/kubelet"
	"riser.io/riser/internal/lab/simhost"
)

// startGPUs returns a node with two GPUs and two NICs, of which Riser offers none.
func startGPUs(t *testing.T) *node {
	t.Parallel()
	n := &node{}
	n.Host, n.machine = simhost.Start(t, simhost.H100(2))
	var err error
	n.kubelet, err = kubelet.New(n.Host, kubelet.Options{})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, n.kubelet.Close()) })
	require.NoError(t, n.kubelet.Run(t.Context(), pod("agent")))
	n.finder = holders.NewFinder(n.machine, family.Vendors(), kubelet.Dir, "uid-agent", deviceplugin.NewServer(n.Files(), deviceplugin.Hooks{}))
	return n
}

func (n *node) foreign(t *testing.T) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(n.usage(t).ForeignDevices)), func(key string) bool { return !strings.HasPrefix(key, "0000:") })
}

func (n *node) toVFIO(t *testing.T, address string) (group string) {
	require.NoError(t, n.Rebind(address, "vfio-pci"))
	return fmt.Sprint(*inventory.Read(n.machine, address).IOMMUGroup)
}

func TestAPluginIsKnownByItsIDsOrItsName(t *testing.T) {
	gpu0, gpu1, nic := simhost.H100Address(0), simhost.H100Address(1), simhost.H100NICAddress(0)
	for name, test := range map[string]struct {
		resource  string
		ids, want []string
	}{
		"a UUID with a suffix":    {"example.com/share", []string{simhost.H100UUID(1) + "-_-3"}, []string{gpu1}},
		"an address within an ID": {"example.com/port", []string{"pci-" + nic + "-0"}, []string{nic}},
		"a GPU by its file":       {"nvidia.com/gpu", []string{"nvidia1"}, []string{gpu1}},
		"GPUs by any other ID":    {"nvidia.com/gpu", []string{"first"}, []string{gpu0, gpu1}},
		"another vendor's GPUs":   {"amd.com/gpu", []string{"first"}, nil},
		"no device at all":        {"devices.kubevirt.io/kvm", []string{"kvm0"}, nil},
		"mere numbers":            {"rdma/shared", []string{"0", "1", "2", "3", "4", "5", "6", "7"}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			n := startGPUs(t)
			_, err := kubelet.StartPlugin(t.Context(), n.Host, test.resource, test.ids, nil)
			require.NoError(t, err)
			n.await(t, test.resource, len(test.ids))
			require.ElementsMatch(t, test.want, n.foreign(t))
		})
	}
}

func TestKubeVirtsPluginIsKnownByItsIOMMUGroups(t *testing.T) {
	n, nic := startGPUs(t), simhost.H100NICAddress(1)
	_, err := kubelet.StartPlugin(t.Context(), n.Host, "example.com/card", []string{n.toVFIO(t, nic)}, nil)
	require.NoError(t, err)
	n.await(t, "example.com/card", 1)
	require.Equal(t, []string{nic}, n.foreign(t))
}

func TestAPluginWithUnknownIDsIsKnownByWhatItGivesAPod(t *testing.T) {
	const other = "example.com/other"
	type response = pluginapi.ContainerAllocateResponse
	gpus, nics := []string{simhost.H100Address(0), simhost.H100Address(1)}, []string{simhost.H100NICAddress(0), simhost.H100NICAddress(1)}
	file := func(path string) *response {
		return &response{Devices: []*pluginapi.DeviceSpec{{HostPath: path, ContainerPath: path, Permissions: "rw"}}}
	}
	for name, test := range map[string]struct {
		// The plugin gives the second of these.
		alike   []string
		respond func(*testing.T, *node) *response
	}{
		"a GPU's file": {gpus, func(*testing.T, *node) *response { return file("/dev/nvidia1") }},
		"a GPU's UUID": {gpus, func(*testing.T, *node) *response {
			return &response{Envs: map[string]string{"NVIDIA_VISIBLE_DEVICES": simhost.H100UUID(1)}}
		}},
		"a GPU's index": {gpus, func(*testing.T, *node) *response {
			return &response{Envs: map[string]string{"NVIDIA_VISIBLE_DEVICES": "1"}}
		}},
		"an address": {nics, func(*testing.T, *node) *response {
			return &response{Envs: map[string]string{"PCIDEVICE_OTHER": nics[1]}}
		}},
		"an IOMMU group": {nics, func(t *testing.T, n *node) *response {
			n.toVFIO(t, nics[0])
			return file("/dev/vfio/" + n.toVFIO(t, nics[1]))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			n, job := startGPUs(t), pod("job")
			given := test.respond(t, n)
			plugin, err := kubelet.StartPlugin(t.Context(), n.Host, other, []string{"a", "b"}, func([]string) *response { return given })
			require.NoError(t, err)
			n.await(t, other, 2)
			job.Spec.Containers[0].Resources.Limits = corev1.ResourceList{other: resource.MustParse("1")}
			require.NoError(t, n.kubelet.Run(t.Context(), job))
			require.ElementsMatch(t, test.alike, n.foreign(t), "its other ID can be any like device")

			require.NoError(t, n.kubelet.Finish(job.UID))
			require.ElementsMatch(t, test.alike, n.foreign(t), "the plugin can give them out again")

			job = job.DeepCopy()
			job.Name, job.UID = "next", "uid-next"
			require.NoError(t, n.kubelet.Run(t.Context(), job))
			require.NoError(t, plugin.Stop())
			n.await(t, other, 0)
			usage := n.usage(t)
			require.Empty(t, usage.Holders[test.alike[0]])
			require.Len(t, usage.Holders[test.alike[1]], 1, "the pod outlives its plugin")
			require.Equal(t, other, usage.Holders[test.alike[1]][0].Resource)
		})
	}
}
