package nvidia

import (
	"fmt"
	"slices"
	"strings"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
)

// Divide gives each GPU the slices of its requests, in order, for as long as they fit. No GPU follows another.
func (Vendor) Divide(gpus []*device.Function, requests map[string][]device.DivisionRequest, _ func(*device.Function) map[device.Setting]string) map[string]device.Decision {
	decisions := map[string]device.Decision{}
	for _, f := range gpus {
		switch {
		case len(requests[f.Address]) == 0:
		case f.Knows(SettingVGPU):
			decisions[f.Address] = divideVGPUs(f, requests[f.Address])
		default:
			decisions[f.Address] = divide(f, requests[f.Address])
		}
	}
	return decisions
}

func divide(f *device.Function, requests []device.DivisionRequest) device.Decision {
	decision := device.Decision{Refusals: map[int]device.Refusal{}}
	current, capable := f.Current(SettingMIG)
	offered := details(f).MIGProfiles
	var chosen []string
	for _, request := range requests {
		var refusal *device.Refusal
		switch {
		case request.VGPU != nil:
			refusal = &device.Refusal{Why: "its driver is not the vGPU Manager. Install that, or set drivers.nvidia.module to VGPUManager"}
		case request.MIG == nil:
			refusal = &device.Refusal{Why: "only AMD's GPUs have partition modes. Use mig in place of partition"}
		case request.MIG.Profile == v1alpha1.AnyProfile:
			continue
		case f.GPU.NVIDIA == nil: // Only the kernel has described it, as in a capture.
			decision.Partial = true
		case !capable:
			refusal = &device.Refusal{Why: "it does not support MIG. Match other GPUs, or use sharing in place of mig"}
		case len(offered) == 0 && current == migOff:
			decision.Partial = true
		default:
			chosen, refusal = extend(offered, chosen, *request.MIG, decision.Rank)
		}
		if refusal != nil {
			decision.Refusals[request.Rank] = *refusal
			continue
		}
		if decision.Settings == nil {
			decision.Rank = request.Rank
		}
		decision.Settings = map[device.Setting]string{SettingMIG: migValue(chosen)}
	}
	return decision
}

// extend adds a request's slices to those chosen so far, the first of which the pool of rank first asked for.
func extend(offered []v1alpha1.MIGProfile, chosen []string, request v1alpha1.MIG, first int) ([]string, *device.Refusal) {
	if instance, _ := splitProfile(request.Profile); findProfile(offered, instance).Name == "" {
		var names []string
		for _, profile := range offered {
			names = append(names, profile.Name)
		}
		return chosen, &device.Refusal{Why: fmt.Sprintf("it has no MIG profile %s. Choose one of %s", instance, strings.Join(names, ", "))}
	}
	left := room(offered, chosen, request.Profile)
	count := max(left, 1)
	if request.Count != nil {
		count = int(*request.Count)
	}
	switch most := room(offered, nil, request.Profile); {
	case count > most:
		return chosen, &device.Refusal{Why: fmt.Sprintf("it holds at most %d of the MIG profile %s. Lower the count", most, request.Profile)}
	case count > left:
		return chosen, &device.Refusal{Winner: &first, Why: fmt.Sprintf(
			"beside the slices %s it has room for %d of %s. Lower a count, or match other GPUs", migValue(chosen), left, request.Profile)}
	default:
		return append(chosen, slices.Repeat([]string{request.Profile}, count)...), nil
	}
}

// room returns how many slices of a profile fit beside those chosen.
func room(offered []v1alpha1.MIGProfile, chosen []string, profile string) int {
	wanted := slices.Clone(chosen)
	for count := 0; ; count++ {
		wanted = append(wanted, profile)
		if _, fits := place(offered, wanted); !fits {
			return count
		}
	}
}

// Slices reads the slices off the vGPU or the MIG setting.
func (Vendor) Slices(f *device.Function, settings map[device.Setting]string) device.Prediction {
	if f.Knows(SettingVGPU) {
		return predictVGPUs(settings[SettingVGPU])
	}
	value, set := settings[SettingMIG]
	if !set {
		value, _ = f.Current(SettingMIG)
	}
	return device.Prediction{
		Divided:  value != "" && value != migOff,
		Profiles: migSlices(value),
		Unknown:  value == migOn && len(details(f).MIGProfiles) == 0,
	}
}

// details returns what is known of a GPU or slice, which may be nothing.
func details(f *device.Function) v1alpha1.NVIDIAGPU {
	if f.GPU == nil || f.GPU.NVIDIA == nil {
		return v1alpha1.NVIDIAGPU{}
	}
	return *f.GPU.NVIDIA
}
