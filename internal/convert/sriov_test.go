package convert_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"riser.io/riser/api/v1alpha1"
)

func sriovObject(kind, name, spec string) string {
	return object("sriovnetwork.openshift.io/v1", kind, name, spec)
}

func sriovPolicy(name, spec string) string {
	return sriovObject("SriovNetworkNodePolicy", name, "resourceName: "+name+", "+spec)
}

var sriovOperatorConfig = sriovObject("SriovOperatorConfig", "default", "")

func TestAPolicyKeepsItsNameRangesAndIDs(t *testing.T) {
	im := run(t, sriovPolicy("fast", `numVfs: 8, mtu: 9000, deviceType: vfio-pci, nicSelector: {deviceID: "1017", pfNames: ["eth0#2-5", eth1, "eth2#2-5"]},
		nodeSelector: {feature.node.kubernetes.io/network-sriov.capable: "true", feature.node.kubernetes.io/cpu-model.id: "1", rack: a}`))
	require.Equal(t, []string{"spec"}, im.lost())
	requireYAML(t, `{nodeSelector: {matchLabels: {feature.node.kubernetes.io/network-sriov.capable: "true", feature.node.kubernetes.io/cpu-model.id: "1", rack: a}}, pools: [
		{resourceName: openshift.io/fast, match: {kind: NIC, deviceIDs: ["1017"], interfaces: [eth0, eth2]}, sriov: {numVFs: 8, vfs: 2-5, mtu: 9000}, mode: VFIO},
		{resourceName: openshift.io/fast, match: {kind: NIC, deviceIDs: ["1017"], interfaces: [eth1]}, sriov: {numVFs: 8, mtu: 9000}, mode: VFIO}],
		rollout: {drain: Wait}}`, im.policies[0].Spec)
	require.Contains(t, fmt.Sprint(im.Notes), "needs Node Feature Discovery")
}

func TestTheLowestNumberWinsAndThenTheLastName(t *testing.T) {
	on := func(name string, priority int) string {
		return sriovPolicy(name, fmt.Sprintf("priority: %d, numVfs: 2, nicSelector: {pfNames: [eth0]}", priority))
	}
	var order []string
	for _, policy := range run(t, on("a", 99), on("b", 10), on("c", 99), on("d", 0)).on(t, nil) {
		order = append(order, policy.Name)
	}
	require.Equal(t, []string{"d", "b", "c", "a"}, order)
}

func TestPoliciesThatShareAPortGetTheLargerNumberOfVFs(t *testing.T) {
	im := run(t, sriovOperatorConfig, sriovPolicy("a", `numVfs: 4, nicSelector: {pfNames: ["eth0#0-3", "eth1#0-3"]}`), sriovPolicy("b", `numVfs: 8, nicSelector: {pfNames: ["eth0#4-7"]}`))
	require.False(t, im.Lost())
	requireYAML(t, "{numVFs: 8, vfs: 0-3}", im.policies[0].Spec.Pools[0].SRIOV)
	requireYAML(t, "{numVFs: 4, vfs: 0-3}", im.policies[0].Spec.Pools[1].SRIOV)
}

func TestAPoolConfigGivesItsBudgetToItsNodesPolicies(t *testing.T) {
	im := run(t, sriovOperatorConfig, sriovObject("SriovNetworkPoolConfig", "a", "maxUnavailable: 3, nodeSelector: {matchLabels: {rack: a}}"),
		sriovObject("SriovNetworkPoolConfig", "offload", "ovsHardwareOffloadConfig: {name: worker}"),
		sriovPolicy("in", "numVfs: 1, nicSelector: {pfNames: [eth0]}, nodeSelector: {rack: a}"),
		sriovPolicy("out", "numVfs: 1, nicSelector: {pfNames: [eth0]}, nodeSelector: {rack: b}"))
	requireYAML(t, "[{maxUnavailable: 3}, {}]", []v1alpha1.Rollout{im.policies[0].Spec.Rollout, im.policies[1].Spec.Rollout})
}

func TestNetworks(t *testing.T) {
	im := run(t, sriovObject("SriovNetwork", "eth", `resourceName: p, networkNamespace: jobs, vlan: 100, spoofChk: "off", trust: "on",
		ipam: '{"type": "whereabouts", "range": "192.0.2.0/24"}', metaPlugins: '{"type": "tuning"}, {"type": "vrf", "vrfname": "red"}'`),
		sriovObject("SriovIBNetwork", "ib", "resourceName: q, linkState: enable"))
	require.Equal(t, "jobs own", im.networks[0].Namespace+" "+im.networks[1].Namespace)
	requireYAML(t, `{resourceName: openshift.io/p, vlan: 100, spoofCheck: false, trust: true, ipam: {type: whereabouts, range: 192.0.2.0/24},
		plugins: [{type: tuning}, {type: vrf, vrfname: red}]}`, im.networks[0].Spec)
	require.Equal(t, v1alpha1.DeviceNetworkSpec{ResourceName: "openshift.io/q", Type: v1alpha1.LinkInfiniBand, LinkState: v1alpha1.VFLinkEnable}, im.networks[1].Spec)
}

const pluginConfig = `{"resourceList": [
  {"resourceName": "net", "selectors": {"devices": ["154c"], "drivers": ["iavf"], "pfNames": ["eth0#0,2-3"]}},
  {"resourceName": "dpdk", "resourcePrefix": "example.com", "selectors": [{"drivers": ["vfio-pci"], "needVhostNet": true}]}]}`

func TestThePluginsConfigurationServesTheVFsThatExist(t *testing.T) {
	for _, document := range []string{pluginConfig, configMap("sriovdp-config", map[string]string{"config.json": pluginConfig})} {
		im := run(t, document)
		require.Len(t, im.lost(), 2)
		require.Contains(t, im.losses(), "the prefix intel.com is a guess")
		requireYAML(t, `[
			{resourceName: intel.com/net, match: {kind: NIC, deviceIDs: [154c], drivers: [iavf], interfaces: [eth0]}, sriov: {vfs: "0,2-3"}, minPerNode: 0},
			{resourceName: example.com/dpdk, match: {kind: NIC, drivers: [vfio-pci]}, mode: VFIO, vhostNet: true, minPerNode: 0}]`, im.policies[0].Spec.Pools)
	}
}

func TestWhatMatchesOtherwiseThanInThePluginIsLost(t *testing.T) {
	for selector, want := range map[string][]string{
		`{"devices": ["1521"]}`:                                      {"resourceList[0].selectors.devices"},
		`{"devices": ["1520", "1018"]}`:                              nil,
		`{"isRdma": true, "pfNames": ["eth0"]}`:                      {"resourceList[0].selectors.isRdma"},
		`{"isRdma": true, "vendors": ["15b3"], "pfNames": ["eth0"]}`: nil,
		`{"vendors": ["15b3"], "drivers": ["mlx5_core"]}`:            {"resourceList[0].selectors"},
		`{"vendors": ["8086"], "drivers": ["iavf"]}`:                 nil,
	} {
		require.Equal(t, want, run(t, sriovPlugin, `{"resourceList": [{"resourcePrefix": "a.io", "resourceName": "a", "selectors": `+selector+`}]}`).lost(), selector)
	}
}

func TestASelectorWithoutPortsTellsOfThoseThatTheHostUses(t *testing.T) {
	const note = "no VFs on a port that the host uses"
	require.Contains(t, fmt.Sprint(run(t, sriovPolicy("p", `numVfs: 4, nicSelector: {deviceID: "1572"}`)).Notes), note)
	require.NotContains(t, fmt.Sprint(run(t, sriovPolicy("p", "numVfs: 4, nicSelector: {pfNames: [eth0]}")).Notes), note)
}
