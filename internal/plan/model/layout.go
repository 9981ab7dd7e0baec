package model

import (
	"maps"
	"strconv"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
)

// Layout says how each card is divided, and which pool has each unit.
type Layout struct {
	Divisions   map[string]device.Division
	Assignments map[device.Ref]device.PoolAssignment
}

// NewLayout returns an empty layout.
func NewLayout() Layout {
	return Layout{Divisions: map[string]device.Division{}, Assignments: map[device.Ref]device.PoolAssignment{}}
}

// Parts are a device's VFs or slices: those that exist if they are right, and predictions otherwise.
type Parts struct {
	Functions []*device.Function
	// Divided is true if the device is no unit itself, and Unknown if its slices cannot be foreseen.
	Divided, Unknown bool
}

// PartsUnder returns a device's parts under a layout.
func (n *Node) PartsUnder(l Layout, dev *device.Function) Parts {
	if vfs := vfsUnder(n, l, dev); len(vfs) > 0 || dev.Kind != v1alpha1.KindGPU {
		return Parts{Functions: vfs, Divided: len(vfs) > 0}
	}
	division, asked := l.Divisions[dev.Address]
	if dev.GPU == nil {
		return Parts{Divided: asked}
	}
	settings := n.FoundSettings(dev)
	maps.Copy(settings, division.Settings)
	if dev.Has(settings) {
		return Parts{Functions: dev.Slices, Divided: dev.GPU.Divided}
	}
	prediction := n.Vendors.Predict(dev, settings)
	parts := Parts{Divided: prediction.Divided || prediction.Unknown, Unknown: prediction.Unknown}
	for i, profile := range prediction.Profiles {
		slice := dev.Slice(i, &device.GPU{GPUStatus: v1alpha1.GPUStatus{Profile: profile}})
		slice.Predicted = true
		parts.Functions = append(parts.Functions, slice)
	}
	return parts
}

// vfsUnder returns a device's VFs under a layout. Without a division, their number is the one that Riser found.
func vfsUnder(n *Node, l Layout, dev *device.Function) []*device.Function {
	count := dev.NumVFs()
	if division := l.Divisions[dev.Address]; division.NumVFs > 0 {
		count = division.NumVFs
	} else if saved, ok := n.Originals[dev.Ref()].Settings[device.SettingNumVFs]; ok {
		count, _ = strconv.Atoi(saved.Value)
	}
	if dev.SRIOV == nil || count == dev.NumVFs() {
		return dev.VFs
	}
	vfs := make([]*device.Function, count)
	for i := range vfs {
		vfs[i] = dev.PredictVF(i)
	}
	return vfs
}

// FoundSettings returns a GPU's settings as they were before Riser changed them, without those
// that its present driver does not have.
func (n *Node) FoundSettings(f *device.Function) map[device.Setting]string {
	settings := map[device.Setting]string{}
	if f.GPU != nil {
		for setting, value := range f.GPU.Settings {
			settings[device.Setting(setting)] = value
		}
	}
	for setting, saved := range n.Originals[f.Ref()].Settings {
		if applies := f.GPU == nil || f.Knows(setting); applies && n.Vendors.Spec(setting).DividesGPU() {
			settings[setting] = saved.Value
		}
	}
	delete(settings, device.SettingComputeMode) // It says nothing of what parts the GPU has.
	return settings
}
