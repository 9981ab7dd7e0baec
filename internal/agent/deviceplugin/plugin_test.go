package deviceplugin

import (
	"testing"

	"github.com/stretchr/testify/require"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
)

func TestTheKubeletIsToldTheNUMANodeOfEachUnitThatHasOne(t *testing.T) {
	p := &plugin{server: &Server{}, units: []device.Unit{{ID: "a", NUMANode: new(int32(0))}, {ID: "b", NUMANode: new(int32(1))}, {ID: "c"}}}
	response, _ := p.list()
	hints := map[string][]int64{}
	for _, listed := range response.GetDevices() {
		hints[listed.GetID()] = nil
		for _, node := range listed.GetTopology().GetNodes() {
			hints[listed.GetID()] = append(hints[listed.GetID()], node.GetID())
		}
	}
	require.Equal(t, map[string][]int64{"a": {0}, "b": {1}, "c": nil}, hints)
}

// Without CDI, NVIDIA's runtime would obey the image's NVIDIA_VISIBLE_DEVICES=all.
func TestOnlyAContainersNVIDIAGPUVoidsTheVisibleDevices(t *testing.T) {
	gpu := device.Hardware{Kind: v1alpha1.KindGPU, Vendor: "10de"}
	p := &plugin{server: &Server{hooks: Hooks{Allocating: func(string, []string) error { return nil }}}, byID: map[string]device.Unit{
		"nvidia": {Hardware: gpu},
		"vfio":   {Hardware: gpu, Access: device.Access{Passthrough: true}},
		"amd":    {Hardware: device.Hardware{Kind: v1alpha1.KindGPU, Vendor: "1002"}},
	}}
	for id, want := range map[string]string{"nvidia": "void", "vfio": "", "amd": ""} {
		response, err := p.allocate([]string{id})
		require.NoError(t, err)
		require.Equal(t, want, response.GetEnvs()["NVIDIA_VISIBLE_DEVICES"], id)
	}
}
