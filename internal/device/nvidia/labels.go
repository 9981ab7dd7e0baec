package nvidia

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
)

const (
	domain         = "nvidia.com/"
	gpuResource    = domain + "gpu"
	sharedSuffix   = ".shared"
	classDisplay3D = "0302"
)

// The keys of DriverStatus.Facts.
const (
	factCUDA    = "cuda"
	factMachine = "machine"
)

// Labels returns the labels that NVIDIA's GPU Feature Discovery would give a node with these pools.
func (Vendor) Labels(driver v1alpha1.DriverStatus, members []device.Member) map[string]string {
	if len(members) == 0 {
		return nil
	}
	l := labels{}
	l.set("gpu.present", "true")
	l.set("gpu.machine", driver.Facts[factMachine])
	l.set("mps.capable", strconv.FormatBool(slices.ContainsFunc(members, func(m device.Member) bool { return m.Assignment.Strategy == v1alpha1.SharingMPS })))
	l.setVersion("cuda.driver-version", driver.Version, "major", "minor", "revision")
	l.setParts("cuda.driver", driver.Version, "major", "minor", "rev")
	l.setVersion("cuda.runtime-version", driver.Facts[factCUDA], "major", "minor")
	l.setParts("cuda.runtime", driver.Facts[factCUDA], "major", "minor")

	l.set("mig.strategy", "single")
	l.set("mig.capable", strconv.FormatBool(slices.ContainsFunc(members, func(m device.Member) bool { return m.Whole().Knows(SettingMIG) })))
	byProfile := map[string][]device.Member{}
	for _, m := range members {
		if m.IsSlice() && !isPlainGPU(m) {
			byProfile[m.GPU.Profile] = append(byProfile[m.GPU.Profile], m)
		}
	}
	for profile, group := range byProfile {
		l.set("mig.strategy", "mixed")
		l.describe("mig-"+strings.ReplaceAll(profile, "+", "."), group)
	}

	group := mostCommonProduct(labelledMembers(members))
	l.describe("gpu", group)
	gpu := group[0].Whole()
	l.set("gpu.family", details(gpu).Architecture)
	l.set("gpu.clique", details(gpu).Clique)
	l.setParts("gpu.compute", details(gpu).ComputeCapability, "major", "minor")
	l.set("gpu.mode", "graphics")
	if gpu.Class == classDisplay3D {
		l.set("gpu.mode", "compute")
	}
	return l
}

// isPlainGPU reports whether pods ask for a member as nvidia.com/gpu.
func isPlainGPU(m device.Member) bool {
	return strings.TrimSuffix(m.Assignment.Resource, sharedSuffix) == gpuResource
}

// labelledMembers returns what the gpu.* labels describe: the units of nvidia.com/gpu or, without any, the cards.
func labelledMembers(members []device.Member) []device.Member {
	var units, cards []device.Member
	for _, m := range members {
		switch {
		case isPlainGPU(m):
			units = append(units, m)
		case !m.IsSlice():
			cards = append(cards, m)
		case !slices.ContainsFunc(cards, func(other device.Member) bool { return other.Address == m.Parent.Address }):
			cards = append(cards, device.Member{Function: m.Parent})
		}
	}
	if len(units) > 0 {
		return units
	}
	return cards
}

// mostCommonProduct returns the members of the product that has the most, since a label holds only one.
func mostCommonProduct(members []device.Member) []device.Member {
	var most []device.Member
	byProduct := map[string][]device.Member{}
	for _, m := range members {
		name := product(m)
		if byProduct[name] = append(byProduct[name], m); len(byProduct[name]) > len(most) {
			most = byProduct[name]
		}
	}
	return most
}

// product returns a member's name. A long one is cut so that its suffixes stay.
func product(m device.Member) string {
	var name, suffix string
	if gpu := m.Whole().GPU; gpu != nil {
		name = gpu.Name
	}
	if m.IsSlice() {
		suffix = "-MIG-" + strings.ReplaceAll(m.GPU.Profile, "+", ".")
	}
	if m.Assignment.Replicas > 1 && !strings.HasSuffix(m.Assignment.Resource, sharedSuffix) {
		suffix += "-SHARED"
	}
	return labelValue(name, validation.LabelValueMaxLength-len(suffix)) + suffix
}

// labels holds only valid labels.
type labels map[string]string

func (l labels) set(name, value string) {
	value = labelValue(value, validation.LabelValueMaxLength)
	if value != "" && len(validation.IsQualifiedName(domain+name)) == 0 {
		l[domain+name] = value
	}
}

// setParts sets a label for each part of a dotted version.
func (l labels) setParts(prefix, version string, names ...string) {
	parts := strings.Split(version, ".")
	for i, name := range names[:min(len(names), len(parts))] {
		l.set(prefix+"."+name, parts[i])
	}
}

func (l labels) setVersion(prefix, version string, names ...string) {
	l.set(prefix+".full", version)
	l.setParts(prefix, version, names...)
}

// describe sets the labels of a group of like members.
func (l labels) describe(prefix string, group []device.Member) {
	m := group[0]
	l.set(prefix+".product", product(m))
	l.set(prefix+".count", strconv.Itoa(len(group)))
	l.set(prefix+".replicas", strconv.Itoa(cmp.Or(m.Assignment.Replicas, 1)))
	l.set(prefix+".sharing-strategy", "none")
	if m.Assignment.Strategy == v1alpha1.SharingMPS {
		l.set(prefix+".sharing-strategy", "mps")
	} else if m.Assignment.Replicas > 1 {
		l.set(prefix+".sharing-strategy", "time-slicing")
	}
	if m.GPU != nil && m.GPU.MemoryMiB > 0 {
		l.set(prefix+".memory", strconv.Itoa(int(m.GPU.MemoryMiB)))
	}
	if count := details(m.Function).Multiprocessors; count > 0 {
		l.set(prefix+".multiprocessors", strconv.Itoa(int(count)))
	}
}

var notInLabels = regexp.MustCompile(`[^A-Za-z0-9._\s-]`)

// labelValue makes a valid label value of any text, at most limit bytes long.
func labelValue(text string, limit int) string {
	const separators = "._-"
	value := strings.TrimLeft(strings.Join(strings.Fields(notInLabels.ReplaceAllString(text, "")), "-"), separators)
	return strings.TrimRight(value[:min(len(value), max(limit, 0))], separators)
}
