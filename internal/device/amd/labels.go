package amd

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
)

const labelDomain = "amd.com/"

// Labels implements device.Vendor, with the labels of AMD's node labeller.
func (Vendor) Labels(driver v1alpha1.DriverStatus, members []device.Member) map[string]string {
	counts, cards := tally{}, map[string]*device.Function{}
	for _, m := range members {
		card := m.Whole()
		if m.GPU == nil || m.GPU.AMD == nil || card.GPU == nil || card.GPU.AMD == nil {
			continue
		}
		cards[card.Address] = card
		if !m.GPU.Divided {
			counts.add("family", family(card.GPU.AMD.GFXVersion))
			counts.addNumber("vram", (int64(m.GPU.MemoryMiB)+512)/1024, "G")
			counts.addNumber("cu-count", int64(m.GPU.AMD.ComputeUnits), "")
			counts.addNumber("simd-count", int64(m.GPU.AMD.SIMDs), "")
		}
	}
	if len(cards) == 0 {
		return nil
	}
	pairs, compute, memory := map[string]bool{}, false, false
	for _, card := range cards {
		counts.add("device-id", card.DeviceID)
		counts.add("product-name", card.GPU.Name)
		now, pair := currentModes(card.GPU), ""
		if len(card.GPU.Settings) > 0 {
			pair = strings.ToLower(now.compute + "_" + now.memory)
		}
		pairs[pair] = true
		compute, memory = compute || len(card.GPU.AMD.ComputeModes) > 0, memory || len(card.GPU.AMD.MemoryModes) > 0
	}

	labels := counts.labels()
	set := func(key, value string) {
		if value = labelValue(value); value != "" {
			labels[labelDomain+"gpu."+key] = value
		}
	}
	set("driver-version", driver.Version)
	set("driver-src-version", driver.Facts[factSourceVersion])
	set("compute-partitioning-supported", strconv.FormatBool(compute))
	set("memory-partitioning-supported", strconv.FormatBool(memory))
	if len(pairs) == 1 {
		set("compute-memory-partition", slices.Collect(maps.Keys(pairs))[0])
	}
	return labels
}

// tally counts, for each key, the GPUs that have each value.
type tally map[string]map[string]int

func (t tally) add(key, value string) {
	if value = labelValue(value); value == "" {
		return
	}
	if t[key] == nil {
		t[key] = map[string]int{}
	}
	t[key][value]++
}

func (t tally) addNumber(key string, n int64, unit string) {
	if n > 0 {
		t.add(key, fmt.Sprint(n, unit))
	}
}

// labels states a value that all GPUs share, and counts the GPUs with each value where they differ.
// The beta labels always count.
func (t tally) labels() map[string]string {
	labels := map[string]string{}
	for key, values := range t {
		name, counters := "gpu."+key, map[string]int{}
		for value, count := range values {
			counters[labelValue(name+"."+value)] += count
			if len(values) == 1 {
				labels[labelDomain+name], labels["beta."+labelDomain+name] = value, value
			}
		}
		for counter, count := range counters {
			labels["beta."+labelDomain+counter] = strconv.Itoa(count)
			if len(values) > 1 {
				labels[labelDomain+counter] = strconv.Itoa(count)
			}
		}
	}
	return labels
}

var notInLabels = regexp.MustCompile(`[^A-Za-z0-9.-]`)

// labelValue drops parentheses, makes any other character that a label cannot hold an
// underscore, and cuts the result to fit.
func labelValue(text string) string {
	text = strings.NewReplacer("(", "", ")", "").Replace(text)
	text = strings.TrimLeft(notInLabels.ReplaceAllString(text, "_"), "._-")
	return strings.TrimRight(text[:min(len(text), validation.LabelValueMaxLength)], "._-")
}

// family returns libdrm's name for the family of a GPU with this instruction set, or "".
func family(gfxVersion int32) string {
	apus := map[int32]string{
		70000: "KV", 80001: "CZ", 90002: "RV", 90009: "RV", 90012: "RV", 100303: "VGH", 100305: "YC",
		100306: "GC_10_3_6", 100307: "GC_10_3_7", 110003: "GC_11_0_1",
	}
	generations := map[int32]string{
		700: "CI", 800: "VI", 900: "AI", 904: "AI", 905: "AI", 1001: "NV", 1003: "NV",
		1100: "GC_11_0_0", 1105: "GC_11_5_0", 1200: "GC_12_0_0",
	}
	return cmp.Or(apus[gfxVersion], generations[gfxVersion/100])
}
