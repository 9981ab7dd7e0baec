// Package inventory discovers a machine's devices, and which of them the host itself depends on.
package inventory

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/amd"
	"riser.io/riser/internal/device/cri"
	"riser.io/riser/internal/device/family"
	"riser.io/riser/internal/device/nic"
	"riser.io/riser/internal/device/pci"
	"riser.io/riser/internal/device/vfio"
	"riser.io/riser/internal/host"
	"riser.io/riser/internal/timelimit"
)

// DefaultPatience is far longer than reading one function takes, unless its driver is stuck.
const DefaultPatience = 3 * time.Second

// Scanner reads one machine, again and again. It is not safe for concurrent use.
type Scanner struct {
	host     host.Reader
	vendors  device.Vendors
	patience time.Duration
	// limited is for the reads that do not run in a goroutine of their own.
	limited host.Reader
	// hostStatus is the last answer under hostLimit, if there has been one.
	hostStatus *v1alpha1.HostStatus
	hostLimit  *timelimit.Limit
	products   productNames
	// addressBits reads the processor once, which is slow on a machine with hundreds of cores.
	addressBits func() int32
	// known holds each function as it was last read, to stand in while it does not answer.
	known map[string]device.Function
	// stuck holds the reads that were given up on and have not returned, so that none is repeated.
	stuck map[string]<-chan device.Function
	// network is the last answer of netlink, and lateNetwork a question that it has not answered.
	network     network
	lateNetwork <-chan network

	surveyors map[v1alpha1.Vendor]*surveyor
}

// NewScanner returns a scanner that gives up on a function after patience. A vendor's driver
// calls changed when another scan is due.
func NewScanner(r host.Reader, vendors device.Vendors, patience time.Duration, changed func()) *Scanner {
	s := &Scanner{host: r, vendors: vendors, patience: patience, products: productNames{}, surveyors: map[v1alpha1.Vendor]*surveyor{}}
	s.limited, s.hostLimit = host.LimitReader(r, patience), timelimit.New(surveyPatience*patience)
	s.addressBits = sync.OnceValue(func() int32 { return readAddressBits(r) })
	s.network.err = errors.New("netlink does not answer")
	machine, _ := r.(host.Machine)
	for _, vendor := range vendors {
		s.surveyors[vendor.Name()] = &surveyor{Session: vendor.Open(device.Site{Reader: r, Machine: machine, Changed: changed})}
	}
	return s
}

// Discover reads a machine once, and changes nothing on it.
func Discover(ctx context.Context, r host.Reader, vendors device.Vendors) (*device.Inventory, error) {
	s := NewScanner(r, vendors, DefaultPatience, func() {})
	inv, err := s.Scan(ctx, Config{})
	return inv, errors.Join(err, s.Close())
}

// Scan returns the machine's devices. One that cannot be read, or does not answer, has its Fault set.
// An inventory that comes with an error tells the devices' health, but is not one to change anything by.
func (s *Scanner) Scan(ctx context.Context, config Config) (*device.Inventory, error) {
	inv, err := s.scan(ctx, config)
	for _, surveyor := range s.surveyors {
		if err == nil && surveyor.last.Outdated {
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
	functions := s.readAll(ctx, slices.DeleteFunc(addresses, func(name string) bool { return !device.IsAddress(name) }))
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if _, live := s.host.(host.Machine); !live {
		functions = amd.CompleteCapture(s.host, functions)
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
	return inv, s.survey(ctx, inv, config)
}

// latestHost falls back on the last answer while one of the host's files cannot be read, as on a disk that hangs.
func (s *Scanner) latestHost(functions []*device.Function) (v1alpha1.HostStatus, error) {
	status, err := timelimit.Call(s.hostLimit, "host", func() (v1alpha1.HostStatus, error) { return s.readHost(functions), nil })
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
	if !slices.ContainsFunc(functions, func(f *device.Function) bool { return f.IOMMUGroup != nil }) {
		status.IOMMU = vfio.DiagnoseIOMMU(s.host)
	}
	// A machine can have the files of a runtime that it does not use, so all must agree.
	if runtimes := cri.CheckCDI(s.host); !slices.ContainsFunc(runtimes, func(r cri.CDISupport) bool { return r.State != cri.Off }) {
		status.CDIDisabled = runtimes[0].Message
	} else {
		status.CDIUnset = cri.CDIUnset(s.host)
	}
	if slices.ContainsFunc(functions, func(f *device.Function) bool {
		return f.Kind == v1alpha1.KindGPU && f.Vendor == device.NormalVendor("nvidia")
	}) {
		status.GPUsExposed = cri.GPUsExposed(s.host)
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
	return devices
}
