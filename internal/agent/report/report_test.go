package report_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/agent/report"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/family"
	"riser.io/riser/internal/device/inventory"
	"riser.io/riser/internal/lab/simhost"
	"riser.io/riser/internal/plan"
)

const port = "0000:04:00.0"

func spec(numVFs int32) v1alpha1.DeviceNodeSpec {
	match := v1alpha1.Match{Kind: v1alpha1.KindNIC, Addresses: []string{port}}
	return v1alpha1.DeviceNodeSpec{Policies: []v1alpha1.AssignedPolicy{{Name: "p", Pools: []v1alpha1.Pool{
		{ResourceName: "example.com/rdma", Match: match, SRIOV: &v1alpha1.SRIOV{NumVFs: &numVFs, VFs: "0-2"}, RDMA: true},
		{ResourceName: "example.com/dpdk", Match: match, SRIOV: &v1alpha1.SRIOV{NumVFs: &numVFs}, Mode: v1alpha1.ModeVFIO},
	}}}}
}

// served returns the status of a node that serves spec(4), and the input for its next plan.
func served(t *testing.T) (v1alpha1.DeviceNodeStatus, plan.Input) {
	h, machine := simhost.Start(t, simhost.Server(simhost.ConnectX5()...))
	require.NoError(t, h.SetNumVFs(port, 4))
	require.NoError(t, h.SetLinkUp("enp4s0f0np0", true))
	require.NoError(t, h.Rebind("0000:04:00.5", "vfio-pci"))
	inv, err := inventory.Discover(t.Context(), machine, family.Vendors())
	require.NoError(t, err)

	p := plan.Make(plan.Input{Inventory: inv, Spec: spec(4), State: plan.State{Originals: map[device.Ref]plan.Original{
		port: {Vendor: "15b3", DeviceID: "1017", Settings: map[device.Setting]plan.Saved{device.SettingNumVFs: {Value: "0", Policy: "p"}}},
	}}})
	return report.Status(inv, p), plan.Input{Inventory: inv, State: p.State}
}

func TestLikeVFsAreReportedAsARange(t *testing.T) {
	status, _ := served(t)
	require.Equal(t, "example.com/rdma=3 example.com/dpdk=1", status.Summary)

	pools := map[string]string{}
	for _, dev := range status.Devices {
		require.NotEqual(t, "0604", dev.Class, "a bridge is reported")
		for _, run := range dev.VFs {
			pools[run.Range] = run.Pool
		}
	}
	require.Equal(t, map[string]string{"0-2": "example.com/rdma", "3": "example.com/dpdk"}, pools)
}

func TestAPlanFromAStatusAgreesWithTheAgents(t *testing.T) {
	type step struct {
		key        string
		disruptive bool
	}
	outcome := func(in plan.Input, spec v1alpha1.DeviceNodeSpec) (steps []step, counts []int) {
		in.Spec = spec
		p := plan.Make(in)
		require.Empty(t, p.Problems)
		for _, s := range p.Steps {
			steps = append(steps, step{s.Key(), s.Disruptive})
		}
		for _, pool := range p.Pools {
			counts = append(counts, pool.Count)
		}
		return steps, counts
	}
	status, onNode := served(t)
	for _, next := range []v1alpha1.DeviceNodeSpec{spec(4), spec(8), {}} {
		wantSteps, wantCounts := outcome(onNode, next)
		steps, counts := outcome(report.Input(&status, family.Vendors()), next)
		require.Equal(t, wantSteps, steps)
		require.Equal(t, wantCounts, counts)
	}
}

func TestTheSummaryListsNoEmptyPool(t *testing.T) {
	status := report.Status(&device.Inventory{}, &plan.Plan{Pools: []plan.Pool{
		{ResourceName: "amd.com/gpu"},
		{ResourceName: "example.com/vf", Units: []device.Unit{{ID: port}}},
		{ResourceName: "example.com/faulty", Units: []device.Unit{{ID: port, Unhealthy: "it is lost"}}},
	}})
	require.Equal(t, "example.com/vf=1 example.com/faulty=0", status.Summary)
	require.Len(t, status.Pools, 3)
}
