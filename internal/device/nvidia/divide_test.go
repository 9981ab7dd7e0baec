package nvidia

import (
	"math/bits"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/lab/property"
)

func h100Profiles() []v1alpha1.MIGProfile {
	anywhere := []int32{0, 1, 2, 3, 4, 5, 6}
	return []v1alpha1.MIGProfile{
		{Name: "1g.10gb", Limit: 7, Size: 1, Starts: anywhere},
		{Name: "1g.10gb+me", Limit: 1, Size: 1, Starts: anywhere},
		{Name: "1g.20gb", Limit: 4, Size: 2, Starts: []int32{0, 2, 4, 6}},
		{Name: "2g.20gb", Limit: 3, Size: 2, Starts: []int32{0, 2, 4}},
		{Name: "3g.40gb", Limit: 2, Size: 4, Starts: []int32{0, 4}},
		{Name: "4g.40gb", Limit: 1, Size: 4, Starts: []int32{0}},
		{Name: "7g.80gb", Limit: 1, Size: 8, Starts: []int32{0}},
	}
}

// migGPU returns a GPU with a MIG setting or, if that is empty, one without MIG.
func migGPU(setting string, profiles []v1alpha1.MIGProfile) *device.Function {
	status := v1alpha1.GPUStatus{NVIDIA: &v1alpha1.NVIDIAGPU{MIGProfiles: profiles}}
	if setting != "" {
		status.Settings = map[string]string{string(SettingMIG): setting}
	}
	return &device.Function{Address: "0000:13:00.0", GPU: &device.GPU{GPUStatus: status}}
}

// decide takes asks such as "3g.40gb" and "1g.10gb*2", in order of rank.
func decide(gpu *device.Function, asked ...string) device.Decision {
	var asks []device.DivisionRequest
	for rank, text := range asked {
		profile, times, _ := strings.Cut(text, "*")
		mig := &v1alpha1.MIG{Profile: profile}
		if count, err := strconv.Atoi(times); err == nil {
			mig.Count = new(int32(count))
		}
		asks = append(asks, device.DivisionRequest{MIG: mig, Rank: rank})
	}
	return Vendor{}.Divide([]*device.Function{gpu}, map[string][]device.DivisionRequest{gpu.Address: asks}, nil)[gpu.Address]
}

func TestPoolsShareACardInOrderWhileTheyFit(t *testing.T) {
	for name, test := range map[string]struct {
		asks []string
		want string
		// why is part of the refusal of the ask of rank refused, and lost is true if another was in its way.
		refused int
		why     string
		lost    bool
	}{
		"no count is as many as fit":    {asks: []string{"2g.20gb"}, want: "2g.20gb,2g.20gb,2g.20gb"},
		"a profile's own limit holds":   {asks: []string{"1g.10gb+me"}, want: "1g.10gb+me"},
		"an earlier slice moves aside":  {asks: []string{"3g.40gb*1", "1g.10gb"}, want: "1g.10gb,1g.10gb,1g.10gb,1g.10gb,3g.40gb"},
		"only one order has room":       {asks: []string{"3g.40gb*1", "4g.40gb*1"}, want: "3g.40gb,4g.40gb"},
		"two pools of a profile add up": {asks: []string{"1g.10gb*1", "1g.10gb*2"}, want: "1g.10gb,1g.10gb,1g.10gb"},
		"memory runs out first":         {asks: []string{"3g.40gb*2", "1g.10gb"}, want: "3g.40gb,3g.40gb", refused: 1, why: "room for 0 of 1g.10gb", lost: true},
		"a later pool may still fit":    {asks: []string{"4g.40gb", "2g.20gb*2", "1g.10gb*1"}, want: "1g.10gb,4g.40gb", refused: 1, why: "room for 1", lost: true},
		"too many for any card":         {asks: []string{"1g.10gb*8"}, why: "at most 7"},
		"no such profile":               {asks: []string{"1g.5gb", "7g.80gb"}, want: "7g.80gb", why: "Choose one of 1g.10gb, 1g.10gb+me"},
	} {
		t.Run(name, func(t *testing.T) {
			decision := decide(migGPU(migOff, h100Profiles()), test.asks...)
			require.Equal(t, test.want, decision.Settings[SettingMIG])
			require.False(t, decision.Partial)
			if test.why == "" {
				require.Empty(t, decision.Refusals)
				return
			}
			require.Len(t, decision.Refusals, 1)
			require.Contains(t, decision.Refusals[test.refused].Why, test.why)
			require.Equal(t, test.lost, decision.Refusals[test.refused].Winner != nil)
		})
	}
}

func TestMIGIsTurnedOnToLearnTheProfiles(t *testing.T) {
	gpu := migGPU(migOff, nil)
	decision := decide(gpu, "1g.10gb")
	require.True(t, decision.Partial)
	require.Equal(t, migOn, decision.Settings[SettingMIG])
	require.Equal(t, device.Prediction{Divided: true, Unknown: true}, Vendor{}.Slices(gpu, decision.Settings))

	decision = decide(migGPU("", nil), "1g.10gb")
	require.Empty(t, decision.Settings)
	require.Contains(t, decision.Refusals[0].Why, "does not support MIG")
}

func TestEveryDecisionHasAPlacementThatTheHardwareAllows(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		asks := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) string {
			return rapid.SampledFrom(h100Profiles()).Draw(t, "profile").Name + rapid.SampledFrom([]string{"", "*1", "*2", "*3"}).Draw(t, "count")
		}), 1, 5).Draw(t, "asks")
		gpu := migGPU(migOff, h100Profiles())
		settings := decide(gpu, asks...).Settings
		profiles := Vendor{}.Slices(gpu, settings).Profiles

		placements, fits := place(h100Profiles(), rapid.Permutation(profiles).Draw(t, "order"))
		require.True(t, fits)
		require.Len(t, placements, len(profiles))
		var taken uint64
		var engines int
		for _, p := range placements {
			require.True(t, slices.Contains(p.profile.Starts, p.start))
			require.Zero(t, taken&p.blocks())
			taken, engines = taken|p.blocks(), engines+int(p.profile.Name[0]-'0')
		}
		require.LessOrEqual(t, bits.Len64(taken), 8)
		require.LessOrEqual(t, engines, 7)

		// So a GPU that has been divided needs no further step.
		if value, divided := settings[SettingMIG]; divided {
			require.Equal(t, settings, decide(migGPU(value, h100Profiles()), asks...).Settings)
		}
	})
}
