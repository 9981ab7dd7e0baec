package device

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"

	"riser.io/riser/api/v1alpha1"
)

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

// The actions that every machine has. A vendor declares more with its settings.
const (
	ActionSetNumVFs    Action = "SetNumVFs"
	ActionBindVFIO     Action = "BindVFIO"
	ActionBindDriver   Action = "BindDriver"
	ActionUnbind       Action = "Unbind"
	ActionRebind       Action = "Rebind"
	ActionSetOverride  Action = "SetDriverOverride"
	ActionSetAutoprobe Action = "SetAutoprobe"
	ActionSetMTU       Action = "SetMTU"
	ActionSetLink      Action = "SetLink"
	ActionSetMAC       Action = "SetMAC"
	ActionSwitchDriver Action = "SwitchDriver"
	ActionReboot       Action = "Reboot"
)

// Step is one change to a machine.
type Step struct {
	Action Action
	// Function is what is changed. A step on a driver has none, nor has a reboot.
	Function *Function
	// Vendor is that of the GPU or of the driver, if the step is on either.
	Vendor v1alpha1.Vendor
	Goal
	// Spec describes the goal's setting.
	Spec SettingSpec
	// Restoring is true if the step puts back what Riser found.
	Restoring bool
	// Parts is what such a step gives the VFs or slices that it makes, if that is on record.
	Parts *Parts
	// Version is that of the driver which the step installs or removes, if that is known.
	Version string

	// Affects are the functions that must have no holder while the step runs.
	Affects []*Function
	// TakesFromHost are the functions that the host must not be using.
	TakesFromHost []*Function
	// Disruptive is true if the step needs a rollout slot.
	Disruptive bool
}

// DriverStep returns the step that makes a node ready for a configuration of a vendor's driver, or for none.
func DriverStep(vendor v1alpha1.Vendor, config, version, policy string) Step {
	return Step{
		Action: ActionSwitchDriver, Vendor: vendor, Version: version, Goal: Goal{Value: config, Policy: policy},
		Spec: SettingSpec{Timeout: ResetTimeout, Failure: v1alpha1.ReasonDriverFailed},
	}
}

// RebootStep returns the step that reboots a node so that a kernel argument takes effect.
func RebootStep(argument string) Step {
	return Step{Action: ActionReboot, Goal: Goal{Value: argument}, Spec: SettingSpec{Failure: v1alpha1.ReasonRebootFailed}, Disruptive: true}
}

// Device names what the step changes.
func (s Step) Device() string {
	if s.Function == nil {
		return string(s.Vendor)
	}
	return s.Function.String()
}

// Ref is Device for maps.
func (s Step) Ref() Ref {
	if s.Function == nil {
		return Ref(s.Vendor)
	}
	return s.Function.Ref()
}

// Key is the same for steps that do the same thing.
func (s Step) Key() string { return string(s.Ref()) + " " + string(s.Setting) + "=" + s.Value }

// OnDriver reports whether the step is on a vendor's driver.
func (s Step) OnDriver() bool { return s.Action == ActionSwitchDriver }

// RestoresNonHostDriver reports whether the step takes a function off its host driver, because it was found so.
func (s Step) RestoresNonHostDriver() bool {
	return s.Restoring && s.Setting == SettingDriver && !IsHostDriver(s.Value)
}

// Timeout is how long the step may take before it is reported as stuck. It is never given up on.
func (s Step) Timeout() time.Duration {
	timeout := cmp.Or(s.Spec.Timeout, SysfsTimeout)
	if count, _ := strconv.Atoi(s.Value); s.Action == ActionSetNumVFs {
		// Some drivers take most of a second for each VF. One with an RDMA device is then unbound and bound again.
		if s.Function.Net.RDMA != nil {
			count *= 3
		}
		timeout += time.Duration(count+len(s.Function.VFs)) * time.Second
	}
	return timeout
}

// Order places the step among those on its function.
func (s Step) Order() Order {
	current, _ := s.Function.Current(s.Setting)
	from, _ := strconv.Atoi(current)
	to, _ := strconv.Atoi(s.Value)
	switch {
	case s.Setting == SettingDriver && !IsHostDriver(s.Value):
		return OrderOtherDriver
	case s.Setting == SettingComputeMode && s.Value != ComputeModeDefault: // Only a whole GPU can have another mode.
		return OrderAfterDividing
	case s.Setting == SettingMTU && to < from, s.Setting == SettingLink && s.Value == LinkDown:
		return OrderAfterDividing
	default:
		return s.Spec.Order
	}
}

// String says what the step does, as a phrase that can follow "to".
func (s Step) String() string { return s.phrase(s.Device()) }

func (s Step) phrase(device string) string {
	switch s.Action {
	case ActionBindVFIO, ActionBindDriver:
		if s.Value == DriverDefault {
			return fmt.Sprintf("bind %s to its default driver", device)
		}
		return fmt.Sprintf("bind %s to %s", device, s.Value)
	case ActionUnbind:
		return fmt.Sprintf("unbind %s", device)
	case ActionRebind:
		return fmt.Sprintf("rebind %s so that its RDMA device gets a node GUID", device)
	case ActionSetOverride:
		return fmt.Sprintf("set %s %s to %q", s.Spec.Title, device, s.Value)
	case ActionSetLink:
		return fmt.Sprintf("set %s %s %s", s.Spec.Title, device, s.Value)
	case ActionSwitchDriver:
		driver := strings.TrimSpace(device + " driver " + s.Version)
		if s.Value == "" {
			return fmt.Sprintf("remove the %s that Riser installed", driver)
		}
		return fmt.Sprintf("install the %s of policy %s", driver, s.Policy)
	case ActionReset:
		if others := len(s.WholeGPUs()) - 1; others > 0 {
			return fmt.Sprintf("reset %s and the %d other GPUs that are reset with it", device, others)
		}
		return "reset " + device
	case ActionCheck:
		return "check " + device
	case ActionReboot:
		if IsAddress(s.Value) {
			return "reboot to repair " + s.Value
		}
		return "reboot so that " + s.Value + " takes effect"
	default:
		return fmt.Sprintf("set %s %s to %s", s.Spec.Title, device, tally(s.Value))
	}
}
