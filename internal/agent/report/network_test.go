package report_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"riser.io/riser/internal/agent/report"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/family"
	"riser.io/riser/internal/device/inventory"
	"riser.io/riser/internal/host"
	"riser.io/riser/internal/lab/simhost"
	"riser.io/riser/internal/plan"
)

// fromAfar returns a device as `riser plan` sees it, by way of the node's status.
func fromAfar(t *testing.T, machine host.Machine, address string) *device.Function {
	t.Helper()
	inv, err := inventory.Discover(t.Context(), machine, family.Vendors())
	require.NoError(t, err)
	devices := report.Input(new(report.Hardware(inv, plan.State{})), family.Vendors()).Inventory.Devices
	return devices[slices.IndexFunc(devices, func(f *device.Function) bool { return f.Address == address })]
}

func TestAStatusCarriesTheLargestMTU(t *testing.T) {
	h, machine := simhost.Start(t, simhost.Server(simhost.ConnectX5()...))
	require.NoError(t, h.SetNumVFs(port, 2))
	card := fromAfar(t, machine, port)
	require.Equal(t, 9978, card.Net.MaxMTU)
	require.Equal(t, 9978, card.VFs[1].Net.MaxMTU)
}

func TestAStatusShowsAHardwareBond(t *testing.T) {
	const second = "0000:04:00.1"
	h, machine := simhost.Start(t, simhost.Server(simhost.ConnectX5()...))
	require.NoError(t, h.Bond("bond0", "enp4s0f0np0", "enp4s0f1np1"))
	require.Equal(t, "mlx5_bond_0", fromAfar(t, machine, port).Net.RDMA.Name)
	require.Nil(t, fromAfar(t, machine, second).Net.RDMA)

	require.NoError(t, h.SetNumVFs(second, 1))
	require.Equal(t, "mlx5_0", fromAfar(t, machine, port).Net.RDMA.Name, "a VF on either port ends the bond")
}
