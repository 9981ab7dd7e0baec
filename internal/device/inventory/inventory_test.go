package inventory_test

import (
	"errors"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/family"
	"riser.io/riser/internal/device/inventory"
	"riser.io/riser/internal/host"
	"riser.io/riser/internal/lab/simhost"
)

const port0, port1 = "0000:04:00.0", "0000:04:00.1"

func find(t *testing.T, inv *device.Inventory, address string) *device.Function {
	t.Helper()
	all := inv.Functions()
	i := slices.IndexFunc(all, func(f *device.Function) bool { return f.Address == address })
	require.GreaterOrEqual(t, i, 0, "%s was not discovered", address)
	return all[i]
}

func discover(t *testing.T, r host.Reader) *device.Inventory {
	t.Helper()
	inv, err := inventory.Discover(t.Context(), r, family.Vendors())
	require.NoError(t, err)
	return inv
}

func TestACardAndItsVFs(t *testing.T) {
	h, machine := simhost.Start(t, simhost.Server(simhost.ConnectX5()...))
	require.NoError(t, h.SetNumVFs(port0, 2))
	inv := discover(t, machine)
	require.Equal(t, h.BootID(), inv.BootID)
	require.True(t, inv.Host.IOMMU.Enabled)

	pf := find(t, inv, port0)
	require.Equal(t, v1alpha1.KindNIC, pf.Kind)
	require.Equal(t, "MT27800 Family [ConnectX-5]", pf.Product)
	require.Equal(t, "pci0000:00", pf.PCIeRoot)
	require.Equal(t, new(int32(0)), pf.NUMANode)
	require.Equal(t, []string{"enp4s0f0np0"}, pf.Net.Interfaces)
	require.Equal(t, 8, pf.SRIOV.TotalVFs)
	require.Len(t, pf.VFs, 2)

	vf := pf.VFs[1]
	require.Equal(t, device.Ref(port0+"#1"), vf.Ref())
	require.Equal(t, pf.PredictVF(1).Address, vf.Address)
	require.Equal(t, pf.PredictVF(1).Product, vf.Product)
	require.Contains(t, vf.Net.RDMA.Nodes, "/dev/infiniband/rdma_cm")
	require.NotContains(t, inv.Devices, vf)
}

func TestUseIsFoundHoweverDeepItLies(t *testing.T) {
	h, machine := simhost.Start(t, simhost.QEMU())
	require.NoError(t, h.Mount("nvme0n1", "/data"))
	inv := discover(t, machine)
	require.Contains(t, find(t, inv, "0000:00:02.0").InUse, "eth0", "a virtio NIC")
	require.Equal(t, "vda is mounted on /", find(t, inv, "0000:00:04.0").InUse)
	require.Equal(t, "nvme0n1 is mounted on /data", find(t, inv, "0000:02:00.0").InUse, "a multipath namespace")
	require.Empty(t, find(t, inv, "0000:01:00.0").InUse)
}

func TestRecheckSeesWhatDiscoveryCouldNot(t *testing.T) {
	h, machine := simhost.Start(t, simhost.QEMU())
	inv := discover(t, machine)
	nic, controller := find(t, inv, "0000:01:00.0"), find(t, inv, "0000:02:00.0")
	require.NoError(t, inventory.Recheck(machine, []*device.Function{nic, controller}))

	require.NoError(t, h.AddAddress("eth1", "198.51.100.7/24"))
	require.ErrorContains(t, inventory.Recheck(machine, []*device.Function{nic}), "198.51.100.7")
	require.NoError(t, h.Claim("nvme0n1"))
	require.ErrorContains(t, inventory.Recheck(machine, []*device.Function{controller}), "nvme0n1 is claimed")
}

// failing is a machine on which routes, and files whose path has a certain part, cannot be read.
type failing struct {
	host.Reader
	part string
}

func (f failing) ReadFile(path string) ([]byte, error) {
	if strings.Contains(path, f.part) {
		return nil, syscall.EIO
	}
	return f.Reader.ReadFile(path)
}

func (failing) RoutedInterfaces() (map[string]string, error) { return nil, errors.New("no netlink") }

func TestUnreadableMeansInUse(t *testing.T) {
	_, machine := simhost.Start(t, simhost.QEMU())
	inv := discover(t, failing{machine, "mountinfo"})
	require.Contains(t, find(t, inv, "0000:01:00.0").Protected(), "no netlink")
	require.Contains(t, find(t, inv, "0000:02:00.0").Protected(), "input/output error")
	require.Empty(t, find(t, inv, "0000:04:00.0").Protected(), "a GPU has neither routes nor disks")

	inv = discover(t, failing{machine, "0000:04:00.0/driver_override"})
	require.Contains(t, find(t, inv, "0000:04:00.0").Protected(), "driver_override")
}

// lockedNetlink is a machine whose netlink answers once for each value that is sent.
type lockedNetlink struct {
	host.Reader
	answers chan struct{}
}

func (l lockedNetlink) RoutedInterfaces() (map[string]string, error) {
	<-l.answers
	return map[string]string{"eth0": "carries a route"}, nil
}

func TestTheLastRoutesStandInWhileNetlinkBlocks(t *testing.T) {
	_, machine := simhost.Start(t, simhost.QEMU())
	netlink := lockedNetlink{machine, make(chan struct{}, 1)}
	defer close(netlink.answers)
	netlink.answers <- struct{}{}
	scanner := inventory.NewScanner(netlink, family.Vendors(), inventory.DefaultTimeout, func() {})
	for range 3 {
		inv, err := scanner.Scan(t.Context(), inventory.Config{})
		require.NoError(t, err)
		require.Equal(t, "eth0 carries a route", find(t, inv, "0000:00:02.0").InUse)
		require.Empty(t, find(t, inv, "0000:01:00.0").InUse)
	}
}

func TestACardsOwnInterfaceComesBeforeItsRepresentors(t *testing.T) {
	h, machine := simhost.Start(t, simhost.Server(simhost.ConnectX5()...))
	require.NoError(t, h.Files().WriteFile("/sys/bus/pci/devices/"+port0+"/net/enp4s0f0_0/phys_port_name", []byte("pf0vf0"), 0o644))
	require.Equal(t, []string{"enp4s0f0np0", "enp4s0f0_0"}, find(t, discover(t, machine), port0).Net.Interfaces)
}

func TestAFunctionThatBlocksIsGivenUpOn(t *testing.T) {
	h, machine := simhost.Start(t, simhost.Server(simhost.ConnectX5()...))
	scanner := inventory.NewScanner(machine, family.Vendors(), time.Second, func() {})
	scan := func() *device.Inventory {
		inv, err := scanner.Scan(t.Context(), inventory.Config{})
		require.NoError(t, err)
		return inv
	}
	healthy := func(address string) func() bool {
		return func() bool { return find(t, scan(), address).ReadError == "" }
	}
	require.Eventually(t, healthy(port0), time.Minute, time.Millisecond)

	release, err := h.BlockReads("/sys/bus/pci/devices/" + port0)
	require.NoError(t, err)
	stuck := find(t, scan(), port0)
	require.Contains(t, stuck.ReadError, "does not return")
	require.Equal(t, "mlx5_core", stuck.Driver, "what was last known stands in")
	require.Eventually(t, healthy(port1), time.Minute, time.Millisecond)

	require.NoError(t, release())
	require.Eventually(t, healthy(port0), time.Minute, time.Millisecond)
}
