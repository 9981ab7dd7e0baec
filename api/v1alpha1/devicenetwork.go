package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// DeviceNetwork is a network on a pool of NICs. A ResourceClaim of its namespace can name it, and with Multus
// it becomes the NetworkAttachmentDefinition of the same name and namespace.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:categories=riser
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Reason",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name="Resource",type=string,JSONPath=`.spec.resourceName`
// +kubebuilder:printcolumn:name="Type",type=string,JSONPath=`.spec.type`
// +kubebuilder:printcolumn:name="VLAN",type=integer,JSONPath=`.spec.vlan`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name="Message",type=string,priority=1,JSONPath=`.status.conditions[?(@.type=="Ready")].message`
type DeviceNetwork struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec says how a VF is set up when a pod attaches to the network.
	Spec DeviceNetworkSpec `json:"spec"`
	// Status says whether pods can attach to the network.
	// +kubebuilder:default={"observedGeneration":-1}
	// +optional
	Status DeviceNetworkStatus `json:"status,omitzero"`
}

// DeviceNetworkList is a list of DeviceNetwork.
//
// +kubebuilder:object:root=true
type DeviceNetworkList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []DeviceNetwork `json:"items"`
}

// DeviceNetworkSpec says how a VF is set up when a pod attaches to the network. An omitted VLAN,
// spoof check or trust is reset, so that a pod never gets those of the VF's last holder.
//
// +kubebuilder:validation:XValidation:rule="self.type == 'Ethernet' || !(has(self.vlan) || has(self.vlanQoS) || has(self.vlanProto) || has(self.spoofCheck) || has(self.trust) || has(self.minTxRate) || has(self.maxTxRate))",fieldPath=".type",message="vlan, vlanQoS, vlanProto, spoofCheck, trust, minTxRate and maxTxRate need type: Ethernet"
// +kubebuilder:validation:XValidation:rule="self.type == 'InfiniBand' || !has(self.pkey)",fieldPath=".pkey",message="pkey needs type: InfiniBand; on Ethernet, set vlan"
// +kubebuilder:validation:XValidation:rule="!has(self.vlanQoS) || has(self.vlan) && self.vlan > 0",fieldPath=".vlanQoS",message="vlanQoS needs a vlan from 1 to 4094"
// +kubebuilder:validation:XValidation:rule="!has(self.vlanProto) || has(self.vlan) && self.vlan > 0",fieldPath=".vlanProto",message="vlanProto needs a vlan from 1 to 4094"
// +kubebuilder:validation:XValidation:rule="!has(self.minTxRate) || !has(self.maxTxRate) || self.maxTxRate == 0 || self.minTxRate <= self.maxTxRate",fieldPath=".minTxRate",message="must not be above maxTxRate"
// +kubebuilder:validation:XValidation:rule="self.type == 'Ethernet' || !has(self.ipam) || self.ipam.type != 'dhcp'",fieldPath=".ipam.type",message="ib-sriov-cni does not support dhcp; use whereabouts, host-local or static"
type DeviceNetworkSpec struct {
	// ResourceName is the name of a pool of NICs in some DevicePolicy, such as example.com/rdma.
	// +kubebuilder:validation:MaxLength=200
	// +kubebuilder:validation:XValidation:rule="self.contains('/') && !format.qualifiedName().validate(self).hasValue()",message="must be a lower-case domain, a slash and a name of at most 63 characters, such as example.com/rdma"
	// +kubebuilder:validation:XValidation:rule="!self.contains('kubernetes.io/') && !self.startsWith('requests.')",message="Kubernetes reserves names in kubernetes.io and names that start with 'requests.'; name a pool of a DevicePolicy"
	ResourceName string `json:"resourceName"`

	// Type chooses the CNI plugin: sriov-cni for Ethernet, and ib-sriov-cni for InfiniBand.
	// +kubebuilder:default=Ethernet
	// +optional
	Type LinkType `json:"type,omitempty"`

	// VLAN is the tag that the card puts on the VF's frames. If it is omitted or zero, the frames are not tagged.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=4094
	// +optional
	VLAN *int32 `json:"vlan,omitempty"`

	// VLANQoS is the priority in the VLAN tag.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=7
	// +optional
	VLANQoS *int32 `json:"vlanQoS,omitempty"`

	// VLANProto is the kind of VLAN tag. The default is 802.1q.
	// +optional
	VLANProto VLANProto `json:"vlanProto,omitempty"`

	// SpoofCheck makes the card drop any frame that the VF sends from a MAC address other than its own. The default is
	// true.
	// +optional
	SpoofCheck *bool `json:"spoofCheck,omitempty"`

	// Trust lets the VF change its MAC address and turn on promiscuous mode. The default is false.
	// +optional
	Trust *bool `json:"trust,omitempty"`

	// LinkState says whether the VF's link follows its port's link (Auto), is always up (Enable) or is always down
	// (Disable). If it is omitted, it is Auto on InfiniBand, and is left alone on Ethernet.
	// +optional
	LinkState VFLinkState `json:"linkState,omitempty"`

	// MinTxRate is the rate at which the VF can always send, in Mbit/s. Zero reserves none.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=2147483647
	// +optional
	MinTxRate *int32 `json:"minTxRate,omitempty"`

	// MaxTxRate limits the rate at which the VF sends, in Mbit/s. Zero is no limit.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=2147483647
	// +optional
	MaxTxRate *int32 `json:"maxTxRate,omitempty"`

	// PKey is an InfiniBand partition key of up to "0x7fff", without the membership bit. A pod
	// starts only once ib-kubernetes has made its VF a member of that partition.
	// +kubebuilder:validation:MaxLength=6
	// +kubebuilder:validation:Pattern=`^0[xX][0-9a-fA-F]{1,4}$`
	// +kubebuilder:validation:XValidation:rule="!self.matches('^0[xX][89a-fA-F]...$')",message="must be at most 0x7fff; leave out the membership bit 0x8000, which ib-kubernetes refuses"
	// +optional
	PKey string `json:"pkey,omitempty"`

	// Capabilities are what a pod may choose in its annotation: mac, ips or infinibandGUID, for example.
	// +kubebuilder:validation:MaxProperties=16
	// +optional
	Capabilities map[string]bool `json:"capabilities,omitempty"`

	// IPAM configures the CNI plugin that gives the interface its addresses. If it is omitted, the interface gets none.
	// +optional
	IPAM *CNIPlugin `json:"ipam,omitempty"`

	// Plugins are further CNI plugins, such as tuning, which run in this order once the interface is in the pod.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=16
	// +listType=atomic
	// +optional
	Plugins []CNIPlugin `json:"plugins,omitempty"`
}

// VLANProto is a kind of VLAN tag.
// +kubebuilder:validation:Enum="802.1q";"802.1ad"
type VLANProto string

// The kinds of VLAN tag.
const (
	VLANProto8021Q  VLANProto = "802.1q"
	VLANProto8021AD VLANProto = "802.1ad"
)

// VFLinkState is the state that a card shows a VF's link in.
// +kubebuilder:validation:Enum=Auto;Enable;Disable
type VFLinkState string

// The link states.
const (
	// VFLinkAuto follows the port.
	VFLinkAuto VFLinkState = "Auto"
	// VFLinkEnable is always up, so that the VFs of a port without a carrier still reach each other.
	VFLinkEnable VFLinkState = "Enable"
	// VFLinkDisable is always down.
	VFLinkDisable VFLinkState = "Disable"
)

// DeviceNetworkStatus says whether pods can attach to the network.
type DeviceNetworkStatus struct {
	// ObservedGeneration is the generation that this status describes.
	// +optional
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`

	// Conditions are Ready and, while it is true, Stalled.
	// +listType=map
	// +listMapKey=type
	// +optional
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// Reasons why a DeviceNetwork is not Ready. Each needs an admin.
const (
	// ReasonMultusMissing means that the cluster has no kind NetworkAttachmentDefinition, and that no claim can name the network.
	ReasonMultusMissing Reason = "MultusMissing"
	// ReasonDefinitionConflict means that someone else made the definition of that name.
	ReasonDefinitionConflict Reason = "DefinitionConflict"
	// ReasonDefinitionRefused means that the API server does not let Riser write the definition.
	ReasonDefinitionRefused Reason = "DefinitionRefused"
	// ReasonPoolNotFound means that no DevicePolicy has a pool of that resource name.
	ReasonPoolNotFound Reason = "PoolNotFound"
	// ReasonPoolMismatch means that the pool is not one that the network's CNI plugin can attach.
	ReasonPoolMismatch Reason = "PoolMismatch"
)
