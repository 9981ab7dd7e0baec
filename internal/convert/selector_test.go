package convert_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/labels"

	"riser.io/riser/internal/convert"
	"riser.io/riser/internal/manifest"
)

const nfd = "feature.node.kubernetes.io/"

// daemonSet returns one that mounts a ConfigMap, with more fields of its container and of its pod.
func daemonSet(name, configMap, container, pod string) string {
	return object("apps/v1", "DaemonSet", name, fmt.Sprintf(
		"template: {spec: {containers: [{name: main, image: 'plugin:v0.18.0', %s}], volumes: [{name: config, configMap: {name: %s}}], %s}}", container, configMap, pod))
}

func requiring(terms string) string {
	return "nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [" + terms + "]}}"
}

var sriovConfigMap = configMap("sriovdp-config", map[string]string{"config.json": `{"resourceList": [{"resourceName": "fast", "selectors": {"drivers": ["iavf"]}}]}`})

func TestAnImportSelectsNoMoreNodesThanItsTool(t *testing.T) {
	const nic, inRack = "numVfs: 1, nicSelector: {vendor: '8086'}, ", "{matchExpressions: [{key: rack, operator: In, values: [a]}]}"
	workers := sriovObject("SriovOperatorConfig", "default", "")
	for _, test := range []struct {
		name      string
		documents []string
		// in and out are the labels of a node that has the first policy, and of one that has not.
		in, out string
	}{
		{"SR-IOV capable", []string{sriovPolicy("p", nic+"nodeSelector: {"+nfd+"network-sriov.capable: 'true'}"), workers}, worker + "," + nfd + "network-sriov.capable=true", worker},
		{"a NIC's vendor", []string{sriovPolicy("p", nic+"nodeSelector: {"+nfd+"pci-8086.present: 'true'}"), workers}, worker + "," + nfd + "pci-8086.present=true", worker},
		{
			"the SR-IOV daemon's nodes",
			[]string{sriovPolicy("p", nic+"nodeSelector: {rack: a}"), sriovObject("SriovOperatorConfig", "default", "configDaemonNodeSelector: {nics: sriov}")},
			"rack=a,nics=sriov", "rack=a",
		},
		{
			"the SR-IOV daemon's default nodes",
			[]string{sriovPolicy("p", nic), workers},
			"node-role.kubernetes.io/worker=", "",
		},
		{"the SR-IOV plugin's nodes", []string{sriovConfigMap, daemonSet("d", "sriovdp-config", "", "nodeSelector: {rack: a}")}, "rack=a", ""},
		{"the SR-IOV plugin's affinity", []string{sriovConfigMap, daemonSet("d", "sriovdp-config", "", "affinity: {"+requiring(inRack)+"}")}, "rack=a", ""},
		{"AMD's GPUs", []string{amdConfig("a", "", "selector: {"+nfd+"amd-gpu: 'true', rack: a}")}, nfd + "amd-gpu=true,rack=a", "rack=a"},
		{"AMD's default for a driver", []string{amdConfig("a", "", "")}, nfd + "amd-gpu=true", ""},
		{"NVIDIA's GPUs", []string{nvidiaDriver("d", "nodeSelector: {"+nfd+"pci-0302_10de.present: 'true'}")}, nfd + "pci-0302_10de.present=true", ""},
		{"a NVIDIADriver's affinity", []string{nvidiaDriver("d", requiring(inRack))}, "rack=a", "rack=b"},
		{"a node kept from NVIDIA's driver", []string{nvidiaDriver("d", "")}, "", "nvidia.com/gpu.deploy.driver=false"},
		{"a node with a driver of its own", []string{clusterPolicy("", "hostPaths: {rootFS: /host}")}, "", "nvidia.com/gpu.deploy.driver=pre-installed"},
		{
			"NVIDIA's plugin's nodes",
			[]string{configMap("plugin", map[string]string{"any": "version: v1"}), daemonSet("d", "plugin", "args: [--config-file=/c/any], volumeMounts: [{name: config, mountPath: /c}]", "nodeSelector: {rack: a}")},
			"rack=a", "",
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			im := run(t, test.documents...)
			require.Empty(t, im.lost())
			selector, err := im.policies[0].Selector()
			require.NoError(t, err)
			for text, want := range map[string]bool{test.in: true, test.out: false} {
				set, err := labels.ConvertSelectorToLabelsMap(text)
				require.NoError(t, err)
				require.Equal(t, want, selector.Matches(set), "%q on the labels %q", selector, text)
			}
		})
	}
}

func TestANodeWithADriverOfItsOwnKeepsItsPathsAndPools(t *testing.T) {
	policies := run(t, clusterPolicy("", "hostPaths: {rootFS: /host}")).on(t, labels.Set{"nvidia.com/gpu.deploy.driver": "pre-installed"})
	require.Len(t, policies, 2)
	require.NotEmpty(t, policies[0].Spec.Pools)
	require.Equal(t, "/host", policies[1].Spec.HostPaths.RootFS)
}

func TestANVIDIADriverThatItsOperatorIgnoresIsLeftOut(t *testing.T) {
	im := run(t, clusterPolicy("enabled: false", ""), nvidiaDriver("d", ""))
	require.Equal(t, []string{"spec"}, im.lost())
	for _, policy := range im.policies {
		require.Nil(t, policy.Spec.Drivers)
	}
}

func TestPoliciesThatCanOverlapDifferInPriority(t *testing.T) {
	created := func(name, day string) string {
		return strings.Replace(amdConfig(name, "", "selector: {"+name+": x}"), "namespace: own", "creationTimestamp: '2026-01-"+day+"T00:00:00Z'", 1)
	}
	for want, documents := range map[string][]string{
		"amd-b amd-a": {created("a", "02"), created("b", "01")},
		"b a":         {nvidiaDriver("a", "default: true"), nvidiaDriver("b", "")},
		"z sriovdp-config sriov-device-plugin": {
			sriovConfigMap, pluginConfig, sriovPolicy("z", "numVfs: 1, nicSelector: {pfNames: [eth0]}"),
		},
	} {
		var order []string
		policies := run(t, documents...).on(t, labels.Set{"a": "x", "b": "x"})
		for i, policy := range policies {
			order = append(order, policy.Name)
			require.True(t, i == 0 || policy.Spec.Priority < policies[i-1].Spec.Priority, "%s ties", policy.Name)
		}
		require.Equal(t, want, strings.Join(order, " "))
	}
}

func TestTheSRIOVPrefixIsReadOrSaidToBeAGuess(t *testing.T) {
	policy, network := sriovPolicy("fast", "numVfs: 1, nicSelector: {pfNames: [eth0]}"), sriovObject("SriovNetwork", "n", "resourceName: fast")
	operator := object("apps/v1", "Deployment", "sriov-network-operator", "template: {spec: {containers: [{env: [{name: RESOURCE_PREFIX, value: nvidia.com}]}]}}")
	for _, test := range []struct {
		flag      string
		documents []string
		want      string
		guess     bool
	}{
		{"", []string{policy}, "openshift.io/fast", true},
		{"", []string{network}, "openshift.io/fast", true},
		{"example.com", []string{policy, operator}, "example.com/fast", false},
		{"", []string{policy, operator}, "nvidia.com/fast", false},
		{"", []string{network, daemonSet("sriov-device-plugin", "device-plugin-config", "args: [--resource-prefix=nvidia.com]", "")}, "nvidia.com/fast", false},
		{"", []string{sriovConfigMap}, "intel.com/fast", true},
		{"", []string{sriovConfigMap, daemonSet("d", "sriovdp-config", "", "")}, "intel.com/fast", false},
		{"", []string{sriovConfigMap, daemonSet("d", "sriovdp-config", "args: [--resource-prefix=example.com]", "")}, "example.com/fast", false},
		{"", []string{sriovConfigMap, daemonSet("d", "sriovdp-config", "command: [sriovdp, -resource-prefix, example.com]", "")}, "example.com/fast", false},
		{"", []string{sriovConfigMap, daemonSet("d", "sriovdp-config", "args: ['--resource-prefix=$(PREFIX)']", "")}, "intel.com/fast", true},
		{"", []string{sriovConfigMap, daemonSet("d", "another", "args: [--resource-prefix=example.com]", "")}, "intel.com/fast", true},
	} {
		text := strings.Join(test.documents, "\n---\n")
		documents, mistakes := manifest.ParseAny("in", text)
		require.Empty(t, mistakes)
		result, err := convert.Import(t.Context(), documents, convert.Options{SRIOVPrefix: test.flag})
		require.NoError(t, err)
		require.Len(t, result.Objects, 1, text)
		require.Contains(t, string(result.Objects[0]), `"resourceName":"`+test.want+`"`, text)
		require.Equal(t, test.guess, strings.Contains(fmt.Sprint(result.Notes), "is a guess"), "%s\n%v", text, result.Notes)
	}
}
