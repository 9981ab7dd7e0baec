//go:build cgo && linux

package main

import (
	"errors"
	"fmt"
	"slices"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"riser.io/riser/internal/device/mig"
)

// split leaves a GPU instance with compute instances of the wanted sizes. The driver places each in the first free
// place, where one can shut out a later one. So split tries the largest first, and then the smallest first.
func split(gi nvml.GpuInstance, profiles computeProfiles, existing []computeInstance, wanted []mig.Compute) error {
	var sizes, present []int
	for _, w := range wanted {
		if _, offered := profiles.ofSize(w.Slices); !offered {
			return fmt.Errorf("it has no compute instance of %dc", w.Slices)
		}
		sizes = append(sizes, w.Slices)
	}
	for _, ci := range existing {
		present = append(present, int(profiles[ci.Profile].SliceCount))
	}
	slices.Sort(sizes)
	if slices.Sort(present); slices.Equal(present, sizes) {
		return nil
	}
	slices.Reverse(sizes)
	err := remakeComputes(gi, profiles, sizes)
	if errors.Is(err, nvml.ERROR_INSUFFICIENT_RESOURCES) {
		slices.Reverse(sizes)
		err = remakeComputes(gi, profiles, sizes)
	}
	return err
}

// remakeComputes replaces a GPU instance's compute instances by ones of these sizes, made in this order.
func remakeComputes(gi nvml.GpuInstance, profiles computeProfiles, sizes []int) error {
	existing, _, err := computeInstances(gi)
	if err != nil {
		return err
	}
	if err := destroyComputes(existing); err != nil {
		return err
	}
	for _, size := range sizes {
		profile, _ := profiles.ofSize(size)
		if _, ret := gi.CreateComputeInstance(&profile); ret != nvml.SUCCESS {
			return fmt.Errorf("creating a compute instance of %dc: %w", size, ret)
		}
	}
	return nil
}

// ofSize returns the first profile with so many compute slices. A later one is a larger variant, of which fewer fit.
func (all computeProfiles) ofSize(size int) (profile nvml.ComputeInstanceProfileInfo, offered bool) {
	for kind := range nvml.COMPUTE_INSTANCE_PROFILE_COUNT {
		if int(all[kind].SliceCount) == size {
			return all[kind], true
		}
	}
	return profile, false
}
