// Package vfio is the family of functions that are handed to user space, for DPDK or a VM.
package vfio

import (
	"cmp"
	"context"
	"fmt"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/pci"
	"riser.io/riser/internal/host"
)

// ContainerNode is the file through which a process sets up the IOMMU for its groups.
const ContainerNode = "/dev/vfio/vfio"

// GroupNode returns the device file of an IOMMU group.
func GroupNode(group int32) string { return fmt.Sprintf("/dev/vfio/%d", group) }

// Family implements device.Family.
type Family struct{}

// Discover looks for the device files of a function that is bound to VFIO.
func (Family) Discover(r host.Reader, f *device.Function) error {
	f.GroupNode = f.OnVFIO() && f.IOMMUGroup != nil && r.Exists(GroupNode(*f.IOMMUGroup)) && r.Exists(ContainerNode)
	return nil
}

// Goals asks for VFIO on a unit and on the rest of its IOMMU group, without which the kernel
// does not let anyone use the group.
func (Family) Goals(f *device.Function, want device.Want) []device.Goal {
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
func (Family) Access(f *device.Function, assignment device.PoolAssignment, _ v1alpha1.HostStatus) (device.Access, error) {
	if !assignment.Mode.Passthrough() || !f.OnVFIO() {
		return device.Access{}, nil
	}
	if !f.GroupNode {
		return device.Access{}, fmt.Errorf("it is bound to %s, but its group has no node under /dev/vfio. "+
			"Check that the host's /dev is a devtmpfs, and that VFIO is not in no-IOMMU mode", f.Driver)
	}
	group := GroupNode(*f.IOMMUGroup)
	return device.Access{
		Nodes:       []string{ContainerNode, group},
		Info:        map[string]map[string]string{"vfio": {"mount": ContainerNode, "dev-mount": group}},
		Passthrough: true,
	}, nil
}

// Apply binds a function to vfio-pci, or a GPU to the variant of it that the kernel names.
func (Family) Apply(ctx context.Context, m host.Machine, step device.Step) error {
	if step.Action != device.ActionBindVFIO {
		return device.ErrNotMine
	}
	if err := m.LoadModule(ctx, device.DriverVFIO); err != nil {
		return fmt.Errorf("%w. Install the kernel's VFIO modules on the node", err)
	}
	// A kernel that has only iommufd lacks this module, and works without it.
	_ = m.LoadModule(ctx, "vfio_iommu_type1")
	driver := device.DriverVFIO
	if step.Function.Kind == v1alpha1.KindGPU {
		var err error
		if driver, err = loadVariant(ctx, m, step.Function.Address); err != nil {
			return err
		}
	}
	return pci.Bind(m, step.Function.Address, driver)
}
