package device

import (
	"strconv"
	"time"

	"riser.io/riser/api/v1alpha1"
)

// Setting is one thing about a function that Riser may change, and later put back. Its values
// are text, as they are in sysfs.
type Setting string

// The settings that Linux gives every function. A vendor declares its own in Traits.
const (
	SettingDriver   Setting = "driver"
	SettingOverride Setting = "driverOverride"
	SettingNumVFs   Setting = "numVFs"
	SettingMTU      Setting = "mtu"
	SettingLink     Setting = "link"
	// SettingAutoprobe is a card's sriov_drivers_autoprobe.
	SettingAutoprobe Setting = "autoprobe"
	// SettingMAC is an address that was set on an interface. No pool has a goal for it, but a rebind loses it.
	SettingMAC Setting = "mac"
	// SettingNodeGUID says whether a VF's RDMA device has the node GUID that its card gives it.
	SettingNodeGUID Setting = "nodeGUID"
)

// Values of settings.
const (
	// DriverVFIO is the driver that hands a function to user space.
	DriverVFIO = "vfio-pci"
	// DriverDefault stands for whichever driver the kernel picks.
	DriverDefault = "(default)"

	LinkUp   = "up"
	LinkDown = "down"

	AutoprobeOff = "0"
	AutoprobeOn  = "1"

	GUIDZero     = "zero"
	GUIDFromCard = "fromCard"
)

// SettingSpec is a row of the table from which the planner and the agent know how to treat a setting.
type SettingSpec struct {
	Name Setting
	// Action is what a plan calls a step on the setting.
	Action Action
	// Title stands before a device's name in a message, as in "the MTU of".
	Title string
	Order Order
	Scope Scope
	// Timeout is how long a step may take before it is reported as stuck.
	Timeout time.Duration
	// Failure is the reason that a failed step is reported with.
	Failure v1alpha1.Reason

	// Repairs is true if a step only makes up for an omission. It waits for no holder, and Restore does not undo it.
	Repairs bool
	// Live is true if the vendor's driver would take a new value while jobs run. A step still waits for the holders, but is not worth an eviction.
	Live bool
	// OutlastsDriver is true if the value stays while the GPU is off its driver.
	OutlastsDriver bool
	// ForVMs is true if the slices that the setting makes are for virtual machines.
	ForVMs bool
	// Placed is true if those slices have places on the GPU, which Restore gives back too.
	Placed bool

	// Vendor is the one whose session takes the steps. Vendors.Spec fills it in.
	Vendor v1alpha1.Vendor
}

// Scope says what a change of a setting reaches.
type Scope int

// The scopes.
const (
	// ScopeFunction leaves the function's VFs or slices in place.
	ScopeFunction Scope = iota
	// ScopeCard makes the function's VFs or slices anew.
	ScopeCard
	// ScopeFabric does that to every GPU of the function's fabric, and resets their other settings.
	ScopeFabric
)

// Order places a step among those on one function. A function needs its host driver for anything else
// to be set, and a card's link and MTU must be up to what its VFs get for as long as they have it.
type Order int

// The orders, from first to last.
const (
	OrderHostDriver Order = iota
	OrderBeforeDividing
	OrderDividing
	OrderAfterDividing
	OrderOtherDriver
	OrderOverride
)

// The timeouts of steps.
const (
	SysfsTimeout = 20 * time.Second
	// ResetTimeout is for a step that can reset GPUs.
	ResetTimeout = 3 * time.Minute
	// CheckTimeout is for the check of one GPU, with all of its slices.
	CheckTimeout = 2 * time.Minute
)

var linuxSettings = []SettingSpec{
	{Name: SettingDriver, Action: ActionBindDriver, Order: OrderHostDriver},
	{Name: SettingOverride, Action: ActionSetOverride, Title: "the driver override of", Order: OrderOverride},
	{
		Name: SettingNumVFs, Action: ActionSetNumVFs, Title: "the number of VFs on", Order: OrderDividing, Scope: ScopeCard,
		Failure: v1alpha1.ReasonVFCreationFailed,
	},
	{Name: SettingMTU, Action: ActionSetMTU, Title: "the MTU of", Order: OrderBeforeDividing},
	{Name: SettingAutoprobe, Action: ActionSetAutoprobe, Title: "sriov_drivers_autoprobe of", Order: OrderBeforeDividing},
	{Name: SettingLink, Action: ActionSetLink, Title: "the link of", Order: OrderBeforeDividing},
	{Name: SettingNodeGUID, Action: ActionRebind, Order: OrderHostDriver, Repairs: true},
	{Name: SettingPowerLimit, Action: ActionSetPowerLimit, Title: "the power limit of", Order: OrderAfterDividing, Timeout: ResetTimeout, Live: true},
	// Some drivers take an address only while the link is down.
	{Name: SettingMAC, Action: ActionSetMAC, Title: "the MAC address of", Order: OrderHostDriver},
}

// Divides reports whether the setting decides which VFs or slices a function has.
func (s SettingSpec) Divides() bool { return s.Scope != ScopeFunction }

// DividesGPU reports whether the setting is one by which a vendor slices a GPU.
func (s SettingSpec) DividesGPU() bool { return s.Divides() && s.Vendor != "" }

// NeedsGPUDriver reports whether only a vendor's driver can read and write the setting.
func (s SettingSpec) NeedsGPUDriver() bool { return s.DividesGPU() || s.Live }

// Current returns a setting's value, and whether it is known.
func (f *Function) Current(setting Setting) (value string, known bool) {
	switch setting {
	case SettingDriver:
		return f.Driver, !f.Predicted
	case SettingOverride:
		return f.Override, !f.Predicted
	case SettingNumVFs:
		return strconv.Itoa(f.NumVFs()), f.SRIOV != nil
	case SettingAutoprobe:
		if f.SRIOV != nil && f.SRIOV.NoAutoprobe {
			return AutoprobeOff, true
		}
		return AutoprobeOn, f.SRIOV != nil
	case SettingMTU:
		return strconv.Itoa(f.Net.MTU), f.Net.MTU != 0
	case SettingMAC:
		return f.Net.MAC, len(f.Net.Interfaces) > 0
	case SettingNodeGUID:
		if f.Net.ZeroNodeGUID {
			return GUIDZero, true
		}
		return GUIDFromCard, f.Net.RDMA != nil
	case SettingPowerLimit:
		return f.powerLimit()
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

// Knows reports whether the function shows a value for a setting.
func (f *Function) Knows(setting Setting) bool {
	_, known := f.Current(setting)
	return known
}

// Has reports whether the function's settings are these.
func (f *Function) Has(settings map[Setting]string) bool {
	for setting, value := range settings {
		if current, _ := f.Current(setting); current != value {
			return false
		}
	}
	return true
}
