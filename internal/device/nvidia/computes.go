package nvidia

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"riser.io/riser/internal/device/mig"
)

// splitProfile takes a profile such as 1c.3g.40gb apart: into the profile of its GPU instance, and the number of
// that instance's compute slices that it takes. The number is 0 for a profile that takes a whole GPU instance.
func splitProfile(profile string) (instance string, computeSlices int) {
	number, rest, _ := strings.Cut(profile, "c.")
	if count, err := strconv.Atoi(number); err == nil {
		return rest, count
	}
	return profile, 0
}

// gpuInstance is a GPU instance that is wanted, before it has a place.
type gpuInstance struct {
	profile string
	// computes are the sizes of its compute instances, the largest first. Without any, it is one slice.
	computes []int
}

// hasRoom reports whether the instance is split, and can take one more compute instance of a size.
func (i gpuInstance) hasRoom(size int) bool {
	number, _, _ := strings.Cut(i.profile, "g.")
	left, _ := strconv.Atoi(number) // The name of a profile starts with its number of compute slices.
	for _, taken := range i.computes {
		left -= taken
	}
	return len(i.computes) > 0 && size <= left
}

// pack returns the GPU instances that slices of the wanted profiles need. As NVIDIA's mig-parted does, it fills
// a GPU instance with compute instances before it begins another.
func pack(wanted []string) (instances []gpuInstance) {
	for _, name := range slices.SortedStableFunc(slices.Values(wanted), func(a, b string) int {
		_, sizeA := splitProfile(a)
		_, sizeB := splitProfile(b)
		return cmp.Compare(sizeB, sizeA)
	}) {
		profile, size := splitProfile(name)
		at := slices.IndexFunc(instances, func(i gpuInstance) bool { return size > 0 && i.profile == profile && i.hasRoom(size) })
		if at < 0 {
			at, instances = len(instances), append(instances, gpuInstance{profile: profile})
		}
		if size > 0 {
			instances[at].computes = append(instances[at].computes, size)
		}
	}
	return instances
}

// request returns the instance as riser-nvml is asked for it.
func (p placement) request() mig.Instance {
	instance := mig.Instance{Profile: p.profile.Name, Start: int(p.start), Split: len(p.computes) > 0}
	for _, size := range p.computes {
		instance.Computes = append(instance.Computes, mig.Compute{Slices: size})
	}
	return instance
}
