package simhost

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"riser.io/riser/internal/host"
)

// DeviceState is the state of a PCI function.
type DeviceState struct {
	Driver, Override string
	// Group is its IOMMU group, or -1.
	Group int
	// VFs are its VFs' addresses, by index.
	VFs []string
	// Interface is empty unless it has one in the host's namespace.
	Interface string
	MTU       int
	Up        bool
	// Assigned is the MAC address or GUID that a VF has from its card, and Address the one that its interface has taken.
	Assigned, Address string
	// NodeGUID is that of its RDMA device, as sysfs shows it.
	NodeGUID string
	// Files are the device files that its own driver has made.
	Files []string
	// Holders have its IOMMU group or one of its Files open, or have taken its interface.
	Holders []*Process
}

// Device returns the state of the function at address, and whether there is one.
func (h *Host) Device(address string) (DeviceState, bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	f, ok := h.kernel.functions[address]
	if !ok {
		return DeviceState{}, false
	}
	state := DeviceState{Driver: f.bound, Override: f.override, Group: f.group, Assigned: f.assigned(), Files: f.deviceFiles(), Holders: h.kernel.holders(f)}
	for _, vf := range f.vfs {
		state.VFs = append(state.VFs, vf.Address)
	}
	if f.link != nil {
		state.MTU, state.Up, state.Address = f.link.mtu, f.link.up, f.link.address
	}
	if h.kernel.rdmaName(f) != "" {
		state.NodeGUID = f.nodeGUID
	}
	if f.visible() {
		state.Interface = f.Interface.Name
	}
	return state, true
}

// Snapshot holds a machine's settings by PCI address, and its files by path.
type Snapshot map[string]string

// Snapshot records what a program that leaves no trace must put back. It leaves out most loaded modules,
// empty directories, the kubelet's own files, and what a reboot alone changes.
func (h *Host) Snapshot() (Snapshot, error) {
	snapshot := Snapshot{}
	h.mu.Lock()
	for address, f := range h.kernel.functions {
		snapshot[address] = fmt.Sprintf("driver=%s override=%s vfs=%d autoprobe=%t", f.bound, f.override, len(f.vfs), f.autoprobe)
		if f.onAMDGPU() {
			snapshot[address] += " partition=" + f.partition() + f.amd.requested + f.amd.pending
		}
		snapshot[address] += h.migState(f) + h.powerState(f)
		for _, v := range f.vgpus {
			snapshot[address] += " vgpu=" + v.kind.name
		}
		if f.link != nil {
			snapshot[address] += fmt.Sprintf(" mtu=%d up=%t", f.link.mtu, f.link.up)
			if f.link.addressSet && f.link.address != f.assigned() {
				snapshot[address] += " address=" + f.link.address
			}
		}
		if f.pf != nil && f.Interface != nil {
			snapshot[address] += fmt.Sprintf(" %+v", f.settings)
		}
	}
	h.recordGPUDirect(snapshot)
	h.mu.Unlock()

	const checkpoint, claims = "/var/lib/kubelet/device-plugins/kubelet_internal_checkpoint", "/var/lib/kubelet/dra_manager_state"
	skipped := []string{
		privateDir, NamespaceDir, "/var/run/nri", "/sys", "/proc", "/dev", "/var/log", "/var/lib/kubelet/pods", "/var/lib/kubelet/pod-resources",
		"/var/lib/kubelet/device-plugins/kubelet.sock", checkpoint, checkpoint + host.TempSuffix, claims, claims + host.TempSuffix,
	}
	return snapshot, filepath.WalkDir(h.dir, func(local string, file fs.DirEntry, err error) error {
		name := strings.TrimPrefix(local, h.dir)
		switch {
		case err != nil:
			return host.IgnoreAbsent(err)
		case slices.Contains(skipped, name) && file.IsDir():
			return fs.SkipDir
		case slices.Contains(skipped, name) || file.IsDir():
			return nil
		case !file.Type().IsRegular():
			snapshot[name] = file.Type().String()
			return nil
		}
		data, err := os.ReadFile(local)
		if err == nil {
			snapshot[name] = string(data)
		}
		return host.IgnoreAbsent(err)
	})
}

// Diff says how later differs from s, one line for each device or file. It is empty if they are equal.
func (s Snapshot) Diff(later Snapshot) string {
	all := maps.Clone(s)
	maps.Copy(all, later)
	var diff strings.Builder
	for _, name := range slices.Sorted(maps.Keys(all)) {
		before, was := s[name]
		after, is := later[name]
		switch {
		case !was:
			fmt.Fprintf(&diff, "%s is new: %.300q\n", name, after)
		case !is:
			fmt.Fprintf(&diff, "%s is gone\n", name)
		case before != after:
			fmt.Fprintf(&diff, "%s was %.300q and is %.300q\n", name, before, after)
		}
	}
	return diff.String()
}
