package gpu

import (
	"cmp"
	"slices"

	specs "tags.cncf.io/container-device-interface/specs-go"

	"riser.io/riser/internal/device"
)

// WithFeatures returns the CDI edits of a GPU or a slice, with the files of those features that its driver provides.
// A feature that is missing keeps the node from being Ready, but takes no GPU away.
func WithFeatures(edits *specs.ContainerEdits, f *device.Function, features device.Features) *specs.ContainerEdits {
	for _, feature := range features.List() {
		more, provided := f.Whole().GPU.FeatureEdits[feature]
		if !provided {
			continue
		}
		edits = new(*cmp.Or(edits, &specs.ContainerEdits{})) // The session keeps the edits that it has given.
		edits.DeviceNodes, edits.Mounts = slices.Concat(edits.DeviceNodes, more.DeviceNodes), slices.Concat(edits.Mounts, more.Mounts)
	}
	return edits
}
