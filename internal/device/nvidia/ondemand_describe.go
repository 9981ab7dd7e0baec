package nvidia

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/mig"
	"riser.io/riser/internal/device/nvidia/nvml"
)

// onDemandObstacle implements device.Traits.OnDemandObstacle.
func onDemandObstacle(f *device.Function, profile string) string {
	offered := details(f).MIGProfiles
	var names []string
	for _, p := range offered {
		names = append(names, p.Name)
	}
	switch {
	case f.GPU == nil || f.GPU.NVIDIA == nil: // That is for the driver to say, once it is up.
		return ""
	case !f.Knows(SettingMIG):
		return "it does not support MIG. Match other GPUs, or use sharing in place of mig"
	case len(offered) == 0:
		return "its driver names no MIG profiles while MIG is off. Upgrade the driver to version 550 or later"
	case profile != v1alpha1.AnyProfile && !slices.Contains(names, profile):
		return fmt.Sprintf("it has no MIG profile %s. Choose one of %s", profile, strings.Join(names, ", "))
	default:
		return ""
	}
}

// describeGPUs describes each GPU as it would be without what Riser has made for claims, and adds that as OnDemand. It needs mu.
func (s *session) describeGPUs(gpus []nvml.GPU) map[string]*device.GPU {
	_ = s.loadMade() // Without the record every slice counts as someone else's, and Slice reports the cause.
	bare := slices.Clone(gpus)
	for i, gpu := range gpus {
		if gpu.MIG != nil {
			bare[i].MIG = without(*gpu.MIG, s.made[gpu.UUID].stillOn(gpu, s.bootID))
		}
	}
	described := describe(bare, s.ledger.Profiles)
	for i, gpu := range gpus {
		if gpu.MIG == nil {
			continue
		}
		whole, recorded := described[gpu.Address], s.made[gpu.UUID]
		own := recorded.stillOn(gpu, s.bootID)
		onDemand := roomOn(*bare[i].MIG)
		for _, place := range own.Slices {
			if at := slices.IndexFunc(gpu.MIG.Slices, func(slice nvml.Slice) bool { return isAt(slice, place) }); at >= 0 {
				onDemand.Made[place] = describeSlice(gpu.MIG.Slices[at], whole)
			}
		}
		modeLeftOn := own.Mode && len(gpu.MIG.Instances) == 0
		onDemand.Unfinished = !own.equal(recorded) || len(onDemand.Made) < len(own.Slices) || modeLeftOn
		whole.OnDemand = onDemand
	}
	return described
}

// isAt reports whether a MIG device takes all of the GPU instance at a place.
func isAt(slice nvml.Slice, place device.Place) bool {
	return slice.Profile == place.Profile && slice.Start == place.Start
}

// without takes out of a GPU's division what Riser has made.
func without(division nvml.MIG, own made) *nvml.MIG {
	division.Instances = slices.DeleteFunc(slices.Clone(division.Instances), func(i mig.Instance) bool { return own.has(i.Profile, i.Start) })
	division.Slices = slices.DeleteFunc(slices.Clone(division.Slices), func(slice nvml.Slice) bool {
		return slices.ContainsFunc(own.Slices, func(p device.Place) bool { return p.Start == slice.Start })
	})
	if own.Mode {
		division.Enabled = len(division.Instances) > 0
		division.PendingEnabled = division.Enabled
	}
	return &division
}

// roomOn returns the placements that a GPU has room for beside its instances. Small slices come first, and each profile fills
// the GPU from the end, since the largest profiles can begin only at its start.
func roomOn(division nvml.MIG) *device.OnDemand {
	onDemand := &device.OnDemand{Room: map[string]int{}, Made: map[device.Place]*device.GPU{}, DividedByOthers: division.Enabled}
	profiles := slices.SortedStableFunc(slices.Values(division.Profiles), func(a, b nvml.Profile) int { return cmp.Compare(a.Size, b.Size) })
	for _, profile := range profiles {
		for _, start := range slices.Backward(slices.Sorted(slices.Values(profile.Starts))) {
			p := placementOf(profile, start)
			for counter, count := range p.Uses {
				onDemand.Room[counter] = max(onDemand.Room[counter], count)
			}
			if isLimited(profile) {
				onDemand.Room[limitCounter(profile)] = profile.Max
			}
			onDemand.Placements = append(onDemand.Placements, p)
		}
	}
	for _, p := range onDemand.Placements {
		if slices.ContainsFunc(division.Instances, func(i mig.Instance) bool { return i.Profile == p.Profile && i.Start == p.Start }) {
			for counter, count := range p.Uses {
				onDemand.Room[counter] = max(0, onDemand.Room[counter]-count)
			}
		}
	}
	onDemand.Placements = slices.DeleteFunc(onDemand.Placements, func(p device.Placement) bool {
		for counter, count := range p.Uses {
			if count > onDemand.Room[counter] {
				return true
			}
		}
		return false
	})
	return onDemand
}

func placementOf(profile nvml.Profile, start int) device.Placement {
	engines := profile.Engines
	uses := map[string]int{
		"copy-engines": engines.Copy, "decoders": engines.Decoders, "encoders": engines.Encoders, "jpeg-engines": engines.JPEG, "ofa-engines": engines.OpticalFlow,
	}
	maps.DeleteFunc(uses, func(_ string, count int) bool { return count == 0 })
	for block := start; block < start+profile.Size; block++ {
		uses[fmt.Sprint("memory-block-", block)] = 1
	}
	if isLimited(profile) {
		uses[limitCounter(profile)] = 1
	}
	return device.Placement{Place: device.Place{Profile: profile.Name, Start: start, Size: profile.Size}, MemoryMiB: int32(profile.MemoryMiB), Uses: uses}
}

// isLimited reports whether a GPU can have fewer slices of a profile than it has places for them.
func isLimited(profile nvml.Profile) bool { return profile.Max < len(profile.Starts) }

func limitCounter(profile nvml.Profile) string {
	return v1alpha1.DNSLabel("slices-" + strings.ReplaceAll(profile.Name, "+", "-with-"))
}
