package cluster_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"riser.io/riser/internal/lab/cluster/clustertest"
	"riser.io/riser/internal/lab/fakenvml"
	"riser.io/riser/internal/lab/simhost"
)

func firstGPUAs(mode string) string {
	return fmt.Sprintf("pools: [{resourceName: example.com/first, match: {kind: GPU, addresses: [%q]}, mode: %s}]\n", simhost.H100Address(0), mode)
}

func installsDriver(s *clustertest.Scenario) string {
	return fmt.Sprintf("drivers: {nvidia: {source: Container, image: %s, version: %q}}\n", driverRepository(s), driverB)
}

func TestAHostKeepsItsOwnDriverWhosePersistencedLetsAGPUGoToVFIO(t *testing.T) {
	s := parallel(t)
	var daemon *simhost.Persistenced
	n := s.Node(simhost.H100(2), func(h *simhost.Host) (err error) {
		if daemon, err = h.StartPersistenced(simhost.LayoutUbuntu, ""); err == nil {
			t.Cleanup(func() { _ = daemon.Stop() }) // The machine may have gone first.
		}
		return err
	})
	policy := s.Policy("gpus", firstGPUAs("Container")+installsDriver(s))
	policy.AwaitReady()
	require.True(t, n.DeviceNode().Status.Drivers[0].Preinstalled)
	s.Check(checkNoDriver(n))
	require.Empty(t, driverSets(t, s))

	policy.Update(firstGPUAs("VFIO"))
	policy.AwaitReady()
	require.Equal(t, "vfio-pci", n.Device(simhost.H100Address(0)).Driver)
	require.Equal(t, []*simhost.Process{daemon.Process}, n.Device(simhost.H100Address(1)).Holders)

	policy.Delete()
	policy.AwaitGone()
	n.AwaitAsFound()
	require.Equal(t, []*simhost.Process{daemon.Process}, n.Device(simhost.H100Address(0)).Holders)
}

func TestTheDriverPodStartsOnlyOnceAGPUIsForIt(t *testing.T) {
	s := parallel(t)
	hardware := driverless(simhost.OS{})
	for _, d := range hardware.Devices {
		if d.NVIDIAGPU != nil {
			d.NVIDIAGPU.NVSwitch = false
		}
	}
	n := s.Node(hardware, func(h *simhost.Host) error { return h.Rebind(simhost.H100Address(0), "vfio-pci") })
	policy := s.Policy("gpus", firstGPUAs("VFIO")+installsDriver(s))
	policy.AwaitReady()
	require.Empty(t, n.Host.NVIDIAVersion())
	require.Nil(t, n.DeviceNode().Spec.Slot)
	require.True(t, n.DeviceNode().Status.Drivers[0].Idle)

	policy.Update(firstGPUAs("Container") + installsDriver(s))
	policy.AwaitReady()
	require.Equal(t, driverB, n.Host.NVIDIAVersion())
	n.AwaitOffered("example.com/first", simhost.H100UUID(0))

	policy.Delete()
	policy.AwaitGone()
	n.AwaitAsFound()
}

func TestSlicesThatAnUnbindDestroysComeBackWithTheirGPU(t *testing.T) {
	s := parallel(t)
	n := s.Node(simhost.H100(2), func(h *simhost.Host) error {
		return h.NVIDIA().Divide(simhost.H100Address(0), fakenvml.Instance{Profile: "2g.20gb", Start: 2})
	})
	policy := s.Policy("gpus", firstGPUAs("VFIO"))
	policy.AwaitReady()
	divided, _ := n.Host.NVIDIA().MIG(simhost.H100Address(0))
	require.False(t, divided)
	policy.Delete()
	policy.AwaitGone()
	n.AwaitAsFound()
}
