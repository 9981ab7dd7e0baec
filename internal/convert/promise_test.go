package convert_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"riser.io/riser/internal/convert"
)

func pluginRelease(version, values string) string {
	return helmRelease("chart: {spec: {chart: nvidia-device-plugin, version: '" + version + "'}}, values: {" + values + "}")
}

func TestTheOperatorsRuntimeClassIsLost(t *testing.T) {
	policy := func(spec string) string { return object("nvidia.com/v1", "ClusterPolicy", "a", spec) }
	require.Regexp(t, "RuntimeClass nvidia .*runtimeClass.enabled=true", run(t, policy("driver: {enabled: false}")).losses())
	require.Regexp(t, "RuntimeClass nvidia .*runtimeClass.enabled=true", run(t, helmRelease("chart: {spec: {chart: gpu-operator}}")).losses())
	require.Regexp(t, "RuntimeClass gpus .*create one of that name", run(t, policy("operator: {runtimeClass: gpus}")).losses())
	require.NotContains(t, run(t, policy("cdi: {nriPluginEnabled: true}")).losses(), "RuntimeClass")
}

func TestWhatAPluginsVersionTurnsOnIsLost(t *testing.T) {
	const off = "mofedEnabled: false, gdsEnabled: false, gdrcopyEnabled: false"
	operator := func(version, values string) string {
		return helmRelease("chart: {spec: {chart: gpu-operator, version: " + version + "}}, values: {" + values + "}")
	}
	policy := func(spec string) string { return object("nvidia.com/v1", "ClusterPolicy", "a", spec) }
	// Each value has the device files that a line must name.
	for document, want := range map[string]string{
		runningImage("'registry.example:5000/nvidia/k8s-device-plugin:v0.19.0-ubi9'"): "infiniband nvidia-fs gdrdrv",
		runningImage("'nvidia/k8s-device-plugin:v0.19.2@sha256:0123'"):                "infiniband nvidia-fs gdrdrv",
		runningImage("'nvidia/k8s-device-plugin:latest'"):                             "infiniband nvidia-fs gdrdrv",
		runningImage("'nvidia/k8s-device-plugin:v0.18.2'"):                            "",
		runningImage("'nvidia/k8s-device-plugin:v0.19.3'"):                            "",

		pluginRelease("0.19.1", ""):                      "infiniband nvidia-fs gdrdrv",
		pluginRelease("0.19.1", "mofedEnabled: false"):   "nvidia-fs gdrdrv",
		pluginRelease("0.19.1", off):                     "",
		pluginRelease("0.19.1", "image: {tag: v0.18.0}"): "",
		pluginRelease("0.18.0", "image: {tag: v0.19.1}"): "infiniband nvidia-fs gdrdrv",
		pluginRelease(">=0.17", ""):                      "infiniband nvidia-fs gdrdrv",

		pluginRelease("0.19.1", "config: {map: {a: '{version: v1, flags: {"+off+"}}'}}"): "",

		operator("v25.10.1", "driver: {enabled: false}"):        "",
		operator("v26.3.2", ""):                                 "infiniband",
		operator("v26.3.2", "devicePlugin: {version: v0.19.3}"): "",
		operator("v26.3.3", ""):                                 "",
		operator("v26.3.3", "driver: {enabled: false}"):         "infiniband nvidia-fs gdrdrv",

		policy("driver: {enabled: false}, gds: {enabled: false}, devicePlugin: {version: v0.19.0}"): "infiniband nvidia-fs gdrdrv",
	} {
		var got []string
		losses := run(t, document).losses()
		for _, file := range []string{"infiniband", "nvidia-fs", "gdrdrv"} {
			if strings.Contains(losses, "/dev/"+file) {
				got = append(got, file)
			}
		}
		require.Equal(t, want, strings.Join(got, " "), document)
	}
}

func TestAPlacementThatNoSelectorCanSayMatchesNoNode(t *testing.T) {
	const term = "{matchExpressions: [{key: rack, operator: Exists}]}"
	documents := []string{
		daemonSet("d", "none", "command: [nvidia-device-plugin]", "nodeName: worker-1"),
		pluginRelease("0.18.0", "affinity: {podAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: rack}]}}"),
	}
	for _, terms := range []string{term + ", " + term, "{matchExpressions: [{key: gpus, operator: Gt, values: ['1']}]}", "{matchFields: [{key: metadata.name}]}", "{}", ""} {
		documents = append(documents, nvidiaDriver("d", requiring(terms)), pluginRelease("0.18.0", "affinity: {"+requiring(terms)+"}"),
			sriovConfigMap+"\n---\n"+daemonSet("d", "sriovdp-config", "", "affinity: {"+requiring(terms)+"}"))
	}
	for _, document := range documents {
		im := run(t, document)
		require.NotEmpty(t, im.policies, document)
		require.Empty(t, im.summary(t, "rack=a,gpus=2"), document)
		require.Contains(t, im.losses(), "riser.invalid/choose-the-nodes", document)
	}
}

func TestTheNetworkOperatorsExtraLabelsNarrowItsPolicies(t *testing.T) {
	im := run(t, sriovPolicy("p", "numVfs: 1, nicSelector: {pfNames: [eth0]}"),
		helmRelease("chart: {spec: {chart: network-operator}}, values: {sriovNetworkOperator: {enabled: true, configDaemonNodeSelectorExtra: {rack: a}}}"))
	require.Equal(t, "a", im.policies[0].Spec.NodeSelector.MatchLabels["rack"])
}

func TestSRIOVPoliciesWithoutTheirOperatorsConfigEvictNothing(t *testing.T) {
	im := run(t, sriovPolicy("p", "numVfs: 1, nicSelector: {pfNames: [eth0]}, nodeSelector: {node-role.kubernetes.io/worker: ''}"))
	requireYAML(t, "{drain: Wait}", im.policies[0].Spec.Rollout)
	require.Contains(t, im.losses(), "Import its SriovOperatorConfig")
}

func TestATemplateInValuesCostsOnlyWhatItFillsIn(t *testing.T) {
	const shared = "config:\n  map:\n    a: |\n      version: v1\n      sharing: {timeSlicing: {resources: [{name: gpu, replicas: %s}]}}\n"
	for values, want := range map[string]string{
		"migStrategy: {{ .strategy }}\n" + fmt.Sprintf(shared, "2"):     "nvidia.com/gpu x2",
		"image: {tag: {{tag}}-ubi9}\n" + fmt.Sprintf(shared, "2"):       "nvidia.com/gpu x2",
		"nvidiaDriverRoot: /opt\n" + fmt.Sprintf(shared, "{{ count }}"): "/opt, nvidia.com/gpu",
		"nodeSelector: {{ toJson .labels }}":                            "",
		"affinity:\n  {{ toYaml .affinity }}":                           "",
		"{{- if .mig }}\nmigStrategy: mixed\n{{- end }}":                "nvidia.com/gpu",
	} {
		im := run(t, object("argoproj.io/v1alpha1", "ApplicationSet", "a",
			fmt.Sprintf("template: {spec: {source: {chart: nvidia-device-plugin, targetRevision: 0.18.0, helm: {values: %q}}}}", values)))
		require.NotEmpty(t, im.policies, values)
		require.Equal(t, want, im.summary(t, ""), values)
		require.True(t, im.Lost(), values)
	}
}

func TestAKeyThatOnlyHoldsAnchorsIsNoUnknownField(t *testing.T) {
	for values, want := range map[string][]string{
		"x-nodes: &nodes {rack: a}\nnodeSelector: *nodes":                                  nil,
		".shared: {nodes: &nodes {rack: a}}\nnodeSelector: {<<: *nodes}":                   nil,
		"rack: &rack a\nnvidia-device-plugin: {nodeSelector: {rack: *rack}}":               nil,
		"nodeSelector: &nodes {rack: a}\nnodeSelectr: *nodes":                              {"nodeSelectr"},
		"nodeSelector: {rack: a}\nmigStratgy: &unused mixed":                               {"migStratgy"},
		"confg: {default: &rack a, name: sharing}\nnodeSelector: {rack: *rack}":            {"confg"},
		"config: &all {nme: sharing}\npodAnnotations: *all\nnodeSelector: {rack: &rack a}": {"config.nme"},
	} {
		im := runFiles(t, convert.Options{Chart: "nvidia-device-plugin", ChartVersion: "0.18.0"}, write(t, "values.yaml", values)...)
		require.Equal(t, want, im.lost(), values)
		requireYAML(t, "{rack: a}", im.policies[0].Spec.NodeSelector.MatchLabels)
	}
}

func TestAMisspeltFieldIsToldItsName(t *testing.T) {
	require.Contains(t, run(t, pluginRelease("0.18.0", "migStratgy: mixed")).losses(), "migStratgy: unknown field; did you mean migStrategy?")
}
