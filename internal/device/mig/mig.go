// Package mig has the placement of MIG instances, which riser-nvml reports and the journal stores.
package mig

import (
	"fmt"
	"slices"
)

// Instance is a GPU instance in its place. The journal stores it.
type Instance struct {
	Profile string `json:"profile"`
	Start   int    `json:"start"`
	// Split is true unless one compute instance takes the whole GPU instance. Computes may then be none.
	Split    bool      `json:"split,omitempty"`
	Computes []Compute `json:"computes,omitempty"`
}

// Compute is a compute instance in its place. The journal stores it.
type Compute struct {
	// Profile is an NVML_COMPUTE_INSTANCE_PROFILE.
	Profile int `json:"profile"`
	Start   int `json:"start"`
	// Size is 0 where the driver tells no placement.
	Size int `json:"size"`
	// Slices is set only in a request, in place of the rest. It asks for so many compute slices, wherever they fit.
	Slices int `json:"slices,omitempty"`
}

// Equal reports whether two instances are alike.
func (i Instance) Equal(other Instance) bool {
	return i.Profile == other.Profile && i.Start == other.Start && i.Split == other.Split && slices.Equal(i.Computes, other.Computes)
}

// computeSlices has the number of compute slices of each NVML_COMPUTE_INSTANCE_PROFILE.
var computeSlices = map[int]int{0: 1, 1: 2, 2: 3, 3: 4, 4: 7, 5: 8, 6: 6, 7: 1, 8: 7}

// SliceProfiles returns the profile of each MIG device in the instance, such as 3g.40gb or 1c.3g.40gb.
func (i Instance) SliceProfiles() []string {
	if !i.Split {
		return []string{i.Profile}
	}
	var profiles []string
	for _, compute := range i.Computes {
		profiles = append(profiles, fmt.Sprintf("%dc.%s", computeSlices[compute.Profile], i.Profile))
	}
	return profiles
}
