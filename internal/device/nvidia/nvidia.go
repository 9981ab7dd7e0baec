// Package nvidia gives NVIDIA's GPUs to containers. It finds the driver, asks it about the GPUs
// through the child process of package nvml, divides them by MIG, judges their health, and resets and checks them.
// Under the vGPU Manager it divides them into vGPUs for VMs, through sysfs alone.
package nvidia

import (
	"context"

	"golang.org/x/sync/semaphore"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
)

// The settings by which a GPU is divided, and the steps on them.
const (
	SettingMIG  device.Setting = "mig"
	SettingVGPU device.Setting = "vgpu"

	ActionSetMIG   device.Action = "SetMIG"
	ActionSetVGPUs device.Action = "SetVGPUs"
)

var traits = device.Traits{
	PCIID: "10de",
	Settings: []device.SettingSpec{{
		Name: SettingMIG, Action: ActionSetMIG, Title: "the MIG layout of", Order: device.OrderDividing,
		Scope: device.ScopeCard, Timeout: device.ResetTimeout, Failure: v1alpha1.ReasonPartitionFailed, Placed: true,
	}, {
		Name: SettingVGPU, Action: ActionSetVGPUs, Title: "the vGPUs of", Order: device.OrderDividing,
		Scope: device.ScopeCard, Timeout: device.ResetTimeout, Failure: v1alpha1.ReasonPartitionFailed, ForVMs: true,
	}, computeModeSetting},
	UnusableDrivers: []string{"nouveau"},
	UsesHostPaths:   true,
	Driver: func(drivers *v1alpha1.Drivers) device.ManagedDriver {
		return device.ManagedDriver{Version: drivers.NVIDIA.Version, ForVMs: drivers.NVIDIA.Module == v1alpha1.ModuleVGPUManager}
	},
	Features: func(drivers *v1alpha1.Drivers) device.Features {
		return device.Features{GDS: drivers.NVIDIA.GDS, GDRCopy: drivers.NVIDIA.GDRCopy}
	},
	Mediated:    func(gpu *device.GPU) bool { return gpu.NVIDIA != nil && gpu.NVIDIA.Mediated },
	Software:    software,
	GPUsExposed: gpusExposed,

	SharingObstacle:  sharingObstacle,
	OnDemandObstacle: onDemandObstacle,
}

// Vendor implements device.Vendor.
type Vendor struct{}

// Name implements device.Vendor.
func (Vendor) Name() v1alpha1.Vendor { return v1alpha1.VendorNVIDIA }

// Traits implements device.Vendor.
func (Vendor) Traits() *device.Traits { return &traits }

// Divides implements device.Vendor. A request for any profile takes the slices that are there.
func (Vendor) Divides(request device.DivisionRequest) bool {
	if request.VGPU != nil {
		return request.VGPU.Type != v1alpha1.AnyProfile
	}
	return request.MIG != nil && request.MIG.Profile != v1alpha1.AnyProfile && !request.MIG.OnDemand
}

// Fits implements device.Vendor. A slice goes only to a pool that asks for slices.
func (Vendor) Fits(request device.DivisionRequest, f *device.Function) bool {
	switch {
	case request.OnDemand() != "":
		return f.IsWholeGPU()
	case !f.IsSlice():
		return request.Empty()
	case request.VGPU != nil:
		return f.Parent.Knows(SettingVGPU) && request.VGPU.Names(f.GPU.Profile)
	case request.MIG != nil:
		named := request.MIG.Profile == v1alpha1.AnyProfile || request.MIG.Profile == f.GPU.Profile
		return f.Parent.Knows(SettingMIG) && named
	default:
		return false
	}
}

// Open implements device.Vendor.
func (Vendor) Open(site device.Site) device.Session {
	life, end := context.WithCancel(context.Background())
	return &session{
		site: site, life: life, end: end, ledger: ledger{machine: site.Machine}, trends: map[string]*trend{},
		visitors: semaphore.NewWeighted(checksAtOnce),
	}
}
