package device

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"riser.io/riser/api/v1alpha1"
)

// ErrStillDivided is part of the error of a Slicer that has undone a GPU's last slice, but cannot make that GPU whole.
var ErrStillDivided = errors.New("the GPU is not whole again")

// Slicer is a Session that makes slices on demand. Its observations leave those slices out of a GPU's
// Slices and Settings, so to the planner such a GPU is one unit, and each claim on a slice is a holder of it.
type Slicer interface {
	// Slice undoes each slice that it has made on a GPU and that is not in keep, and then makes those in create,
	// which must also be in keep. It touches no other slice, and another call goes on from wherever this one stopped.
	Slice(ctx context.Context, gpuID string, keep, create []Place) error
}

// Place is where a slice lies in its GPU's row of memory blocks. Its JSON is a stored format.
type Place struct {
	Profile string `json:"profile"`
	Start   int    `json:"start"`
	Size    int    `json:"size"`
}

func (p Place) String() string { return fmt.Sprintf("%s at %d", p.Profile, p.Start) }

// Overlaps reports whether two slices of one GPU would share a block.
func (p Place) Overlaps(other Place) bool {
	return p.Start < other.Start+other.Size && other.Start < p.Start+p.Size
}

// ID names the slice before it exists. As with a replica, the part before the two colons is the ID of the GPU.
func (p Place) ID(gpuID string) string { return fmt.Sprintf("%s::%s@%d", gpuID, p.Profile, p.Start) }

// Placement is a slice that a GPU could have.
type Placement struct {
	Place
	MemoryMiB int32
	// Uses is what the slice takes of its GPU's Room.
	Uses map[string]int
}

// OnDemand is how a GPU can be sliced for claims, and how it is.
type OnDemand struct {
	// Room is how much the GPU has of each thing that slices use up, less what other people's slices take. The keys are DNS labels.
	Room map[string]int
	// Placements are those that fit in Room, in the order in which they are best taken.
	Placements []Placement
	// Made are the slices that exist for claims.
	Made map[Place]*GPU
	// Unfinished is true if the Slicer has work left on the GPU even if Made is as it should be.
	Unfinished bool
	// DividedByOthers is true while the GPU cannot be had whole, because someone else has divided it.
	DividedByOthers bool
}

// Only returns the same with the placements of one profile, which may be v1alpha1.AnyProfile.
func (o OnDemand) Only(profile string) *OnDemand {
	o.Placements = slices.DeleteFunc(slices.Clone(o.Placements), func(p Placement) bool {
		return profile != v1alpha1.AnyProfile && p.Profile != profile
	})
	return &o
}

// OffersSlice reports whether an ID is that of a slice which the assignment offers on demand on a GPU.
func (to PoolAssignment) OffersSlice(gpuID, id string) bool {
	place, onGPU := strings.CutPrefix(id, gpuID+"::")
	profile, _, placed := strings.Cut(place, "@")
	return onGPU && placed && slices.Contains([]string{v1alpha1.AnyProfile, profile}, to.OnDemand)
}

// SliceAt returns the unit for one of the placements of a GPU that is sliced on demand. It has its Access once it is made.
func (u Unit) SliceAt(p Placement) Unit {
	slice := u
	// CDI allows neither the plus of a profile nor the at sign of an ID.
	slice.ID, slice.Device = p.ID(u.ID), fmt.Sprintf("%s-%s-%d", u.ID, strings.ReplaceAll(p.Profile, "+", "."), p.Start)
	slice.Hardware.Profile, slice.Hardware.MemoryMiB, slice.OnDemand = p.Profile, p.MemoryMiB, nil
	slice.Access.Edits, slice.Access.Common = nil, nil
	if made := u.OnDemand.Made[p.Place]; made != nil {
		slice.Access.Edits, slice.Access.Common = made.Access.Edits, made.Access.Common
	}
	return slice
}

// WithMadeSlices returns some units, followed by the slices that exist on them for claims.
func WithMadeSlices(units []Unit) []Unit {
	all := slices.Clip(units)
	for _, u := range units {
		if u.OnDemand == nil {
			continue
		}
		for _, p := range u.OnDemand.Placements {
			if u.OnDemand.Made[p.Place] != nil {
				all = append(all, u.SliceAt(p))
			}
		}
	}
	return all
}
