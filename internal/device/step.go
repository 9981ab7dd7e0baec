package device

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"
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
	ActionSetOverride  Action = "SetDriverOverride"
	ActionSetMTU       Action = "SetMTU"
	ActionSetLink      Action = "SetLink"
	ActionSetMAC       Action = "SetMAC"
	ActionSwitchDriver Action = "SwitchDriver"
	ActionReboot       Action = "Reboot"
)

// Step is one change to a machine.
type Step struct {
	Action Action
	// Function is what is changed. A reboot has none.
	Function *Function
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

// Timeout is how long the step may take before it is reported as stuck. It is never given up on.
func (s Step) Timeout() time.Duration {
	timeout := cmp.Or(s.Spec.Timeout, SysfsTimeout)
	if count, _ := strconv.Atoi(s.Value); s.Action == ActionSetNumVFs {
		// Some drivers take most of a second for each VF.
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
	case ActionReboot:
		return "reboot so that " + s.Value + " takes effect"
	default:
		return fmt.Sprintf("set %s %s to %s", s.Spec.Title, device, tally(s.Value))
	}
}
