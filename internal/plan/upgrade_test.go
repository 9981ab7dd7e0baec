package plan_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/lab/fakenvml"
	"riser.io/riser/internal/lab/simhost"
	"riser.io/riser/internal/plan"
)

// These tests change the driver under GPUs that someone else has divided.

const (
	anySlice = "mig: {profile: '*'}"
	// containerReady is the file by which NVIDIA's driver container says that it is up.
	containerReady = "/run/nvidia/validations/.driver-ctr-ready"
)

var hopper0 = simhost.H100Address(0)

func bareH100s(t *testing.T, count int) *node {
	hardware := simhost.H100(count)
	hardware.NVIDIA = nil
	n := start(t, hardware)
	t.Cleanup(func() { require.NoError(t, n.scanner.Close()) })
	return n
}

// withNVIDIA is withDriver for NVIDIA.
func withNVIDIA(version string, module v1alpha1.DriverModule, pools ...string) (v1alpha1.AssignedPolicy, string) {
	p := policy("p", pools...)
	p.Drivers = &v1alpha1.Drivers{NVIDIA: &v1alpha1.NVIDIADriver{Source: v1alpha1.SourceContainer, Version: version, Module: module}}
	digest, _ := p.Drivers.Config(v1alpha1.VendorNVIDIA)
	return p, digest
}

func (n *node) nvidiaOperator(installation v1alpha1.DriverInstallation) *plan.Plan {
	installation.Vendor = v1alpha1.VendorNVIDIA
	n.in.Spec.Drivers = []v1alpha1.DriverInstallation{installation}
	return n.settle()
}

// loadNVIDIA brings up a driver container on a node that has none.
func (n *node) loadNVIDIA(digest string, driver simhost.NVIDIADriver) *plan.Plan {
	n.nvidiaOperator(v1alpha1.DriverInstallation{Prepared: digest})
	n.nvidiaOperator(v1alpha1.DriverInstallation{Prepared: digest, Installed: digest})
	driver.Layout = simhost.LayoutContainer
	require.NoError(n.t, errors.Join(n.LoadNVIDIA(driver), n.Files().WriteFile(containerReady, nil, 0o644)))
	return n.nvidiaOperator(v1alpha1.DriverInstallation{Prepared: digest, Installed: digest, Ready: true})
}

func (n *node) unloadNVIDIA() {
	require.NoError(n.t, errors.Join(n.Files().Remove(containerReady), n.UnloadNVIDIA()))
}

// leaveSlicedGPU returns a node that has served a slice of someone else's making, and has
// unloaded its driver for the one of the next policy.
func leaveSlicedGPU(t *testing.T, next v1alpha1.AssignedPolicy, digest string) *node {
	n := bareH100s(t, 1)
	first, old := withNVIDIA("580.65.06", v1alpha1.ModuleDatacenter, gpus("x", anySlice))
	n.want(first).loadNVIDIA(old, simhost.NVIDIADriver{Version: "580.65.06"})
	n.nvidiaOperator(v1alpha1.DriverInstallation{Prepared: old, Installed: old}) // So that the GPU is read anew.
	require.NoError(t, n.NVIDIA().Divide(hopper0, fakenvml.Instance{Profile: "3g.40gb", Start: 4}))
	require.Len(t, offered(n.nvidiaOperator(v1alpha1.DriverInstallation{Prepared: old, Installed: old, Ready: true}))["x"], 1)

	n.grant(n.want(next).nvidiaOperator(v1alpha1.DriverInstallation{Prepared: digest, Installed: old, Ready: true})).settle()
	n.unloadNVIDIA()
	return n
}

func TestAMIGLayoutThatSomeoneElseMadeComesBackWithANewDriver(t *testing.T) {
	next, digest := withNVIDIA("595.91.07", v1alpha1.ModuleDatacenter, gpus("x", anySlice))
	p := leaveSlicedGPU(t, next, digest).loadNVIDIA(digest, simhost.NVIDIADriver{Version: "595.91.07"})
	require.Len(t, offered(p)["x"], 1)
	require.Nil(t, p.Change)
}

func TestADriverThatCannotMakeAMIGLayoutAgainKeepsTheSlot(t *testing.T) {
	next, digest := withNVIDIA("595.91.07", v1alpha1.ModuleDatacenter, gpus("x", anySlice))
	n := leaveSlicedGPU(t, next, digest)
	n.NVIDIA().FailMIGCreations(hopper0, 1000)
	p := n.loadNVIDIA(digest, simhost.NVIDIADriver{Version: "595.91.07"})
	requirePhase(t, p, v1alpha1.ChangeFailed)
	requireProblem(t, p, v1alpha1.ReasonPartitionFailed, "3g.40gb")

	n.NVIDIA().FailMIGCreations(hopper0, 0)
	next.Pools = policy("p", gpus("x", "mig: {profile: 1g.10gb}")).Pools
	p = n.want(next).settle()
	require.Len(t, offered(p)["x"], 7)
	require.Nil(t, p.Change)
}

func TestAMIGLayoutDoesNotStandInTheWayOfVGPUs(t *testing.T) {
	next, digest := withNVIDIA("595.91.07", v1alpha1.ModuleVGPUManager, gpus("v", "mode: VirtualMachine, vgpu: {type: H100-20C}"))
	p := leaveSlicedGPU(t, next, digest).loadNVIDIA(digest, simhost.NVIDIADriver{Version: "595.91.07", VGPUManager: true})
	require.Len(t, offered(p)["v"], 4)
}

func TestAPartitionThatSomeoneElseMadeComesBackWithANewDriver(t *testing.T) {
	n := instincts(t)
	require.NoError(t, n.SetComputePartition(instinct0, "CPX"))
	driver, digest := withDriver("1")
	n.want(driver).operator(v1alpha1.DriverInstallation{Prepared: digest})
	n.operator(v1alpha1.DriverInstallation{Prepared: digest, Installed: digest})
	require.NoError(t, errors.Join(n.UnloadAMDGPU(), n.LoadAMDGPU("1")))

	p := n.operator(v1alpha1.DriverInstallation{Prepared: digest, Installed: digest, Ready: true})
	require.Equal(t, "CPX/NPS1", n.Partition(instinct0))
	require.Len(t, offered(p)["x"], 9)

	require.NoError(t, n.SetComputePartition(instinct0, "DPX"))
	require.Empty(t, steps(n.plan()), "the partition is still not Riser's")
}

func TestAPartitionIsItsMakersToChangeUntilTheDrainIsOver(t *testing.T) {
	n, old := installed(t)
	require.NoError(t, n.SetComputePartition(instinct0, "CPX"))
	n.settle()
	n.hold(instinct1, "x", "job")
	next, digest := withDriver("2")
	p := n.grant(n.want(next).operator(v1alpha1.DriverInstallation{Prepared: digest, Installed: old, Ready: true})).settle()
	requirePhase(t, p, v1alpha1.ChangeDraining)

	require.NoError(t, n.SetComputePartition(instinct0, "DPX"))
	n.settle()
	require.Equal(t, "DPX/NPS1", n.Partition(instinct0))
}

func TestAPartitionIsNotWaitedForUnderGIM(t *testing.T) {
	n := instincts(t)
	require.NoError(t, n.SetComputePartition(instinct0, "CPX"))
	gim := v1alpha1.DevicePolicy{Spec: v1alpha1.DevicePolicySpec{
		Pools:   policy("p", gpus("x", "mode: VirtualMachine, sriov: {numVFs: 1}")).Pools,
		Drivers: &v1alpha1.Drivers{AMD: &v1alpha1.AMDDriver{Source: v1alpha1.SourceKMM, Module: v1alpha1.ModuleGIM, Version: "9.0.0.K"}},
	}}
	gim.Name = "p"
	digest, _ := gim.Assignment().Drivers.Config(v1alpha1.VendorAMD)
	n.want(gim.Assignment()).operator(v1alpha1.DriverInstallation{Prepared: digest})
	require.NoError(t, errors.Join(n.UnloadAMDGPU(), n.LoadGIM("9.0.0.K", 1)))

	p := n.operator(v1alpha1.DriverInstallation{Prepared: digest, Installed: digest, Ready: true})
	require.Len(t, offered(p)["x"], 2)
	require.Empty(t, p.Pending)
	require.Empty(t, p.Problems)
}

func TestAPartitionOfAGPUOnVFIODoesNotHoldTheDriversPolicy(t *testing.T) {
	n := instincts(t)
	require.NoError(t, n.SetComputePartition(instinct0, "CPX"))
	driver, digest := withDriver("1")
	vm := policy("vm", onInstinct0("vm", "mode: VFIO"))
	n.want(vm, driver).operator(v1alpha1.DriverInstallation{Prepared: digest})
	require.NoError(t, errors.Join(n.UnloadAMDGPU(), n.LoadAMDGPU("1")))
	n.operator(v1alpha1.DriverInstallation{Prepared: digest, Installed: digest, Ready: true})

	n.want(vm).finish()
	require.NoError(t, errors.Join(n.UnloadAMDGPU(), n.LoadAMDGPU("")))
	require.Equal(t, []string{"vm"}, n.operator(v1alpha1.DriverInstallation{}).Policies)
}
