package simhost

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"github.com/google/uuid"

	"riser.io/riser/internal/host"
)

const vfioDriver = "vfio-pci"

var fullAddress = regexp.MustCompile(`^[0-9a-f]{4,8}:[0-9a-f]{2}:[01][0-9a-f]\.[0-7]$`)

// kernel is the state of one boot. The Host's lock guards it.
type kernel struct {
	hardware    Hardware
	commandLine []string
	bootID      string
	iommu       bool
	firstGroup  int

	functions map[string]*function
	// drivers are the PCI drivers that are loaded.
	drivers    map[string]bool
	modules    map[string]bool
	amd        amdModule
	gimVersion string
	nvidia     nvidiaModule
	// unmanaged are the paths that udev's loaded rules test for, to keep NetworkManager off an interface.
	unmanaged []string
	// madeDevices are the device files that programs have made, by path.
	madeDevices map[string]host.DeviceNumber
	// blockUses has an entry for each disk or partition that is in use.
	blockUses map[string]blockUse
	processes []*Process
	lastPID   int
	// renewals are the leases that the dhcp plugin's daemon keeps.
	renewals []renewal

	// announce is set by a change for which Linux sends a uevent or a netlink message.
	announce bool
	halted   bool
	// publish shows the state so far, and sleep gives up the lock until anything changes.
	publish func() error
	sleep   func()
	// later runs a change soon, after the present call has returned.
	later func(change func())
}

// function is a PCI function that the kernel knows.
type function struct {
	Device

	// path is its directory, relative to the machine's root.
	path string
	// group is its IOMMU group, or -1.
	group int
	// madeUpGroup is true if VFIO has made that group up, for as long as it has a function without an IOMMU.
	madeUpGroup bool
	bound       string
	override    string
	// locked is true while a blocked write holds the device's lock.
	locked bool
	// leavingVFIO is true while its unbind from VFIO waits for a process.
	leavingVFIO bool

	pcie pcieState
	// portCounters are those of its InfiniBand port, by name.
	portCounters map[string]int

	pf        *function
	vfs       []*function
	autoprobe bool
	// settings are those that a VF's card keeps for it.
	settings host.VFSettings
	// rdmaOwner is the process into whose namespace a program has moved its RDMA device, if any.
	rdmaOwner *Process
	// inReset is true while a VF's card neither tells its settings nor changes them.
	inReset bool
	// formerVFs are what a card's driver remembers of VFs that have gone, by index.
	formerVFs map[int]host.VFSettings
	traffic   host.Traffic
	vgpus     []vgpu
	amd       amdState

	// The rest exists only while the function's own driver is bound.

	link *link
	// starting is true until a driver that starts in the background has made the interface.
	starting bool
	// nodeGUID is what its RDMA driver read from the card when it was bound.
	nodeGUID string
	// minors number its device files, by class.
	minors map[string]int
}

func newKernel(hardware Hardware, commandLine []string, firstGroup int) (*kernel, error) {
	k := &kernel{
		hardware: hardware, commandLine: commandLine, bootID: uuid.NewString(),
		iommu: iommuEnabled(hardware, commandLine), firstGroup: firstGroup,
		functions: map[string]*function{}, drivers: map[string]bool{}, modules: map[string]bool{},
		madeDevices: map[string]host.DeviceNumber{},
		blockUses:   map[string]blockUse{}, lastPID: 1000, amd: amdModule{version: hardware.AMDDriver.Version},
	}
	for _, device := range hardware.Devices {
		if err := k.plug(device); err != nil {
			return nil, err
		}
		if f := k.functions[device.Address]; f.link != nil && f.Interface.Uplink {
			f.link.configureUplink()
		}
		for _, disk := range device.Disks {
			if disk.Boot {
				k.blockUses[disk.blockDevices()[disk.Partitions]] = blockUse{mountPoint: "/"}
			}
		}
	}
	return k, nil
}

// plug adds a card's function, and loads its drivers as udev would.
func (k *kernel) plug(device Device) error {
	switch {
	case !fullAddress.MatchString(device.Address):
		return fmt.Errorf("%q is not a full PCI address, such as 0000:04:00.0", device.Address)
	case k.functions[device.Address] != nil:
		return fmt.Errorf("there are two devices at %s", device.Address)
	case device.Parent != "" && k.functions[device.Parent] == nil:
		return fmt.Errorf("%s is behind %s, which must come before it", device.Address, device.Parent)
	}
	k.loadDriver(device.Driver)
	k.loadRDMACore(device)
	if device.SRIOV != nil {
		k.loadDriver(device.SRIOV.Driver)
	}
	return k.probe(k.add(device, nil))
}

func (k *kernel) add(device Device, pf *function) *function {
	f := &function{Device: device, pf: pf, group: k.groupFor(device), autoprobe: true}
	switch {
	case pf != nil:
		f.path = strings.TrimSuffix(pf.path, pf.Address) + f.Address
	case device.Parent != "":
		f.path = k.functions[device.Parent].path + "/" + f.Address
	default:
		f.path = "sys/devices/pci" + f.Address[:strings.LastIndex(f.Address, ":")] + "/" + f.Address
	}
	k.functions[f.Address] = f
	k.announce = true
	return f
}

// remove takes a function away, once its driver has let go of it.
func (k *kernel) remove(f *function) error {
	if err := k.detach(f); err != nil {
		return err
	}
	delete(k.functions, f.Address)
	k.announce = true
	return nil
}

func (k *kernel) groupFor(device Device) int {
	if !k.iommu {
		return -1
	}
	return k.freeGroup(device)
}

// freeGroup returns the group that a device shares with others, or else the lowest that is free.
func (k *kernel) freeGroup(device Device) int {
	taken := map[int]bool{}
	for _, other := range k.functions {
		if device.Group != "" && other.Group == device.Group {
			return other.group
		}
		taken[other.group] = true
		for _, v := range other.vgpus {
			taken[v.group] = true
		}
	}
	return lowestFree(taken, k.firstGroup)
}

func lowestFree(taken map[int]bool, n int) int {
	for taken[n] {
		n++
	}
	return n
}

// waitFor blocks, as an uninterruptible system call does, until done reports true or the kernel stops.
func (k *kernel) waitFor(done func() bool) error {
	if !k.halted && !done() {
		if err := k.publish(); err != nil {
			return err
		}
	}
	for !k.halted && !done() {
		k.sleep()
	}
	if k.halted {
		return syscall.EIO
	}
	return nil
}

// withDevice runs op while it holds the lock of the device at address.
func (k *kernel) withDevice(address string, op func(*function) error) error {
	err := k.waitFor(func() bool { return k.functions[address] == nil || !k.functions[address].locked })
	if err != nil {
		return err
	}
	f := k.functions[address]
	if f == nil {
		return syscall.ENODEV
	}
	f.locked = true
	defer func() { f.locked = false }()
	return op(f)
}

func moduleName(driver string) string { return strings.ReplaceAll(driver, "-", "_") }

func (h Hardware) installed(module string) bool {
	return !slices.ContainsFunc(h.MissingModules, func(missing string) bool { return moduleName(missing) == module })
}

func (k *kernel) loadDriver(driver string) {
	if driver != "" && k.hardware.installed(moduleName(driver)) {
		k.drivers[driver], k.modules[moduleName(driver)] = true, true
	}
}

// loadModule does what modprobe does.
func (k *kernel) loadModule(name string) error {
	module := moduleName(name)
	if k.modules[module] {
		return nil
	}
	if module == amdgpuDriver && k.hardware.installed(module) {
		return k.loadAMDGPU(k.hardware.AMDDriver.Version)
	}
	needs, known := map[string][]string{
		"vfio":             nil,
		"vfio_iommu_type1": {"vfio"},
		"vfio_pci":         {"vfio", "vfio_iommu_type1", "vfio_pci_core"},
		"tun":              nil,
		"ib_umad":          nil,
		rdmaCMModule:       nil,
		ipoibModule:        nil,
		"vhost_net":        {"tun", "vhost"},
	}[module]
	if !known || !k.hardware.installed(module) {
		return fmt.Errorf("modprobe: FATAL: Module %s not found in directory /lib/modules/%s", name, k.hardware.OS.kernel())
	}
	for _, loaded := range append(needs, module) {
		k.modules[loaded] = true
	}
	k.announce = true
	if module == ipoibModule {
		k.addInfiniBandInterfaces()
	}
	if module != moduleName(vfioDriver) {
		return nil
	}
	k.drivers[vfioDriver] = true
	for _, f := range k.functions {
		if f.bound == "" && f.override == vfioDriver && !f.locked {
			_ = k.attach(f, vfioDriver) // A driver loads even if it cannot take a device.
		}
	}
	return nil
}
