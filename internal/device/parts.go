package device

import (
	"slices"

	"riser.io/riser/internal/device/mig"
	"riser.io/riser/internal/host"
)

// Parts is what a function's VFs or MIG slices have beyond the setting that made them, and lose
// when they are made anew. The journal stores it.
type Parts struct {
	// VFs are by index.
	VFs []host.VFSettings `json:"vfs,omitempty"`
	MIG []mig.Instance    `json:"mig,omitempty"`
	// PlainVFs is set in place of VFs if those that were found had gone before Riser could record
	// them. The VFs that Restore leaves may then have any address but Riser's.
	PlainVFs bool `json:"plainVFs,omitempty"`
	// Replaced stands in for the rest in a plan from a status, which says only that the parts are not as found.
	Replaced bool `json:"-"`
}

// VFState is what a card keeps for one of its VFs now.
type VFState struct {
	host.VFSettings
	// RisersAddress is true if the VF has the address that Riser gives to a new VF.
	RisersAddress bool
}

// Parts returns what a change of the setting would destroy, or nil if that is nothing or is unknown.
func (f *Function) Parts(setting SettingSpec) *Parts {
	switch {
	case setting.Name == SettingNumVFs && f.NumVFs() > 0 && len(f.SRIOV.VFStates) == f.NumVFs():
		parts := &Parts{}
		for _, vf := range f.SRIOV.VFStates {
			parts.VFs = append(parts.VFs, vf.VFSettings)
		}
		return parts
	case setting.Placed && f.GPU != nil && f.GPU.Divided:
		return &Parts{MIG: f.GPU.Instances}
	default:
		return nil
	}
}

// HasParts reports whether nothing is known to set the function's parts apart from these, which may be nil.
func (f *Function) HasParts(found *Parts) bool {
	switch {
	case found == nil:
		return true
	case found.Replaced:
		return false
	case found.PlainVFs:
		return f.SRIOV == nil || !slices.ContainsFunc(f.SRIOV.VFStates, func(vf VFState) bool { return vf.RisersAddress })
	case len(found.VFs) > 0:
		return f.Parts(SettingSpec{Name: SettingNumVFs}) == nil || slices.EqualFunc(f.SRIOV.VFStates, found.VFs, VFState.Is)
	default:
		return f.GPU == nil || slices.EqualFunc(f.GPU.Instances, found.MIG, mig.Instance.Equal)
	}
}

// Is reports whether a VF is as it was found. A VF that had no address may have any but Riser's,
// since many cards report the address that the VF's driver has picked at random. What is unknown sets no VF apart.
func (vf VFState) Is(found host.VFSettings) bool {
	if vf.Unknown {
		return true
	}
	if found.Unknown {
		return !vf.RisersAddress
	}
	now := vf.VFSettings
	if !vf.RisersAddress {
		if found.MAC == "" {
			now.MAC = ""
		}
		if found.NodeGUID == "" {
			now.NodeGUID = ""
		}
		if found.PortGUID == "" {
			now.PortGUID = ""
		}
	}
	return now == found
}
