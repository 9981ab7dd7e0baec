package nvidia

import (
	"cmp"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strconv"
	"strings"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
)

// A value of SettingVGPU is noVGPUs, or a sorted list such as "NVIDIA A10-4Q=6". In a goal,
// a count may be asManyAsFit.
const (
	noVGPUs     = "none"
	asManyAsFit = "*"
)

func vgpuValue(types []string) string {
	counts := map[string]int{}
	for _, name := range types {
		counts[name]++
	}
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		parts = append(parts, name+"="+strconv.Itoa(counts[name]))
	}
	return cmp.Or(strings.Join(parts, ","), noVGPUs)
}

// vgpuCounts yields each type in a value, with its count, or with 0 for as many as fit.
func vgpuCounts(value string) iter.Seq2[string, int] {
	return func(yield func(string, int) bool) {
		for part := range strings.SplitSeq(value, ",") {
			name, text, named := strings.Cut(part, "=")
			if count, _ := strconv.Atoi(text); named && !yield(name, count) {
				return
			}
		}
	}
}

// divideVGPUs gives a GPU the vGPUs of its first request that can be met. A GPU has one type at a time.
func divideVGPUs(f *device.Function, requests []device.DivisionRequest) device.Decision {
	decision := device.Decision{Refusals: map[int]device.Refusal{}}
	for _, request := range requests {
		value, why := vgpusFor(f, request.VGPU)
		switch decided := decision.Settings[SettingVGPU]; {
		case why != "":
			decision.Refusals[request.Rank] = device.Refusal{Why: why}
		case decided == "":
			decision.Settings, decision.Rank = map[device.Setting]string{SettingVGPU: value}, request.Rank
		case decided != value:
			decision.Refusals[request.Rank] = device.Refusal{Winner: new(decision.Rank), Why: "it has the vGPUs " + decided + ". Match other GPUs"}
		}
	}
	return decision
}

// vgpusFor returns the setting that meets a request, or why there is none.
func vgpusFor(f *device.Function, request *v1alpha1.VGPU) (value, why string) {
	if request == nil {
		return "", "its driver is the vGPU Manager. Use vgpu, or set drivers.nvidia.module to Datacenter"
	}
	offered := details(f).VGPUTypes
	kind := v1alpha1.VGPUType{Name: request.Type}
	switch i := slices.IndexFunc(offered, func(t v1alpha1.VGPUType) bool { return request.Names(t.Name) }); {
	case i >= 0:
		kind = offered[i]
	case len(offered) == 0:
		return "", "its driver offers no vGPU types. Run /usr/lib/nvidia/sriov-manage -e ALL on the node"
	case len(offered) == 1 && strings.Trim(offered[0].Name, "0123456789") == "":
		return "", fmt.Sprintf(`it is full of vGPUs of the type %[1]s, whose name its driver does not tell. Ask for the type "%[1]s" to keep them, or remove them`, offered[0].Name)
	case details(f).Mediated || len(f.Slices) == 0 || len(offered) > 1:
		// Otherwise the vGPUs that it has hide the other types.
		var names []string
		for _, t := range offered {
			names = append(names, t.Name)
		}
		return "", fmt.Sprintf("it has no vGPU type %s. Choose one of %s", request.Type, strings.Join(names, ", "))
	}
	switch {
	case request.Count == nil && kind.Limit == 0:
		return kind.Name + "=" + asManyAsFit, ""
	case request.Count == nil:
		return fmt.Sprint(kind.Name, "=", kind.Limit), ""
	case kind.Limit > 0 && *request.Count > kind.Limit:
		return "", fmt.Sprintf("it holds at most %d vGPUs of the type %s. Lower the count", kind.Limit, kind.Name)
	default:
		return fmt.Sprint(kind.Name, "=", *request.Count), ""
	}
}

func predictVGPUs(value string) device.Prediction {
	prediction := device.Prediction{Divided: true}
	for name, count := range vgpuCounts(value) {
		prediction.Profiles = append(prediction.Profiles, slices.Repeat([]string{name}, count)...)
		prediction.Unknown = prediction.Unknown || count == 0
	}
	return prediction
}
