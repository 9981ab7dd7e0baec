package cli_test

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"riser.io/riser/internal/cli"
)

func TestAnInterruptEndsAnImportThatCannotGoOn(t *testing.T) {
	pipe := filepath.Join(t.TempDir(), "pipe.yaml")
	must(t, syscall.Mkfifo(pipe, 0o600))
	ctx, interrupt := context.WithCancel(t.Context())
	status := make(chan int)
	go func() { status <- cli.Run(ctx, []string{"riser", "import", "-f", pipe}, nil, io.Discard, io.Discard) }()

	writer, err := os.OpenFile(pipe, os.O_WRONLY, 0) // This returns once the import has opened the other end.
	must(t, err)
	defer writer.Close()
	interrupt()
	if got := <-status; got != 1 {
		t.Errorf("the exit status is %d, want 1", got)
	}
}

func TestAnImportOfValuesNeedsTheirChart(t *testing.T) {
	const values = "nvidiaDriverRoot: /opt/nvidia"
	riser(t, values, "import", "-f", "-").expect(t, 1, "name their chart with --chart")
	riser(t, values, "import", "-f", "-", "--chart=nvidia").expect(t, 1, "use one of gpu-operator, nvidia-device-plugin")
	riser(t, values, "import", "-f", "-", "--chart=nvdp/nvidia-device-plugin", "--chart-version=0.18.0").expect(t, 0, "driverInstallDir: \"/opt/nvidia\"")
	riser(t, "", "import", "-f", "-", "--chart=gpu-operator", "--chart-version=v25.3.2").expect(t, 2, "570.148.08", "the files have no values")
}

func TestAnImportFromAClusterReadsThePluginsDaemonSet(t *testing.T) {
	c := startCluster(t)
	c.add(`{apiVersion: v1, kind: ConfigMap, metadata: {name: sriovdp-config, namespace: default},
		data: {config.json: '{"resourceList": [{"resourceName": "fast", "selectors": {"drivers": ["iavf"]}}]}'}}`)
	for _, name := range []string{"sriovdp", "other"} {
		c.add(fmt.Sprintf(`{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: %s, namespace: default}, spec: {selector: {matchLabels: {a: b}},
			template: {metadata: {labels: {a: b}}, spec: {nodeSelector: {nics: %[1]s}, volumes: [{name: config, configMap: {name: %[1]s-config}}],
			containers: [{name: main, image: plugin, args: [--resource-prefix=%[1]s.example]}]}}}}`, name))
	}
	o := riser(t, "", "import", "--from-cluster", "--kubeconfig="+c.Kubeconfig).expect(t, 0, "sriovdp.example/fast", "nics: sriovdp")
	require.NotContains(t, o.stdout+o.stderr, "other")

	// Only the DaemonSet tells that this ConfigMap is a plugin's, and another namespace has one of the same name.
	for namespace, replicas := range map[string]int{"default": 4, "kube-system": 9} {
		c.add(fmt.Sprintf(`{apiVersion: v1, kind: ConfigMap, metadata: {name: sharing, namespace: %s},
			data: {any: '{version: v1, sharing: {timeSlicing: {resources: [{name: nvidia.com/gpu, replicas: %d}]}}}'}}`, namespace, replicas))
	}
	c.add(`{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: gpus, namespace: default}, spec: {selector: {matchLabels: {a: c}},
		template: {metadata: {labels: {a: c}}, spec: {volumes: [{name: config, configMap: {name: sharing}}], containers: [{name: main,
		image: 'registry.example/nvidia/k8s-device-plugin:v0.18.0', env: [{name: CONFIG_FILE, value: /c/any}], volumeMounts: [{name: config, mountPath: /c}]}]}}}}`)
	riser(t, "", "import", "--from-cluster", "--kubeconfig="+c.Kubeconfig).expect(t, 0, "nvidia.com/gpu", "replicas: 4", "sriovdp.example/fast")

	// A release that has installed nothing yet is read, with the ConfigMap that has its values.
	c.add(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: helmreleases.helm.toolkit.fluxcd.io},
		spec: {group: helm.toolkit.fluxcd.io, scope: Namespaced, names: {kind: HelmRelease, plural: helmreleases},
		versions: [{name: v2, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}`)
	c.add(`{apiVersion: v1, kind: ConfigMap, metadata: {name: amd, namespace: default},
		data: {values.yaml: 'deviceConfig: {spec: {selector: {rack: seven}, metricsExporter: {enable: false}}}'}}`)
	release := &unstructured.Unstructured{}
	must(t, yaml.Unmarshal([]byte(`{apiVersion: helm.toolkit.fluxcd.io/v2, kind: HelmRelease, metadata: {name: amd, namespace: default},
		spec: {chart: {spec: {chart: gpu-operator-charts, version: v1.4.1}}, valuesFrom: [{kind: ConfigMap, name: amd}]}}`), release))
	require.Eventually(t, func() bool { return c.admin.Create(t.Context(), release) == nil }, time.Minute, 10*time.Millisecond)
	riser(t, "", "import", "--from-cluster", "--kubeconfig="+c.Kubeconfig).expect(t, 0, "amd.com/gpu", "rack: seven")

	c.add(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: configs}, rules: [{apiGroups: [""], resources: [configmaps], verbs: [list]}]}`)
	c.add(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: configs},
		roleRef: {kind: ClusterRole, name: configs}, subjects: [{kind: User, name: reader}]}`)
	require.Eventually(t, func() bool { return riser(t, "", "import", "--from-cluster", c.reader).status != 1 }, time.Minute, 10*time.Millisecond)
	riser(t, "", "import", "--from-cluster", c.reader).expect(t, 2, "intel.com/fast", "is a guess", "lost: DaemonSet: you may not list")
}
