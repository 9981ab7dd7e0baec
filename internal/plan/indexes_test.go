package plan_test

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/utils/ptr"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/agent/report"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/family"
	"riser.io/riser/internal/device/inventory"
	"riser.io/riser/internal/device/pci"
	"riser.io/riser/internal/host"
	"riser.io/riser/internal/lab/simhost"
	"riser.io/riser/internal/plan"
	"riser.io/riser/internal/plan/model"
)

func atIndexes(indexes, name, more string) string {
	return "resourceName: example.com/" + name + ", match: {kind: GPU, indexes: " + indexes + "}, " + more
}

func TestALostGPUMovesNoNeighbourIntoAnotherPool(t *testing.T) {
	n := start(t, simhost.H100(3))
	pools := policy("p", atIndexes("[0]", "first", ""), atIndexes("[1]", "second", ""), gpus("rest", ""))
	want := map[string][]string{"first": {simhost.H100UUID(0)}, "second": {simhost.H100UUID(1)}, "rest": {simhost.H100UUID(2)}}
	require.Equal(t, want, offered(n.want(pools).settle()))

	delete(want, "first")
	requireKept := func() {
		t.Helper()
		p := n.settle()
		require.Equal(t, want, offered(p))
		require.Nil(t, p.Change)
		require.Len(t, p.Warnings, 1)
		require.Contains(t, p.Warnings[0], "index 0, which was at "+hopper0)

		status := report.Status(n.in.Inventory, p)
		in := report.Input(&status, family.Vendors())
		in.Spec = n.in.Spec
		require.Equal(t, map[string]int{"first": 0, "second": 1, "rest": 1}, counts(plan.Make(in)), "a plan from the status disagrees")
	}
	require.NoError(t, n.Unplug(hopper0))
	requireKept()
	n.in.Spec.Cleared = []string{hopper0}
	requireKept()
	n.in.Spec.Cleared = nil
	require.NoError(t, n.Reboot())
	requireKept()

	t.Log("an admin closes the gap while no pool goes by indexes")
	n.in.Spec.Cleared = []string{hopper0}
	require.Empty(t, n.want(policy("p", gpus("rest", ""))).finish().State.Numbering.MissingCards())
}

func TestNeitherVFIONorPartitionsMoveAnIndex(t *testing.T) {
	n := start(t, simhost.AMDServer(simhost.MI300X(3)...))
	p := n.want(policy("p", atIndexes("[0]", "parts", "partition: {compute: DPX}"), atIndexes("[1]", "vm", "mode: VFIO"), atIndexes("[2]", "whole", ""))).finish()
	require.Len(t, offered(p)["parts"], 2)
	require.Equal(t, []string{instinct1}, offered(p)["vm"])
	require.Equal(t, []string{simhost.AMDAddress(2)}, offered(p)["whole"])
}

func TestAVFGoesByTheIndexOfItsPort(t *testing.T) {
	n := start(t, simhost.Server(simhost.ConnectX5()...))
	p := n.want(policy("p",
		"resourceName: example.com/vf, match: {kind: NIC, vendors: [mellanox], indexes: [0]}, sriov: {numVFs: 3}",
		"resourceName: example.com/port, match: {kind: NIC, vendors: [mellanox], indexes: [1]}")).finish()
	require.Equal(t, map[string][]string{"vf": {vf0, vf1, vf2}, "port": {port1}}, offered(p))
}

func TestIndexesAsCardsComeAndGo(t *testing.T) {
	// A machine has its GPUs' fingerprints by bus, and the indexes are those of the last machine's GPUs, in order.
	type machine map[string]string
	three := machine{"05": "a", "06": "b", "07": "c"}
	for name, test := range map[string]struct {
		machines []machine
		want     []int32
	}{
		"the buses shift after a loss":           {[]machine{three, {"05": "b", "06": "c"}}, []int32{1, 2}},
		"and then the driver is away":            {[]machine{three, {"05": "b", "06": "c"}, {"05": "", "06": ""}}, []int32{1, 2}},
		"the driver comes up after such a shift": {[]machine{three, {"05": "", "06": ""}, {"05": "b", "06": "c"}}, []int32{1, 2}},
		"the buses shift with no loss":           {[]machine{three, {"06": "", "07": "", "08": ""}}, []int32{0, 1, 2}},
		"one of two lost cards is replaced":      {[]machine{three, {"07": "c"}, {"06": "x", "07": "c"}}, []int32{1, 2}},
		"all are lost, and one returns":          {[]machine{three, {}, {"07": ""}}, []int32{2}},
		"a card is added":                        {[]machine{three, {"04": "x", "05": "a", "06": "b", "07": "c"}}, []int32{0, 1, 2, 3}},
		"a stranger comes while two are missing": {[]machine{three, {"07": "c", "09": "x"}}, []int32{2, -1}},
	} {
		t.Run(name, func(t *testing.T) {
			var numbering model.Numbering
			var got []int32
			for _, m := range test.machines {
				inv := &device.Inventory{}
				for _, bus := range []string{"04", "05", "06", "07", "08", "09"} {
					if id, present := m[bus]; present {
						inv.Devices = append(inv.Devices, &device.Function{
							Address: "0000:" + bus + ":00.0", Kind: v1alpha1.KindGPU, Vendor: "10de", GPU: &device.GPU{GPUStatus: v1alpha1.GPUStatus{ID: id}},
						})
					}
				}
				numbering, got = numbering.Updated(inv), nil
				for _, f := range inv.Devices {
					got = append(got, ptr.Deref(numbering.Index(f), -1))
				}
			}
			require.Equal(t, test.want, got)
		})
	}
}

// Linux links a VF to its card only after listing it, and removes those links before it stops the VF's driver, which can take seconds.
func TestAVFThatIsComingOrGoingMovesNoIndex(t *testing.T) {
	h, _ := simhost.Start(t, simhost.H100(2))
	first := simhost.H100NICAddress(0)
	require.NoError(t, h.SetNumVFs(first, 1))
	card, _ := h.Device(first)
	require.NoError(t, h.Close())
	machine, err := host.OpenCapture(h.Dir())
	require.NoError(t, err)

	var numbering model.Numbering
	for _, gone := range [][]string{{pci.Path(first, "virtfn0"), pci.Path(card.VFs[0], "physfn")}, {pci.DevicesDir + "/" + card.VFs[0]}} {
		for _, link := range gone {
			require.NoError(t, os.Remove(h.Dir()+link))
		}
		inv, err := inventory.Discover(t.Context(), machine, family.Vendors())
		require.NoError(t, err)
		numbering = numbering.Updated(inv)
		second := &device.Function{Address: simhost.H100NICAddress(1), Kind: v1alpha1.KindNIC, Vendor: "15b3"}
		assert.Equal(t, int32(1), ptr.Deref(numbering.Index(second), -1))
		assert.Empty(t, numbering.MissingCards())
	}
}
