package v1alpha1

import (
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// VMNodePool is a set of identical KubeVirt VMs with GPUs or other devices, which serve as the worker nodes of another
// cluster.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:categories=riser
// +kubebuilder:subresource:status
// +kubebuilder:subresource:scale:specpath=.spec.replicas,statuspath=.status.replicas,selectorpath=.status.selector
// +kubebuilder:validation:XValidation:rule="size(self.metadata.name) <= 52 && !self.metadata.name.contains('.')",message="the name must have at most 52 characters and no dot, since it starts each VM's host name"
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Reason",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name="Desired",type=integer,JSONPath=`.spec.replicas`
// +kubebuilder:printcolumn:name="Ready-VMs",type=integer,JSONPath=`.status.readyReplicas`
// +kubebuilder:printcolumn:name="Up-To-Date",type=integer,JSONPath=`.status.updatedReplicas`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name="Message",type=string,priority=1,JSONPath=`.status.conditions[?(@.type=="Ready")].message`
type VMNodePool struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec says how many VMs there are, and what each is made from.
	Spec VMNodePoolSpec `json:"spec"`
	// Status counts the pool's VMs.
	// +kubebuilder:default={"observedGeneration":-1}
	// +optional
	Status VMNodePoolStatus `json:"status,omitzero"`
}

// VMNodePoolList is a list of VMNodePool.
//
// +kubebuilder:object:root=true
type VMNodePoolList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []VMNodePool `json:"items"`
}

// VMNodePoolSpec says how many VMs there are, and what each is.
//
// +kubebuilder:validation:XValidation:rule="!has(self.autoRepair) || has(self.tenant)",fieldPath=".autoRepair",message="needs tenant, through which Riser watches the VMs' Nodes"
type VMNodePoolSpec struct {
	// Replicas is the number of VMs.
	// +kubebuilder:default=1
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=1000
	// +optional
	Replicas *int32 `json:"replicas,omitempty"`

	VMTemplate `json:",inline"`

	// LiveMigration lets KubeVirt move running VMs to another host. Set it only if the pod network's
	// CNI moves a VM's address with it, as OVN-Kubernetes does.
	// +optional
	LiveMigration bool `json:"liveMigration,omitempty"`

	// Tenant describes the cluster that the VMs join. With it, Riser drains a VM's Node before it stops the VM, and counts
	// a VM as ready only when its Node is Ready. Each Node must have its VM's name.
	// +optional
	Tenant *Tenant `json:"tenant,omitempty"`

	// Rollout sets the pace at which VMs are replaced after an edit. An old VM always goes before its successor is made.
	// +kubebuilder:default={}
	// +optional
	Rollout VMRollout `json:"rollout,omitzero"`

	// AutoRepair replaces a VM whose Node takes too long to join, or is not Ready for too long. The VM's disk is deleted
	// with it. It needs tenant.
	// +optional
	AutoRepair *VMAutoRepair `json:"autoRepair,omitempty"`
}

// VMAutoRepair says when a VM counts as broken. A broken VM is deleted with its disk, and another is made.
type VMAutoRepair struct {
	// JoinTimeout is how long a running VM may be without a Node.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule=`self.matches('^([0-9]{1,4}h)?([0-9]{1,5}m)?([0-9]{1,7}s)?$') && self.matches('[1-9]')`,message="must be a time above zero in hours, minutes and seconds, such as 20m"
	// +kubebuilder:default="20m"
	// +optional
	JoinTimeout *metav1.Duration `json:"joinTimeout,omitempty"`

	// NotReadyTimeout is how long a VM's Node may be not Ready.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule=`self.matches('^([0-9]{1,4}h)?([0-9]{1,5}m)?([0-9]{1,7}s)?$') && self.matches('[1-9]')`,message="must be a time above zero in hours, minutes and seconds, such as 8m"
	// +kubebuilder:default="8m"
	// +optional
	NotReadyTimeout *metav1.Duration `json:"notReadyTimeout,omitempty"`

	// MaxUnhealthy is how many VMs may be unhealthy at once. While more are, the cause is probably shared, so none is
	// replaced. The value is a count, or a percentage that is rounded down but gives at least 1.
	// +kubebuilder:default=2
	// +kubebuilder:validation:XIntOrString
	// +kubebuilder:validation:XValidation:rule="type(self) == int ? self >= 0 && self <= 1000 : self.matches('^(100|[1-9]?[0-9])%$')",message="must be a count of VMs, or a percentage from 0% to 100%"
	// +optional
	MaxUnhealthy *intstr.IntOrString `json:"maxUnhealthy,omitempty"`
}

// VMTemplate is what each VM is made from. A change to it replaces the VMs that do not already meet it.
type VMTemplate struct {
	// Compute is each VM's processor and memory.
	// +kubebuilder:default={}
	// +optional
	Compute VMCompute `json:"compute,omitzero"`

	// HostDevices are the devices, such as GPUs, that are passed through to each VM.
	// +kubebuilder:validation:MaxItems=16
	// +listType=map
	// +listMapKey=deviceName
	// +optional
	HostDevices []VMHostDevice `json:"hostDevices,omitempty"`

	// RootVolume is the disk that each VM boots from. The disk is deleted with its VM.
	RootVolume VMRootVolume `json:"rootVolume"`

	// Networks are attached after the pod network, in this order.
	// +kubebuilder:validation:MaxItems=20
	// +listType=atomic
	// +optional
	Networks []VMNetwork `json:"networks,omitempty"`

	// NodeSelector chooses the nodes on which the VMs may run.
	// +kubebuilder:validation:MaxProperties=32
	// +optional
	NodeSelector map[string]string `json:"nodeSelector,omitempty"`

	// Bootstrap is the cloud-init or Ignition data with which a VM joins its cluster. The VM finds it on a config drive.
	// +optional
	Bootstrap *VMBootstrap `json:"bootstrap,omitempty"`

	// Firmware is what each VM boots with. UEFI leaves Secure Boot off. If it is omitted, KubeVirt chooses, and on x86 it
	// chooses BIOS.
	// +kubebuilder:validation:Enum=BIOS;UEFI
	// +optional
	Firmware string `json:"firmware,omitempty"`

	// Labels go on each VM, its instance and its pod, beside Riser's own.
	// +kubebuilder:validation:MaxProperties=32
	// +optional
	Labels map[string]string `json:"labels,omitempty"`
}

// Values of VMTemplate's Firmware.
const (
	FirmwareBIOS = "BIOS"
	FirmwareUEFI = "UEFI"
)

// VMCompute is a VM's processor and memory.
type VMCompute struct {
	// Cores is the number of virtual processors. If it is omitted or zero, a Guaranteed VM gets 2, and any other gets
	// KubeVirt's default.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=1024
	// +optional
	Cores int32 `json:"cores,omitempty"`

	// Memory is how much memory the guest has.
	// +kubebuilder:default="8Gi"
	// +kubebuilder:validation:XValidation:rule="type(self) == int ? self >= 67108864 : isQuantity(self) && !quantity(self).isLessThan(quantity('64Mi'))",message="must be at least 64Mi; give it a unit, as in 128Gi"
	// +optional
	Memory *resource.Quantity `json:"memory,omitempty"`

	// QOSClass is the quality of service of the VM's pod. Guaranteed gives it equal requests and limits.
	// +kubebuilder:validation:Enum=Burstable;Guaranteed
	// +kubebuilder:default=Burstable
	// +optional
	QOSClass string `json:"qosClass,omitempty"`

	// Model is the processor that the guest sees. HostPassthrough shows it the host's own, with the host's address width,
	// which GPUs with much memory need. If it is omitted, KubeVirt chooses.
	// +kubebuilder:validation:Enum=HostPassthrough
	// +optional
	Model string `json:"model,omitempty"`
}

// Values of VMCompute's fields.
const (
	QOSGuaranteed        = "Guaranteed"
	ModelHostPassthrough = "HostPassthrough"
)

// VMHostDevice asks for some units of one resource.
type VMHostDevice struct {
	// DeviceName is the resource name of a pool with mode: VirtualMachine, or another resource name that KubeVirt permits.
	// +kubebuilder:validation:MaxLength=200
	// +kubebuilder:validation:XValidation:rule="!format.qualifiedName().validate(self).hasValue()",message="must be a resource name, such as amd.com/gpu_vf"
	DeviceName string `json:"deviceName"`

	// Count is how many of these devices each VM gets.
	// +kubebuilder:default=1
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=64
	// +optional
	Count int32 `json:"count,omitempty"`
}

// VMRootVolume is a disk that the Containerized Data Importer fills from an image.
type VMRootVolume struct {
	// Image is the name of a container disk in a registry. The Containerized Data Importer fills the disk from it.
	// +kubebuilder:validation:MaxLength=512
	// +kubebuilder:validation:Pattern=`^[A-Za-z0-9][A-Za-z0-9._/:@-]*$`
	Image string `json:"image"`

	// Size is the size of the disk.
	// +kubebuilder:default="32Gi"
	// +kubebuilder:validation:XValidation:rule="type(self) == int ? self >= 67108864 : isQuantity(self) && !quantity(self).isLessThan(quantity('64Mi'))",message="must be at least 64Mi; give it a unit, as in 64Gi"
	// +optional
	Size *resource.Quantity `json:"size,omitempty"`

	// StorageClass is the disk's storage class. If it is omitted, the cluster's default is used.
	// +kubebuilder:validation:MaxLength=253
	// +optional
	StorageClass string `json:"storageClass,omitempty"`
}

// VMNetwork is a Multus network. A network on a VFIO pool gives an SR-IOV interface, and any other a bridged one.
type VMNetwork struct {
	// Name is the name of a NetworkAttachmentDefinition. Write NAMESPACE/NAME for one in another namespace. A network on a
	// pool with mode: VFIO gives the VM an SR-IOV interface, and any other gives it a bridged one.
	// +kubebuilder:validation:MaxLength=317
	// +kubebuilder:validation:Pattern=`^([a-z0-9]([a-z0-9-]*[a-z0-9])?/)?[a-z0-9]([a-z0-9.-]*[a-z0-9])?$`
	Name string `json:"name"`
}

// VMBootstrap is cloud-init or Ignition data, which the VM finds on a config drive.
type VMBootstrap struct {
	// SecretName names a Secret in the pool's namespace, with the key userdata or, as OpenShift and Cluster API write it, value.
	SecretName SecretName `json:"secretName"`
}

// Tenant is the cluster that the VMs join. Each VM's Node must have the VM's name.
type Tenant struct {
	// KubeconfigSecretName names a Secret in the pool's namespace, with the key kubeconfig or value.
	KubeconfigSecretName SecretName `json:"kubeconfigSecretName"`

	// ApproveCertificates has Riser approve the certificate requests of the kubelets in the pool's running VMs.
	// OpenShift and HyperShift approve only those of their own Machines.
	// +optional
	ApproveCertificates bool `json:"approveCertificates,omitempty"`
}

// SecretName is the name of a Secret.
// +kubebuilder:validation:MaxLength=253
// +kubebuilder:validation:Pattern=`^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$`
type SecretName string

// VMRollout says how VMs are replaced. An old one always goes before its successor comes.
type VMRollout struct {
	// MaxUnavailable is how many VMs may be out of service at once while they are replaced. It is a count, or a percentage
	// that is rounded down but gives at least 1. Zero pauses the rollout.
	// +kubebuilder:default=1
	// +kubebuilder:validation:XValidation:rule="type(self) == int ? self >= 0 : self.matches('^(100|[1-9]?[0-9])%$')",message="must be a number from 0, or a percentage such as 5%"
	// +optional
	MaxUnavailable *intstr.IntOrString `json:"maxUnavailable,omitempty"`

	// AlsoEvict lets the drain of a VM's Node take pods that lose something when they are evicted, as in a DevicePolicy's
	// rollout. If it is omitted, Riser waits for all such pods.
	// +kubebuilder:validation:MaxItems=3
	// +listType=set
	// +optional
	AlsoEvict []FragilePods `json:"alsoEvict,omitempty"`

	// DrainTimeout is how long the drain of a VM's Node may take before the VM is stopped anyway. If it is omitted or 0s,
	// a drain takes as long as it needs.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:Pattern=`^([0-9]{1,5}h)?([0-9]{1,6}m)?([0-9]{1,8}s)?$`
	// +kubebuilder:validation:MinLength=2
	// +optional
	DrainTimeout *metav1.Duration `json:"drainTimeout,omitempty"`
}

// VMNodePoolStatus counts a pool's VMs.
type VMNodePoolStatus struct {
	// ObservedGeneration is the generation that this status describes.
	// +optional
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`

	// Replicas is how many VMs exist.
	// +kubebuilder:default=0
	// +optional
	Replicas int32 `json:"replicas"`

	// ReadyReplicas is how many VMs are running and, if tenant is set, have a Node that is Ready.
	// +kubebuilder:default=0
	// +optional
	ReadyReplicas int32 `json:"readyReplicas"`

	// UpdatedReplicas is how many VMs match the spec as it is now.
	// +kubebuilder:default=0
	// +optional
	UpdatedReplicas int32 `json:"updatedReplicas"`

	// Selector selects the VMs and their pods.
	// +optional
	Selector string `json:"selector,omitempty"`

	// Conditions are Ready, LiveMigratable and, while they are true, Reconciling, Stalled and MMIOWindowTooSmall.
	// +listType=map
	// +listMapKey=type
	// +optional
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// FinalizerDrain keeps a VMNodePool until its VMs' Nodes have been drained.
const FinalizerDrain = "riser.io/drain"

// The conditions that only a VMNodePool has.
const (
	// ConditionLiveMigratable says whether the VMs can move to another host while they run.
	ConditionLiveMigratable = "LiveMigratable"
	// ConditionMMIOWindowTooSmall means that the devices' memory windows will not fit the guest's.
	ConditionMMIOWindowTooSmall = "MMIOWindowTooSmall"
)

// Reasons why a VMNodePool is not Ready.
const (
	ReasonVMsPending        Reason = "VMsPending"
	ReasonReplacing         Reason = "Replacing"
	ReasonVMRefused         Reason = "VMRefused"
	ReasonNetworkNotFound   Reason = "NetworkNotFound"
	ReasonSecretInvalid     Reason = "SecretInvalid"
	ReasonTenantUnreachable Reason = "TenantUnreachable"
)
