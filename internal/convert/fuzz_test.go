package convert_test

import (
	"context"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"riser.io/riser/internal/lab/property"
	"riser.io/riser/internal/manifest"
)

func seeds() []string {
	return []string{
		strings.Join(gpuOperator, "\n---\n"), deviceConfig, nodePool, pluginConfig,
		helmRelease("chart: {spec: {chart: gpu-operator, version: v25.3.2}}, valuesFrom: [{kind: Secret, name: a}], values: {gds: {enabled: true}, " +
			"extraObjects: [{kind: a}], driver: {nvidiaDriverCRD: {enabled: true}, upgradePolicy: {gpuPodDeletion: {force: true}}}}"),
		helmRelease("chart: {spec: {chart: network-operator}}, values: {deployCR: true, sriovNetworkOperator: {enabled: true}, " +
			"sriovDevicePlugin: {deploy: true, resources: [{name: a, devices: [101e]}]}}"),
		application("sources: [{chart: gpu-operator-charts, helm: {values: 'a: b', parameters: [{name: 'deviceConfig.spec.driver.enable', value: 'true'}]}}]"),
		daemonSet("d", "plugin", "command: [nvidia-device-plugin], args: [--gds-enabled], env: [{name: CONFIG_FILE, value: /c/a}], volumeMounts: [{name: config, mountPath: /c}]", ""),
		object("nvidia.com/v1alpha1", "NVIDIADriver", "d", "driverType: gpu, version: '1', nodeSelector: {a: b}, upgradePolicy: {maxUnavailable: 5%}"),
		strings.Join([]string{
			sriovPolicy("a", `numVfs: 4, priority: 1, nicSelector: {pfNames: ["eth0#0-3"]}, externallyManaged: false, linkType: ib, isRdma: true`),
			sriovPolicy("b", `numVfs: 8, nicSelector: {pfNames: ["eth0#2"], rootDevices: ["0000:04:00.0"]}, nodeSelector: {a: b}`),
			sriovObject("SriovNetworkPoolConfig", "c", "rdmaMode: shared, nodeSelector: {matchExpressions: [{key: a, operator: In, values: [b]}]}"),
			sriovObject("SriovOperatorConfig", "default", "disableDrain: true, configDaemonNodeSelector: {a: c}"),
			sriovConfigMap, daemonSet("e", "sriovdp-config", "args: [--resource-prefix=a.io]", "nodeSelector: {a: b}"),
			sriovObject("SriovNetwork", "d", `resourceName: a, vlan: 1, ipam: '{"type": "static"}', capabilities: '{"mac": true}'`),
		}, "\n---\n"),
	}
}

// check passes if text is refused, or becomes valid YAML.
func check(ctx context.Context, t require.TestingT, text string) {
	result, err := tryImport(ctx, text)
	if err != nil {
		require.ErrorAs(t, err, new(manifest.FileErrors))
		return
	}
	output, err := result.YAML()
	require.NoError(t, err)
	require.Empty(t, manifest.Validate(ctx, output), string(output))
}

func FuzzImport(f *testing.F) {
	for _, seed := range seeds() {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) { check(t.Context(), t, text) })
}

// Bytes at random seldom stay YAML, so this changes whole values instead.
func TestNoValueUpsetsAnImport(t *testing.T) {
	value := regexp.MustCompile(`: ("[^"\\]*"|'[^']*'|\[[^][{}]*\]|\{[^][{}]*\}|[^][{},"'\n]+)`)
	odd := []string{"null", "''", "0", "-1", "2147483647", "1e99", "true", "[]", "{}", "[null]", "[{}]", "{a: b}", "'a#b#'", "'a/b/c'", "'200%'", "'a: b #'", "é"}
	property.Check(t, func(r *rapid.T) {
		text := rapid.SampledFrom(seeds()).Draw(r, "seed")
		for range rapid.IntRange(1, 3).Draw(r, "edits") {
			at := rapid.SampledFrom(value.FindAllStringSubmatchIndex(text, -1)).Draw(r, "place")
			text = text[:at[2]] + rapid.SampledFrom(odd).Draw(r, "value") + text[at[3]:]
		}
		check(t.Context(), r, text)
	})
}
