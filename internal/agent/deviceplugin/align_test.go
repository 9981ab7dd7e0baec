package deviceplugin

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	pluginapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
	"pgregory.net/rapid"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/host"
	"riser.io/riser/internal/lab/property"
)

// layout describes a machine with a GPU or more, and a port or more, below each of its switches. Two switches share a root complex, and four a NUMA node.
type layout struct{ switches, gpus, ports, vfs int }

func (l layout) units() unitSet {
	all := unitSet{}
	for i := range l.switches {
		unit := func(kind v1alpha1.DeviceKind, card, id string) device.Unit {
			return device.Unit{
				ID: id, Device: id, Parent: card, NUMANode: new(int32(i / 4)), PCIeRoot: fmt.Sprint("root", i/2),
				Bridges: []string{fmt.Sprint("port", i), fmt.Sprint("switch", i), "to-" + card}, Hardware: device.Hardware{Kind: kind},
			}
		}
		for gpu := range l.gpus {
			card := fmt.Sprintf("%d-gpu%d", i, gpu)
			all.add("gpu", unit(v1alpha1.KindGPU, card, card))
		}
		for port := range l.ports {
			for vf := range l.vfs {
				card := fmt.Sprintf("%d-nic%d", i, port)
				all.add("vf", unit(v1alpha1.KindNIC, card, fmt.Sprint(card, "-", vf)))
			}
		}
	}
	return all
}

// switchesOf returns the sorted switches of a layout's units.
func switchesOf(ids []string) (switches []byte) {
	for _, id := range ids {
		switches = append(switches, id[0])
	}
	slices.Sort(switches)
	return switches
}

// admitter makes the kubelet's calls to a server's plugins, and keeps its checkpoint.
type admitter struct {
	host.Files

	server     *Server
	entries    []CheckpointEntry
	checkpoint []byte
	pods       int
}

func newAdmitter(offered unitSet) *admitter {
	k := &admitter{}
	k.server = NewServer(k, Hooks{
		Allocating: func(string, []string) error { return nil },
		Held:       func(context.Context) (sets.Set[string], error) { return k.held(), nil },
		Admitted:   func(context.Context, types.UID) bool { return true },
	})
	for resource, pool := range offered {
		k.server.plugins[resource] = &plugin{server: k.server, resource: resource, byID: pool}
	}
	return k
}

func (k *admitter) ReadFile(string) ([]byte, error) { return k.checkpoint, nil }

func (k *admitter) held() sets.Set[string] {
	ids := sets.New[string]()
	for _, entry := range k.entries {
		ids.Insert(entry.IDs()...)
	}
	return ids
}

func (k *admitter) free(resource string) []string {
	return sets.List(sets.KeySet(k.server.plugins[resource].byID).Difference(k.held()))
}

// admit gives a pod size units of each resource, in their order.
func (k *admitter) admit(t require.TestingT, size int, resources ...string) map[string][]string {
	k.pods++
	got := map[string][]string{}
	for _, resource := range resources {
		e, free := &endpoint{plugin: k.server.plugins[resource]}, k.free(resource)
		response, err := e.GetPreferredAllocation(context.Background(), &pluginapi.PreferredAllocationRequest{
			ContainerRequests: []*pluginapi.ContainerPreferredAllocationRequest{{AvailableDeviceIDs: free, AllocationSize: int32(size)}},
		})
		require.NoError(t, err)
		ids := response.GetContainerResponses()[0].GetDeviceIDs()
		require.Len(t, sets.New(ids...), size)
		require.Subset(t, free, ids)
		_, err = e.plugin.allocate(ids)
		require.NoError(t, err)
		got[resource] = ids
		k.entries = append(k.entries, entryOf(fmt.Sprint(k.pods), "app", resource, ids...))
	}
	var err error
	k.checkpoint, err = json.Marshal(map[string]any{"Data": map[string]any{"PodDeviceEntries": k.entries}})
	require.NoError(t, err)
	return got
}

func entryOf(pod, container, resource string, ids ...string) CheckpointEntry {
	return CheckpointEntry{PodUID: types.UID(pod), ContainerName: container, ResourceName: resource, DeviceIDs: map[string][]string{"0": ids}}
}

func TestAPodIsAlignedWheneverItsNodeHasTheRailsFree(t *testing.T) {
	for _, machine := range []layout{{8, 1, 1, 1}, {8, 1, 1, 3}, {8, 1, 2, 1}, {4, 2, 1, 2}, {4, 2, 2, 1}} {
		property.Check(t, func(t *rapid.T) {
			k := newAdmitter(machine.units())
			for range 25 {
				if pod := rapid.IntRange(-k.pods, k.pods).Draw(t, "pod that ends"); pod > 0 {
					k.entries = slices.DeleteFunc(k.entries, func(entry CheckpointEntry) bool { return entry.PodUID == types.UID(fmt.Sprint(pod)) })
				}
				size := rapid.SampledFrom([]int{1, 2, 3, 4, 8}).Draw(t, "size")
				order := rapid.SampledFrom([][]string{{"gpu", "vf"}, {"vf", "gpu"}, {"gpu"}, {"vf"}}).Draw(t, "order")
				if slices.ContainsFunc(order, func(resource string) bool { return len(k.free(resource)) < size }) {
					continue
				}
				possible, vfs := 0, switchesOf(k.free("vf"))
				for _, gpu := range switchesOf(k.free("gpu")) {
					if i := slices.Index(vfs, gpu); i >= 0 {
						possible, vfs = possible+1, slices.Delete(vfs, i, i+1)
					}
				}

				got := k.admit(t, size, order...)
				matches := len(order) == 1 || slices.Equal(switchesOf(got["gpu"]), switchesOf(got["vf"]))
				require.True(t, matches || possible < size, "%v on %v", got, machine)
				_, reported := k.server.Misaligned(k.entries)[types.UID(fmt.Sprint(k.pods))]
				require.Equal(t, !matches, reported, "%v on %v", got, machine)
			}
		})
	}
}

func TestAPodIsAlignedAfterOneThatTheKubeletRejectedHalfway(t *testing.T) {
	for _, order := range [][]string{{"gpu", "vf"}, {"vf", "gpu"}} {
		k := newAdmitter(layout{8, 1, 1, 1}.units())
		k.admit(t, 1, order...)
		// A kubelet that is short of a container's second resource tells no plugin, and writes no checkpoint.
		entries, checkpoint := slices.Clone(k.entries), k.checkpoint
		k.admit(t, 2, order[1])
		k.entries, k.checkpoint = entries, checkpoint

		got := k.admit(t, 2, order...)
		require.Equal(t, string(switchesOf(got["gpu"])), string(switchesOf(got["vf"])), order)
	}
}

func TestANodeWithoutRailsAsksTheKubeletNothing(t *testing.T) {
	offered := layout{8, 1, 1, 1}.units()
	for _, unit := range offered.of(v1alpha1.KindNIC) {
		unit.PCIeRoot, unit.Bridges = "its own", nil
		offered.add("vf", unit)
	}
	k := newAdmitter(offered)
	k.server.hooks.Held = func(context.Context) (sets.Set[string], error) {
		t.Error("the admission of a pod waits for an answer that has no bearing")
		return nil, nil
	}
	k.admit(t, 4, "gpu")
	require.Equal(t, "4567", string(switchesOf(k.admit(t, 4, "gpu", "vf")["vf"])), "on the GPUs' NUMA node")
}

func TestVFsWithoutGPUsAreSpreadOverThePorts(t *testing.T) {
	for _, gpus := range []int{0, 1} {
		k := newAdmitter(layout{8, gpus, 1, 8}.units())
		require.Equal(t, "01234567", string(switchesOf(k.admit(t, 8, "vf")["vf"])))
		require.Equal(t, "0011223344556677", string(switchesOf(k.admit(t, 16, "vf")["vf"])))
		require.Equal(t, "0123", string(switchesOf(k.admit(t, 4, "vf")["vf"])), "within one NUMA node")
		require.Equal(t, "4", string(switchesOf(k.admit(t, 1, "vf")["vf"])), "on the emptiest port")
	}
}

func TestDegradedUnitsComeLastOnRailsToo(t *testing.T) {
	for _, order := range [][]string{{"gpu", "vf"}, {"vf", "gpu"}} {
		for resource, id := range map[string]string{"gpu": "0-gpu0", "vf": "0-nic0-0"} {
			offered := layout{3, 1, 1, 1}.units()
			unit := offered[resource][id]
			unit.Degraded = "narrow"
			offered.add(resource, unit)
			k := newAdmitter(offered)
			for _, want := range []string{"1", "2", "0"} {
				got := k.admit(t, 1, order...)
				require.Equal(t, want+want, string(switchesOf(slices.Concat(got["gpu"], got["vf"]))), "%s in the order %v", id, order)
			}
		}
	}
}

func TestReplicasStaySpreadAndGetTheirRails(t *testing.T) {
	for _, order := range [][]string{{"shared", "vf"}, {"vf", "shared"}} {
		offered := layout{4, 1, 1, 4}.units()
		for _, unit := range offered.of(v1alpha1.KindGPU) {
			for replica := range 3 {
				unit.ID = fmt.Sprint(unit.Device, "::", replica)
				offered.add("shared", unit)
			}
		}
		delete(offered, "gpu")
		k := newAdmitter(offered)
		for _, want := range []string{"01", "23", "01"} {
			got := k.admit(t, 2, order...)
			require.Equal(t, []string{want, want}, []string{string(switchesOf(got["shared"])), string(switchesOf(got["vf"]))}, order)
		}
	}
}

func TestGPUsKeepToOneFabricWhereTheRailsLeaveAChoice(t *testing.T) {
	for _, order := range [][]string{{"gpu"}, {"gpu", "vf"}, {"vf", "gpu"}} {
		offered := layout{4, 1, 1, 1}.units()
		for _, unit := range offered.of(v1alpha1.KindGPU) {
			unit.Fabric = fmt.Sprint(unit.ID[0] % 2)
			offered.add("gpu", unit)
		}
		require.Equal(t, "02", string(switchesOf(newAdmitter(offered).admit(t, 2, order...)["gpu"])), order)
	}
}

func TestOnlyWhatTheNodeCouldHaveGivenCountsAsMisaligned(t *testing.T) {
	move := func(offered unitSet, id, resource string, edit func(*device.Unit)) {
		unit := offered["vf"][id]
		delete(offered["vf"], id)
		edit(&unit)
		offered.add(resource, unit)
	}
	offered := layout{8, 1, 1, 2}.units()
	for _, id := range []string{"7-nic0-0", "7-nic0-1"} {
		move(offered, id, "storage", func(unit *device.Unit) { unit.PCIeRoot, unit.Bridges = "its own", nil })
	}
	for _, id := range []string{"6-nic0-0", "6-nic0-1"} {
		move(offered, id, "rail6", func(*device.Unit) {})
	}
	// This NIC is in the pool of the rails' NICs, as a server's storage NIC of the same model may be.
	move(offered, "4-nic0-1", "vf", func(unit *device.Unit) { unit.Parent, unit.PCIeRoot, unit.Bridges = "spare", "its own", nil })
	gpu := func(container string, ids ...string) CheckpointEntry { return entryOf("pod", container, "gpu", ids...) }
	vf := func(container string, ids ...string) CheckpointEntry { return entryOf("pod", container, "vf", ids...) }
	for name, test := range map[string]struct {
		entries []CheckpointEntry
		want    string
	}{
		"another switch of the root":    {[]CheckpointEntry{gpu("a", "0-gpu0"), vf("a", "1-nic0-0")}, "The container a is not aligned"},
		"two VFs of one rail":           {[]CheckpointEntry{gpu("a", "0-gpu0", "1-gpu0"), vf("a", "0-nic0-0", "0-nic0-1")}, "2 of its GPUs can have a NIC beside them on this node, and 1 got one"},
		"a pool's NIC off the rails":    {[]CheckpointEntry{gpu("a", "0-gpu0"), vf("a", "4-nic0-1")}, "its NICs are on spare (rail none)"},
		"across containers":             {[]CheckpointEntry{gpu("a", "0-gpu0"), vf("b", "1-nic0-0")}, "The pod is not aligned"},
		"crossed containers":            {[]CheckpointEntry{gpu("a", "0-gpu0"), vf("a", "1-nic0-0"), gpu("b", "1-gpu0"), vf("b", "0-nic0-0")}, "The container a"},
		"more VFs than GPUs":            {[]CheckpointEntry{gpu("a", "0-gpu0"), vf("a", "0-nic0-0", "4-nic0-0")}, ""},
		"more GPUs than VFs":            {[]CheckpointEntry{gpu("a", "0-gpu0", "4-gpu0"), vf("a", "4-nic0-0")}, ""},
		"a GPU without a NIC":           {[]CheckpointEntry{gpu("a", "7-gpu0"), vf("a", "0-nic0-0")}, ""},
		"a NIC without a GPU":           {[]CheckpointEntry{gpu("a", "0-gpu0"), entryOf("pod", "a", "storage", "7-nic0-0")}, ""},
		"a pool of one rail":            {[]CheckpointEntry{gpu("a", "6-gpu0", "5-gpu0"), entryOf("pod", "a", "rail6", "6-nic0-0", "6-nic0-1")}, ""},
		"an init container's GPU":       {[]CheckpointEntry{gpu("init", "0-gpu0"), gpu("a", "0-gpu0"), vf("a", "0-nic0-0"), vf("b", "4-nic0-0")}, ""},
		"a unit that has left its pool": {[]CheckpointEntry{gpu("a", "0-gpu0", "gone"), vf("a", "1-nic0-0")}, ""},
	} {
		messages := offered.misaligned(test.entries)
		require.Equal(t, test.want == "", len(messages) == 0, "%s: %v", name, slices.Collect(maps.Values(messages)))
		require.Contains(t, messages["pod"], test.want, name)
	}
}
