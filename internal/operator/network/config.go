package network

import (
	"cmp"
	"encoding/json"
	"slices"
	"strconv"
	"strings"

	"k8s.io/utils/ptr"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/fleet"
)

const cniVersion = "1.0.0"

// rdmaPlugin is the type of rdma-cni.
const rdmaPlugin = "rdma"

// maxDatagramMTU is the most that a new IPoIB interface takes.
const maxDatagramMTU = 4092

// plugin is the configuration of sriov-cni or ib-sriov-cni. Multus adds the device's ID.
type plugin struct {
	CNIVersion string `json:"cniVersion,omitempty"`
	Name       string `json:"name,omitempty"`
	Type       string `json:"type"`

	VLAN       *int32             `json:"vlan,omitempty"`
	VLANQoS    *int32             `json:"vlanQoS,omitempty"`
	VLANProto  v1alpha1.VLANProto `json:"vlanProto,omitempty"`
	SpoofCheck string             `json:"spoofchk,omitempty"`
	Trust      string             `json:"trust,omitempty"`
	LinkState  string             `json:"link_state,omitempty"`
	MinTxRate  *int32             `json:"min_tx_rate,omitempty"`
	MaxTxRate  *int32             `json:"max_tx_rate,omitempty"`

	PKey                string `json:"pkey,omitempty"`
	IBKubernetesEnabled bool   `json:"ibKubernetesEnabled,omitempty"`
	RDMAIsolation       bool   `json:"rdmaIsolation,omitempty"`

	Capabilities map[string]bool     `json:"capabilities,omitempty"`
	IPAM         *v1alpha1.CNIPlugin `json:"ipam,omitempty"`
}

// chain is the configuration of a network with several plugins.
type chain struct {
	CNIVersion string           `json:"cniVersion"`
	Name       string           `json:"name"`
	Plugins    []json.Marshaler `json:"plugins"`
}

// Config returns spec.config of a network's NetworkAttachmentDefinition. On nodes whose RDMA mode is
// exclusive, a pod can open its RDMA device only if a plugin has moved that into the pod's namespace.
func Config(network *v1alpha1.DeviceNetwork, policies fleet.Policies) (string, error) {
	spec, plugins := &network.Spec, network.Spec.Plugins
	movesRDMA := exclusiveRDMA(spec.ResourceName, policies) && !slices.ContainsFunc(plugins, func(p v1alpha1.CNIPlugin) bool { return p.Type == rdmaPlugin })
	first := plugin{
		Type: "ib-sriov", VLANQoS: spec.VLANQoS, VLANProto: spec.VLANProto, LinkState: strings.ToLower(string(spec.LinkState)),
		MinTxRate: spec.MinTxRate, MaxTxRate: spec.MaxTxRate, PKey: spec.PKey, IBKubernetesEnabled: spec.PKey != "",
		Capabilities: spec.Capabilities, IPAM: spec.IPAM,
	}
	if spec.Type == v1alpha1.LinkInfiniBand {
		// A VF's link is down until it is told to follow its port. The VF's RDMA device must move before
		// its interface does, which no later plugin could do.
		first.LinkState, first.RDMAIsolation = cmp.Or(first.LinkState, "auto"), movesRDMA
		plugins = append(restoreMTU(spec, policies), plugins...)
	} else {
		if movesRDMA {
			plugins = append([]v1alpha1.CNIPlugin{{Type: rdmaPlugin}}, plugins...)
		}
		// sriov-cni leaves alone what has no key, and does not always undo what it set for the last pod.
		// Link state and rates get no such default, because igb and ixgbe can refuse even the neutral values.
		first.Type, first.VLAN = "sriov", new(ptr.Deref(spec.VLAN, 0))
		first.SpoofCheck, first.Trust = onOff(ptr.Deref(spec.SpoofCheck, true)), onOff(ptr.Deref(spec.Trust, false))
	}
	if len(plugins) == 0 {
		first.CNIVersion, first.Name = cniVersion, network.Name
	}
	text, err := json.Marshal(first)
	if err == nil && len(plugins) > 0 {
		all := chain{CNIVersion: cniVersion, Name: network.Name, Plugins: []json.Marshaler{json.RawMessage(text)}}
		for _, more := range plugins {
			all.Plugins = append(all.Plugins, more)
		}
		text, err = json.Marshal(all)
	}
	return string(text), err
}

// restoreMTU returns the plugin that gives a pod its pool's MTU, if ib-sriov-cni may lose that. To set
// a GUID, ib-sriov-cni rebinds the VF, and so the pod gets a new interface.
func restoreMTU(spec *v1alpha1.DeviceNetworkSpec, policies fleet.Policies) []v1alpha1.CNIPlugin {
	setsGUID := spec.PKey != "" || spec.Capabilities["infinibandGUID"]
	mtu := commonMTU(spec.ResourceName, policies)
	if !setsGUID || mtu == 0 || mtu > maxDatagramMTU {
		return nil
	}
	return []v1alpha1.CNIPlugin{{Type: "tuning", Settings: map[string]json.RawMessage{"mtu": json.RawMessage(strconv.Itoa(mtu))}}}
}

// commonMTU returns the MTU that a pool has on all nodes, or 0.
func commonMTU(resource string, policies fleet.Policies) int {
	var mtus []int
	for _, pool := range policies.Pools() {
		if pool.ResourceName == resource {
			mtus = append(mtus, int(ptr.Deref(ptr.Deref(pool.SRIOV, v1alpha1.SRIOV{}).MTU, 0)))
		}
	}
	if len(slices.Compact(mtus)) != 1 {
		return 0
	}
	return mtus[0]
}

func onOff(on bool) string {
	if on {
		return "on"
	}
	return "off"
}
