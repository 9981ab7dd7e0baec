package manifest_test

import (
	"encoding/json"
	"reflect"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/lab/controlplane"
)

func startServer(t *testing.T) *controlplane.ControlPlane {
	t.Helper()
	cp, err := controlplane.Start(t.Context(), controlplane.Options{Dir: t.TempDir()})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(cp.Stop)
	if out, err := cp.Install(t.Context(), controlplane.Release{Name: "riser", Namespace: "riser-system", Chart: "../../charts/riser"}); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return cp
}

func TestTheAPIServerAgrees(t *testing.T) {
	cp := startServer(t)
	for _, rule := range rules() {
		t.Run(rule.name, func(t *testing.T) {
			// kubectl converts YAML in this way, and asks for strict validation.
			body, err := yaml.YAMLToJSONStrict([]byte(rule.text))
			if err == nil {
				body, err = cp.Client.Discovery().RESTClient().Post().AbsPath("/apis/riser.io/v1alpha1/devicepolicies").
					Param("dryRun", "All").Param("fieldValidation", "Strict").
					SetHeader("Content-Type", "application/json").Body(body).DoRaw(t.Context())
				if err != nil && !apierrors.IsInvalid(err) && !apierrors.IsBadRequest(err) {
					t.Fatalf("%v: %s", err, body)
				}
			}
			if want := rule.want == "" || rule.serverAccepts; (err == nil) != want {
				t.Fatalf("the server accepts it: %t, want %t: %s", err == nil, want, body)
			}
			if rule.want != "" {
				return
			}

			var stored v1alpha1.DevicePolicy
			if err := json.Unmarshal(body, &stored); err != nil {
				t.Fatal(err)
			}
			loaded, err := load(t, rule.text)
			if err != nil {
				t.Fatal(err)
			}
			if got := loaded.Items[0].Spec; !reflect.DeepEqual(got, stored.Spec) {
				t.Errorf("read %+v, but the server stores %+v", got, stored.Spec)
			}
		})
	}
}

func TestAPolicyFromBeforeARuleStaysEditable(t *testing.T) {
	ctx := t.Context()
	c, err := startServer(t).ObjectClient()
	require.NoError(t, err)
	patch := func(object client.Object, kind types.PatchType, text string) error {
		return c.Patch(ctx, object, client.RawPatch(kind, []byte(text)))
	}
	var policy v1alpha1.DevicePolicy
	require.NoError(t, yaml.UnmarshalStrict([]byte(spec(`hostPaths: {driverInstallDir: /run/../tmp/x}
  drivers: {amd: {source: KMM, version: "7.0", image: registry.example/amdgpu, moduleParameters: ["a=1;b"]}}`)), &policy))
	policy.Spec.Pools[0].Match.Kind, policy.Spec.Pools[0].Mode = v1alpha1.KindGPU, v1alpha1.ModeVFIO
	another := policy.DeepCopy()
	another.Name = "another"

	crd := &unstructured.Unstructured{}
	crd.SetAPIVersion("apiextensions.k8s.io/v1")
	crd.SetKind("CustomResourceDefinition")
	require.NoError(t, c.Get(ctx, client.ObjectKey{Name: "devicepolicies.riser.io"}, crd))
	versions, _, _ := unstructured.NestedSlice(crd.Object, "spec", "versions")
	const fields = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/"
	require.NoError(t, patch(crd, types.JSONPatchType, `[{"op": "remove", "path": "`+fields+`hostPaths/x-kubernetes-validations"},
		{"op": "remove", "path": "/spec/versions/0/schema/openAPIV3Schema/properties/spec/x-kubernetes-validations"},
		{"op": "remove", "path": "`+fields+`drivers/x-kubernetes-validations"}]`))
	require.Eventually(t, func() bool { return c.Create(ctx, &policy) == nil }, time.Minute, 10*time.Millisecond)
	current, err := json.Marshal(map[string]any{"spec": map[string]any{"versions": versions}})
	require.NoError(t, err)
	require.NoError(t, patch(crd, types.MergePatchType, string(current)))
	require.Eventually(t, func() bool { return apierrors.IsInvalid(c.Create(ctx, another.DeepCopy(), client.DryRunAll)) }, time.Minute, 10*time.Millisecond)

	for _, edit := range []string{
		`{"metadata": {"finalizers": ["example.com/keep"]}}`, `{"spec": {"priority": 1}}`,
		`{"spec": {"hostPaths": {"rootFS": "/host"}}}`, `{"spec": {"drivers": {"amd": {"version": "7.1"}}}}`,
	} {
		require.NoError(t, patch(&policy, types.MergePatchType, edit), edit)
	}
	for _, edit := range []string{
		`{"spec": {"hostPaths": {"driverInstallDir": "/../y"}}}`, `{"spec": {"drivers": {"amd": {"moduleParameters": ["a=1;c"]}}}}`,
	} {
		require.True(t, apierrors.IsInvalid(patch(&policy, types.MergePatchType, edit)), edit)
	}
	require.NoError(t, patch(&policy, types.MergePatchType, `{"spec": {"nodeSelector": {"matchLabels": {"pool": "vms"}}}}`))
	require.True(t, apierrors.IsInvalid(patch(&policy, types.MergePatchType, `{"spec": {"nodeSelector": null}}`)), "a selector that it has got stays")
	require.NoError(t, c.Create(ctx, &v1alpha1.DeviceNode{
		ObjectMeta: metav1.ObjectMeta{Name: "new"}, Spec: &v1alpha1.DeviceNodeSpec{Policies: []v1alpha1.AssignedPolicy{policy.Assignment()}},
	}), "a new node can still get the policy")
}
