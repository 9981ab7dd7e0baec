package device

import (
	"context"
	"errors"
	"fmt"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/host"
)

// Family is what Riser knows about one aspect or make of device. Every family sees every
// function, and passes over those that are not its business.
type Family interface {
	// Discover adds to f, whose address is set, what the family can read about it.
	Discover(r host.Reader, f *Function) error
	// Goals says how f must be set up for its pools, and does no I/O.
	Goals(f *Function, want Want) []Goal
	// Access says what a container needs from this family to use f, or what is missing, and does no I/O.
	Access(f *Function, assignment PoolAssignment, machine v1alpha1.HostStatus) (Access, error)
	// Apply takes a step and reads the machine back. For another family's step it returns ErrNotMine.
	Apply(ctx context.Context, m host.Machine, step Step) error
}

// ErrNotMine is a family's answer to a step that it does not know.
var ErrNotMine = errors.New("no device family knows this step")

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

// Families is a Family that asks each of its members in turn.
type Families []Family

// Discover implements Family.
func (all Families) Discover(r host.Reader, f *Function) error {
	for _, family := range all {
		if err := family.Discover(r, f); err != nil {
			return err
		}
	}
	return nil
}

// Goals implements Family.
func (all Families) Goals(f *Function, want Want) []Goal {
	var goals []Goal
	for _, family := range all {
		goals = append(goals, family.Goals(f, want)...)
	}
	return goals
}

// Access implements Family.
func (all Families) Access(f *Function, assignment PoolAssignment, machine v1alpha1.HostStatus) (Access, error) {
	var access Access
	for _, family := range all {
		more, err := family.Access(f, assignment, machine)
		if err != nil {
			return Access{}, err
		}
		access.merge(more)
	}
	return access, nil
}

// Apply implements Family.
func (all Families) Apply(ctx context.Context, m host.Machine, step Step) error {
	for _, family := range all {
		if err := family.Apply(ctx, m, step); !errors.Is(err, ErrNotMine) {
			return err
		}
	}
	return fmt.Errorf("%s: %w", step.Action, ErrNotMine)
}
