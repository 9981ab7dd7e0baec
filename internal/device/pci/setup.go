package pci

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"syscall"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/host"
)

// Goals asks for the number of VFs that the card's division has.
func (Family) Goals(_ *device.Function, want device.Want) []device.Goal {
	d := want.Division
	if d == nil || d.NumVFs == 0 {
		return nil
	}
	return []device.Goal{{Setting: device.SettingNumVFs, Value: strconv.Itoa(d.NumVFs), Policy: d.Policy, Named: d.Named}}
}

// Access tells a container the function's address.
func (Family) Access(f *device.Function, assignment device.PoolAssignment, _ v1alpha1.HostStatus) (device.Access, error) {
	if containerGPU := f.Kind == v1alpha1.KindGPU && assignment.Mode == v1alpha1.ModeContainer; containerGPU || f.IsSlice() {
		return device.Access{}, nil
	}
	return device.Access{Info: map[string]map[string]string{"generic": {"deviceID": f.Address}}}, nil
}

// Apply changes the number of VFs, a driver or its override.
func (Family) Apply(_ context.Context, m host.Machine, step device.Step) error {
	switch step.Action {
	case device.ActionSetNumVFs:
		if step.Function.Kind == v1alpha1.KindNIC {
			return device.ErrNotMine // A NIC's VFs need addresses too.
		}
		return SetNumVFs(m, step.Function.Address, step.Value)
	case device.ActionSetOverride:
		return setOverride(m, step.Function.Address, step.Value)
	case device.ActionUnbind:
		return release(m, step.Function.Address)
	case device.ActionBindDriver:
		if step.Restoring && step.Value == device.DriverDefault && step.Function.Driver != "" {
			return bindAnyHostDriver(m, step.Function.Address)
		}
		return bindHostDriver(m, step.Function.Address, step.Value)
	default:
		return device.ErrNotMine
	}
}

// SetNumVFs replaces a function's VFs by count new ones.
func SetNumVFs(m host.Machine, address, count string) error {
	a := attributes{r: m, address: address}
	// The kernel refuses to go from one number to another without passing through zero.
	if count != "0" && len(a.virtualFunctions()) > 0 {
		if err := writeNumVFs(m, address, "0"); err != nil {
			return err
		}
	}
	if err := writeNumVFs(m, address, count); err != nil {
		return err
	}
	if got := strconv.Itoa(len(a.virtualFunctions())); a.err == nil && got != count {
		return fmt.Errorf("the kernel accepted the write, but the card has %s VFs. %s", got, SeeKernelLog)
	}
	return a.err
}

func writeNumVFs(m host.Machine, address, count string) error {
	err := m.WriteAttribute(Path(address, "sriov_numvfs"), count)
	advice := SeeKernelLog
	switch {
	case err == nil:
		return nil
	case errors.Is(err, syscall.ENOENT):
		advice = "The card needs a driver that supports SR-IOV"
	case errors.Is(err, syscall.ENOMEM):
		advice = "Enable SR-IOV and above-4G decoding in the firmware, or boot with pci=realloc"
	}
	return fmt.Errorf("writing %s to sriov_numvfs: %w. %s", count, host.Cause(err), advice)
}
