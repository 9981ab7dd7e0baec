package network

import (
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"riser.io/riser/api/v1alpha1"
)

// The keys are those of sriov-cni's docs/configuration-reference.md, and of ib-sriov-cni's README.
func TestEachFieldHasItsPluginsOwnKey(t *testing.T) {
	for spec, want := range map[string]string{
		`{vlan: 100, vlanQoS: 4, vlanProto: 802.1ad, spoofCheck: false, trust: true, linkState: Enable, minTxRate: 0, maxTxRate: 900, capabilities: {mac: true}}`: `{
			"cniVersion": "1.0.0", "name": "n", "type": "sriov", "vlan": 100, "vlanQoS": 4, "vlanProto": "802.1ad", "spoofchk": "off", "trust": "on",
			"link_state": "enable", "min_tx_rate": 0, "max_tx_rate": 900, "capabilities": {"mac": true}}`,
		`{type: InfiniBand, pkey: "0x10"}`: `{"cniVersion": "1.0.0", "name": "n", "type": "ib-sriov", "link_state": "auto", "pkey": "0x10", "ibKubernetesEnabled": true}`,
		`{ipam: {type: static, addresses: [{address: 192.0.2.1/24}]}, plugins: [{type: tuning, sysctl: {a: '"}'}}]}`: `{"cniVersion": "1.0.0", "name": "n", "plugins": [
			{"type": "sriov", "vlan": 0, "spoofchk": "on", "trust": "off", "ipam": {"type": "static", "addresses": [{"address": "192.0.2.1/24"}]}}, {"type": "tuning", "sysctl": {"a": "\"}"}}]}`,
	} {
		network := &v1alpha1.DeviceNetwork{ObjectMeta: metav1.ObjectMeta{Name: "n"}}
		require.NoError(t, yaml.UnmarshalStrict([]byte(spec), &network.Spec))
		config, err := Config(network, false)
		require.NoError(t, err)
		require.JSONEq(t, want, config)
	}
}

func TestAnOmittedSettingUndoesTheLastHolders(t *testing.T) {
	config, err := Config(&v1alpha1.DeviceNetwork{ObjectMeta: metav1.ObjectMeta{Name: "n"}}, false)
	require.NoError(t, err)
	require.JSONEq(t, `{"cniVersion": "1.0.0", "name": "n", "type": "sriov", "vlan": 0, "spoofchk": "on", "trust": "off"}`, config)
}

func TestAnExclusiveRDMADeviceIsMovedIntoThePodOnce(t *testing.T) {
	const sriov = `{"type": "sriov", "vlan": 0, "spoofchk": "on", "trust": "off"}`
	for spec, want := range map[string]string{
		`{type: InfiniBand, linkState: Enable}`:       `"type": "ib-sriov", "link_state": "enable", "rdmaIsolation": true`,
		`{type: InfiniBand, plugins: [{type: rdma}]}`: `"plugins": [{"type": "ib-sriov", "link_state": "auto"}, {"type": "rdma"}]`,
		`{plugins: [{type: tuning}]}`:                 `"plugins": [` + sriov + `, {"type": "rdma"}, {"type": "tuning"}]`,
		`{plugins: [{type: rdma}]}`:                   `"plugins": [` + sriov + `, {"type": "rdma"}]`,
	} {
		network := &v1alpha1.DeviceNetwork{ObjectMeta: metav1.ObjectMeta{Name: "n"}}
		require.NoError(t, yaml.UnmarshalStrict([]byte(spec), &network.Spec))
		config, err := Config(network, true)
		require.NoError(t, err)
		require.JSONEq(t, `{"cniVersion": "1.0.0", "name": "n", `+want+`}`, config)
	}
}
