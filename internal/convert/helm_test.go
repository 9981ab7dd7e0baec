package convert_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/labels"

	"riser.io/riser/internal/convert"
	"riser.io/riser/internal/manifest"
)

func runFiles(t *testing.T, options convert.Options, paths ...string) imported {
	t.Helper()
	documents, mistakes := manifest.ReadAny(paths, nil)
	require.Empty(t, mistakes)
	result, err := convert.Import(t.Context(), documents, options)
	require.NoError(t, err)
	return decoded(t, result)
}

// write saves files, each given as a name and a text, and returns their paths.
func write(t *testing.T, files ...string) (paths []string) {
	dir := t.TempDir()
	for i := 0; i < len(files); i += 2 {
		paths = append(paths, filepath.Join(dir, files[i]))
		require.NoError(t, os.MkdirAll(filepath.Dir(paths[i/2]), 0o700))
		require.NoError(t, os.WriteFile(paths[i/2], []byte(files[i+1]), 0o600))
	}
	return paths
}

// summary says in a line what a node with some labels gets.
func (im imported) summary(t *testing.T, nodeLabels string) string {
	set, err := labels.ConvertSelectorToLabelsMap(nodeLabels)
	require.NoError(t, err)
	var parts []string
	for _, policy := range im.on(t, set) {
		if drivers := policy.Spec.Drivers; drivers != nil && drivers.NVIDIA != nil {
			parts = append(parts, strings.TrimSpace(fmt.Sprint("nvidia ", drivers.NVIDIA.Source, " ", drivers.NVIDIA.Version)))
		} else if drivers != nil {
			parts = append(parts, fmt.Sprint("amd ", drivers.AMD.Source, " ", drivers.AMD.Version))
		}
		if policy.Spec.HostPaths != nil {
			parts = append(parts, policy.Spec.HostPaths.DriverInstallDir)
		}
		for _, pool := range policy.Spec.Pools {
			part := pool.ResourceName
			switch {
			case pool.MIG != nil && pool.MIG.Count == nil:
				continue
			case pool.MIG != nil:
				part += fmt.Sprint(" ", *pool.MIG.Count, " on ", pool.Match.Indexes)
			case pool.SRIOV != nil && pool.SRIOV.NumVFs != nil:
				part += fmt.Sprint(" ", *pool.SRIOV.NumVFs, " VFs")
			case pool.RDMA:
				part += " rdma"
			}
			if pool.Sharing != nil {
				part += fmt.Sprint(" x", pool.Sharing.Replicas, pool.Sharing.Strategy)
			}
			parts = append(parts, part)
		}
	}
	return strings.Join(parts, ", ")
}

func (im imported) losses() string {
	var lines []string
	for _, note := range im.Notes {
		if note.Lost {
			lines = append(lines, note.String())
		}
	}
	return strings.Join(lines, "\n")
}

const worker = "node-role.kubernetes.io/worker="

func TestFilesAsUsersKeepThem(t *testing.T) {
	for _, test := range []struct {
		file, chart, node, want string
		// lost matches the losses, and is empty if there are none.
		lost string
	}{
		{"deviceconfig.yaml", "", nfd + "amd-gpu=true", "amd KMM 6.4.1, amd.com/gpu", ""},
		{"gpu-operator-values.yaml", "gpu-operator", "", "nvidia Container 570.172.08, nvidia.com/gpu x4", "dcgmExporter"},
		{"device-plugin-values.yaml", "nvidia-device-plugin", "", "nvidia.com/gpu x2", "^.*0.19.2 is a guess.*--chart-version VERSION$"},
		{"flux-nvidia.yaml", "", "", "nvidia.com/gpu x4", "dcgmExporter"},
		{"flux-nvidia.yaml", "", "nvidia.com/device-plugin.config=whole", "nvidia.com/gpu", "dcgmExporter"},
		{"flux-sriov.yaml", "", worker, "example.com/fast 4 VFs", "^.*SriovOperatorConfig too$"},
		{"argo-amd.yaml", "", nfd + "amd-gpu=true", "amd KMM 7.0.2, amd.com/gpu", "metricsExporter"},
		{"plugin-in-cluster.yaml", "", "", "nvidia.com/gpu x4", ""},
		{"nicclusterpolicy.yaml", "", "", "nvidia.com/roce_vf rdma", "(?s)ofedDriver.*rdma/storage"},
		{"whole-nics.json", "", "", "example.com/port", "add match.deviceIDs"},
		{"operator-prefix.yaml", "", worker, "openshift.io/fast 4 VFs", "guess.*--sriov-prefix"},
		{"plugin-prefix.yaml", "", "", "example.com/fast", ""},
		{"plugin-daemonset.yaml", "", "example.com/pool=inference", "/opt/nvidia, nvidia.com/gpu x2", "mixed"},
		{"plugin-daemonset.yaml", "", "", "", "mixed"},
		{"clusterpolicy.yaml", "", "nvidia.com/gpu.deploy.driver=false", "nvidia.com/gpu", "RuntimeClass"},
		{"mig-by-index.yaml", "", "nvidia.com/mig.config=per-card", "nvidia.com/mig-1g.10gb 7 on [1 2], nvidia.com/mig-3g.40gb 2 on [3], nvidia.com/gpu", "how NVIDIA's plugin runs"},
		{"compute-instances.yaml", "", "nvidia.com/mig.config=thirds", "nvidia.com/mig-4g.40gb 1 on [], nvidia.com/mig-1c.3g.40gb 3 on [], nvidia.com/gpu", "how NVIDIA's plugin runs"},
		{"many-replicas.yaml", "", "", "nvidia.com/gpu x512", "how NVIDIA's plugin runs"},
	} {
		t.Run(test.file, func(t *testing.T) {
			im := runFiles(t, convert.Options{Chart: test.chart}, "testdata/users/"+test.file)
			require.Equal(t, test.want, im.summary(t, test.node))
			require.Equal(t, test.lost != "", im.Lost(), im.losses())
			require.Regexp(t, test.lost, im.losses())
			require.NotContains(t, im.losses(), "unknown field")
		})
	}
}

// quiet are the values with which the chart gpu-operator loses nothing.
const quiet = "dcgmExporter: {enabled: false}, migManager: {enabled: false}, cdi: {nriPluginEnabled: true}, devicePlugin: {version: v0.18.0}"

func TestValuesMergeAsInHelm(t *testing.T) {
	files := write(t,
		"a.yaml", "{"+quiet+", driver: {version: '1', env: [{name: A, value: a}], rdma: {enabled: true}, upgradePolicy: null}}",
		"b.yaml", "{driver: {version: '2', env: [{name: B, value: b}], rdma: null, upgradePolicy: {gpuPodDeletion: {force: true}}}}",
		"c.yaml", "# nothing\n",
		"d.yaml", "driver:\n  verzion: '3'\n")
	im := runFiles(t, convert.Options{Chart: "gpu-operator"}, files...)
	requireYAML(t, "{source: Container, version: '2', image: nvcr.io/nvidia/driver, env: [{name: B, value: b}]}", im.policies[0].Spec.Drivers.NVIDIA)
	requireYAML(t, "{maxUnavailable: 1, alsoEvict: [BarePods]}", im.policies[0].Spec.Rollout)
	require.Equal(t, files[3]+":2: driver.verzion: unknown field; check its spelling", im.losses())
}

func TestAPluginsConfigurationMayLieBesideItsValues(t *testing.T) {
	im := runFiles(t, convert.Options{Chart: "nvidia-device-plugin"}, append(write(t, "a.yaml", "{nodeSelector: {a: b}, image: {tag: v0.18.0}}"), "testdata/users/many-replicas.yaml")...)
	require.Empty(t, im.losses())
	require.Equal(t, "nvidia.com/gpu x512", im.summary(t, "a=b"))
}

func TestADefaultThatDependsOnTheChartsVersionIsKnownOrLost(t *testing.T) {
	for version, want := range map[string]string{"v24.9.2": "550.144.03", "25.3.2": "570.148.08", "": "595.91.07", ">=25": "595.91.07", "v99.0.0": "595.91.07"} {
		im := runFiles(t, convert.Options{Chart: "gpu-operator", ChartVersion: version}, write(t, "a.yaml", "{"+quiet+"}")...)
		require.Equal(t, "nvidia Container "+want+", nvidia.com/gpu", im.summary(t, ""))
		require.Equal(t, want == "595.91.07", strings.Contains(im.losses(), "is a guess"), version)
	}
}

func TestTheChartsDefaultNVIDIADriverKeepsItsNodes(t *testing.T) {
	im := runFiles(t, convert.Options{Chart: "gpu-operator", ChartVersion: "v25.3.2"},
		write(t, "a.yaml", "{"+quiet+", gds: {enabled: true}, driver: {nvidiaDriverCRD: {enabled: true, nodeSelector: {pool: a}}}}")...)
	require.Equal(t, []string{"gds"}, im.lost())
	require.Equal(t, "nvidia.com/gpu", im.summary(t, ""))
	requireYAML(t, `{source: Container, version: 570.148.08, image: nvcr.io/nvidia/driver, gds: true,
		gdsImage: {image: nvcr.io/nvidia/cloud-native/nvidia-fs, version: 2.20.5}}`, im.policies[0].Spec.Drivers.NVIDIA)
}

func helmRelease(spec string) string {
	return object("helm.toolkit.fluxcd.io/v2beta1", "HelmRelease", "release", spec)
}

func fluxKustomization(spec string) string {
	return object("kustomize.toolkit.fluxcd.io/v1", "Kustomization", "infrastructure", spec)
}

func application(sources string) string {
	return object("argoproj.io/v1alpha1", "Application", "app", sources)
}

func TestEachWayToInstallAChart(t *testing.T) {
	const (
		values   = "{" + quiet + ", driver: {version: '7'}}"
		chart    = "chart: {spec: {chart: gpu-operator}}, "
		want     = "nvidia Container 7, nvidia.com/gpu"
		fromFile = "sources: [{ref: values, repoURL: git}, {chart: gpu-operator, helm: {valueFiles: [values.yaml, $values/prod/gpus.yaml]}}]"
	)
	inMap := configMap("values", map[string]string{"values.yaml": values, "old": "{" + quiet + ", driver: {version: '6'}}", "version": "7", "quoted": `"7"`})
	for name, files := range map[string][]string{
		"Flux's valuesFrom": {"a.yaml", helmRelease(chart + "valuesFrom: [{kind: ConfigMap, name: values, valuesKey: old}, {kind: ConfigMap, name: values}]"), "b.yaml", inMap},
		"Flux's targetPath": {
			"a.yaml", helmRelease(chart + "values: {" + quiet + "}, valuesFrom: [{kind: ConfigMap, name: values, valuesKey: version, targetPath: driver.version}]"), "b.yaml", inMap,
		},
		"Flux's values over valuesFrom": {"a.yaml", helmRelease(chart + "values: " + values + ", valuesFrom: [{kind: ConfigMap, name: values, valuesKey: old}]"), "b.yaml", inMap},
		"Flux's chartRef": {
			"a.yaml", helmRelease("chartRef: {kind: OCIRepository, name: x}, values: " + values),
			"b.yaml", object("source.toolkit.fluxcd.io/v1", "OCIRepository", "x", "url: 'oci://registry.example/gpu-operator'"),
		},
		"kustomize's generator": {
			"a.yaml", helmRelease(chart + "valuesFrom: [{kind: ConfigMap, name: values}]"), "helm.yaml", values, "names.yaml", "nameReference: []",
			"kustomization.yaml", "{resources: [./a.yaml], configurations: [names.yaml], configMapGenerator: [{name: values, files: [values.yaml=helm.yaml]}]}",
		},
		"kustomize's helmCharts":    {"helm.yaml", values, "kustomization.yaml", "{helmCharts: [{name: gpu-operator, valuesFile: helm.yaml}]}"},
		"Argo CD's valueFiles":      {"a.yaml", application(fromFile), "prod/gpus.yaml", values},
		"Argo CD's valuesObject":    {"a.yaml", application("source: {chart: gpu-operator, helm: {values: 'driver: {enabled: false}', valuesObject: " + values + "}}")},
		"Argo CD's parameters":      {"a.yaml", application("source: {repoURL: 'https://git.example/NVIDIA/gpu-operator.git', path: deployments/gpu-operator, helm: {valuesObject: {" + quiet + "}, parameters: [{name: driver.version, value: '7'}]}}")},
		"the HelmChart of k3s":      {"a.yaml", object("helm.cattle.io/v1", "HelmChart", "a", fmt.Sprintf("chart: gpu-operator, valuesContent: %q", values))},
		"a chart with a dependency": {"Chart.yaml", "{apiVersion: v2, name: mine, dependencies: [{name: gpu-operator, alias: gpus}]}", "values.yaml", "{gpus: " + values + "}"},
		"another chart beside it":   {"a.yaml", helmRelease(chart + "values: " + values), "b.yaml", application("source: {chart: redis, helm: {valuesObject: {a: b}}}")},
		"Flux's targetPath over values": {
			"a.yaml", helmRelease(chart + "values: {" + quiet + ", driver: {version: '6'}}, valuesFrom: [{kind: ConfigMap, name: values, valuesKey: quoted, targetPath: driver.version}]"),
			"b.yaml", inMap,
		},
		"a valueFile that has the defaults' name": {
			"a.yaml", application("source: {chart: gpu-operator, helm: {valueFiles: [prod/values.yaml]}}"), "prod/values.yaml", values,
		},
		"Flux's Kustomization of these files": {"gpus/a.yaml", helmRelease(chart + "values: " + values), "ks.yaml", fluxKustomization("path: ./gpus, patches: [{patch: other}]")},
		"a boolean that is a string":          {"a.yaml", helmRelease(chart + "values: {" + quiet + ", driver: {version: 7, enabled: 'true'}}")},
	} {
		t.Run(name, func(t *testing.T) {
			im := runFiles(t, convert.Options{}, write(t, files...)...)
			require.Empty(t, im.losses())
			require.Equal(t, want, im.summary(t, ""))
		})
	}
	t.Run("a file in place of one that is out of reach", func(t *testing.T) {
		im := runFiles(t, convert.Options{Chart: "gpu-operator"}, write(t, "a.yaml", application(fromFile), "copy.yaml", values)...)
		require.Empty(t, im.losses())
		require.Equal(t, want, im.summary(t, ""))
	})
}

func TestWhatIsOutOfReachIsLost(t *testing.T) {
	const plugin = "chart: {spec: {chart: nvidia-device-plugin}}, "
	for want, document := range map[string]string{
		"the file values.yaml are not read":    application("source: {chart: nvidia-device-plugin, helm: {valueFiles: [prod/values.yaml]}}"),
		"taken for an unchanged copy":          helmRelease("chart: {spec: {chart: ./charts/nvidia-device-plugin, sourceRef: {kind: GitRepository}}}"),
		"directory deployments/gpu-operator":   application("source: {repoURL: 'https://git.example/us/fleet', path: deployments/gpu-operator}"),
		"'flux build kustomization'":           fluxKustomization("patches: [{target: {name: gpu-operator}, patch: a}]"),
		"./gpus is not among the files":        fluxKustomization("path: ./gpus"),
		"import one cluster's Application":     object("argoproj.io/v1alpha1", "ApplicationSet", "addons", "generators: [{list: {elements: [{name: gpu-operator}]}}], template: {spec: {source: {chart: '{{name}}'}}}"),
		"how NVIDIA's plugin runs":             configMap("plugin", map[string]string{"t4": "version: v1"}),
		"says where the plugin runs":           sriovConfigMap,
		"Import its SriovOperatorConfig":       sriovPolicy("p", "numVfs: 1, nicSelector: {pfNames: [eth0]}, nodeSelector: {rack: a}"),
		"has the variable ${PORT}":             sriovPolicy("p", "numVfs: 1, nicSelector: {pfNames: ['${PORT}']}"),
		"NVIDIA's plugin is a guess":           runningImage("registry.example/xilinx/k8s-device-plugin"),
		"the ConfigMap values are not read":    helmRelease(plugin + "valuesFrom: [{kind: ConfigMap, name: values, optional: true}]"),
		"the Secret values are not read":       helmRelease(plugin + "valuesFrom: [{kind: Secret, name: values}]"),
		"the file gpus.yaml are not read":      application("source: {chart: nvidia-device-plugin, helm: {valueFiles: [$values/gpus.yaml]}}"),
		"configuration is missing":             helmRelease(plugin + "values: {config: {name: elsewhere}}"),
		"an earlier HelmRelease has this name": helmRelease(plugin) + "\n---\n" + helmRelease("values: {migStrategy: mixed}"),
		"it names no chart":                    object("helm.toolkit.fluxcd.io/v2", "HelmRelease", "gpu-operator", "values: {mig: {strategy: mixed}}"),
		"has a variable":                       helmRelease(plugin + "values: {migStrategy: '${STRATEGY}'}"),
		"patches are not applied":              helmRelease(plugin + "postRenderers: [{kustomize: {patches: [a]}}]"),
		"is a guess from the name":             helmRelease("chartRef: {kind: OCIRepository, name: nvidia-device-plugin}"),
		"does not read the values":             helmRelease("chart: {spec: {chart: nvidia-dra-driver-gpu}}"),
		"in the directory apps/gpu-operator":   application("source: {path: apps/gpu-operator}"),
		"none is among the files":              helmRelease("chart: {spec: {chart: network-operator}}"),
		"as it is a template":                  helmRelease("chart: {spec: {chart: sriov-network-operator}}, values: {extraDeploy: ['{{ include \"a\" . }}']}"),
		"has device configuration inside":      "{apiVersion: template.openshift.io/v1, kind: Template, objects: [" + deviceConfig + "]}",
		"does not import what this DaemonSet":  object("apps/v1", "DaemonSet", "a", "template: {spec: {containers: [{image: k8s-rdma-shared-dev-plugin}]}}"),
		"which configuration a node":           configMap("plugin", map[string]string{"a": "version: v1", "b": "version: v1"}),
		"for its slices is a guess":            "{version: v1, mig-configs: {a: [{devices: all, mig-enabled: true, mig-devices: {1g.10gb: 7}}]}}",
	} {
		require.Contains(t, run(t, document).losses(), want)
	}
}

func TestASettingThatCannotBeKeptCostsOnlyItself(t *testing.T) {
	sharing := func(section string, replicas int) string {
		return fmt.Sprintf("{version: v1, sharing: {%s: {resources: [{name: gpu, replicas: %d}]}}}", section, replicas)
	}
	for _, test := range []struct{ document, node, want, lost string }{
		{sharing("timeSlicing", 100000), "", "nvidia.com/gpu x60000", "60000 replicas, which is Riser's limit"},
		{sharing("mps", 50), "", "nvidia.com/gpu x48MPS", "48 replicas"},
		{sharing("timeSlicing", 1), "", "nvidia.com/gpu", "at least 2"},
		{
			"{version: v1, mig-configs: {a: [{devices: all, mig-enabled: true, mig-devices: {huge: 1, 1g.10gb: 2}}]}}",
			"nvidia.com/mig.config=a", "nvidia.com/mig-1g.10gb 2 on [], nvidia.com/gpu", "spec.pools[0] is left out",
		},
		{sriovPolicy("p", "numVfs: 2, mtu: 1, nicSelector: {pfNames: [eth0]}"), "", "openshift.io/p 2 VFs", "sriov.mtu is left out"},
		{sriovPolicy("p", "numVfs: 2, isRdma: true, deviceType: vfio-pci, nicSelector: {pfNames: [eth0]}"), "", "openshift.io/p 2 VFs", "rdma is left out"},
		{sriovPolicy("p", "numVfs: 2, nicSelector: {pfNames: [eth0, 'a b']}"), "", "openshift.io/p 2 VFs", "one entry"},
		{object("amd.com/v1alpha1", "DeviceConfig", "a", "selector: {a: b}, driver: {version: latest, image: a}"), "a=b", "amd.com/gpu", "spec.drivers.amd is left out"},
		// Neither a match nor a selector may grow.
		{sriovPolicy("p", "numVfs: 2, nicSelector: {vendor: '8086', pfNames: ['a b']}"), "", "", "DevicePolicy p is left out"},
		{sriovPolicy("p", "numVfs: 2, nicSelector: {pfNames: [eth0]}, nodeSelector: {a: '${RACK}'}"), "", "", "no node matches"},
	} {
		im := run(t, test.document)
		require.Equal(t, test.want, im.summary(t, test.node), test.document)
		require.Contains(t, im.losses(), test.lost)
	}
}

func TestNoSecretIsPrinted(t *testing.T) {
	const secret = "hunter2"
	for _, documents := range [][]string{
		{nvidiaDriver("d", "env: [{name: HTTPS_PROXY, value: 'http://me:hunter2@proxy.example'}, {name: NGC_API_KEY, value: hunter2}, {name: 'a b', value: hunter2}]")},
		{nvidiaDriver("d", "env: [{name: GIT_PAT, value: hunter2}, {name: KBUILD_SIGN_PIN, value: hunter2}, {name: PASSPHRASE, value: hunter2}, {name: ACTIVATIONKEY, value: hunter2}]")},
		{nvidiaDriver("d", "env: [{name: A, value: Bearer hunter2}, {name: B, value: 'https://a.example/?sig=hunter2'}, {name: C, value: 'http://me:a/hunter2@a.example'}, {name: D, value: '-u me:hunter2'}]")},
		{amdConfig("a", "amdgpuInstallerRepoURL: 'https://mirror.example/?token=hunter2'", "")},
		{amdConfig("a", "amdgpuInstallerRepoURL: 'https://me:hunter2@mirror.example'", "")},
		{sriovObject("SriovNetwork", "n", `resourceName: p, ipam: '{"type": "infoblox", "server": {"password": "hunter2"}}'`)},
		{object("apps/v1", "DaemonSet", "a", "template: {spec: {containers: [{image: k8s-device-plugin, args: [--token=hunter2], env: [{name: A, value: hunter2}]}]}}")},
		{application("source: {chart: nvidia-device-plugin, helm: {valueFiles: ['https://me:hunter2@git.example/a.yaml?token=hunter2']}}")},
		{
			helmRelease("chart: {spec: {chart: nvidia-device-plugin}}, valuesFrom: [{kind: Secret, name: values}]"),
			"{apiVersion: v1, kind: Secret, metadata: {name: values}, stringData: {values.yaml: 'nvidiaDriverRoot: /hunter2'}}",
		},
	} {
		im := run(t, documents...)
		require.NotEmpty(t, im.Objects, documents)
		require.True(t, im.Lost(), documents)
		require.NotContains(t, fmt.Sprintf("%s %v", im.Objects, im.Notes), secret)
	}
}

func TestMPSGPUDirectAndIMEXAreKept(t *testing.T) {
	im := run(t, nvidiaPlugin, "{version: v1, flags: {gdsEnabled: true, gdrcopyEnabled: true}, imex: {channelIDs: [0]}, sharing: {mps: {resources: [{name: gpu, replicas: 4}]}}}")
	require.Empty(t, im.losses())
	requireYAML(t, "{nvidia: {gds: true, gdrcopy: true}}", im.policies[0].Spec.Drivers)
	requireYAML(t, `[{resourceName: nvidia.com/gpu, match: {kind: GPU, vendors: [nvidia]}, sharing: {strategy: MPS, replicas: 4}, imexChannel: true, minPerNode: 0}]`,
		im.policies[0].Spec.Pools)

	for driver, want := range map[string]string{"": "nvidia Container 580.65.06, nvidia.com/gpu", "enabled: false": "nvidia, nvidia.com/gpu"} {
		im := run(t, clusterPolicy(driver, "gds: {enabled: true}, gdrcopy: {enabled: true}"))
		require.Len(t, im.lost(), 1)
		require.Contains(t, im.losses(), "/dev/infiniband")
		require.Equal(t, want, im.summary(t, ""))
		require.True(t, im.policies[0].Spec.Drivers.NVIDIA.GDS && im.policies[0].Spec.Drivers.NVIDIA.GDRCopy)
	}
}

func TestTwoPluginsOnANodeKeepTheirOwnGPUs(t *testing.T) {
	plugin := func(name, variables string) string {
		return daemonSet(name, "plugin", "command: [nvidia-device-plugin], volumeMounts: [{name: config, mountPath: /c}], env: ["+variables+"]", "")
	}
	im := run(t, plugin("whole", "{name: NVIDIA_VISIBLE_DEVICES, value: '0'}"),
		plugin("shared", "{name: NVIDIA_VISIBLE_DEVICES, value: '1,2'}, {name: CONFIG_FILE, value: /c/any}"),
		configMap("plugin", map[string]string{"any": "{version: v1, sharing: {timeSlicing: {renameByDefault: true, resources: [{name: gpu, replicas: 2}]}}}"}))
	require.Empty(t, im.losses())
	require.Equal(t, "nvidia.com/gpu, nvidia.com/gpu.shared x2", im.summary(t, ""))
	requireYAML(t, "[[0], [1, 2]]", [][]int32{im.policies[0].Spec.Pools[0].Match.Indexes, im.policies[1].Spec.Pools[0].Match.Indexes})
}

func TestAMDsDefaultDeviceConfigDependsOnTheChartsVersion(t *testing.T) {
	files := write(t, "values.yaml", "kmm: {enabled: true}", "own.yaml", deviceConfig)
	for version, want := range map[string]int{"v1.2.2": 1, "v1.4.1": 2, "": 2} {
		im := runFiles(t, convert.Options{Chart: "gpu-operator-charts", ChartVersion: version}, files...)
		require.Len(t, im.policies, want)
		require.Equal(t, version == "", strings.Contains(im.losses(), "amd-default is a guess"))
	}
}

func TestTheOperatorsMIGStrategyWinsOverAConfigurations(t *testing.T) {
	im := run(t, object("nvidia.com/v1", "ClusterPolicy", "a", "driver: {enabled: false}, mig: {strategy: mixed}, devicePlugin: {config: {name: plugin, default: any}}"),
		configMap("plugin", map[string]string{"any": "{version: v1, flags: {migStrategy: single}}"}),
		"{version: v1, mig-configs: {a: [{devices: all, mig-enabled: true, mig-devices: {1g.10gb: 7}}]}}")
	require.Equal(t, "nvidia.com/mig-1g.10gb 7 on [], nvidia.com/gpu", im.summary(t, "nvidia.com/mig.config=a"))
}

func runningImage(image string) string {
	return object("apps/v1", "DaemonSet", "a", "template: {spec: {containers: [{image: "+image+"}]}}")
}

// nvidiaPlugin and sriovPlugin run on every node, and read the plain file that is imported with them.
var (
	nvidiaPlugin = runningImage("'nvidia/k8s-device-plugin:v0.18.0', args: [--config-file=/config.yaml]")
	sriovPlugin  = runningImage("sriov-network-device-plugin")
)

func TestAnotherVendorsPluginGivesNoGPUPolicy(t *testing.T) {
	im := run(t, runningImage("registry.example/eks/aws-efa-k8s-device-plugin"))
	require.Empty(t, im.policies)
	require.Contains(t, im.losses(), "keep it running")
}

func TestANullRemovesALabelOfAChartsDefaultSelector(t *testing.T) {
	im := runFiles(t, convert.Options{Chart: "gpu-operator-charts"}, write(t, "a.yaml", "deviceConfig: {spec: {selector: {"+nfd+"amd-gpu: null, rack: a}}}")...)
	requireYAML(t, "{matchLabels: {rack: a}}", im.policies[0].Spec.NodeSelector)
}

func TestANetworkWhoseVLANIsUnknownIsLeftOut(t *testing.T) {
	im := run(t, sriovObject("SriovNetwork", "n", "resourceName: p, vlan: '${VLAN}'"))
	require.Empty(t, im.networks)
	require.Len(t, im.lost(), 1)
}

func TestAPolicyOfWhichNothingRemainsGetsOneLine(t *testing.T) {
	for _, document := range []string{
		object("nvidia.com/v1alpha1", "NVIDIADriver", "d", "version: '${VERSION}'"), clusterPolicy("enabled: false", "hostPaths: {driverInstallDir: 'not a path'}"),
	} {
		im := run(t, document)
		require.Len(t, im.lost(), 1, im.losses())
		require.Regexp(t, `DevicePolicy \S+ is left out`, im.losses())
	}
}

func TestAnApplicationSetsTemplateIsRead(t *testing.T) {
	im := run(t, object("argoproj.io/v1alpha1", "ApplicationSet", "addons",
		"generators: [{clusters: {}}], template: {spec: {source: {chart: nvidia-device-plugin, targetRevision: 0.18.0, helm: {valuesObject: {nodeSelector: {rack: a}}}}}}"))
	require.Equal(t, []string{"spec.generators"}, im.lost())
	require.Equal(t, "nvidia.com/gpu", im.summary(t, "rack=a"))
	require.Empty(t, im.summary(t, ""))
}

func TestANicNodePolicyKeepsItsNodes(t *testing.T) {
	im := run(t, object("mellanox.com/v1alpha1", "NicNodePolicy", "a", `nodeSelector: {rack: a}, sriovDevicePlugin: {config:
		'{"resourceList": [{"resourcePrefix": "nvidia.com", "resourceName": "vf", "selectors": {"vendors": ["15b3"], "devices": ["101e"], "isRdma": true}}]}'}`))
	require.Empty(t, im.losses())
	require.Equal(t, "nvidia.com/vf rdma", im.summary(t, "rack=a"))
	require.Empty(t, im.summary(t, ""))
}
