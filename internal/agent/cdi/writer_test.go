package cdi_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"riser.io/riser/internal/agent/cdi"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/lab/kubelet"
	"riser.io/riser/internal/lab/simhost"
	"riser.io/riser/internal/plan"
)

const id = "0000:04:00.2"

func pool(resource, group string) plan.Pool {
	return plan.Pool{ResourceName: resource, Units: []device.Unit{{
		ID: id, Device: id, Parent: "0000:04:00.0", Access: device.Access{Info: map[string]map[string]string{"vfio": {"dev-mount": group}}},
	}}}
}

func TestAnyResourceNameGivesAValidSpec(t *testing.T) {
	h, _ := simhost.Start(t, simhost.Hardware{})
	w := cdi.NewWriter(h.Files())
	var want []string
	for _, resource := range []string{"3com.com/25g", "a.b/c_d", "a.b/c.d", "a.b-c/D", strings.Repeat("a", 136) + "/" + strings.Repeat("b", 63)} {
		require.NoError(t, w.Write(pool(resource, ""), nil))
		want = append(want, cdi.Name(resource, id))
	}
	got, err := kubelet.CDIDevices(h)
	require.NoError(t, err)
	require.ElementsMatch(t, want, got)
}

func TestTheNamesThatKubeletsStoreNeverChange(t *testing.T) {
	require.Equal(t, "riser.io/device=example.com_rdma_0000-04-00.2", cdi.Name("example.com/rdma", id))
}

func TestPruneRemovesOnlyRisersOwnFiles(t *testing.T) {
	h, _ := simhost.Start(t, simhost.Hardware{})
	root, w := h.Files(), cdi.NewWriter(h.Files())
	for _, file := range []string{cdi.Dir + "/nvidia.yaml", cdi.Dir + "/riser_half.json.tmp", cdi.InfoDir + "/intel.com-a-device.json"} {
		require.NoError(t, root.WriteFile(file, []byte("-"), 0o644))
	}
	require.NoError(t, w.Write(pool("example.com/a", ""), nil))
	info, err := root.ReadFile(cdi.InfoDir + "/example.com-a-" + id + "-device.json")
	require.NoError(t, err)
	require.JSONEq(t, `{"type": "pci", "version": "1.1.0", "pci": {"pci-address": "0000:04:00.2", "pf-pci-address": "0000:04:00.0"}}`, string(info))

	require.NoError(t, w.Prune(nil, map[string]plan.Offer{id: {Assignment: device.PoolAssignment{Resource: "example.com/a"}}}, nil))
	for dir, want := range map[string]string{cdi.Dir: "nvidia.yaml", cdi.InfoDir: "intel.com-a-device.json"} {
		names, err := root.ReadDir(dir)
		require.NoError(t, err)
		require.Equal(t, []string{want}, names)
	}
}

func TestAStaleInfoVariableIsCorrectedUntilTheUnitIsAllocatedAgain(t *testing.T) {
	const resource = "example.com/a"
	h, _ := simhost.Start(t, simhost.Hardware{})
	w := cdi.NewWriter(h.Files())
	correction := func() string {
		container, err := kubelet.ResolveCDI(h, cdi.Name(resource, id))
		require.NoError(t, err)
		return container.Env[device.InfoVariable(resource)]
	}
	before, after := pool(resource, "/dev/vfio/7"), pool(resource, "/dev/vfio/8")
	grants := []cdi.Grant{{Resource: resource, IDs: []string{id}, Env: device.Environment(resource, before.Units)}}

	require.NoError(t, w.Write(before, grants))
	require.Empty(t, correction())
	require.NoError(t, w.Write(after, grants))
	require.Contains(t, correction(), "/dev/vfio/8")

	require.NoError(t, w.Allocating(resource, []string{id}))
	require.Empty(t, correction())
	require.NoError(t, w.Write(after, grants))
	require.Empty(t, correction(), "a view from before the allocation must not bring it back")
}
