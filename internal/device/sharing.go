package device

import (
	"strconv"
	"strings"

	"riser.io/riser/api/v1alpha1"
)

// SettingComputeMode says who may compute on a GPU. A vendor whose GPUs can be shared with limits declares this
// setting. Its values are the driver's own modes, and those of PoolAssignment.ComputeMode.
const SettingComputeMode Setting = "computeMode"

// ComputeModeDefault lets any number of processes compute on a GPU.
const ComputeModeDefault = "Default"

const limitedMode = string(v1alpha1.SharingMPS) + "/"

// ComputeMode returns the value of SettingComputeMode that limits each replica, such as MPS/4, or "" for a unit without limits.
func (a PoolAssignment) ComputeMode() string {
	if a.Strategy != v1alpha1.SharingMPS {
		return ""
	}
	return limitedMode + strconv.Itoa(a.Replicas)
}

// LimitedReplicas returns among how many replicas a value of SettingComputeMode divides a GPU, or 0 for one of the driver's own modes.
func LimitedReplicas(computeMode string) int {
	text, limited := strings.CutPrefix(computeMode, limitedMode)
	if !limited {
		return 0
	}
	replicas, _ := strconv.Atoi(text)
	return replicas
}

// AccessUnder returns what a container needs in order to use the GPU as a unit of a pool.
func (g *GPU) AccessUnder(assignment PoolAssignment) Access {
	if assignment.ComputeMode() != "" {
		return g.SharedAccess
	}
	return g.Access
}

// Sharer is a Session whose SharedAccess gives the pods of a GPU memory in common.
type Sharer interface {
	// ClearShared removes what pods have left in that memory, unless a container still has it, or held reports that a pod
	// has the GPU. It calls held only if there is something to remove.
	ClearShared(address string, held func() (bool, error)) error
}
