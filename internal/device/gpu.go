package device

import (
	specs "tags.cncf.io/container-device-interface/specs-go"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device/mig"
)

// GPU is what a vendor's driver says of a GPU, or of a slice of one.
type GPU struct {
	v1alpha1.GPUStatus
	// Access is what a container needs in order to use the GPU.
	Access Access
	// FeatureEdits give a container the files of each feature that a whole GPU's driver provides.
	FeatureEdits map[v1alpha1.DriverFeature]specs.ContainerEdits
	// SharedAccess takes the place of Access in a pool that limits each replica. It is empty until the GPU has such a compute mode.
	SharedAccess Access
	// SharedOnly is true while that mode is in force, under which a program without SharedAccess may fail on a good GPU.
	SharedOnly bool
	// Files are the device files through which a process holds the GPU.
	Files []string
	// Slices are in a stable order.
	Slices []*GPU
	// Instances are the GPU's MIG instances, in the order of their placement.
	Instances []mig.Instance
	// OnDemand is set if the GPU's session is a Slicer, and can slice this GPU.
	OnDemand *OnDemand
	// SliceBARMiB is the largest BAR of a slice that stands on a VF.
	SliceBARMiB int32
	// OwnsVFs is true if its VFs are the driver's own, and those in use are its Slices.
	OwnsVFs bool
	// Pending is the setting, if any, that the GPU's next reset would change.
	Pending Setting
	// UnbindObstacle says why the driver's other GPUs would be of no use once it has let go of this one, and the way out.
	UnbindObstacle string
}

// SetGPU puts what a vendor's driver says on f, and gives f its slices.
func (f *Function) SetGPU(gpu *GPU) {
	f.GPU, f.Slices = gpu, nil
	if gpu.OwnsVFs {
		if f.SRIOV != nil {
			gpu.SliceBARMiB = f.SRIOV.VFLargestBARMiB
		}
		f.SRIOV, f.VFs = nil, nil
	}
	for i, slice := range gpu.Slices {
		f.Slices = append(f.Slices, f.Slice(i, slice))
	}
}

// Slice returns the function for one of a GPU's slices.
func (f *Function) Slice(index int, gpu *GPU) *Function {
	slice := &Function{
		Kind: f.Kind, Class: f.Class, Vendor: f.Vendor, DeviceID: f.DeviceID, Product: f.Product,
		NUMANode: f.NUMANode, PCIeRoot: f.PCIeRoot, Bridges: f.Bridges, Driver: f.Driver,
		Parent: f, Index: index, GPU: gpu, ReadError: f.ReadError,
	}
	if f.GPU != nil {
		slice.LargestBARMiB = f.GPU.SliceBARMiB
	}
	slice.Address = string(slice.Ref())
	return slice
}
