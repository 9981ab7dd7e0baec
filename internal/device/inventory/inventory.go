// Package inventory discovers a machine's devices, and which of them the host itself depends on.
package inventory

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/clock"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/cri"
	"riser.io/riser/internal/device/family"
	"riser.io/riser/internal/device/linkhealth"
	"riser.io/riser/internal/device/nic"
	"riser.io/riser/internal/device/pci"
	"riser.io/riser/internal/device/vfio"
	"riser.io/riser/internal/host"
	"riser.io/riser/internal/timelimit"
)

// DefaultTimeout is far longer than reading one function takes, unless its driver is stuck.
const DefaultTimeout = 3 * time.Second

// Scanner reads one machine, again and again. It is not safe for concurrent use.
type Scanner struct {
	host    host.Reader
	vendors device.Vendors
	states  map[v1alpha1.Vendor]*vendorState
	// limit bounds the reading of one function or of netlink, and slowLimit that of the host's files or of a vendor's GPUs.
	limit, slowLimit *timelimit.Limit
	// limited is the host for the reads that run under neither.
	limited  host.Reader
	products productNames
	links    *linkhealth.Monitor
	// addressBits reads the processor once, which is slow on a machine with hundreds of cores.
	addressBits func() int32

	// The last answers stand in while a function, netlink or the host's files do not answer.
	known      map[string]device.Function
	network    network
	hostStatus *v1alpha1.HostStatus
}

// NewScanner returns a scanner that gives up on a function after timeout. A vendor's session
// calls changed when another scan is due.
func NewScanner(r host.Reader, vendors device.Vendors, timeout time.Duration, changed func()) *Scanner {
	s := &Scanner{
		host: r, vendors: vendors, states: map[v1alpha1.Vendor]*vendorState{}, products: productNames{},
		limit: timelimit.New(timeout), slowLimit: timelimit.New(4 * timeout), limited: host.LimitReader(r, timeout),
		links:       linkhealth.New(r, clock.RealClock{}, timeout),
		addressBits: sync.OnceValue(func() int32 { return readAddressBits(r) }), network: network{err: errors.New("netlink does not answer")},
	}
	machine, _ := r.(host.Machine)
	for _, vendor := range vendors {
		s.states[vendor.Name()] = &vendorState{Session: vendor.Open(device.Site{Reader: r, Machine: machine, Changed: changed})}
	}
	return s
}

// Discover reads a machine once, and changes nothing on it.
func Discover(ctx context.Context, r host.Reader, vendors device.Vendors) (*device.Inventory, error) {
	s := NewScanner(r, vendors, DefaultTimeout, func() {})
	inv, err := s.Scan(ctx, Config{})
	return inv, errors.Join(err, s.Close())
}

// Scan returns the machine's devices. A device that cannot be read, or does not answer, has its ReadError set.
// An inventory that comes with an error tells the devices' health, but nothing may be changed by it.
func (s *Scanner) Scan(ctx context.Context, config Config) (*device.Inventory, error) {
	inv, err := s.scan(ctx, config)
	for _, state := range s.states {
		if err == nil && state.last.Rescan {
			return s.scan(ctx, config)
		}
	}
	return inv, err
}

func (s *Scanner) scan(ctx context.Context, config Config) (*device.Inventory, error) {
	addresses, err := host.List(s.limited, pci.DevicesDir)
	if err != nil {
		return nil, fmt.Errorf("listing %s: %w", pci.DevicesDir, host.Cause(err))
	}
	functions, err := s.readAll(ctx, slices.DeleteFunc(addresses, func(name string) bool { return !device.IsAddress(name) }))
	if err != nil {
		return nil, err
	}
	_, live := s.host.(host.Machine)
	for _, vendor := range s.vendors {
		if complete := vendor.Traits().CompleteCapture; complete != nil && !live {
			functions = complete(s.host, functions)
		}
	}
	s.products.fill(functions)
	s.markUsed(functions)
	s.addLinks(functions)

	inv := &device.Inventory{Families: family.All(), Vendors: s.vendors, Devices: adoptVFs(functions)}
	if inv.Host, err = s.latestHost(functions); err != nil {
		return nil, err
	}
	if inv.BootID, err = host.BootID(s.limited); err != nil {
		return nil, fmt.Errorf("reading the boot ID: %w", host.Cause(err))
	}
	s.links.Scan(ctx, inv.Devices, config.Faults[inv.BootID])
	for _, vendor := range s.vendors {
		err = errors.Join(err, s.addVendor(ctx, inv, vendor, config))
	}
	return inv, err
}

// Links returns the monitor that gives each scan its link faults. Unlike the scanner, it may be used from any goroutine.
func (s *Scanner) Links() *linkhealth.Monitor { return s.links }

// latestHost falls back on the last answer while one of the host's files cannot be read, as on a disk that hangs.
func (s *Scanner) latestHost(functions []*device.Function) (v1alpha1.HostStatus, error) {
	status, err := timelimit.Call(s.slowLimit, "host", func() (v1alpha1.HostStatus, error) { return s.readHost(functions), nil })
	if err == nil {
		s.hostStatus = &status
	} else if s.hostStatus == nil {
		return status, fmt.Errorf("reading the host's configuration: %w. Check the node's file systems", err)
	}
	return *s.hostStatus, nil
}

func (s *Scanner) readHost(functions []*device.Function) v1alpha1.HostStatus {
	status := v1alpha1.HostStatus{VhostNet: nic.HasVhostNet(s.host), IOMMU: v1alpha1.IOMMUStatus{Enabled: true}}
	status.Kernel, _ = host.Attribute(s.host, "/proc/sys/kernel/osrelease")
	status.OS, status.AddressBits, status.RDMAMode = readOS(s.host), s.addressBits(), nic.RDMAMode(s.host)
	status.SRIOVOperatorUnits = nic.SRIOVOperatorUnits(s.host)
	if !slices.ContainsFunc(functions, func(f *device.Function) bool { return f.IOMMUGroup != nil && !f.NoIOMMU }) {
		status.IOMMU = vfio.DiagnoseIOMMU(s.host)
	}
	// A machine can have the files of a runtime that it does not use, so all must agree.
	if runtimes := cri.CheckCDI(s.host); !slices.ContainsFunc(runtimes, func(r cri.CDISupport) bool { return r.State != cri.Off }) {
		status.CDIDisabled = runtimes[0].Message
	} else {
		status.CDIUnset = cri.CDIUnset(s.host)
	}
	for _, vendor := range s.vendors {
		owns := func(f *device.Function) bool { return device.Vendors{vendor}.Of(f) != nil }
		if exposed := vendor.Traits().GPUsExposed; exposed != nil && slices.ContainsFunc(functions, owns) {
			status.GPUsExposed = cmp.Or(status.GPUsExposed, exposed(s.host))
		}
	}
	return status
}

// Read reads one function, without its product name, its VFs or the host's use of it. It may block.
func Read(r host.Reader, address string) device.Function {
	f := device.Function{Address: address}
	if err := family.All().Discover(r, &f); err != nil {
		f.ReadError = err.Error()
	}
	return f
}

// adoptVFs puts each VF under its PF, and returns the functions that are left.
func adoptVFs(functions []*device.Function) []*device.Function {
	byAddress := make(map[string]*device.Function, len(functions))
	for _, f := range functions {
		byAddress[f.Address] = f
	}
	for _, pf := range functions {
		listed := pf.VFs
		pf.VFs = nil
		for _, link := range listed {
			vf := byAddress[link.Address]
			if vf == nil || vf == pf {
				continue
			}
			vf.Parent, vf.Index = pf, link.Index
			if vf.Class == "" {
				vf.Kind, vf.Class, vf.Vendor, vf.DeviceID = pf.Kind, pf.Class, pf.Vendor, pf.SRIOV.VFDeviceID
			}
			pf.VFs = append(pf.VFs, vf)
		}
	}
	var devices []*device.Function
	for _, f := range functions {
		// A VF that its PF does not list is just coming or going, and the next event brings it.
		if f.Parent == nil || byAddress[f.Parent.Address] == nil {
			f.Parent = nil
			devices = append(devices, f)
		}
	}
	cards := slices.DeleteFunc(slices.Clone(devices), func(f *device.Function) bool { return f.SRIOV == nil })
	return slices.DeleteFunc(devices, func(f *device.Function) bool {
		return slices.ContainsFunc(cards, func(pf *device.Function) bool { return isUnlinkedVF(f, pf) })
	})
}

// isUnlinkedVF reports whether a function has the identity and the address of one of a PF's VFs. Linux lists a VF before
// linking it to its PF, and removes the links before it stops the VF's driver. Taken for a card, it would shift the cards' indexes.
func isUnlinkedVF(f, pf *device.Function) bool {
	if f.SRIOV != nil || f.Vendor != pf.Vendor || f.DeviceID != pf.SRIOV.VFDeviceID {
		return false
	}
	for index := range pf.SRIOV.TotalVFs {
		if pf.PredictVF(index).Address == f.Address {
			return true
		}
	}
	return false
}

// readers is how many functions are read at once, and so how many stuck functions cost one wait.
const readers = 64

// readAll reads every function, unless ctx ends first.
func (s *Scanner) readAll(ctx context.Context, addresses []string) ([]*device.Function, error) {
	functions := make([]*device.Function, len(addresses))
	workqueue.ParallelizeUntil(ctx, readers, len(addresses), func(i int) {
		f, err := timelimit.Call(s.limit, addresses[i], func() (device.Function, error) { return Read(s.host, addresses[i]), nil })
		if err != nil {
			f = device.Function{Address: addresses[i], Kind: v1alpha1.KindOther, ReadError: "reading it in sysfs does not return"}
		}
		if last, ok := s.known[f.Address]; ok && f.ReadError != "" {
			last.ReadError = f.ReadError
			f = last
		}
		functions[i] = &f
	})
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	s.known = map[string]device.Function{}
	for _, f := range functions {
		s.known[f.Address] = *f
	}
	// A function with nothing to read was removed after it was listed.
	return slices.DeleteFunc(functions, func(f *device.Function) bool { return f.ReadError == "" && f.Vendor == "" }), nil
}
