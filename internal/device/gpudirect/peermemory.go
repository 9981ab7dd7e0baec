package gpudirect

import (
	"fmt"
	"slices"
	"strings"

	"riser.io/riser/internal/device"
	"riser.io/riser/internal/host"
)

const peerMemory = "PeerMemory"

// checkPeerMemory says, for each GPU driver in use, whether a NIC's driver has a way to map a GPU's memory.
func checkPeerMemory(r host.Reader, gpus []*device.Function) (checks []Check) {
	for _, driver := range []struct {
		name  string
		check func(host.Reader) (Result, string)
	}{{"nvidia", nvidiaPeerMemory}, {"amdgpu", amdPeerMemory}} {
		var bound []string
		for _, gpu := range gpus {
			if gpu.Driver == driver.name {
				bound = append(bound, gpu.Address)
			}
		}
		if len(bound) == 0 {
			continue
		}
		result, message := driver.check(r)
		if result == OK {
			bound = nil
		}
		checks = append(checks, Check{Name: peerMemory, Result: result, Devices: bound, Message: message})
	}
	return checks
}

func nvidiaPeerMemory(r host.Reader) (Result, string) {
	version := host.Text(r, "/proc/driver/nvidia/version")
	recent, known := kernelHasDMABUF(r)
	switch open := strings.Contains(version, "Open Kernel Module"); {
	case r.Exists("/sys/module/nvidia_peermem"), r.Exists("/sys/module/nv_peer_mem"):
		return OK, "NVIDIA's peer-memory module is loaded."
	case open && recent:
		return OK, "NVIDIA's open kernel modules share the GPUs' memory through DMA-BUF."
	case version == "", open && !known:
		return Unknown, "nvidia-peermem is not loaded, and it is unknown whether DMA-BUF works, which needs NVIDIA's open kernel modules and Linux 5.12."
	default:
		return Slow, "There is neither nvidia-peermem nor DMA-BUF, so traffic is copied through the host's memory. " +
			"Use NVIDIA's open kernel modules on Linux 5.12 or later, or load nvidia-peermem, as drivers.nvidia.rdma does."
	}
}

func amdPeerMemory(r host.Reader) (Result, string) {
	// The directory depends on who built the RDMA drivers, and some make none.
	registered := slices.ContainsFunc([]string{"/sys/kernel/mm", "/sys/kernel", "/sys"}, func(dir string) bool { return r.Exists(dir + "/memory_peers/amdkfd") })
	config := host.Text(r, "/boot/config-"+host.Text(r, "/proc/sys/kernel/osrelease"))
	recent, _ := kernelHasDMABUF(r)
	switch {
	case registered:
		return OK, "amdgpu is registered with the RDMA drivers as peer memory."
	case recent && strings.Contains(config, "\nCONFIG_DMABUF_MOVE_NOTIFY=y") && strings.Contains(config, "\nCONFIG_PCI_P2PDMA=y"):
		return OK, "amdgpu can share the GPUs' memory through DMA-BUF. Older releases of RCCL use that only with NCCL_DMABUF_ENABLE=1."
	default:
		return Unknown, "amdgpu does not show as peer memory, and no kernel configuration in /boot has CONFIG_DMABUF_MOVE_NOTIFY and CONFIG_PCI_P2PDMA for DMA-BUF. " +
			"Some RDMA drivers have peer memory without showing it, so look for GDRDMA in RCCL's log. Without either, traffic is copied through the host's memory."
	}
}

// kernelHasDMABUF reports whether the kernel lets an RDMA device map a DMA-BUF, as it does since 5.12.
func kernelHasDMABUF(r host.Reader) (has, known bool) {
	var major, minor int
	if _, err := fmt.Sscanf(host.Text(r, "/proc/sys/kernel/osrelease"), "%d.%d", &major, &minor); err != nil {
		return false, false
	}
	return slices.Compare([]int{major, minor}, []int{5, 12}) >= 0, true
}
