package plan_test

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/pci"
	"riser.io/riser/internal/lab/simhost"
	"riser.io/riser/internal/plan"
)

func forVMs(t *testing.T, mediated bool) *node {
	hardware := simhost.H100(1)
	hardware.NVIDIA.VGPUManager = true
	for i := range hardware.Devices {
		if gpu := &hardware.Devices[i]; gpu.NVIDIAGPU != nil && !mediated {
			gpu.SRIOV = &simhost.SRIOV{TotalVFs: 6, Offset: 4, Stride: 1, ID: gpu.ID, Driver: "nvidia"}
		}
	}
	return start(t, hardware)
}

func vgpus(fields string) v1alpha1.AssignedPolicy {
	return policy("p", gpus("x", "mode: VirtualMachine, vgpu: {"+fields+"}"))
}

func TestVGPUsAreMadeChangedAndRemoved(t *testing.T) {
	for variable, mediated := range map[string]bool{"MDEV_PCI_RESOURCE_EXAMPLE_COM_X": true, "PCI_RESOURCE_EXAMPLE_COM_X": false} {
		t.Run(variable, func(t *testing.T) {
			n, gpu := forVMs(t, mediated), simhost.H100Address(0)
			found := n.snapshot()
			p := n.want(vgpus("type: H100-20C")).settle()
			require.Empty(t, slices.Concat(p.Problems, p.Pending))
			ids := offered(p)["x"]
			require.ElementsMatch(t, slices.Collect(maps.Keys(n.VGPUs(gpu))), ids)
			require.Len(t, ids, 4, "as many as fit")
			unit := p.Pools[0].Units[0]
			require.Equal(t, map[string]string{variable: unit.ID}, device.Environment("example.com/x", []device.Unit{unit}))
			for _, file := range unit.Access.Nodes {
				require.True(t, n.Files().Exists(file), file)
			}
			if mediated {
				require.Equal(t, &v1alpha1.PassthroughStatus{MediatedTypes: []string{"NVIDIA H100-20C"}}, p.Pools[0].Passthrough)
			} else {
				require.Equal(t, []string{"10de:2330"}, p.Pools[0].Passthrough.PCIIDs)
			}

			require.NoError(t, n.Reboot())
			require.ElementsMatch(t, ids, offered(n.settle())["x"], "the kubelet's IDs outlast a reboot")

			requireProblem(t, n.want(vgpus("type: H100-9C")).settle(), v1alpha1.ReasonUnsupportedDevice, "NVIDIA H100-40C")
			require.Len(t, n.VGPUs(gpu), 4)

			n.hold(ids[0], "x", "vm")
			p = n.want(vgpus("type: NVIDIA H100-40C, count: 1")).settle()
			requirePhase(t, p, v1alpha1.ChangeWaiting)
			requirePhase(t, n.grant(p).settle(), v1alpha1.ChangeDraining)
			n.release(ids[0])
			require.Len(t, offered(n.settle())["x"], 1)

			require.Empty(t, n.want().finish().Policies)
			require.Empty(t, found.Diff(n.snapshot()))
		})
	}
}

func TestVGPUsOfAnUnknownNameAreNotRebuilt(t *testing.T) {
	n := forVMs(t, false)
	ids := offered(n.want(vgpus("type: H100-20C")).settle())["x"]
	current, err := n.Files().ReadFile(pci.Path(ids[0], "nvidia/current_vgpu_type"))
	require.NoError(t, errors.Join(err, n.Files().Remove("/var/run/riser/vgpu-types-"+simhost.H100Address(0))))
	n.in.State = plan.State{}
	typeID, writes := strings.TrimSpace(string(current)), len(n.Writes())

	requireProblem(t, n.settle(), v1alpha1.ReasonUnsupportedDevice, `Ask for the type "`+typeID+`"`)
	require.ElementsMatch(t, ids, offered(n.want(vgpus(fmt.Sprintf("type: %q", typeID))).settle())["x"])
	require.Len(t, n.Writes(), writes)
}

func TestAGPUUnderTheDatacenterDriverHasNoVGPUs(t *testing.T) {
	n := start(t, simhost.H100(1))
	requireProblem(t, n.want(vgpus("type: H100-20C")).settle(), v1alpha1.ReasonUnsupportedDevice, "VGPUManager")
}

func TestGIMsVFsChangeOnlyWithItsSlot(t *testing.T) {
	withGIM := func(vfs int) (v1alpha1.AssignedPolicy, string) {
		p := v1alpha1.DevicePolicy{Spec: v1alpha1.DevicePolicySpec{
			Pools:   policy("p", gpus("x", fmt.Sprintf("mode: VirtualMachine, sriov: {numVFs: %d}", vfs))).Pools,
			Drivers: &v1alpha1.Drivers{AMD: &v1alpha1.AMDDriver{Source: v1alpha1.SourceKMM, Module: v1alpha1.ModuleGIM, Version: "9.0.0.K"}},
		}}
		p.Name = "p"
		digest, _ := p.Assignment().Drivers.Config(v1alpha1.VendorAMD)
		return p.Assignment(), digest
	}
	n := instincts(t)
	one, first := withGIM(1)
	p := n.want(one).operator(v1alpha1.DriverInstallation{Prepared: first})
	require.Equal(t, 2, counts(p)["x"])
	require.NoError(t, errors.Join(n.UnloadAMDGPU(), n.LoadGIM("9.0.0.K", 1)))
	vfs := offered(n.operator(v1alpha1.DriverInstallation{Prepared: first, Installed: first, Ready: true}))["x"]
	require.Len(t, vfs, 2)

	four, second := withGIM(4)
	n.hold(vfs[0], "x", "vm")
	p = n.want(four).operator(v1alpha1.DriverInstallation{Prepared: second, Installed: first, Ready: true})
	require.Equal(t, vfs, offered(p)["x"], "they serve until there is a slot")
	requirePhase(t, n.grant(p).settle(), v1alpha1.ChangeDraining)
	n.release(vfs[0])
	require.Empty(t, offered(n.settle()), "their driver is about to go")

	require.NoError(t, n.UnloadGIM())
	n.operator(v1alpha1.DriverInstallation{Prepared: second})
	require.NoError(t, n.LoadGIM("9.0.0.K", 4))
	p = n.operator(v1alpha1.DriverInstallation{Prepared: second, Installed: second, Ready: true})
	requireProblem(t, p, v1alpha1.ReasonVFCreationFailed, "has 1 VFs from GIM", "asks for 4")
	requirePhase(t, p, v1alpha1.ChangeFailed)
	require.False(t, slices.ContainsFunc(n.Writes(), func(w simhost.Write) bool { return w.Op == simhost.OpNumVFs }))
}
