package device

import (
	"regexp"
	"slices"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/host"
)

// Traits are the plain facts about a vendor. All but PCIID may be left out.
type Traits struct {
	// PCIID is the vendor's ID, as four lower-case hex digits.
	PCIID string
	// Settings divide the vendor's GPUs. Their names must differ from those of every other vendor's settings.
	Settings []SettingSpec
	// Fabric is the vendor's word for GPUs that share a setting of ScopeFabric.
	Fabric string
	// UnusableDrivers are kernel drivers that bind the vendor's GPUs, and are of no use to containers.
	UnusableDrivers []string
	// StallingDriver is the vendor's kernel driver, if that stops the work on all its GPUs when it lets go of one.
	StallingDriver string
	// CountsOutlastReset is true if a reset leaves a GPU's counts of errors as they were. Otherwise any count after one is a new fault.
	CountsOutlastReset bool
	// UsesHostPaths is true if a policy's hostPaths say where the driver's files are.
	UsesHostPaths bool
	// VFDriver is the vendor's driver, if any, that makes a GPU's VFs as it loads and takes no write to sriov_numvfs.
	VFDriver *VFDriver
	// Driver describes the driver that a policy asks Riser to install. A policy that asks for none is never passed.
	Driver func(*v1alpha1.Drivers) ManagedDriver
	// Features returns those that a policy which sets the vendor's driver asks of it. It is nil if the driver has no features.
	Features func(*v1alpha1.Drivers) Features
	// OnDemandObstacle says why a GPU cannot have slices of a profile made on demand, and the way out, or returns "".
	OnDemandObstacle func(f *Function, profile string) string
	// Mediated reports whether VMs get a GPU's slices as mediated devices.
	Mediated func(*GPU) bool
	// SharingObstacle says why a GPU cannot be shared with limits, and the way out, or returns "". Without it, none can be.
	SharingObstacle func(*Function, v1alpha1.DriverStatus) string

	Software Software
	// CompleteCapture adds to the functions of a capture what the driver's own files tell of them.
	CompleteCapture func(host.Reader, []*Function) []*Function
	// GPUsExposed says why pods can take the vendor's GPUs without asking for them, and how to stop that, or returns "".
	GPUsExposed func(host.Reader) string
}

// Software is how a vendor's own programs show on a node, which the agent needs in order to tell who holds a GPU.
type Software struct {
	// Daemons are the commands that come with the driver or watch its GPUs. They let a GPU be divided, or its driver be replaced.
	Daemons []string
	// Yielding are those of the Daemons that also let a GPU be unbound, because the session, as a Preparer, asks them to let go.
	Yielding []string
	// BearingResets are those of the Daemons that may keep a GPU open while it is reset.
	BearingResets []string
	// Helper is the command of the session's own child, which the session stops before a step that needs that.
	Helper string
	// DRADriver is the name of the vendor's own DRA driver.
	DRADriver string
	// Resources matches the names under which the vendor's device plugin, and those that stand in for it, offer GPUs.
	Resources *regexp.Regexp
	// Sockets returns the names that such a plugin may give its socket for a resource.
	Sockets func(resource string) []string

	// GPUDir has an entry for each GPU on the driver, named by its address. Aliases returns the IDs and device
	// files by which other plugins hand out such a GPU, and SliceIDPrefix starts their IDs for its slices.
	GPUDir        string
	Aliases       func(r host.Reader, address string) []string
	SliceIDPrefix string
	// The vendor's container runtime takes a list of GPUs from this variable, this directory of mounts, or this kind of CDI device.
	ListVariable, ListMountDir, ListCDIKind string
}

// VFDriver is a driver that decides the number of a GPU's VFs.
type VFDriver struct {
	// Module is the kernel's name for it, and Title the one for people.
	Module, Title string
	// Advice says how to get another number.
	Advice string
}

// ManagedDriver is what the planner must know of a driver that Riser installs.
type ManagedDriver struct {
	Version string
	// ForVMs is true if containers cannot use the GPUs under it. If the vendor has a VFDriver, this is it.
	ForVMs bool
}

// Vendors are all those that Riser knows.
type Vendors []Vendor

// Of returns the vendor of a GPU, or nil.
func (all Vendors) Of(f *Function) Vendor {
	for _, vendor := range all {
		if f.Vendor == vendor.Traits().PCIID && f.Kind == v1alpha1.KindGPU {
			return vendor
		}
	}
	return nil
}

// NameOf returns the name of a GPU's vendor, or "".
func (all Vendors) NameOf(f *Function) v1alpha1.Vendor {
	if vendor := all.Of(f); vendor != nil {
		return vendor.Name()
	}
	return ""
}

// Predict says what a GPU will be with some settings, as far as its driver tells.
func (all Vendors) Predict(f *Function, settings map[Setting]string) Prediction {
	switch vendor := all.Of(f); {
	case f.GPU == nil || vendor == nil:
		return Prediction{}
	case f.Has(settings):
		return Prediction{Divided: f.GPU.Divided}
	default:
		return vendor.Slices(f, settings)
	}
}

// Named returns the vendor with a name, or nil.
func (all Vendors) Named(name v1alpha1.Vendor) Vendor {
	if i := slices.IndexFunc(all, func(vendor Vendor) bool { return vendor.Name() == name }); i >= 0 {
		return all[i]
	}
	return nil
}

// TraitsOf returns the traits of a GPU's vendor. They are empty for any other function.
func (all Vendors) TraitsOf(f *Function) *Traits {
	if vendor := all.Of(f); vendor != nil {
		return vendor.Traits()
	}
	return &Traits{}
}

// Spec looks a setting up, among those of Linux and of the vendors.
func (all Vendors) Spec(setting Setting) SettingSpec {
	isIt := func(spec SettingSpec) bool { return spec.Name == setting }
	if i := slices.IndexFunc(linuxSettings, isIt); i >= 0 {
		return linuxSettings[i]
	}
	for _, vendor := range all {
		if i := slices.IndexFunc(vendor.Traits().Settings, isIt); i >= 0 {
			spec := vendor.Traits().Settings[i]
			spec.Vendor = vendor.Name()
			return spec
		}
	}
	return SettingSpec{Name: setting}
}

// Step returns the step that takes a function to a goal.
func (all Vendors) Step(f *Function, goal Goal) Step {
	step := Step{Function: f, Vendor: all.NameOf(f), Goal: goal, Spec: all.Spec(goal.Setting)}
	step.Action = step.Spec.Action
	if goal.Setting == SettingDriver {
		switch goal.Value {
		case "":
			step.Action = ActionUnbind
		case DriverVFIO:
			step.Action, step.Spec.Failure = ActionBindVFIO, v1alpha1.ReasonVFIOBindFailed
		}
	}
	return step
}
