package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// DevicePolicy says which devices Riser sets up on which nodes, and under which resource names pods can request them.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,categories=riser
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Reason",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name="Nodes",type=integer,JSONPath=`.status.nodes`
// +kubebuilder:printcolumn:name="Ready-Nodes",type=integer,JSONPath=`.status.readyNodes`
// +kubebuilder:printcolumn:name="Priority",type=integer,JSONPath=`.spec.priority`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name="Message",type=string,priority=1,JSONPath=`.status.conditions[?(@.type=="Ready")].message`
type DevicePolicy struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec is what the admin asks for.
	Spec DevicePolicySpec `json:"spec"`
	// Status says how far the selected nodes have come.
	// +kubebuilder:default={"observedGeneration":-1}
	// +optional
	Status DevicePolicyStatus `json:"status,omitzero"`
}

// DevicePolicyList is a list of DevicePolicy.
//
// +kubebuilder:object:root=true
type DevicePolicyList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []DevicePolicy `json:"items"`
}

// DevicePolicySpec is what an admin asks for.
//
// +kubebuilder:validation:XValidation:rule="has(self.pools) || has(self.drivers) || has(self.hostPaths) || has(self.health)",fieldPath=".pools",message="is required, unless the policy sets drivers, hostPaths or health"
// +kubebuilder:validation:XValidation:rule="!has(self.drivers) || !has(self.drivers.amd) || !has(self.drivers.amd.module) || self.drivers.amd.module != 'GIM' || has(self.nodeSelector) && (has(self.nodeSelector.matchLabels) && size(self.nodeSelector.matchLabels) > 0 || has(self.nodeSelector.matchExpressions) && size(self.nodeSelector.matchExpressions) > 0)",fieldPath=".nodeSelector",message="is required with module: GIM, which takes all of a node's AMD GPUs away from containers"
// +kubebuilder:validation:XValidation:rule="!(has(self.pools) && self.pools.exists(p, p.match.kind == 'GPU' && p.mode != 'Container')) || size(self.?nodeSelector.?matchLabels.orValue({})) + size(self.?nodeSelector.?matchExpressions.orValue([])) > 0 || oldSelf.hasValue() && has(oldSelf.value().pools) && oldSelf.value().pools.exists(p, p.match.kind == 'GPU' && p.mode != 'Container') && size(oldSelf.value().?nodeSelector.?matchLabels.orValue({})) + size(oldSelf.value().?nodeSelector.?matchExpressions.orValue([])) == 0",optionalOldSelf=true,fieldPath=".nodeSelector",message="is required with a GPU pool in mode VirtualMachine or VFIO, which takes those GPUs away from containers; to mean every node, select kubernetes.io/os: linux"
type DevicePolicySpec struct {
	// NodeSelector chooses the nodes that the policy applies to. If it is omitted, the policy applies to every node. A
	// policy that passes GPUs through to VMs or VFIO must have a selector.
	// +kubebuilder:validation:XValidation:rule="!has(self.matchExpressions) || self.matchExpressions.all(e, e.operator in ['In', 'NotIn', 'Exists', 'DoesNotExist'])",fieldPath=".matchExpressions",message="each operator must be In, NotIn, Exists or DoesNotExist"
	// +kubebuilder:validation:XValidation:rule="!has(self.matchExpressions) || self.matchExpressions.all(e, has(e.values) && size(e.values) > 0 ? !(e.operator in ['Exists', 'DoesNotExist']) : !(e.operator in ['In', 'NotIn']))",fieldPath=".matchExpressions",message="In and NotIn need values; Exists and DoesNotExist take none"
	// +kubebuilder:validation:XValidation:rule="size(dyn(self)) == (has(self.matchLabels) ? 1 : 0) + (has(self.matchExpressions) ? 1 : 0)",message="matchLabels or matchExpressions has no value, which would select more nodes; fill it in or remove it"
	// +kubebuilder:validation:XValidation:rule="!has(self.matchLabels) || self.matchLabels.all(key, type(self.matchLabels[key]) == string)",fieldPath=".matchLabels",message="a label has no value, which would select more nodes; give it one, or an empty one in quotes"
	// +optional
	NodeSelector *metav1.LabelSelector `json:"nodeSelector,omitempty"`

	// Priority decides between policies that want the same device: the policy with the higher number gets it. If two
	// policies of equal priority disagree about a device, both report a conflict.
	// +kubebuilder:default=0
	// +kubebuilder:validation:Minimum=-2147483648
	// +kubebuilder:validation:Maximum=2147483647
	// +optional
	Priority int32 `json:"priority,omitempty"`

	// HostPaths says where the nodes keep NVIDIA's driver, if that is not the usual place. If several policies of a node
	// set it, the one with the highest priority counts.
	// +kubebuilder:validation:XValidation:rule="!(self.rootFS + '/').contains('/../') || oldSelf.?rootFS.orValue('') == self.rootFS",optionalOldSelf=true,fieldPath=".rootFS",message="must not go up with ..; name the directory itself"
	// +kubebuilder:validation:XValidation:rule="!(self.driverInstallDir + '/').contains('/../') || oldSelf.?driverInstallDir.orValue('') == self.driverInstallDir",optionalOldSelf=true,fieldPath=".driverInstallDir",message="must not go up with ..; name the directory itself"
	// +optional
	HostPaths *HostPaths `json:"hostPaths,omitempty"`
	// Drivers says where the GPU drivers come from. If it is omitted, Riser uses the drivers that the nodes already have.
	// If several policies of a node set one vendor's driver, the one with the highest priority counts.
	// +kubebuilder:validation:XValidation:rule="!has(self.nvidia) || self.nvidia.source != 'Container' || has(self.nvidia.version)",fieldPath=".nvidia.version",message="is required with source: Container; no driver version has a default"
	// +kubebuilder:validation:XValidation:rule="!has(self.nvidia) || !has(self.nvidia.precompiled) || !self.nvidia.precompiled || !has(self.nvidia.version) || !self.nvidia.version.startsWith('sha256:')",fieldPath=".nvidia.precompiled",message="a precompiled image is chosen by its tag, so version cannot be a digest"
	// +kubebuilder:validation:XValidation:rule="!has(self.nvidia) || !has(self.nvidia.useHostMOFED) || !self.nvidia.useHostMOFED || has(self.nvidia.rdma) && self.nvidia.rdma",fieldPath=".nvidia.useHostMOFED",message="useHostMOFED needs rdma"
	// +kubebuilder:validation:XValidation:rule="self.?nvidia.?module.orValue('') != 'VGPUManager' || !self.?nvidia.?rdma.orValue(false) || oldSelf.?nvidia.?module.orValue('') == 'VGPUManager' && oldSelf.?nvidia.?rdma.orValue(false)",optionalOldSelf=true,fieldPath=".nvidia.rdma",message="the vGPU Manager has no nvidia-peermem; remove rdma"
	// +kubebuilder:validation:XValidation:rule="self.?nvidia.?module.orValue('') != 'VGPUManager' || !has(self.nvidia.kernelModuleType) || oldSelf.?nvidia.?module.orValue('') == 'VGPUManager' && oldSelf.?nvidia.?kernelModuleType.orValue('') == self.nvidia.kernelModuleType",optionalOldSelf=true,fieldPath=".nvidia.kernelModuleType",message="the vGPU Manager's image has no such choice; remove kernelModuleType"
	// +kubebuilder:validation:XValidation:rule="!(self.?nvidia.?gds.orValue(false) || self.?nvidia.?gdrcopy.orValue(false)) || self.nvidia.source != 'Container' || !self.nvidia.?precompiled.orValue(false)",fieldPath=".nvidia.precompiled",message="gds and gdrcopy are compiled against the driver's sources, which a precompiled image lacks"
	// +kubebuilder:validation:XValidation:rule="!(self.?nvidia.?gds.orValue(false) || self.?nvidia.?gdrcopy.orValue(false)) || self.nvidia.?module.orValue('') != 'VGPUManager'",fieldPath=".nvidia.module",message="the vGPU Manager has neither GPUDirect Storage nor GDRCopy; remove gds and gdrcopy"
	// +kubebuilder:validation:XValidation:rule="!self.?nvidia.?gds.orValue(false) || self.nvidia.source != 'Container' || self.nvidia.?kernelModuleType.orValue('') != 'Proprietary'",fieldPath=".nvidia.kernelModuleType",message="gds needs the open kernel modules"
	// +kubebuilder:validation:XValidation:rule="!has(self.nvidia) || !has(self.nvidia.env) || self.nvidia.env.all(e, !(e.name in ['NODE_NAME', 'NODE_IP', 'KERNEL_MODULE_TYPE', 'GPU_DIRECT_RDMA_ENABLED', 'USE_HOST_MOFED', 'DRIVER_CONFIG_DIGEST', 'RHCOS_VERSION', 'NVIDIA_VISIBLE_DEVICES']))",fieldPath=".nvidia.env",message="Riser itself sets NODE_NAME, NODE_IP, KERNEL_MODULE_TYPE, GPU_DIRECT_RDMA_ENABLED, USE_HOST_MOFED, DRIVER_CONFIG_DIGEST, RHCOS_VERSION and NVIDIA_VISIBLE_DEVICES"
	// +kubebuilder:validation:XValidation:rule="!has(self.amd) || self.amd.source != 'KMM' || has(self.amd.version)",fieldPath=".amd.version",message="is required with source: KMM; no driver version has a default"
	// +kubebuilder:validation:XValidation:rule="!has(self.amd) || self.amd.source != 'KMM' || has(self.amd.image)",fieldPath=".amd.image",message="is required with source: KMM; name the repository that holds the driver's images, or that KMM may push them to"
	// +kubebuilder:validation:XValidation:rule="!has(self.amd) || !has(self.amd.build) || !has(self.amd.precompiled) || !self.amd.precompiled",fieldPath=".amd.build",message="a precompiled driver is not built"
	// +kubebuilder:validation:XValidation:rule="!has(self.nvidia) || !has(self.nvidia.module) || self.nvidia.module != 'VGPUManager' || self.nvidia.source == 'Container' && has(self.nvidia.image)",fieldPath=".nvidia.module",message="VGPUManager needs source: Container and an image, because NVIDIA publishes none; one that is installed on the host needs no setting"
	// +kubebuilder:validation:XValidation:rule="!has(self.amd) || !has(self.amd.module) || self.amd.module != 'GIM' || self.amd.source == 'KMM'",fieldPath=".amd.module",message="GIM needs source: KMM and a version; one that is installed on the host needs no setting"
	// +kubebuilder:validation:XValidation:rule="!has(self.amd) || !has(self.amd.build) || !has(self.amd.build.packageURL) || has(self.amd.module) && self.amd.module == 'GIM'",fieldPath=".amd.build.packageURL",message="packageURL needs module: GIM; for amdgpu, set mirror"
	// +kubebuilder:validation:XValidation:rule="!has(self.amd) || !has(self.amd.moduleParameters) || self.amd.moduleParameters.all(p, !p.contains(';') || p.startsWith('virtual_display=')) || oldSelf.?amd.?moduleParameters.orValue([]) == self.amd.moduleParameters",optionalOldSelf=true,fieldPath=".amd.moduleParameters",message="give each parameter its own entry; only virtual_display takes a semicolon"
	// +optional
	Drivers *Drivers `json:"drivers,omitempty"`
	// Health says what counts as a GPU fault, and which test a GPU must pass. If several policies of a node set it, the
	// one with the highest priority counts.
	// +optional
	Health *Health `json:"health,omitempty"`

	// Pools are the resources that pods can request. Each pool is a set of units, and a unit is what one pod can be given:
	// a GPU, a slice of one, a NIC or a virtual function (VF). A unit goes to the first pool that matches it.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=64
	// +kubebuilder:validation:items:XValidation:rule="self.resourceName.contains('/') && !format.qualifiedName().validate(self.resourceName).hasValue()",fieldPath=".resourceName",message="must be a lower-case domain, a slash and a name of at most 63 characters, such as example.com/rdma"
	// +kubebuilder:validation:items:XValidation:rule="!self.resourceName.contains('kubernetes.io/') && !self.resourceName.startsWith('requests.')",fieldPath=".resourceName",message="Kubernetes reserves names in kubernetes.io and names that start with 'requests.'; use a domain of your own"
	// +kubebuilder:validation:items:XValidation:rule="!(has(self.rdma) && self.rdma && self.mode != 'Container')",fieldPath=".rdma",message="rdma needs the kernel's driver, so it cannot be used with mode: VFIO or VirtualMachine"
	// +kubebuilder:validation:items:XValidation:rule="self.match.kind == 'NIC' || !(has(self.rdma) && self.rdma)",fieldPath=".rdma",message="rdma needs match.kind: NIC"
	// +kubebuilder:validation:items:XValidation:rule="self.match.kind == 'NIC' || !(has(self.vhostNet) && self.vhostNet)",fieldPath=".vhostNet",message="vhostNet needs match.kind: NIC"
	// +kubebuilder:validation:items:XValidation:rule="self.match.kind == 'NIC' || !has(self.sriov) || !has(self.sriov.mtu)",fieldPath=".sriov.mtu",message="sriov.mtu needs match.kind: NIC"
	// +kubebuilder:validation:items:XValidation:rule="!has(self.sriov) || !has(self.sriov.numVFs) || !has(self.sriov.vfs) || self.sriov.vfs.findAll('[0-9]{1,4}', 16).all(n, int(n) < self.sriov.numVFs)",fieldPath=".sriov.vfs",message="vfs counts from 0, so each index must be below numVFs"
	// +kubebuilder:validation:items:XValidation:rule="!has(self.sriov) || !has(self.sriov.vfs) || self.sriov.vfs.findAll('[0-9]{1,4}-[0-9]{1,4}', 8).all(r, int(r.split('-', 2)[0]) <= int(r.split('-', 2)[1]))",fieldPath=".sriov.vfs",message="a range must run from low to high"
	// +kubebuilder:validation:items:XValidation:rule="!has(self.mig) || self.match.kind == 'GPU' && self.mode == 'Container'",fieldPath=".mig",message="mig needs match.kind: GPU and mode: Container"
	// +kubebuilder:validation:items:XValidation:rule="!has(self.mig) || !self.mig.profile.matches('^[0-9]c') || self.mig.profile.matches('^(1c.[2-8]|2c.[3-8]|3c.[5-8]|4c.[78])g')",fieldPath=".mig.profile",message="a compute instance has 1c to 4c, and at most half of its GPU instance's g, rounded up, as in 2c.3g.40gb; for a whole GPU instance, leave out the part with c"
	// +kubebuilder:validation:items:XValidation:rule="!self.?mig.?onDemand.orValue(false) || !self.mig.profile.matches('^[0-9]c')",fieldPath=".mig.profile",message="onDemand makes whole GPU instances, so it cannot be used with a compute instance's profile"
	// +kubebuilder:validation:items:XValidation:rule="!has(self.match.indexes) || self.match.kind != 'Other'",fieldPath=".match.indexes",message="only GPUs, NICs and accelerators have indexes; use addresses"
	// +kubebuilder:validation:items:XValidation:rule="!has(self.partition) || self.match.kind == 'GPU' && self.mode == 'Container'",fieldPath=".partition",message="partition needs match.kind: GPU and mode: Container"
	// +kubebuilder:validation:items:XValidation:rule="!has(self.sharing) || self.match.kind == 'GPU' && self.mode == 'Container'",fieldPath=".sharing",message="sharing needs match.kind: GPU and mode: Container"
	// +kubebuilder:validation:items:XValidation:rule="(has(self.sriov) ? 1 : 0) + (has(self.mig) ? 1 : 0) + (has(self.partition) ? 1 : 0) + (has(self.vgpu) ? 1 : 0) <= 1",message="a pool can have only one of sriov, mig, partition and vgpu"
	// +kubebuilder:validation:items:XValidation:rule="!has(self.vgpu) || self.match.kind == 'GPU' && self.mode != 'Container'",fieldPath=".vgpu",message="vgpu needs match.kind: GPU, and mode: VirtualMachine or VFIO"
	// +kubebuilder:validation:items:XValidation:rule="!has(self.vgpu) || self.vgpu.type != '*' || !has(self.vgpu.count)",fieldPath=".vgpu.count",message="count needs a type that is not *"
	// +kubebuilder:validation:items:XValidation:rule="!has(self.sharing) || self.api != 'DRA'",fieldPath=".sharing",message="sharing cannot be used with api: DRA; let pods share one ResourceClaim instead"
	// +kubebuilder:validation:items:XValidation:rule="self.api != 'DRA' || size(self.resourceName) <= 64",fieldPath=".resourceName",message="must have at most 64 characters with api: DRA, which is the limit of a device's attribute"
	// +kubebuilder:validation:items:XValidation:rule="!has(self.rdmaMode) || has(self.rdma) && self.rdma",fieldPath=".rdmaMode",message="rdmaMode needs rdma"
	// +kubebuilder:validation:items:XValidation:rule="!has(self.unsafeNoIOMMU) || !self.unsafeNoIOMMU || self.mode == 'VFIO'",fieldPath=".unsafeNoIOMMU",message="unsafeNoIOMMU needs mode: VFIO"
	// +kubebuilder:validation:items:XValidation:rule="!has(self.linkHealth) || self.match.kind == 'NIC'",fieldPath=".linkHealth",message="linkHealth needs match.kind: NIC"
	// +kubebuilder:validation:items:XValidation:rule="!has(self.mig) || self.mig.profile != '*' || !has(self.mig.count)",fieldPath=".mig.count",message="count needs a profile that is not *"
	// +kubebuilder:validation:items:XValidation:rule="!self.?mig.?onDemand.orValue(false) || self.api == 'DRA'",fieldPath=".mig.onDemand",message="onDemand needs api: DRA, since only a ResourceClaim can ask for a slice that does not exist yet"
	// +kubebuilder:validation:items:XValidation:rule="!self.?mig.?onDemand.orValue(false) || !has(self.mig.count)",fieldPath=".mig.count",message="count cannot be used with onDemand, where the claims decide how many slices there are"
	// +kubebuilder:validation:items:XValidation:rule="self.?sharing.?strategy.orValue('') != 'MPS' || !has(self.mig) && !has(self.partition) && !has(self.sriov)",fieldPath=".sharing.strategy",message="MPS shares whole NVIDIA GPUs, so it cannot be used with mig, partition or sriov"
	// +kubebuilder:validation:items:XValidation:rule="self.?sharing.?strategy.orValue('') != 'MPS' || self.sharing.replicas <= 48",fieldPath=".sharing.replicas",message="must be at most 48 with strategy: MPS, which serves no more clients on one GPU"
	// +kubebuilder:validation:items:XValidation:rule="!has(self.powerLimitWatts) || self.match.kind == 'GPU' && self.mode == 'Container'",fieldPath=".powerLimitWatts",message="powerLimitWatts needs match.kind: GPU and mode: Container"
	// +kubebuilder:validation:items:XValidation:rule="!has(self.powerLimitWatts) || !has(self.sriov)",fieldPath=".powerLimitWatts",message="powerLimitWatts cannot be used with sriov, because a VF cannot limit its card"
	// +kubebuilder:validation:items:XValidation:rule="!self.?imexChannel.orValue(false) || self.match.kind == 'GPU' && self.mode == 'Container'",fieldPath=".imexChannel",message="imexChannel needs match.kind: GPU and mode: Container"
	// +kubebuilder:validation:items:XValidation:rule="size(dyn(self.match)) == (has(self.match.kind) ? 1 : 0) + (has(self.match.vendors) ? 1 : 0) + (has(self.match.deviceIDs) ? 1 : 0) + (has(self.match.addresses) ? 1 : 0) + (has(self.match.indexes) ? 1 : 0) + (has(self.match.interfaces) ? 1 : 0) + (has(self.match.products) ? 1 : 0) + (has(self.match.drivers) ? 1 : 0) + (has(self.match.linkTypes) ? 1 : 0) + (has(self.match.exclude) ? 1 : 0)",fieldPath=".match",message="a list has no value, so the pool would match more devices; add an entry, or remove the field"
	// +listType=atomic
	// +optional
	Pools []Pool `json:"pools,omitempty"`

	// MachineConfigPool is for OpenShift only. It names the pool for which Riser writes a MachineConfig with the boot
	// settings that this policy needs. OpenShift then reboots the nodes of that pool.
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$`
	// +optional
	MachineConfigPool string `json:"machineConfigPool,omitempty"`

	// Rollout sets the pace of disruptive changes, which are those that take away something that a node offers or a pod
	// uses.
	// +kubebuilder:default={}
	// +optional
	Rollout Rollout `json:"rollout,omitzero"`

	// Repair says how far Riser may go to bring a faulty GPU back. If it is omitted, Riser resets the GPU once no pod uses
	// it.
	// +kubebuilder:validation:XValidation:rule="!has(self.maxFaulty) || (type(self.maxFaulty) == int ? self.maxFaulty >= 0 && self.maxFaulty <= 2147483647 : self.maxFaulty.matches('^(100|[1-9]?[0-9])%$'))",fieldPath=".maxFaulty",message="must be a count of nodes, or a percentage from 0% to 100%"
	// +optional
	Repair *Repair `json:"repair,omitempty"`

	// MinReady is how many of the selected nodes must be Ready for the policy to be Ready. It is a count, or a percentage
	// that is rounded up.
	// +kubebuilder:default="100%"
	// +kubebuilder:validation:XIntOrString
	// +kubebuilder:validation:XValidation:rule="type(self) == int ? self >= 0 && self <= 2147483647 : self.matches('^(100|[1-9]?[0-9])%$')",message="must be a count of nodes, or a percentage from 0% to 100%"
	// +optional
	MinReady *intstr.IntOrString `json:"minReady,omitempty"`

	// DeletionPolicy says what happens to a node's devices when this policy is deleted or stops selecting the node.
	// Restore puts back what Riser changed, once the pods that use the devices have finished. Retain leaves the hardware
	// as it is.
	// +kubebuilder:default=Restore
	// +optional
	DeletionPolicy DeletionPolicy `json:"deletionPolicy,omitempty"`
}

// Rollout sets the pace of disruptive changes.
type Rollout struct {
	// MaxUnavailable is how many of the policy's nodes may make a disruptive change at the same time. A node's permission
	// to do so is called a slot. The value is a count, or a percentage that is rounded down but gives at least 1. Zero
	// pauses the rollout.
	// +kubebuilder:default=1
	// +kubebuilder:validation:XIntOrString
	// +kubebuilder:validation:XValidation:rule="type(self) == int ? self >= 0 && self <= 2147483647 : self.matches('^(100|[1-9]?[0-9])%$')",message="must be a count of nodes, or a percentage from 0% to 100%"
	// +optional
	MaxUnavailable *intstr.IntOrString `json:"maxUnavailable,omitempty"`

	// Drain says what happens to the pods that use a device which is about to change. Evict evicts them, and Wait lets
	// them finish. Manual takes nothing away until an admin has approved the change, and then lets them finish.
	// +kubebuilder:default=Evict
	// +optional
	Drain DrainMode `json:"drain,omitempty"`

	// AlsoEvict lets drain: Evict take pods that lose something when they are evicted. BarePods have no controller,
	// LocalData pods have an emptyDir on disk, and VirtualMachines are VMs that cannot migrate. If it is omitted, Riser
	// waits for all such pods.
	// +kubebuilder:validation:MaxItems=3
	// +listType=set
	// +optional
	AlsoEvict []FragilePods `json:"alsoEvict,omitempty"`

	// Reboot says whether Riser may drain and reboot a node when a change needs a reboot.
	// +kubebuilder:default=Never
	// +optional
	Reboot RebootMode `json:"reboot,omitempty"`

	// Soak is how long Riser watches a changed node before it lets another node take its slot. A new fault on the node in
	// that time stops the rollout.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="self != '' && self.matches('^([0-9]{1,4}h)?([0-9]{1,5}m)?([0-9]{1,7}s)?$')",message="must be a time in hours, minutes and seconds, such as 30m or 1h30m"
	// +optional
	Soak *metav1.Duration `json:"soak,omitempty"`

	// Windows are the only times at which a node may begin a disruptive change. If they are omitted, it may begin at any
	// time.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=16
	// +listType=atomic
	// +optional
	Windows []Window `json:"windows,omitempty"`
}

// DrainMode is a way to free devices before they are changed.
// +kubebuilder:validation:Enum=Evict;Wait;Manual
type DrainMode string

// The drain modes, from the least cautious to the most.
const (
	// DrainEvict evicts the holders through the eviction API.
	DrainEvict DrainMode = "Evict"
	// DrainWait lets the holders finish.
	DrainWait DrainMode = "Wait"
	// DrainManual takes nothing away until AnnotationApprove is set, and then lets the holders finish.
	DrainManual DrainMode = "Manual"
)

// FragilePods is a kind of pod that loses something when it is evicted.
// +kubebuilder:validation:Enum=BarePods;LocalData;VirtualMachines
type FragilePods string

// The kinds of fragile pod.
const (
	// BarePods have no controller that would make them anew.
	BarePods FragilePods = "BarePods"
	// LocalData is for pods that have an emptyDir on disk.
	LocalData FragilePods = "LocalData"
	// VirtualMachines are the VMs that cannot migrate, and are powered off.
	VirtualMachines FragilePods = "VirtualMachines"
)

// RebootMode says whether Riser may reboot a node.
// +kubebuilder:validation:Enum=Never;IfNeeded
type RebootMode string

// The reboot modes.
const (
	RebootNever    RebootMode = "Never"
	RebootIfNeeded RebootMode = "IfNeeded"
)

// DeletionPolicy says what becomes of the hardware when a policy leaves a node.
// +kubebuilder:validation:Enum=Restore;Retain
type DeletionPolicy string

// The deletion policies.
const (
	// DeletionRestore puts back what Riser changed, once the holders have finished.
	DeletionRestore DeletionPolicy = "Restore"
	// DeletionRetain leaves the hardware as it is.
	DeletionRetain DeletionPolicy = "Retain"
)

// DevicePolicyStatus sums up the policy's nodes.
type DevicePolicyStatus struct {
	// ObservedGeneration is the generation that this status describes.
	// +optional
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`

	// Nodes counts the selected nodes.
	// +kubebuilder:default=0
	// +optional
	Nodes int32 `json:"nodes"`

	// ReadyNodes counts the selected nodes that are Ready with the policy as it is now.
	// +kubebuilder:default=0
	// +optional
	ReadyNodes int32 `json:"readyNodes"`

	// ChangingNodes counts the nodes that have a slot, and so use one place of rollout.maxUnavailable.
	// +kubebuilder:default=0
	// +optional
	ChangingNodes int32 `json:"changingNodes"`

	// WaitingNodes counts the nodes that wait for a slot.
	// +kubebuilder:default=0
	// +optional
	WaitingNodes int32 `json:"waitingNodes"`

	// NotReady lists the first ten nodes that are not Ready. While the policy is being deleted, it lists the first ten
	// nodes that the deletion waits for.
	// +kubebuilder:validation:MaxItems=10
	// +listType=atomic
	// +optional
	NotReady []NodeSummary `json:"notReady,omitempty"`

	// LostNodes are the nodes on which the policy's change failed, and whose Nodes were then deleted. Each
	// keeps its slot until it is back, the policy is corrected, or `riser approve --policy` writes it off.
	// +listType=atomic
	// +optional
	LostNodes []LostNode `json:"lostNodes,omitempty"`

	// Conditions always include Ready. Reconciling, Stalled, Degraded, Overridden, ClaimsOnly and RepairsHalted appear
	// only while they are true. A policy that needs DeviceClasses, entries in KubeVirt's allow-list or MachineConfigs also
	// has DeviceClassesReady, AllowListReady or MachineConfigsReady.
	// +listType=map
	// +listMapKey=type
	// +optional
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// NodeSummary says why one node is not ready.
type NodeSummary struct {
	// Name is the node's name.
	Name string `json:"name"`
	// Reason is the reason of the node's Ready condition.
	Reason Reason `json:"reason"`
	// Message gives the cause and the way out.
	// +optional
	Message string `json:"message,omitempty"`
}
