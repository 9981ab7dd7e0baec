package nvml_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"riser.io/riser/internal/device/mig"
	"riser.io/riser/internal/device/nvidia/nvml"
	"riser.io/riser/internal/lab/fakenvml"
)

// layout reads "off", or instances such as "3g.40gb 4 1g.10gb 0".
func layout(text string) nvml.Layout {
	l := nvml.Layout{Enabled: text != "off"}
	for words := strings.NewReader(text); ; {
		var i mig.Instance
		if _, err := fmt.Fscan(words, &i.Profile, &i.Start); err != nil {
			return l
		}
		l.Instances = append(l.Instances, i)
	}
}

func TestOneLayoutLeadsToAnother(t *testing.T) {
	m := newMachine(t)
	client := m.start()
	const mixed = "1g.10gb 0 1g.10gb+me 1 2g.20gb 2 3g.40gb 4"
	want := "off"
	for _, step := range []struct{ layout, refusal string }{
		{layout: "1g.10gb 0 1g.10gb 1 1g.10gb 2 1g.10gb 3 1g.10gb 4 1g.10gb 5 1g.10gb 6"},
		{layout: mixed},
		{"9g.90gb 0", "no MIG profile 9g.90gb"},
		{"3g.40gb 2", "cannot start at 2"},
		{"4g.40gb 0 2g.20gb 2", "overlaps"},
		{"1g.10gb+me 0 1g.10gb+me 1", "only 1 of 1g.10gb+me"},
		{layout: "7g.80gb 0"},
		{layout: ""},
		{layout: "1g.20gb 0 1g.20gb 2 1g.20gb 4 1g.20gb 6"},
		{layout: "off"},
	} {
		pending, err := client.SetMIG(t.Context(), uuid(0), layout(step.layout))
		if step.refusal == "" {
			require.NoError(t, err, step.layout)
			want = step.layout
		} else {
			require.ErrorContains(t, err, step.refusal)
		}
		require.False(t, pending)
		gpus := m.survey(client).GPUs
		require.Equal(t, layout(want), gpus[0].MIG.Layout, "after %q", step.layout)
		require.Len(t, gpus[0].MIG.Slices, len(layout(want).Instances))
		require.False(t, gpus[1].MIG.Enabled)
	}
}

func TestWhatIsInUseIsKept(t *testing.T) {
	m := newMachine(t)
	require.NoError(t, m.Divide(first, fakenvml.Instance{Profile: "3g.40gb", Start: 4}))
	require.Error(t, m.Divide(first, fakenvml.Instance{Profile: "1g.10gb", Start: 6}), "the driver has the rules too")
	client := m.start()
	held := m.survey(client).GPUs[0].MIG.Slices[0]
	require.Regexp(t, "^MIG-[0-9a-f-]{36}$", held.UUID)
	require.Equal(t, nvml.Slice{
		UUID: held.UUID, Profile: "3g.40gb", Start: 4, InstanceID: 2, CapMinors: []int{426, 427},
		MemoryMiB: 40448, Multiprocessors: 60, GPUSlices: 3, ComputeSlices: 3,
	}, held)
	m.changeKernel(func(k *fakenvml.Kernel) { k.OpenFiles = []string{"/dev/nvidia-caps/nvidia-cap426", "/dev/nvidia2"} })

	_, err := client.SetMIG(t.Context(), uuid(0), layout("4g.40gb 0 3g.40gb 4"))
	require.NoError(t, err, "a slice that stays is not touched")
	_, err = client.SetMIG(t.Context(), uuid(0), layout("7g.80gb 0"))
	require.EqualError(t, err, "destroying the 3g.40gb at 4: In use by another client")
	require.Contains(t, m.survey(client).GPUs[0].MIG.Slices, held)
	_, err = client.SetMIG(t.Context(), uuid(1), layout(""))
	require.EqualError(t, err, "turning MIG on: In use by another client")
}

func TestAnotherChildFinishesAChange(t *testing.T) {
	m := newMachine(t)
	wanted := layout("4g.40gb 0 3g.40gb 4")
	m.RequireReset(first)
	m.FailMIGCreations(first, 1)
	client := m.start()
	pending, err := client.SetMIG(t.Context(), uuid(0), wanted)
	require.NoError(t, err)
	require.True(t, pending)
	mode := m.survey(client).GPUs[0].MIG
	require.True(t, mode.PendingEnabled && !mode.Enabled)

	m.Reload()
	_, err = m.start().SetMIG(t.Context(), uuid(0), wanted)
	require.EqualError(t, err, "creating a 4g.40gb at 0: Timeout")
	_, err = m.start().SetMIG(t.Context(), uuid(0), wanted)
	require.NoError(t, err)
	enabled, instances := m.MIG(first)
	require.True(t, enabled)
	require.Equal(t, []fakenvml.Instance{{Profile: "4g.40gb"}, {Profile: "3g.40gb", Start: 4}}, instances)
}
