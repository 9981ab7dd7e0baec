package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// NetworkConfigKind is the kind of a NetworkConfig.
const NetworkConfigKind = "NetworkConfig"

// NetworkConfig is the opaque configuration by which a ResourceClaim asks for its NICs as interfaces of its pod.
// It applies to the requests that it lists, or else to each NIC of the claim. It is no resource of the cluster.
//
//	opaque:
//	  driver: devices.riser.io
//	  parameters: {apiVersion: riser.io/v1alpha1, kind: NetworkConfig, network: storage}
//
// +kubebuilder:object:generate=false
type NetworkConfig struct {
	metav1.TypeMeta `json:",inline"`

	// Network is the name of a DeviceNetwork in the claim's namespace.
	Network string `json:"network"`

	// InterfaceName is the interface's name in the pod. It suits only a request for one device.
	// Omitted, each interface gets the first of net1, net2 and so on that is free in the pod.
	InterfaceName string `json:"interfaceName,omitempty"`
}
