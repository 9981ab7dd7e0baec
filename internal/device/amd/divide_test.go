package amd_test

import (
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/amd"
	"riser.io/riser/internal/lab/property"
	"riser.io/riser/internal/lab/simhost"
)

// ask is for modes such as "CPX/NPS4" or "/NPS2".
func ask(rank int, modes string) device.DivisionRequest {
	compute, memory, _ := strings.Cut(modes, "/")
	return device.DivisionRequest{Rank: rank, Partition: &v1alpha1.Partition{Compute: compute, Memory: memory}}
}

func asBooted(*device.Function) map[device.Setting]string {
	return map[device.Setting]string{amd.SettingCompute: "SPX", amd.SettingMemory: "NPS1"}
}

func summary(d device.Decision) string {
	text := fmt.Appendf(nil, "%s/%s by %d", d.Settings[amd.SettingCompute], d.Settings[amd.SettingMemory], d.Rank)
	for rank, refusal := range d.Refusals {
		if refusal.Winner != nil {
			text = fmt.Appendf(text, "; %d loses to %d", rank, *refusal.Winner)
		} else {
			text = fmt.Appendf(text, "; %d: %s", rank, refusal.Why)
		}
	}
	return string(text)
}

func TestTheFirstAskDecidesAGPUAndItsHive(t *testing.T) {
	b := start(t, simhost.AMDServer(append(simhost.MI300X(2), simhost.MI210(3)[2])...))
	b.survey()
	type asks = map[string][]device.DivisionRequest
	type want = map[string]string
	for name, test := range map[string]struct {
		asks asks
		want want
	}{
		"a compute mode concerns one GPU": {asks{gpu0: {ask(1, "CPX")}}, want{gpu0: "CPX/ by 1"}},
		"the hive follows a memory mode":  {asks{gpu0: {ask(1, "CPX/NPS1")}}, want{gpu0: "CPX/NPS1 by 1", gpu1: "/NPS1 by 1"}},
		"a follower cannot stay whole":    {asks{gpu1: {ask(1, "CPX/NPS4")}}, want{gpu0: "QPX/NPS4 by 1", gpu1: "CPX/NPS4 by 1"}},
		"a memory mode alone":             {asks{gpu0: {ask(0, "/NPS2")}}, want{gpu0: "DPX/NPS2 by 0", gpu1: "DPX/NPS2 by 0"}},
		"asks that agree":                 {asks{gpu0: {ask(0, "DPX"), ask(1, "DPX/NPS1")}}, want{gpu0: "DPX/ by 0"}},
		"two compute modes":               {asks{gpu0: {ask(0, "DPX"), ask(1, "CPX")}}, want{gpu0: "DPX/ by 0; 1 loses to 0"}},
		"two memory modes": {
			asks{gpu0: {ask(2, "DPX/NPS2")}, gpu1: {ask(1, "CPX/NPS4")}},
			want{gpu0: "QPX/NPS4 by 1; 2 loses to 1", gpu1: "CPX/NPS4 by 1"},
		},
		"a compute mode that the hive rules out": {
			asks{gpu0: {ask(1, "CPX/NPS4")}, gpu1: {ask(2, "SPX")}},
			want{gpu0: "CPX/NPS4 by 1", gpu1: "QPX/NPS4 by 1; 2 loses to 1"},
		},
		"an impossible ask decides nothing": {
			asks{gpu0: {ask(0, "TPX"), ask(1, "DPX")}},
			want{gpu0: "DPX/ by 1; 0: it has no compute mode TPX with the memory mode NPS1. Choose one of SPX, DPX, QPX, CPX"},
		},
		"an impossible pair": {
			asks{gpu0: {ask(0, "SPX/NPS4")}},
			want{gpu0: "/ by 0; 0: it has no compute mode SPX with the memory mode NPS4. Choose one of QPX, CPX, or the memory mode NPS1"},
		},
		"an unknown memory mode": {
			asks{gpu0: {ask(0, "/NPS8")}},
			want{gpu0: "/ by 0; 0: it has no memory mode NPS8. Choose one of NPS1, NPS2, NPS4"},
		},
		"a GPU without partitions": {
			asks{gpu2: {ask(0, "CPX")}},
			want{gpu2: "/ by 0; 0: it has no partition modes. Use a pool without partition for it"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			got := want{}
			for address, decision := range (amd.Vendor{}).Divide(b.gpus, test.asks, asBooted) {
				got[address] = summary(decision)
			}
			require.Equal(t, test.want, got)
		})
	}
}

func TestWhateverIsDecidedCanBeAppliedAndIsAsPredicted(t *testing.T) {
	b, vendor := start(t, mi300x(2)), amd.Vendor{}
	modes := rapid.SampledFrom([]string{"SPX", "DPX", "TPX", "QPX", "CPX", "/NPS2", "/NPS4", "SPX/NPS4", "DPX/NPS2", "CPX/NPS2", "CPX/NPS4", "QPX/NPS4", "CPX/NPS1"})
	b.survey()
	// Each case starts from where the last one left the hive.
	property.Check(t, func(t *rapid.T) {
		asks := map[string][]device.DivisionRequest{}
		for rank, mode := range rapid.SliceOfN(modes, 1, 3).Draw(t, "modes") {
			address := rapid.SampledFrom([]string{gpu0, gpu1}).Draw(t, "address")
			asks[address] = append(asks[address], ask(rank, mode))
		}
		decisions, predicted := vendor.Divide(b.gpus, asks, asBooted), map[string]device.Prediction{}
		for _, setting := range []device.Setting{amd.SettingMemory, amd.SettingCompute} {
			for _, f := range b.gpus {
				settings := asBooted(f)
				maps.Copy(settings, decisions[f.Address].Settings)
				predicted[f.Address] = vendor.Slices(f, settings)
				require.NoError(t, b.set(f.Address, setting, settings[setting]))
			}
		}
		for address, gpu := range b.survey().GPUs {
			got := device.Prediction{Divided: gpu.Divided}
			for _, slice := range gpu.Slices {
				got.Profiles = append(got.Profiles, slice.Profile)
			}
			require.Equal(t, predicted[address], got)
		}
		require.Equal(t, decisions, vendor.Divide(b.gpus, asks, asBooted), "a decision must not change once it is in force")
	})
}
