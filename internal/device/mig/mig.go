// Package mig has the placement of MIG instances, which riser-nvml reports and the journal stores.
package mig

import "slices"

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
}

// Equal reports whether two instances are alike.
func (i Instance) Equal(other Instance) bool {
	return i.Profile == other.Profile && i.Start == other.Start && i.Split == other.Split && slices.Equal(i.Computes, other.Computes)
}
