package nvidia

import (
	"cmp"
	"slices"
	"strings"

	"riser.io/riser/api/v1alpha1"
)

// The values of SettingMIG that name no slices. Any other value is a sorted list of profiles,
// one for each slice, such as "1c.3g.40gb,1c.3g.40gb,4g.40gb".
// Placement is left out, as no pod can tell placements apart.
const (
	migOff = "off"
	migOn  = "on"
)

// migValue returns the setting of a GPU that has MIG on, and slices of these profiles.
func migValue(profiles []string) string {
	return cmp.Or(strings.Join(slices.Sorted(slices.Values(profiles)), ","), migOn)
}

// migSlices returns the profile of each slice that a setting names.
func migSlices(value string) []string {
	if value == "" || value == migOff || value == migOn {
		return nil
	}
	return strings.Split(value, ",")
}

// placement is one GPU instance in its place.
type placement struct {
	profile v1alpha1.MIGProfile
	start   int32
	// computes are the sizes of its compute instances, if it is split.
	computes []int
}

// blocks returns a bit for each memory block that the slice takes.
func (p placement) blocks() uint64 { return (1<<p.profile.Size - 1) << p.start }

// findProfile returns the zero profile, of which none fits, if the GPU offers none by that name.
func findProfile(offered []v1alpha1.MIGProfile, name string) v1alpha1.MIGProfile {
	if i := slices.IndexFunc(offered, func(profile v1alpha1.MIGProfile) bool { return profile.Name == name }); i >= 0 {
		return offered[i]
	}
	return v1alpha1.MIGProfile{}
}

// place finds room on one GPU for a slice of each wanted profile, and reports whether there is any.
// Left to itself the driver takes the first free place, which can shut out a later slice.
func place(offered []v1alpha1.MIGProfile, wanted []string) ([]placement, bool) {
	var placements []placement
	counts := map[string]int32{}
	for _, instance := range pack(wanted) {
		profile := findProfile(offered, instance.profile)
		if counts[instance.profile]++; counts[instance.profile] > profile.Limit {
			return nil, false
		}
		placements = append(placements, placement{profile: profile, computes: instance.computes})
	}
	slices.SortStableFunc(placements, func(a, b placement) int {
		return cmp.Or(cmp.Compare(b.profile.Size, a.profile.Size), cmp.Compare(b.profile.Name, a.profile.Name))
	})
	return placements, arrange(placements, 0, 0)
}

// arrange gives each of the placements from next on a start at which it avoids the taken blocks.
func arrange(placements []placement, next int, taken uint64) bool {
	if next == len(placements) {
		return true
	}
	p := &placements[next]
	for _, p.start = range p.profile.Starts {
		// Like slices are tried in one order only, which keeps a search that fails short.
		if next > 0 && placements[next-1].profile.Name == p.profile.Name && p.start <= placements[next-1].start {
			continue
		}
		if taken&p.blocks() == 0 && arrange(placements, next+1, taken|p.blocks()) {
			return true
		}
	}
	return false
}
