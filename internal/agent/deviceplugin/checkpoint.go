package deviceplugin

import (
	"encoding/json"
	"fmt"

	"k8s.io/apimachinery/pkg/types"
)

// CheckpointPath is where the kubelet records which container has which devices.
const CheckpointPath = Dir + "/kubelet_internal_checkpoint"

// CheckpointEntry is the kubelet's record of one container's devices of one resource.
type CheckpointEntry struct {
	PodUID        types.UID
	ContainerName string
	ResourceName  string
	// DeviceIDs are by NUMA node.
	DeviceIDs map[string][]string
	// AllocResp is the plugin's ContainerAllocateResponse.
	AllocResp []byte
}

// IDs returns the entry's devices, in no order.
func (e CheckpointEntry) IDs() (ids []string) {
	for _, some := range e.DeviceIDs {
		ids = append(ids, some...)
	}
	return ids
}

// ParseCheckpoint returns the entries in the contents of CheckpointPath.
func ParseCheckpoint(data []byte) ([]CheckpointEntry, error) {
	var checkpoint struct {
		Data struct{ PodDeviceEntries []CheckpointEntry }
	}
	if err := json.Unmarshal(data, &checkpoint); err != nil {
		return nil, fmt.Errorf("%s cannot be parsed: %w", CheckpointPath, err)
	}
	return checkpoint.Data.PodDeviceEntries, nil
}
