package dra

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"riser.io/riser/internal/device"
)

// The limits are the API server's. The cluster tier meets them only on nodes with fewer GPUs.
func TestTenGPUsFitTheLimitsOfEachLayout(t *testing.T) {
	const gpus, blocks = 10, 8
	onDemand := &device.OnDemand{Room: map[string]int{}}
	for start := range blocks {
		block := fmt.Sprint("block-", start)
		onDemand.Room[block] = 1
		onDemand.Placements = append(onDemand.Placements, device.Placement{Place: device.Place{Profile: "1g", Start: start, Size: 1}, Uses: map[string]int{block: 1}})
	}
	units := devicesOf(device.Unit{ID: "nic"}, "example.com/nic")
	for i := range gpus {
		units = append(units, devicesOf(device.Unit{ID: fmt.Sprint("gpu-", i), OnDemand: onDemand}, "example.com/gpu")...)
	}
	// A shape is a slice's numbers of counter sets and of devices.
	shapes := func(layout Layout) map[[2]int]int {
		counts := map[[2]int]int{}
		for _, slice := range arrange(units, layout) {
			counts[[2]int{len(slice.SharedCounters), len(slice.Devices)}]++
		}
		return counts
	}
	require.Equal(t, map[[2]int]int{{0, 1}: 1, {1, 1 + blocks}: gpus}, shapes(LayoutTogether))
	require.Equal(t, map[[2]int]int{{0, 64}: 1, {0, 27}: 1, {8, 0}: 1, {2, 0}: 1}, shapes(LayoutApart))
	require.Equal(t, map[[2]int]int{{0, 1 + gpus}: 1}, shapes(LayoutNone), "without counters, only whole GPUs are safe to publish")
}
