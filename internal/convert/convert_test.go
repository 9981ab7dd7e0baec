package convert_test

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/yaml"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/convert"
	"riser.io/riser/internal/manifest"
)

// imported is a Result, decoded.
type imported struct {
	convert.Result
	policies []v1alpha1.DevicePolicy
	networks []v1alpha1.DeviceNetwork
	pools    []v1alpha1.VMNodePool
}

func tryImport(ctx context.Context, text string) (convert.Result, error) {
	documents, mistakes := manifest.ParseAny("in", text)
	if len(mistakes) > 0 {
		return convert.Result{}, mistakes
	}
	return convert.Import(ctx, documents, convert.Options{SRIOVPrefix: "openshift.io"})
}

// run imports documents, and checks that the YAML which users get is valid.
func run(t *testing.T, documents ...string) imported {
	t.Helper()
	result, err := tryImport(t.Context(), strings.Join(documents, "\n---\n"))
	require.NoError(t, err)
	return decoded(t, result)
}

func decoded(t *testing.T, result convert.Result) imported {
	t.Helper()
	text, err := result.YAML()
	require.NoError(t, err)
	require.Empty(t, manifest.Validate(t.Context(), text), string(text))
	return imported{
		result, decode[v1alpha1.DevicePolicy](t, text, "DevicePolicy"),
		decode[v1alpha1.DeviceNetwork](t, text, "DeviceNetwork"), decode[v1alpha1.VMNodePool](t, text, "VMNodePool"),
	}
}

func decode[T any](t *testing.T, text []byte, kind string) (objects []T) {
	for document := range strings.SplitSeq(string(text), "\n---\n") {
		if strings.Contains(document, "\nkind: "+kind+"\n") {
			var object T
			require.NoError(t, yaml.UnmarshalStrict([]byte(document), &object))
			objects = append(objects, object)
		}
	}
	return objects
}

// lost returns the paths of the settings whose loss changes behaviour.
func (im imported) lost() (paths []string) {
	for _, note := range im.Notes {
		if note.Lost {
			paths = append(paths, note.Field)
		}
	}
	return paths
}

// on returns the policies of a node with these labels, in order of precedence.
func (im imported) on(t *testing.T, nodeLabels labels.Set) (policies []*v1alpha1.DevicePolicy) {
	for i := range im.policies {
		selector, err := im.policies[i].Selector()
		require.NoError(t, err)
		if selector.Matches(nodeLabels) {
			policies = append(policies, &im.policies[i])
		}
	}
	slices.SortFunc(policies, v1alpha1.ComparePrecedence)
	return policies
}

// requireYAML compares a value with what it should marshal to.
func requireYAML(t *testing.T, want string, got any) {
	t.Helper()
	text, err := yaml.Marshal(got)
	require.NoError(t, err)
	require.YAMLEq(t, want, string(text))
}

func object(apiVersion, kind, name, spec string) string {
	return fmt.Sprintf("{apiVersion: %s, kind: %s, metadata: {name: %s, namespace: own}, spec: {%s}}", apiVersion, kind, name, spec)
}

func configMap(name string, data map[string]string) string {
	text, _ := json.Marshal(data)
	return fmt.Sprintf("{apiVersion: v1, kind: ConfigMap, metadata: {name: %s}, data: %s}", name, text)
}

func TestEveryFileOfTheCorpusImports(t *testing.T) {
	files, _ := filepath.Glob(os.Getenv("RISER_CORPUS") + "/manifests/*")
	if len(files) == 0 {
		t.Skip("RISER_CORPUS names no corpus")
	}
	var all []string
	for _, file := range files {
		text, err := os.ReadFile(file)
		require.NoError(t, err)
		all = append(all, string(text))
		im := run(t, string(text))
		require.NotEmpty(t, im.Objects, file)
		for _, note := range im.Notes {
			require.NotContains(t, note.Message, "would refuse", file)
			require.Equal(t, note.Field == "spec.nicSelector.pfName", strings.HasPrefix(note.Message, "unknown field"), "%s: %s", file, note.Mistake)
		}
	}
	require.Contains(t, run(t, all...).lost(), "spec.nicSelector.pfName")
}

func TestObjectsMayComeInAnyWrapping(t *testing.T) {
	policy, network := sriovPolicy("p", "numVfs: 2, nicSelector: {pfNames: [eth0]}"), sriovObject("SriovNetwork", "n", "resourceName: p")
	want := run(t, policy, network, sriovOperatorConfig)
	require.Len(t, want.Objects, 2)
	require.Equal(t, want.Objects, run(t, "{apiVersion: v1, kind: List, items: ["+policy+","+network+"]}", sriovOperatorConfig).Objects)

	mixed := run(t, policy, "{apiVersion: v1, kind: Namespace, metadata: {name: own}}", "", network, sriovOperatorConfig)
	require.Equal(t, want.Objects, mixed.Objects)
	require.Len(t, mixed.Notes, 1)
	require.False(t, mixed.Lost())
}

func TestNothingIsDroppedSilently(t *testing.T) {
	for path, document := range map[string]string{
		"spec.nicSelector.pfName":       sriovPolicy("p", "numVfs: 2, nicSelector: {vendor: '8086', pfName: eth0}"),
		"spec.eSwitchMode":              sriovPolicy("p", "numVfs: 2, nicSelector: {vendor: '8086'}, eSwitchMode: switchdev"),
		"spec.vlanQos":                  sriovObject("SriovNetwork", "n", "resourceName: p, vlanQos: 0"),
		"spec":                          sriovObject("SriovNetwork", "n", "resourceName: p, vlan: 5000"),
		"":                              sriovObject("OVSNetwork", "n", ""),
		"resourceList[0].selectors.foo": sriovPlugin + "\n---\n" + `{"resourceList": [{"resourceName": "a", "selectors": {"drivers": ["iavf"], "foo": 1}}]}`,
		"flags.mofedEnabled":            nvidiaPlugin + "\n---\n{version: v1, flags: {mofedEnabled: true}}",
		"spec.testRunner":               object("amd.com/v1alpha1", "DeviceConfig", "a", "testRunner: {enable: true}"),
	} {
		require.Equal(t, []string{path}, run(t, document, sriovOperatorConfig).lost(), document)
	}
}

func TestWhatItsOwnToolWouldRefuseIsAnError(t *testing.T) {
	for want, document := range map[string]string{
		"spec.numVfs: must be a whole number":      sriovPolicy("p", "numVfs: many"),
		"spec.nicSelector.pfNames: must be a list": sriovPolicy("p", "numVfs: 1, nicSelector: {pfNames: eth0}"),
		"spec.priority: must be from 0 to 99":      sriovPolicy("p", "numVfs: 1, nicSelector: {pfNames: [eth0]}, priority: 100"),
		"spec.ipam: must hold JSON":                sriovObject("SriovNetwork", "n", "resourceName: p, ipam: '{'"),
		"neither an object":                        "{hello: world}",
	} {
		_, err := tryImport(t.Context(), document)
		require.ErrorContains(t, err, want)
	}
}

const nodePool = `{apiVersion: hypershift.openshift.io/v1beta1, kind: NodePool, metadata: {name: workers, namespace: clusters}, spec: {
  replicas: 3, nodeDrainTimeout: 5m, platform: {type: KubeVirt, kubevirt: {
    compute: {cores: 8, memory: 32Gi, qosClass: Guaranteed, model: HostPassthrough},
    hostDevices: [{deviceName: amd.com/gpu_vf}, {deviceName: amd.com/gpu_vf, count: 2}], additionalNetworks: [{name: infra/storage}],
    rootVolume: {type: Persistent, persistent: {size: 64Gi, storageClass: fast}, diskImage: {containerDiskImage: "registry.example/node:1"}}}}}}`

func TestANodePoolBecomesAVMNodePool(t *testing.T) {
	im := run(t, nodePool)
	require.Equal(t, "clusters/workers", im.pools[0].Namespace+"/"+im.pools[0].Name)
	requireYAML(t, `{replicas: 3, compute: {cores: 8, memory: 32Gi, qosClass: Guaranteed, model: HostPassthrough},
		hostDevices: [{deviceName: amd.com/gpu_vf, count: 3}], networks: [{name: infra/storage}],
		rootVolume: {image: "registry.example/node:1", size: 64Gi, storageClass: fast}, rollout: {drainTimeout: 5m0s}}`, im.pools[0].Spec)
}
