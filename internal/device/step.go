package device

import (
	"fmt"
	"strconv"
	"strings"
)

// Setting is one thing about a function that Riser may change, and later put back. Its values
// are text, as they are in sysfs.
type Setting string

// The settings.
const (
	SettingDriver   Setting = "driver"
	SettingOverride Setting = "driverOverride"
	SettingNumVFs   Setting = "numVFs"
	SettingMTU      Setting = "mtu"
	SettingLink     Setting = "link"
	// SettingMAC is an address that was set on an interface. No pool has a goal for it, but a rebind loses it.
	SettingMAC Setting = "mac"

	SettingMIG     Setting = "mig"
	SettingVGPU    Setting = "vgpu"
	SettingCompute Setting = "computePartition"
	SettingMemory  Setting = "memoryPartition"

	// SettingDriverConfig is the digest of the configuration of a vendor's driver that the node
	// allows. It is a setting of the function that DriverFunction returns.
	SettingDriverConfig Setting = "driverConfig"
)

// Divides reports whether the setting decides which parts a function has.
func (s Setting) Divides() bool { return s == SettingNumVFs || s.OfGPU() }

// OfGPU reports whether the setting is one by which a vendor divides a GPU.
func (s Setting) OfGPU() bool {
	return s == SettingMIG || s == SettingVGPU || s == SettingCompute || s == SettingMemory
}

// Values of settings.
const (
	// DriverVFIO is the driver that hands a function to user space.
	DriverVFIO = "vfio-pci"
	// DriverGIM is AMD's driver for hosts of VMs, which makes a GPU's VFs as it loads.
	DriverGIM = "gim"
	// DriverDefault stands for whichever driver the kernel picks.
	DriverDefault = "(default)"

	LinkUp   = "up"
	LinkDown = "down"
)

// Current returns a setting's value, and whether it is known.
func (f *Function) Current(setting Setting) (value string, known bool) {
	switch setting {
	case SettingDriver:
		return f.Driver, !f.Predicted
	case SettingOverride:
		return f.Override, !f.Predicted
	case SettingNumVFs:
		return strconv.Itoa(f.NumVFs()), f.SRIOV != nil
	case SettingMTU:
		return strconv.Itoa(f.Net.MTU), f.Net.MTU != 0
	case SettingMAC:
		return f.Net.MAC, len(f.Net.Interfaces) > 0
	case SettingLink:
		if f.Net.LinkUp != nil && *f.Net.LinkUp {
			return LinkUp, true
		}
		return LinkDown, f.Net.LinkUp != nil
	default:
		if f.GPU != nil {
			value, known = f.GPU.Settings[string(setting)]
		}
		return value, known
	}
}

// Goal is a value that a setting should have.
type Goal struct {
	Setting Setting
	Value   string
	// Policy is the one that wants it.
	Policy string
	// Named is true if that policy names the function, which allows a change to a card that the host uses.
	Named bool
}

// Action is a kind of step.
type Action string

// The actions.
const (
	ActionSetNumVFs   Action = "SetNumVFs"
	ActionBindVFIO    Action = "BindVFIO"
	ActionBindDriver  Action = "BindDriver"
	ActionUnbind      Action = "Unbind"
	ActionSetOverride Action = "SetDriverOverride"
	ActionSetMTU      Action = "SetMTU"
	ActionSetLink     Action = "SetLink"
	ActionSetMAC      Action = "SetMAC"
	ActionReboot      Action = "Reboot"

	ActionSetMIG       Action = "SetMIG"
	ActionSetVGPUs     Action = "SetVGPUs"
	ActionSetCompute   Action = "SetComputePartition"
	ActionSetMemory    Action = "SetMemoryPartition"
	ActionSwitchDriver Action = "SwitchDriver"
)

// Action returns the kind of step that reaches the goal.
func (g Goal) Action() Action {
	switch {
	case g.Setting != SettingDriver:
		return actions[g.Setting]
	case g.Value == "":
		return ActionUnbind
	case g.Value == DriverVFIO:
		return ActionBindVFIO
	default:
		return ActionBindDriver
	}
}

var actions = map[Setting]Action{
	SettingOverride: ActionSetOverride, SettingNumVFs: ActionSetNumVFs, SettingMTU: ActionSetMTU, SettingLink: ActionSetLink,
	SettingMIG: ActionSetMIG, SettingVGPU: ActionSetVGPUs, SettingCompute: ActionSetCompute, SettingMemory: ActionSetMemory,
	SettingMAC: ActionSetMAC, SettingDriverConfig: ActionSwitchDriver,
}

// Step is one change to a machine.
type Step struct {
	Action Action
	// Function is what is changed. A reboot has none.
	Function *Function
	Goal
	// Restoring is true if the step puts back what Riser found.
	Restoring bool
	// Parts is what such a step gives the VFs or slices that it makes, if that is on record.
	Parts *Parts
	// Version is that of the driver which the step installs or removes, if that is known.
	Version string

	// Affects are the functions that must have no holder while the step runs.
	Affects []*Function
	// Cuts are the functions that the host must not be using.
	Cuts []*Function
	// Disruptive is true if the step needs a rollout slot.
	Disruptive bool
}

// Device names what the step changes.
func (s Step) Device() string {
	if s.Function == nil {
		return ""
	}
	return s.Function.String()
}

// Key is the same for steps that do the same thing.
func (s Step) Key() string {
	if s.Function == nil {
		return string(s.Action)
	}
	return string(s.Function.Ref()) + " " + string(s.Setting) + "=" + s.Value
}

// String says what the step does, as a phrase that can follow "to".
func (s Step) String() string { return s.phrase(s.Device()) }

var gpuSettings = map[Setting]string{
	SettingMIG: "the MIG layout", SettingVGPU: "the vGPUs", SettingCompute: "the compute partition", SettingMemory: "the memory partition",
}

func (s Step) phrase(device string) string {
	switch s.Action {
	case ActionSetNumVFs:
		return fmt.Sprintf("set the number of VFs on %s to %s", device, s.Value)
	case ActionBindVFIO, ActionBindDriver:
		if s.Value == DriverDefault {
			return fmt.Sprintf("bind %s to its default driver", device)
		}
		return fmt.Sprintf("bind %s to %s", device, s.Value)
	case ActionUnbind:
		return fmt.Sprintf("unbind %s", device)
	case ActionSetOverride:
		return fmt.Sprintf("set the driver override of %s to %q", device, s.Value)
	case ActionSetMTU:
		return fmt.Sprintf("set the MTU of %s to %s", device, s.Value)
	case ActionSetLink:
		return fmt.Sprintf("set the link of %s %s", device, s.Value)
	case ActionSetMAC:
		return fmt.Sprintf("set the MAC address of %s to %s", device, s.Value)
	case ActionSetMIG, ActionSetVGPUs, ActionSetCompute, ActionSetMemory:
		return fmt.Sprintf("set %s of %s to %s", gpuSettings[s.Setting], device, tally(s.Value))
	case ActionSwitchDriver:
		driver := strings.TrimSpace(device + " driver " + s.Version)
		if s.Value == "" {
			return fmt.Sprintf("remove the %s that Riser installed", driver)
		}
		return fmt.Sprintf("install the %s of policy %s", driver, s.Policy)
	default:
		return "reboot so that " + s.Value + " takes effect"
	}
}
