package simhost

import (
	"cmp"
	"errors"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// wanted returns the only driver that matches the function.
func (f *function) wanted() string { return cmp.Or(f.override, f.Driver) }

// bind is a write to a driver's bind.
func (k *kernel) bind(f *function, driver string) error {
	switch {
	case f.wanted() != driver:
		return syscall.ENODEV
	case f.bound != "":
		return syscall.EBUSY
	default:
		return k.attach(f, driver)
	}
}

// unbind is a write to a driver's unbind.
func (k *kernel) unbind(f *function, driver string) error {
	if f.bound != driver {
		return syscall.ENODEV
	}
	return k.detach(f)
}

// probe is a write to drivers_probe, which keeps quiet about a driver that refuses the device.
func (k *kernel) probe(f *function) error {
	if f.bound == "" && k.drivers[f.wanted()] && errors.Is(k.attach(f, f.wanted()), syscall.EBUSY) {
		return syscall.EINVAL
	}
	return nil
}

func (k *kernel) attach(f *function, driver string) error {
	if driver == vfioDriver && f.group < 0 && !f.isBridge() && k.hardware.UnsafeNoIOMMU {
		f.group, f.madeUpGroup = k.freeGroup(Device{}), true
	}
	switch {
	case driver != vfioDriver && k.groupHolder(f.group) != nil:
		return syscall.EBUSY
	case f.pf != nil && !f.pf.autoprobe && f.override == "":
		return syscall.ENODEV
	case driver == vfioDriver && (f.group < 0 || f.isBridge()):
		return syscall.EINVAL
	case driver == amdgpuDriver && k.lacksSpares(f):
		return syscall.ENODEV
	case driver != vfioDriver && driver != f.Driver:
		return syscall.ENODEV
	}
	f.bound, k.announce = driver, true
	if driver == vfioDriver {
		return nil
	}
	k.startInterface(f)
	f.nodeGUID = f.cardsNodeGUID()
	f.minors = map[string]int{}
	for class, has := range map[string]bool{
		"rdma": f.RDMA, "drm": f.Display, "sound": f.Sound, "virtio": driver == "virtio-pci", nvidiaDriver: f.NVIDIAGPU != nil && driver == nvidiaDriver,
	} {
		if has {
			f.minors[class] = k.freeMinor(class)
		}
	}
	k.attachAMD(f)
	return nil
}

func (k *kernel) freeMinor(class string) int {
	taken := map[int]bool{}
	for _, f := range k.functions {
		if minor, ok := f.minors[class]; ok {
			taken[minor] = true
		}
		for _, spare := range f.amd.spares {
			taken[spare.minor] = taken[spare.minor] || class == "drm"
		}
	}
	return lowestFree(taken, 0)
}

// detach takes the function from its driver. The driver link goes at once; the call then blocks
// for as long as a process holds the function, or one of its VFs, through VFIO.
func (k *kernel) detach(f *function) error {
	held := func() bool { return k.groupHolder(f.group) != nil }
	was := f.bound
	f.bound = ""
	if was == vfioDriver && held() {
		f.leavingVFIO = true
		if err := k.waitFor(func() bool { return !held() }); err != nil {
			return err
		}
		f.leavingVFIO = false
	}
	if err := k.removeVFs(f); err != nil {
		return err
	}
	if f.madeUpGroup {
		f.group, f.madeUpGroup = -1, false
	}
	if was == amdgpuDriver && f.AMDGPU != nil && k.hardware.AMDDriver.locksKFD() {
		k.amd.kfdLocked = true
	}
	k.detachAMD(f)
	f.link, f.starting, f.formerVFs = nil, false, nil
	f.minors, f.vgpus, k.announce = nil, nil, true
	return nil
}

// setOverride is a write to driver_override. An empty write never reaches the kernel's handler.
func (f *function) setOverride(value string) {
	if value != "" {
		f.override, _, _ = strings.Cut(value, "\n")
	}
}

// setNumVFs is a write to sriov_numvfs.
func (k *kernel) setNumVFs(f *function, value string) error {
	parsed, err := strconv.ParseUint(strings.TrimSuffix(value, "\n"), 0, 16)
	count := int(parsed)
	switch {
	case err != nil:
		return syscall.EINVAL
	case count > f.SRIOV.TotalVFs:
		return syscall.ERANGE
	case count == len(f.vfs):
		return nil
	case f.bound == "" || f.bound == vfioDriver || f.bound == gimDriver:
		return syscall.ENOENT
	case count == 0:
		return k.removeVFs(f)
	case len(f.vfs) > 0:
		return syscall.EBUSY
	}
	return k.addVFs(f, count)
}

func (k *kernel) addVFs(f *function, count int) error {
	f.link.dropCarrier()
	for index := range count {
		vf := k.add(f.vf(index), f)
		f.vfs, vf.settings = append(f.vfs, vf), newVFSettings(f, index)
		if err := k.probe(vf); err != nil {
			return err
		}
	}
	return nil
}

func (k *kernel) removeVFs(f *function) error {
	for index, vf := range f.vfs {
		f.link.dropCarrier()
		f.rememberVF(index, vf.settings)
		if err := k.withDevice(vf.Address, k.remove); err != nil {
			return err
		}
	}
	f.vfs = nil
	return nil
}

// setAutoprobe is a write to sriov_drivers_autoprobe.
func (f *function) setAutoprobe(value string) error {
	on, err := strconv.ParseBool(strings.TrimSpace(value))
	if err != nil {
		return syscall.EINVAL
	}
	f.autoprobe = on
	return nil
}

// viable reports whether no member of an IOMMU group is on a driver that does DMA of its own.
func (k *kernel) viable(group int) bool {
	for _, f := range k.functions {
		if f.group == group && !slices.Contains([]string{"", vfioDriver, "pcieport"}, f.bound) && !f.carriesVGPU() {
			return false
		}
	}
	return true
}
