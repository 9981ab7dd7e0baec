package plan_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/agent/holders"
	"riser.io/riser/internal/device/family"
	"riser.io/riser/internal/lab/simhost"
)

func TestAnArgumentThatTurnsTheIOMMUOffIsNamedAndCostsNoReboot(t *testing.T) {
	for _, test := range []struct {
		amd               bool
		arguments, advice string
	}{
		{true, "amd_iommu=off amd_iommu=on", "Remove amd_iommu=off"},
		{true, "amd_iommu=fullflush,off", "Remove amd_iommu=off"},
		{false, "iommu=off", "Remove iommu=off"},
		{true, "quiet", "Enable VT-d or AMD-Vi in the firmware."},
	} {
		t.Run(test.arguments, func(t *testing.T) {
			hardware := workstation()
			hardware.AMD, hardware.KernelArguments, hardware.NoIOMMU = test.amd, test.arguments, test.arguments == "quiet"
			n, wanted := start(t, hardware), policy("p", gpuPool)
			wanted.Reboot = v1alpha1.RebootIfNeeded
			require.NoError(t, n.ConfigureBoot(test.arguments+" amd_iommu=on intel_iommu=on"))
			p := n.want(wanted).settle()
			requireProblem(t, p, v1alpha1.ReasonIOMMUDisabled, test.advice)
			require.Nil(t, p.Change)
		})
	}
}

// cloudVM has no IOMMU, and one VF whose card it cannot see.
func cloudVM(unsafeMode bool) simhost.Hardware {
	hardware := simhost.Server(simhost.Device{
		Address: cloudVF, Class: "020000", Vendor: "8086", ID: "154c", Driver: "iavf", Interface: &simhost.Interface{Name: "ens9"},
	})
	hardware.NoIOMMU, hardware.UnsafeNoIOMMU = true, unsafeMode
	return hardware
}

const (
	cloudVF   = "0000:00:09.0"
	cloudPool = "resourceName: example.com/x, match: {kind: NIC, addresses: ['00:09.0']}, mode: VFIO"
)

func TestNoIOMMUModeIsServedOnlyOnRequest(t *testing.T) {
	n := start(t, cloudVM(true))
	require.NoError(t, n.Rebind(cloudVF, "vfio-pci"))
	p := n.want(policy("p", cloudPool)).settle()
	require.False(t, n.in.Inventory.Host.IOMMU.Enabled)
	requireProblem(t, p, v1alpha1.ReasonIOMMUDisabled, "unsafeNoIOMMU")
	require.Empty(t, offered(p))

	asked := policy("p", cloudPool+", unsafeNoIOMMU: true")
	p = n.want(asked).settle()
	require.Empty(t, p.Problems)
	require.Equal(t, []string{"/dev/vfio/vfio", "/dev/vfio/noiommu-0"}, p.Pools[0].Units[0].Access.Nodes)

	dpdk, err := n.Spawn("testpmd", "")
	require.NoError(t, err)
	require.NoError(t, dpdk.Open("/dev/vfio/noiommu-0"))
	n.plan()
	found := holders.NewProcessFinder(n.machine, family.Vendors()).Find(n.in.Inventory.Functions())[cloudVF]
	require.Len(t, found, 1)
	require.Contains(t, found[0].Description, "testpmd")

	require.NoError(t, n.Reboot())
	require.Equal(t, []string{cloudVF}, offered(n.settle())["x"], "Riser binds the device itself, before the module shows its mode")
	n.want().finish()
	require.Empty(t, offered(n.settle()))
}

func TestNoIOMMUModeIsTheAdminsToTurnOn(t *testing.T) {
	n := start(t, cloudVM(false))
	found := n.snapshot()
	p := n.want(policy("p", cloudPool+", unsafeNoIOMMU: true")).settle()
	requireProblem(t, p, v1alpha1.ReasonIOMMUDisabled, "options vfio enable_unsafe_noiommu_mode=1")
	require.Empty(t, found.Diff(n.snapshot()))
}

func TestANodeThatLosesItsIOMMUDoesNotServeWithout(t *testing.T) {
	hardware := cloudVM(true)
	hardware.NoIOMMU = false
	n := start(t, hardware)
	require.Len(t, offered(n.want(policy("p", cloudPool)).settle())["x"], 1)
	require.NoError(t, n.ConfigureBoot("quiet"))
	require.NoError(t, n.Reboot())
	require.Empty(t, offered(n.settle()))
}
