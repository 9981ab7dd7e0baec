package nvidia

import (
	"fmt"
	"slices"
	"strings"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
)

// Divide gives each GPU the slices of its asks, in order, for as long as they fit. No GPU follows another.
func (Vendor) Divide(gpus []*device.Function, asks map[string][]device.DivisionRequest, _ func(*device.Function) map[device.Setting]string) map[string]device.Decision {
	decisions := map[string]device.Decision{}
	for _, f := range gpus {
		switch _, virtual := f.Current(SettingVGPU); {
		case len(asks[f.Address]) == 0:
		case virtual:
			decisions[f.Address] = divideVGPUs(f, asks[f.Address])
		default:
			decisions[f.Address] = divide(f, asks[f.Address])
		}
	}
	return decisions
}

func divide(f *device.Function, asks []device.DivisionRequest) device.Decision {
	decision := device.Decision{Refusals: map[int]device.Refusal{}}
	current, capable := f.Current(SettingMIG)
	offered := details(f).MIGProfiles
	var chosen []string
	for _, ask := range asks {
		var refusal *device.Refusal
		switch {
		case ask.VGPU != nil:
			refusal = &device.Refusal{Why: "its driver is not the vGPU Manager. Install that, or set drivers.nvidia.module to VGPUManager"}
		case ask.MIG == nil:
			refusal = &device.Refusal{Why: "only AMD's GPUs have partition modes. Use mig in place of partition"}
		case ask.MIG.Profile == v1alpha1.AnyProfile:
			continue
		case f.GPU.NVIDIA == nil: // Only the kernel has described it, as in a capture.
			decision.Partial = true
		case !capable:
			refusal = &device.Refusal{Why: "it does not support MIG. Match other GPUs, or use sharing in place of mig"}
		case len(offered) == 0 && current == migOff:
			decision.Partial = true
		default:
			chosen, refusal = extend(offered, chosen, *ask.MIG, decision.Rank)
		}
		if refusal != nil {
			decision.Refusals[ask.Rank] = *refusal
			continue
		}
		if decision.Settings == nil {
			decision.Rank = ask.Rank
		}
		decision.Settings = map[device.Setting]string{SettingMIG: migValue(chosen)}
	}
	return decision
}

// extend adds an ask's slices to those chosen so far, the first of which the pool of rank first asked for.
func extend(offered []v1alpha1.MIGProfile, chosen []string, ask v1alpha1.MIG, first int) ([]string, *device.Refusal) {
	if _, ok := findProfile(offered, ask.Profile); !ok {
		var names []string
		for _, profile := range offered {
			names = append(names, profile.Name)
		}
		return chosen, &device.Refusal{Why: fmt.Sprintf("it has no MIG profile %s. Choose one of %s", ask.Profile, strings.Join(names, ", "))}
	}
	left := room(offered, chosen, ask.Profile)
	count := max(left, 1)
	if ask.Count != nil {
		count = int(*ask.Count)
	}
	switch most := room(offered, nil, ask.Profile); {
	case count > most:
		return chosen, &device.Refusal{Why: fmt.Sprintf("it holds at most %d of the MIG profile %s. Lower the count", most, ask.Profile)}
	case count > left:
		return chosen, &device.Refusal{Winner: &first, Why: fmt.Sprintf(
			"beside the slices %s it has room for %d of %s. Lower a count, or match other GPUs", migValue(chosen), left, ask.Profile)}
	default:
		return append(chosen, slices.Repeat([]string{ask.Profile}, count)...), nil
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
	if _, virtual := f.Current(SettingVGPU); virtual {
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
