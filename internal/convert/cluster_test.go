package convert_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"riser.io/riser/internal/convert"
	"riser.io/riser/internal/manifest"
)

// runCluster imports what ReadCluster picks among some objects. The command's own test lists them from a real API server.
func runCluster(t *testing.T, objects ...string) imported {
	t.Helper()
	documents, notes, err := convert.ReadCluster(func(kind schema.GroupKind, name string) (found []manifest.Document, _ error) {
		require.NotEqual(t, "Secret", kind.Kind)
		for i, text := range objects {
			if !strings.Contains(text, "namespace:") {
				text = strings.Replace(text, "metadata: {", "metadata: {namespace: own, ", 1)
			}
			parsed, mistakes := manifest.ParseAny(fmt.Sprint("object ", i), text)
			require.Empty(t, mistakes)
			named := name == "" || parsed[0].Name == name
			if named && schema.FromAPIVersionAndKind(parsed[0].APIVersion, parsed[0].Kind).GroupKind() == kind {
				found = append(found, parsed[0])
			}
		}
		return found, nil
	})
	require.NoError(t, err)
	require.Empty(t, notes)
	result, err := convert.Import(t.Context(), documents, convert.Options{})
	require.NoError(t, err)
	return decoded(t, result)
}

func TestWhatRunsInAClusterIsImportedOnce(t *testing.T) {
	ownedBy := func(text, apiVersion, kind string) string {
		return strings.Replace(text, "metadata: {", fmt.Sprintf("metadata: {ownerReferences: [{apiVersion: %s, kind: %s}], ", apiVersion, kind), 1)
	}
	var (
		release = helmRelease("chart: {spec: {chart: gpu-operator}}, valuesFrom: [{kind: ConfigMap, name: values}]")
		values  = configMap("values", map[string]string{"values.yaml": "{" + strings.Replace(quiet, "devicePlugin: {", "driver: {enabled: false}, devicePlugin: {config: {name: plugin, default: any}, ", 1) + "}"})
		sharing = configMap("plugin", map[string]string{"any": "{version: v1, sharing: {timeSlicing: {resources: [{name: gpu, replicas: 2}]}}}"})
		plugin  = daemonSet("gpus", "none", "command: [nvidia-device-plugin]", "")
		nics    = object("mellanox.com/v1alpha1", "NicClusterPolicy", "nics",
			`sriovDevicePlugin: {config: '{"resourceList": [{"resourceName": "vf", "selectors": {"vendors": ["15b3"], "devices": ["101e"]}}]}'}`)
	)
	for name, test := range map[string]struct {
		objects []string
		want    string
	}{
		"a release, its values, and the ConfigMap that those name": {[]string{release, values, sharing}, "nvidia.com/gpu x2"},
		"what a release has installed, and not the release": {
			[]string{release, values, sharing, clusterPolicy("", ""), ownedBy(plugin, "nvidia.com/v1", "ClusterPolicy")},
			"nvidia Container 580.65.06, nvidia.com/gpu",
		},
		"no release for another cluster": {
			[]string{plugin, application("destination: {server: 'https://other.example'}, source: {chart: gpu-operator}")}, "nvidia.com/gpu",
		},
		"AMD's plugin": {[]string{object("apps/v1", "DaemonSet", "a", "template: {spec: {containers: [{image: rocm/k8s-device-plugin}]}}")}, "amd.com/gpu"},
		"a NicClusterPolicy, and not its copies": {
			[]string{
				nics, ownedBy(sriovConfigMap, "mellanox.com/v1alpha1", "NicClusterPolicy"),
				ownedBy(daemonSet("d", "sriovdp-config", "", ""), "mellanox.com/v1alpha1", "NicClusterPolicy"),
			},
			"intel.com/vf",
		},
	} {
		t.Run(name, func(t *testing.T) {
			im := runCluster(t, test.objects...)
			require.Empty(t, im.losses())
			require.Equal(t, test.want, im.summary(t, ""))
		})
	}
}
