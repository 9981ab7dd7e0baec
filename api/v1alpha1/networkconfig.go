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

// The reasons of the condition Ready that a claim's status has for each device that is to join a network.
const (
	// ReasonNetworkAttached means that the pod has the interface.
	ReasonNetworkAttached Reason = "NetworkAttached"
	// ReasonNetworkNotAttached means that the pod waits for it.
	ReasonNetworkNotAttached Reason = "NetworkNotAttached"
)

// NeedsMultus says why no claim can name the network, or is empty if one can.
func (s *DeviceNetworkSpec) NeedsMultus() (why string) {
	switch {
	case s.PKey != "":
		return "it has a pkey, and ib-kubernetes adds a VF to a partition only for a pod with Multus's annotation"
	case s.IPAM != nil && s.IPAM.Type == "whereabouts":
		return "Whereabouts takes back each address that Multus's annotation does not list, even from a running pod. Use another IPAM plugin"
	default:
		return ""
	}
}
