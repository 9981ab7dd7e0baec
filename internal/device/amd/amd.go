// Package amd is the vendor of AMD's GPUs. It needs no library: all that it knows comes from
// amdgpu's attributes in sysfs and from the topology of KFD, amdgpu's compute interface.
package amd

import (
	"regexp"
	"time"

	"k8s.io/client-go/util/flowcontrol"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
)

const (
	pciID      = "1002"
	driverName = "amdgpu"
	moduleDir  = "/sys/module/amdgpu/"
	gimModule  = "gim"
	gimDir     = "/sys/module/" + gimModule + "/"
	kfdFile    = "/dev/kfd"
)

// The settings by which a GPU is divided, and the steps on them.
const (
	SettingCompute device.Setting = "computePartition"
	SettingMemory  device.Setting = "memoryPartition"

	ActionSetCompute device.Action = "SetComputePartition"
	ActionSetMemory  device.Action = "SetMemoryPartition"
)

var traits = device.Traits{
	PCIID: pciID,
	Settings: []device.SettingSpec{{
		Name: SettingMemory, Action: ActionSetMemory, Title: "the memory partition of", Order: device.OrderBeforeDividing,
		Scope: device.ScopeFabric, Timeout: device.ResetTimeout, Failure: v1alpha1.ReasonPartitionFailed, OutlastsDriver: true,
	}, {
		Name: SettingCompute, Action: ActionSetCompute, Title: "the compute partition of", Order: device.OrderDividing,
		Scope: device.ScopeCard, Timeout: device.ResetTimeout, Failure: v1alpha1.ReasonPartitionFailed,
	}},
	Fabric:             "XGMI hive",
	CountsOutlastReset: true,
	StallingDriver:     driverName,
	Software:           device.Software{DRADriver: "gpu.amd.com", Resources: regexp.MustCompile(`^amd\.com/(v?gpu|[sdtqc]px_)`)},
	CompleteCapture:    completeCapture,
	VFDriver: &device.VFDriver{
		Module: gimModule, Title: "GIM",
		Advice: "Ask for a number that the GPU supports, in the policy that sets module: GIM or in the host's own vf_num",
	},
	Driver: func(drivers *v1alpha1.Drivers) device.ManagedDriver {
		return device.ManagedDriver{Version: drivers.AMD.Version, ForVMs: drivers.AMD.Module == v1alpha1.ModuleGIM}
	},
}

// Vendor implements device.Vendor.
type Vendor struct{}

// Name implements device.Vendor.
func (Vendor) Name() v1alpha1.Vendor { return v1alpha1.VendorAMD }

// Traits implements device.Vendor.
func (Vendor) Traits() *device.Traits { return &traits }

// Divides implements device.Vendor.
func (Vendor) Divides(request device.DivisionRequest) bool { return request.Partition != nil }

// Fits implements device.Vendor. A partition is a small GPU, so a pool that asks for nothing takes it too.
func (Vendor) Fits(request device.DivisionRequest, f *device.Function) bool {
	if request.Partition != nil {
		return f.Whole().Knows(SettingCompute)
	}
	return request.Empty()
}

// Open implements device.Vendor.
func (Vendor) Open(site device.Site) device.Session {
	poll := time.AfterFunc(pollInterval, site.Changed)
	poll.Stop()
	return &session{
		site: site, poll: poll, driverLock: make(chan struct{}, 1), backoff: flowcontrol.NewBackOff(minBackoff, maxBackoff),
		heat: map[string]*heat{},
	}
}
