//go:build cgo && linux

package main

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"riser.io/riser/internal/device/mig"
)

// computeProfiles are those of one GPU instance, by their NVML_COMPUTE_INSTANCE_PROFILE.
type computeProfiles map[int]nvml.ComputeInstanceProfileInfo

// whole returns the profile that takes all of the GPU instance.
func (all computeProfiles) whole() (whole nvml.ComputeInstanceProfileInfo) {
	for kind := range nvml.COMPUTE_INSTANCE_PROFILE_COUNT {
		if info := all[kind]; cmp.Or(cmp.Compare(info.SliceCount, whole.SliceCount), cmp.Compare(info.MultiprocessorCount, whole.MultiprocessorCount)) > 0 {
			whole = info
		}
	}
	return whole
}

// computeInstance is a compute instance that exists.
type computeInstance struct {
	mig.Compute
	handle nvml.ComputeInstance
}

// computeInstances are in the order of their placement.
func computeInstances(gi nvml.GpuInstance) (existing []computeInstance, profiles computeProfiles, err error) {
	var c checks
	profiles = computeProfiles{}
	for kind := range nvml.COMPUTE_INSTANCE_PROFILE_COUNT {
		profile, ret := gi.GetComputeInstanceProfileInfo(kind, nvml.COMPUTE_INSTANCE_ENGINE_PROFILE_SHARED)
		if !c.want(ret, "its compute profiles") || profile.InstanceCount == 0 {
			continue
		}
		profiles[kind] = profile
		handles, ret := gi.GetComputeInstances(&profile)
		if !c.need(ret, "its compute instances") {
			continue
		}
		for _, handle := range handles {
			if info, ret := handle.GetInfo(); c.need(ret, "a compute instance") {
				existing = append(existing, computeInstance{mig.Compute{Profile: kind, Start: int(info.Placement.Start), Size: int(info.Placement.Size)}, handle})
			}
		}
	}
	slices.SortStableFunc(existing, func(a, b computeInstance) int { return a.Start - b.Start })
	return existing, profiles, c.err
}

func placesOf(existing []computeInstance) []mig.Compute {
	var places []mig.Compute
	for _, ci := range existing {
		places = append(places, ci.Compute)
	}
	return places
}

// fill leaves a GPU instance with exactly the wanted compute instances if it is split, and otherwise
// with a single compute instance that takes all of it.
func (s *Service) fill(gi nvml.GpuInstance, wanted mig.Instance) error {
	existing, profiles, err := computeInstances(gi)
	if err != nil {
		return err
	}
	if len(wanted.Computes) > 0 && wanted.Computes[0].Slices > 0 {
		return split(gi, profiles, existing, wanted.Computes)
	}
	whole := profiles.whole()
	done := len(existing) == 1 && profiles[existing[0].Profile].SliceCount == whole.SliceCount
	if wanted.Split {
		done = slices.Equal(placesOf(existing), wanted.Computes)
	}
	if done {
		return nil
	}
	if err := destroyComputes(existing); err != nil {
		return err
	}
	if !wanted.Split {
		_, ret := gi.CreateComputeInstance(&whole)
		return failed(ret, "creating its compute instance")
	}
	for _, w := range wanted.Computes {
		profile, offered := profiles[w.Profile]
		if !offered {
			return fmt.Errorf("it has no compute profile %d", w.Profile)
		}
		if err := failed(s.placeCompute(gi, profile, w), "creating a compute instance"); err != nil {
			return err
		}
	}
	return nil
}

// placeCompute leaves the place to the driver where that does not let it be chosen.
func (s *Service) placeCompute(gi nvml.GpuInstance, profile nvml.ComputeInstanceProfileInfo, at mig.Compute) nvml.Return {
	ret := nvml.ERROR_NOT_SUPPORTED
	if at.Size > 0 && s.has("nvmlGpuInstanceCreateComputeInstanceWithPlacement") {
		_, ret = gi.CreateComputeInstanceWithPlacement(&profile, &nvml.ComputeInstancePlacement{Start: uint32(at.Start), Size: uint32(at.Size)})
	}
	if ret == nvml.ERROR_NOT_SUPPORTED {
		_, ret = gi.CreateComputeInstance(&profile)
	}
	return ret
}

func destroyComputes(existing []computeInstance) error {
	for _, ci := range existing {
		if ret := ci.handle.Destroy(); ret != nvml.SUCCESS {
			return ret
		}
	}
	return nil
}
