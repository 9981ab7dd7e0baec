package deviceplugin

import (
	"testing"

	"github.com/stretchr/testify/require"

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

func TestAUnitsOwnVariablesAreSetWithoutCDI(t *testing.T) {
	p := &plugin{server: &Server{hooks: Hooks{Allocating: func(string, []string) error { return nil }}}, byID: map[string]device.Unit{
		"nvidia": {Access: device.Access{Env: map[string]string{"NVIDIA_VISIBLE_DEVICES": "void"}}},
		"other":  {},
	}}
	for id, want := range map[string]string{"nvidia": "void", "other": ""} {
		response, err := p.allocate([]string{id})
		require.NoError(t, err)
		require.Equal(t, want, response.GetEnvs()["NVIDIA_VISIBLE_DEVICES"], id)
	}
}
