package deviceplugin

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"riser.io/riser/internal/device"
	"riser.io/riser/internal/lab/property"
)

// cards has four units on card a, two each on b and c, and three on d. Cards b and c share a
// PCIe root, and a NUMA node with d.
func cards() map[string]device.Unit {
	places := map[byte]device.Unit{
		'a': {Parent: "a", PCIeRoot: "r0", NUMANode: new(int32(0))},
		'b': {Parent: "b", PCIeRoot: "r1", NUMANode: new(int32(1))},
		'c': {Parent: "c", PCIeRoot: "r1", NUMANode: new(int32(1))},
		'd': {Parent: "d", PCIeRoot: "r2", NUMANode: new(int32(1))},
	}
	units := map[string]device.Unit{}
	for id := range strings.FieldsSeq("a0 a1 a2 a3 b0 b1 c0 c1 d0 d1 d2") {
		unit := places[id[0]]
		unit.Device = id
		units[id] = unit
	}
	return units
}

func TestPreferredAllocation(t *testing.T) {
	all := slices.Sorted(maps.Keys(cards()))
	for _, test := range []struct{ name, required, want string }{
		{"the fullest card that has room", "", "b0 b1"},
		{"one card rather than two", "", "a0 a1 a2 a3"},
		{"the card of a required unit", "d2", "d2 d0"},
		{"its PCIe root, if the card is too small", "c1", "c1 c0 b0"},
		{"one NUMA node, on as few cards as can be", "", "d0 d1 d2 b0 b1"},
		{"the cards that are begun", "a3 b1", "a3 b1 a0"},
	} {
		want := strings.Fields(test.want)
		require.Equal(t, want, prefer(cards(), all, strings.Fields(test.required), len(want)), test.name)
	}
}

func TestGPUsAreKeptOnOneFabricBeforeOneNUMANode(t *testing.T) {
	units := map[string]device.Unit{}
	for i, place := range []struct {
		fabric string
		numa   int32
	}{{"x", 0}, {"y", 0}, {"y", 0}, {"x", 1}, {"x", 1}, {"z", 0}} {
		id := strconv.Itoa(i)
		units[id] = device.Unit{ID: id, Device: id, Parent: id, PCIeRoot: id, Fabric: place.fabric, NUMANode: &place.numa}
	}
	all := slices.Sorted(maps.Keys(units))
	require.ElementsMatch(t, []string{"0", "3", "4"}, prefer(units, all, nil, 3))
	require.ElementsMatch(t, []string{"3", "4"}, prefer(units, all, []string{"3"}, 2))
	require.ElementsMatch(t, []string{"0", "1", "2", "5"}, prefer(units, all, nil, 4))
}

func TestReplicasComeFromTheLeastSharedGPUs(t *testing.T) {
	units := map[string]device.Unit{}
	available := strings.Fields("a::2 b::0 b::1 b::2 c::1 c::2")
	for _, id := range available {
		units[id] = device.Unit{ID: id, Device: id[:1]}
	}
	require.Equal(t, strings.Fields("b::0 c::1 a::2 b::1"), prefer(units, available, nil, 4))
}

func TestAPreferenceIsAlwaysOneThatTheKubeletCanUse(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		available := rapid.Permutation(slices.Sorted(maps.Keys(cards()))).Draw(t, "order")
		available = available[:rapid.IntRange(1, len(available)).Draw(t, "available")]
		size := rapid.IntRange(1, len(available)).Draw(t, "size")
		required := available[:rapid.IntRange(0, size).Draw(t, "required")]

		chosen := prefer(cards(), available, required, size)
		require.Len(t, slices.Compact(slices.Sorted(slices.Values(chosen))), size)
		require.Subset(t, available, chosen)
		require.Subset(t, chosen, required)
	})
}

func TestADegradedUnitIsTakenOnlyWhenNothingElseWillDo(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		units := cards()
		available := rapid.Permutation(slices.Sorted(maps.Keys(units))).Draw(t, "order")
		size := rapid.IntRange(1, len(available)).Draw(t, "size")
		required := available[:rapid.IntRange(0, size).Draw(t, "required")]
		shared := rapid.Bool().Draw(t, "replicas")
		var sound []string
		for _, id := range available {
			unit := units[id]
			if shared {
				unit.Device = unit.Parent
			}
			if unit.Degraded = rapid.SampledFrom([]string{"", "narrow"}).Draw(t, id); unit.Degraded == "" || slices.Contains(required, id) {
				sound = append(sound, id)
			}
			units[id] = unit
		}

		chosen := prefer(units, available, required, size)
		require.Len(t, slices.Compact(slices.Sorted(slices.Values(chosen))), size)
		require.Subset(t, chosen, required)
		if len(sound) >= size {
			require.Subset(t, sound, chosen)
		} else {
			require.Subset(t, chosen, sound)
		}
	})
}
