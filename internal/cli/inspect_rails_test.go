package cli_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"riser.io/riser/internal/device/gpudirect"
	"riser.io/riser/internal/lab/simhost"
)

// captureOf returns the files of a simulated machine, with some of them replaced.
func captureOf(t *testing.T, hardware simhost.Hardware, files map[string]string) string {
	h, _ := simhost.Start(t, hardware)
	must(t, h.Close())
	for name, text := range files {
		path := filepath.Join(h.Dir(), name)
		must(t, os.MkdirAll(filepath.Dir(path), 0o700))
		must(t, os.RemoveAll(path))
		must(t, os.WriteFile(path, []byte(text), 0o600))
	}
	return h.Dir()
}

func TestInspectDrawsRailsAndNamesTheSwitchPortsThatRedirect(t *testing.T) {
	root := captureOf(t, simhost.WithRails(simhost.H100(2), simhost.ACSRedirect), nil)
	riser(t, "", "inspect", "--root", root).expect(t, 0,
		"0000:13:00.0 ── switch 0000:11:00.0 ── 0000:14:00.0 enp20s0np0 mlx5_0 0",
		"0000:23:00.0 ── switch 0000:21:00.0 ── 0000:24:00.0",
		"ok Switches", "NO ACS", "ok PeerMemory NVIDIA's open kernel modules")

	report := decode[struct{ GPUDirect gpudirect.Report }](t, riser(t, "", "inspect", "--root", root, "-o", "json").expect(t, 0)).GPUDirect
	require.Len(t, report.Rails, 2)
	require.Equal(t, gpudirect.Rail{
		GPUs: []string{"0000:13:00.0"}, Switch: "0000:11:00.0", Path: gpudirect.PathSwitch, PCIeRoot: "pci0000:10", NUMANode: new(int32(0)),
		NICs: []gpudirect.NIC{{Address: "0000:14:00.0", Interface: "enp20s0np0", RDMADevice: "mlx5_0"}},
	}, report.Rails[0])
	require.Equal(t, []string{"0000:12:00.0", "0000:12:01.0", "0000:22:00.0", "0000:22:01.0"}, report.Checks[1].Devices)
}

func TestInspectNamesWhatWouldSlowGPUDirect(t *testing.T) {
	const (
		gpu    = "sys/bus/pci/devices/0000:13:00.0/"
		closed = "NVRM version: NVIDIA UNIX x86_64 Kernel Module  580.65.06\n"
	)
	nvidia, amd := simhost.WithRails(simhost.H100(1), simhost.ACSOff), simhost.WithRails(simhost.AMDServer(simhost.MI300X(1)...), simhost.NoACS)
	for name, test := range map[string]struct {
		hardware simhost.Hardware
		files    map[string]string
		want     []string
	}{
		"no switch":         {simhost.H100(1), nil, []string{"── root pci0000:10 ──", "NO Switches No RDMA NIC shares a PCIe switch with 0000:13:00.0"}},
		"a NIC far away":    {simhost.AMDServer(append(simhost.ConnectX5(), simhost.MI300X(1)...)...), nil, []string{"── the processor ── 0000:04:00.0", "┆ 0000:04:00.1", "?? PeerMemory"}},
		"closed modules":    {nvidia, map[string]string{"proc/driver/nvidia/version": closed}, []string{"ok ACS", "NO PeerMemory There is neither"}},
		"nvidia-peermem":    {nvidia, map[string]string{"proc/driver/nvidia/version": closed, "sys/module/nvidia_peermem/version": ""}, []string{"ok PeerMemory"}},
		"an old kernel":     {nvidia, map[string]string{"proc/sys/kernel/osrelease": "5.4.0-150-generic"}, []string{"NO PeerMemory"}},
		"not root":          {nvidia, map[string]string{"sys/bus/pci/devices/0000:12:00.0/config": string(make([]byte, 64))}, []string{"?? ACS", "as root"}},
		"translation":       {nvidia, map[string]string{gpu + "iommu_group/type": "DMA-FQ\n"}, []string{"NO IOMMU The IOMMU translates the addresses of 0000:13:00.0"}},
		"AMD's peer memory": {amd, map[string]string{"sys/kernel/mm/memory_peers/amdkfd/version": "1.0"}, []string{"ok ACS", "ok PeerMemory amdgpu is registered"}},
		"AMD's DMA-BUF": {amd, map[string]string{
			"proc/sys/kernel/osrelease": "6.8.0", "boot/config-6.8.0": "#\nCONFIG_PCI_P2PDMA=y\nCONFIG_DMABUF_MOVE_NOTIFY=y\n",
		}, []string{"ok PeerMemory amdgpu can share"}},
	} {
		t.Run(name, func(t *testing.T) {
			riser(t, "", "inspect", "--root", captureOf(t, test.hardware, test.files)).expect(t, 0, test.want...)
		})
	}
	require.NotContains(t, riser(t, "", "inspect", "--root", connectX5(t).Dir()).stdout, "Rails")
}
