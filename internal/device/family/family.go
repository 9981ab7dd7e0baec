// Package family registers the GPU vendors, and joins the device families: PCI functions, NICs, GPUs and VFIO.
package family

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/amd"
	"riser.io/riser/internal/device/gpu"
	"riser.io/riser/internal/device/nic"
	"riser.io/riser/internal/device/nvidia"
	"riser.io/riser/internal/device/pci"
	"riser.io/riser/internal/device/vfio"
	"riser.io/riser/internal/host"
)

// Vendors returns every maker whose GPUs can be given to containers.
func Vendors() device.Vendors {
	return device.Vendors{
		amd.Vendor{},
		nvidia.Vendor{},
	}
}

// Families implements device.Families. Each family passes over the functions that are not its business.
type Families struct{}

// All returns the families.
func All() Families { return Families{} }

// Discover adds to f, whose address is set, what can be read about it without a vendor's driver.
func (Families) Discover(r host.Reader, f *device.Function) error {
	if err := pci.Discover(r, f); err != nil {
		return err
	}
	f.NoIOMMU = vfio.HasMadeUpGroup(r, f)
	f.GroupNode = vfio.HasGroupNode(r, f)
	return nic.Discover(r, f)
}

// Goals implements device.Families.
func (Families) Goals(f *device.Function, want device.Want) []device.Goal {
	return slices.Concat(pci.Goals(want), nic.Goals(f, want), gpu.Goals(f, want), gpu.PowerGoals(f, want), gpu.SharingGoals(f, want), vfio.Goals(f, want))
}

// Access implements device.Families.
func (Families) Access(f *device.Function, assignment device.PoolAssignment, machine v1alpha1.HostStatus) (device.Access, error) {
	access, nicErr := nic.Access(f, assignment, machine)
	group, vfioErr := vfio.Access(f, assignment)
	if err := cmp.Or(nicErr, vfioErr); err != nil {
		return device.Access{}, err
	}
	if containerGPU := f.Kind == v1alpha1.KindGPU && assignment.Mode == v1alpha1.ModeContainer; !containerGPU && !f.IsSlice() {
		access.Info["generic"] = map[string]string{"deviceID": f.Address}
	}
	if f.KnownByDriver(assignment.Mode) {
		access.Merge(f.GPU.AccessUnder(assignment))
		access.Edits = gpu.WithFeatures(access.Edits, f, assignment.Features)
	}
	access.Merge(group)
	return access, nil
}

// Apply takes a step on a setting that Linux gives every function, and reads the machine back.
func (Families) Apply(ctx context.Context, m host.Machine, step device.Step) error {
	switch step.Action {
	case device.ActionSetNumVFs:
		if step.Function.Kind == v1alpha1.KindNIC {
			return nic.MakeVFs(ctx, m, step)
		}
		return pci.SetNumVFs(m, step.Function.Address, step.Value)
	case device.ActionSetAutoprobe:
		return pci.SetAutoprobe(m, step.Function.Address, step.Value)
	case device.ActionSetOverride:
		return pci.SetOverride(m, step.Function.Address, step.Value)
	case device.ActionUnbind:
		return pci.Release(m, step.Function.Address)
	case device.ActionBindDriver:
		defer nic.AwaitInterfaces(ctx, m, step.Function)
		return pci.BindHostDriver(m, step)
	case device.ActionRebind:
		return pci.Reprobe(m, step.Function.Address)
	case device.ActionBindVFIO:
		return vfio.Bind(ctx, m, step.Function)
	case device.ActionSetMTU, device.ActionSetLink, device.ActionSetMAC:
		return nic.SetInterface(m, step)
	default:
		return fmt.Errorf("no device family knows the step %s", step.Action)
	}
}
