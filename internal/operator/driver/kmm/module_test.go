package kmm_test

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/charts"
	"riser.io/riser/internal/lab/cluster"
	"riser.io/riser/internal/lab/controlplane"
	"riser.io/riser/internal/operator/driver/kmm"
)

var (
	installer = kmm.NewInstaller(nil, nil, nil, metav1.NamespaceDefault)

	ubuntu = v1alpha1.HostStatus{OS: v1alpha1.OSRelease{ID: "ubuntu", Version: "24.04"}, Kernel: "6.8.0-60-generic"}
	rhcos  = v1alpha1.HostStatus{OS: v1alpha1.OSRelease{ID: "rhel", Version: "9.6", Variant: "coreos"}, Kernel: "5.14.0-570.el9_6.x86_64"}
	debian = v1alpha1.HostStatus{OS: v1alpha1.OSRelease{ID: "debian", Version: "13"}, Kernel: "6.12.38+deb13-amd64+"}

	anyAMD64 = map[string]string{"kubernetes.io/arch": "amd64"}
)

const signed = "sign: {keySecret: {name: key}, certSecret: {name: cert}}"

// examples has a Module of every shape.
var examples = []struct {
	name   string
	host   v1alpha1.HostStatus
	fields string
	// tag is a pattern, and recipe is empty if nothing is built.
	tag, recipe string
}{
	{"built for Ubuntu", ubuntu, "moduleParameters: [ras_enable=1], imagePullSecrets: [{name: login}]", `ubuntu-24.04-6.8.0-60-generic-7.0`, "amdgpu-ubuntu"},
	{"built for RHCOS", rhcos, "build: {mirror: 'https://mirror.example', baseImage: mirror.example/ubi}", `coreos-9.6-5.14.0-570.el9_6.x86_64-7.0`, "amdgpu-rhcos"},
	{"GIM for RHCOS", rhcos, "module: GIM", `coreos-9.6-5.14.0-570.el9_6.x86_64-vf-passthrough-7.0`, "gim-rhcos"},
	{"GIM for Ubuntu", ubuntu, "module: GIM", `ubuntu-24.04-6.8.0-60-generic-vf-passthrough-7.0`, "gim-ubuntu"},
	{"built and signed", ubuntu, signed, `ubuntu-24.04-6.8.0-60-generic-7.0-signed-\w{10}`, "amdgpu-ubuntu"},
	{"prebuilt", debian, "precompiled: true", `debian-13-6.12.38_deb13-amd64-7.0`, ""},
	{"prebuilt and signed", rhcos, "precompiled: true, " + signed, `coreos-9.6-5.14.0-570.el9_6.x86_64-7.0-signed-\w{10}`, ""},
}

func parse(t *testing.T, fields string) *v1alpha1.Drivers {
	t.Helper()
	drivers := &v1alpha1.Drivers{}
	require.NoError(t, yaml.Unmarshal([]byte("amd: {source: KMM, image: registry.example/amd, version: '7.0', "+fields+"}"), drivers))
	return drivers
}

func moduleFor(t *testing.T, host v1alpha1.HostStatus, fields string) *kmm.Module {
	t.Helper()
	v, err := installer.Variant(parse(t, fields), host)
	require.NoError(t, err)
	return installer.Module(v)
}

// modulesFor returns the Modules that Ensure creates if KMM makes each image, the one that is loaded last.
func modulesFor(t *testing.T, host v1alpha1.HostStatus, fields string) (modules []*kmm.Module) {
	t.Helper()
	c := newCluster(t, kmm.KindModule, kmm.KindImages)
	for range 2 {
		c.ensure(host, fields)
		for _, module := range c.modules() {
			if !slices.ContainsFunc(modules, func(m *kmm.Module) bool { return m.Name == module.Name }) {
				modules = append(modules, module)
				c.report(module, kmm.ImageExists)
			}
		}
	}
	require.True(t, c.ensure(host, fields).Done)
	return modules
}

func TestAModuleNamesItsImageAndGivesItsRecipeEveryArgument(t *testing.T) {
	for _, example := range examples {
		t.Run(example.name, func(t *testing.T) {
			modules := modulesFor(t, example.host, example.fields)
			loaded := modules[len(modules)-1]
			require.Regexp(t, "^registry.example/amd:"+example.tag+"$", loaded.Mapping().ContainerImage)
			mapping := modules[0].Mapping()
			require.Equal(t, strings.TrimSuffix(example.host.Kernel, "+"), mapping.Literal)
			if example.recipe == "" {
				require.Nil(t, mapping.Build)
				return
			}
			if example.host == rhcos {
				require.Equal(t, anyAMD64, mapping.Build.Selector, "OpenShift's Build tolerates no taint, so it must be free to go to any node")
			} else {
				require.Equal(t, loaded.Spec.Selector, mapping.Build.Selector, "a build may tolerate every taint, so it must not go to any node")
			}
			require.Nil(t, mapping.Sign, "KMM would push the unsigned build to the signed tag")
			require.Equal(t, "riser-"+example.recipe, mapping.Build.DockerfileConfigMap.Name)
			dockerfile, err := charts.Chart.ReadFile("riser/files/" + example.recipe + ".Dockerfile")
			require.NoError(t, err)
			var declared, given []string
			for _, match := range regexp.MustCompile(`(?m)^ARG (\w+)$`).FindAllSubmatch(dockerfile, -1) {
				if name := string(match[1]); name != "KERNEL_FULL_VERSION" && name != "DTK_AUTO" { // KMM sets these.
					declared = append(declared, name)
				}
			}
			for _, arg := range mapping.Build.BuildArgs {
				given = append(given, arg.Name)
			}
			require.ElementsMatch(t, declared, given)
		})
	}
}

func TestAPrebuiltImageIsSignedIntoAnotherTagForEachKey(t *testing.T) {
	plain := moduleFor(t, debian, "precompiled: true").Mapping()
	first := moduleFor(t, debian, "precompiled: true, "+signed).Mapping()
	second := moduleFor(t, debian, "precompiled: true, sign: {keySecret: {name: other}, certSecret: {name: cert}}").Mapping()
	require.Equal(t, plain.ContainerImage, first.Sign.UnsignedImage)
	require.NotEqual(t, first.ContainerImage, second.ContainerImage)
}

func TestANodeThatCanHaveNoModuleSaysWhy(t *testing.T) {
	_, err := installer.Variant(parse(t, ""), debian)
	require.ErrorContains(t, err, "not for debian")
	_, err = installer.Variant(parse(t, ""), v1alpha1.HostStatus{OS: ubuntu.OS, Kernel: "6.8 $(id)"})
	require.ErrorContains(t, err, "kernel release")
	_, err = kmm.NewInstaller(nil, nil, nil, strings.Repeat("n", 27)).Variant(parse(t, ""), ubuntu)
	require.ErrorContains(t, err, "at most 26 characters")
	_, err = kmm.NewInstaller(nil, nil, nil, strings.Repeat("n", 26)).Variant(parse(t, ""), ubuntu)
	require.NoError(t, err)
}

func TestModulesPassKMMsOwnSchemaStrictly(t *testing.T) {
	corpus := os.Getenv("RISER_CORPUS")
	if corpus == "" {
		t.Skip("RISER_CORPUS is not set")
	}
	text, err := os.ReadFile(filepath.Join(corpus, "crds", "kmm-modules.yaml"))
	require.NoError(t, err)
	crd := &unstructured.Unstructured{}
	require.NoError(t, yaml.Unmarshal(text, crd))

	cp, err := controlplane.Start(t.Context(), controlplane.Options{Dir: t.TempDir()})
	require.NoError(t, err)
	t.Cleanup(cp.Stop)
	c, err := client.New(cp.Config, client.Options{FieldValidation: metav1.FieldValidationStrict})
	require.NoError(t, err)
	require.NoError(t, c.Create(t.Context(), crd))
	modules := &unstructured.UnstructuredList{}
	modules.SetGroupVersionKind(kmm.GVK(kmm.KindModule + "List"))
	require.NoError(t, cluster.Await(t.Context(), func() error { return c.List(t.Context(), modules) }))

	for _, example := range examples {
		for _, written := range modulesFor(t, example.host, example.fields) {
			written.Namespace, written.ResourceVersion = metav1.NamespaceDefault, ""
			fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(written)
			require.NoError(t, err)
			module := &unstructured.Unstructured{Object: fields}
			require.NoError(t, c.Create(t.Context(), module.DeepCopy(), client.DryRunAll), example.name)

			require.NoError(t, unstructured.SetNestedField(fields, true, "spec", "moduleLoader", "misspelt"))
			require.ErrorContains(t, c.Create(t.Context(), module, client.DryRunAll), "unknown field", "the check is strict")
		}
	}
}
