// Package vfio is the family of functions that are handed to user space, for DPDK or a VM.
package vfio

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/pci"
	"riser.io/riser/internal/host"
)

// ContainerNode is the file through which a process sets up the IOMMU for its groups.
const ContainerNode = "/dev/vfio/vfio"

// NoIOMMUPrefix stands before the number in the name of a made-up group's device file.
const NoIOMMUPrefix = "noiommu-"

// GroupNode returns the device file of a function's IOMMU group.
func GroupNode(f *device.Function) string {
	if f.NoIOMMU {
		return fmt.Sprint("/dev/vfio/", NoIOMMUPrefix, *f.IOMMUGroup)
	}
	return fmt.Sprint("/dev/vfio/", *f.IOMMUGroup)
}

// HasMadeUpGroup reports whether a function has a group only because VFIO has taken it in no-IOMMU mode.
func HasMadeUpGroup(r host.Reader, f *device.Function) bool {
	// The driver's link goes before the group does, so a function without a driver may still have one.
	return f.IOMMUGroup != nil && !device.IsHostDriver(f.Driver) && host.Text(r, pci.Path(f.Address, "iommu_group/name")) == "vfio-noiommu"
}

// HasGroupNode reports whether a function is bound to VFIO and has its device files.
func HasGroupNode(r host.Reader, f *device.Function) bool {
	return f.OnVFIO() && f.IOMMUGroup != nil && r.Exists(GroupNode(f)) && r.Exists(ContainerNode)
}

// Goals asks for VFIO on a unit and on the rest of its IOMMU group, without which the kernel
// does not let anyone use the group.
func Goals(f *device.Function, want device.Want) []device.Goal {
	assignment := cmp.Or(want.Assignment, want.Companion)
	if assignment == nil || !assignment.Mode.Passthrough() || f.IsSlice() {
		return nil
	}
	driver := device.DriverVFIO
	if f.OnVFIO() {
		driver = f.Driver
	}
	return []device.Goal{{Setting: device.SettingDriver, Value: driver, Policy: assignment.Policy}}
}

// Access gives a container the unit's group, and no other.
func Access(f *device.Function, assignment device.PoolAssignment) (device.Access, error) {
	if !assignment.Mode.Passthrough() || !f.OnVFIO() {
		return device.Access{}, nil
	}
	if f.NoIOMMU && !assignment.UnsafeNoIOMMU {
		return device.Access{}, errors.New("it has no IOMMU, and VFIO has taken it in no-IOMMU mode. Bring the IOMMU back, or set unsafeNoIOMMU: true in the pool")
	}
	if !f.GroupNode {
		return device.Access{}, fmt.Errorf("it is bound to %s, but its group has no node under /dev/vfio. "+
			"Check that the host's /dev is a devtmpfs", f.Driver)
	}
	group := GroupNode(f)
	return device.Access{
		Nodes:       []string{ContainerNode, group},
		Info:        map[string]map[string]string{"vfio": {"mount": ContainerNode, "dev-mount": group}},
		Passthrough: true,
	}, nil
}

// Bind binds a function to vfio-pci, or a GPU to the variant of it that the kernel names.
func Bind(ctx context.Context, m host.Machine, f *device.Function) error {
	if err := m.LoadModule(ctx, device.DriverVFIO); err != nil {
		return fmt.Errorf("%w. Install the kernel's VFIO modules on the node", err)
	}
	// A kernel that has only iommufd lacks this module, and works without it.
	_ = m.LoadModule(ctx, "vfio_iommu_type1")
	driver := device.DriverVFIO
	if f.Kind == v1alpha1.KindGPU {
		var err error
		if driver, err = loadVariant(ctx, m, f.Address); err != nil {
			return err
		}
	}
	return pci.Bind(m, f.Address, driver)
}
