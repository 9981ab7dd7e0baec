package device

import "riser.io/riser/api/v1alpha1"

// Families is what the planner asks of the packages that know PCI functions, NICs, GPUs and VFIO. Neither method does I/O.
type Families interface {
	// Goals says how f must be set up for its pools.
	Goals(f *Function, want Want) []Goal
	// Access says what a container needs in order to use f, or what is missing.
	Access(f *Function, assignment PoolAssignment, machine v1alpha1.HostStatus) (Access, error)
}

// Want is all that the pools ask of one function.
type Want struct {
	// Assignment is set for a unit.
	Assignment *PoolAssignment
	// Companion is set for a function that shares its IOMMU group with a VFIO unit, to that unit's assignment.
	Companion *PoolAssignment
	// Division is set for a card that is to be divided.
	Division *Division
	// VFs are the assignments of a card's VFs.
	VFs []PoolAssignment
	// DriverReady is true if the driver of a GPU's vendor is up.
	DriverReady bool
	// DriverIdle is true if the node has that driver, but VFIO has every GPU that it could start with.
	DriverIdle bool
	// Original holds the settings that Riser has changed, with the values that it found.
	Original map[Setting]string
}

// Found returns the value that a setting of f had before Riser changed anything.
func (w Want) Found(f *Function, setting Setting) (value string, known bool) {
	if value, ok := w.Original[setting]; ok {
		return value, true
	}
	return f.Current(setting)
}
