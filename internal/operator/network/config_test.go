package network

import (
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/fleet"
)

// policiesWith returns a policy for each pool. A pool without a name is that of a network without one.
func policiesWith(t *testing.T, pools ...string) (policies fleet.Policies) {
	for _, pool := range pools {
		policy := &v1alpha1.DevicePolicy{}
		require.NoError(t, yaml.UnmarshalStrict([]byte("pools: ["+pool+"]"), &policy.Spec))
		policies = append(policies, fleet.NewPolicy(policy))
	}
	return policies
}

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
		config, err := Config(network, nil)
		require.NoError(t, err)
		require.JSONEq(t, want, config)
	}
}

func TestAnOmittedSettingUndoesTheLastHolders(t *testing.T) {
	config, err := Config(&v1alpha1.DeviceNetwork{ObjectMeta: metav1.ObjectMeta{Name: "n"}}, nil)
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
		config, err := Config(network, policiesWith(t, "{rdmaMode: Exclusive}"))
		require.NoError(t, err)
		require.JSONEq(t, `{"cniVersion": "1.0.0", "name": "n", `+want+`}`, config)
	}
}

func TestAPodKeepsItsPoolsMTUThoughItsVFIsReboundForAGUID(t *testing.T) {
	const keyed, pool, tuning = `{type: InfiniBand, pkey: "0x10"}`, "{sriov: {mtu: 2044}}", `{"mtu":2044,"type":"tuning"}`
	for name, test := range map[string]struct {
		spec  string
		pools []string
		want  string
	}{
		"a partition key":          {keyed, []string{pool, pool, "{resourceName: example.com/other}"}, tuning},
		"a GUID of the pod's own":  {"{type: InfiniBand, capabilities: {infinibandGUID: true}}", []string{pool}, tuning},
		"the network's MTU wins":   {`{type: InfiniBand, pkey: "0x10", plugins: [{type: tuning, mtu: 1500}]}`, []string{pool}, tuning + `,{"mtu":1500,`},
		"no rebind":                {"{type: InfiniBand}", []string{pool}, ""},
		"no MTU":                   {keyed, []string{"{}"}, ""},
		"another MTU on some node": {keyed, []string{pool, "{sriov: {mtu: 4092}}"}, ""},
		"connected mode":           {keyed, []string{"{sriov: {mtu: 65520}}"}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			network := &v1alpha1.DeviceNetwork{}
			require.NoError(t, yaml.UnmarshalStrict([]byte(test.spec), &network.Spec))
			config, err := Config(network, policiesWith(t, test.pools...))
			require.NoError(t, err)
			require.Contains(t, config, test.want)
			if test.want == "" {
				require.NotContains(t, config, "tuning")
			}
		})
	}
}
