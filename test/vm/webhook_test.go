package vm_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/lab/cluster"
	"riser.io/riser/internal/lab/cluster/clustertest"
)

// admit returns how many units of a resource a pod with these networks is admitted with.
func admit(t *testing.T, resource, networks string, edits ...func(*corev1.Pod)) (int64, error) {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "client", Annotations: map[string]string{"k8s.v1.cni.cncf.io/networks": networks}},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{clustertest.Limits{}.Container("app")}},
	}
	for _, edit := range edits {
		edit(pod)
	}
	err := lab.Client.Create(t.Context(), pod, client.DryRunAll)
	limit := pod.Spec.Containers[0].Resources.Limits[corev1.ResourceName(resource)]
	return limit.Value(), err
}

func TestAnOutageRefusesOnlyPodsOnRisersNetworks(t *testing.T) {
	s := begin(t)
	const vfs = "example.com/vf"
	s.Policy("vfs", "pools: [{resourceName: "+vfs+", match: {kind: NIC}}]")
	for name, annotations := range map[string]string{"macvlan": "", "foreign": "k8s.v1.cni.cncf.io/resourceName: example.com/other", "own": "k8s.v1.cni.cncf.io/resourceName: " + vfs} {
		s.Create(&unstructured.Unstructured{},
			fmt.Sprintf("{apiVersion: k8s.cni.cncf.io/v1, kind: NetworkAttachmentDefinition, metadata: {namespace: default, name: %s, annotations: {%s}}}", name, annotations))
	}
	for _, metadata := range []string{"{namespace: kubevirt, name: shared}", "{namespace: default, name: storage}"} {
		network := &v1alpha1.DeviceNetwork{}
		s.Create(network, "{metadata: "+metadata+", spec: {resourceName: "+vfs+"}}")
		s.AwaitReady(network)
	}
	clustertest.AwaitEqual(s, true, func() (bool, error) {
		configuration, err := lab.ControlPlane.Client.AdmissionregistrationV1().MutatingWebhookConfigurations().Get(t.Context(), "riser-webhook", metav1.GetOptions{})
		return strings.Contains(configuration.String(), "default/storage"), err
	})
	_, err := lab.ControlPlane.Install(t.Context(), lab.Release)
	require.NoError(t, err, "Helm and the operator each keep their part of the configuration")

	lab.Operators[0].Stop()
	t.Cleanup(lab.Operators[0].Release)
	for _, networks := range []string{
		"macvlan", "foreign, macvlan@storage", "shared", "kubevirt/storage",
		`[{"name": "macvlan", "interface": "storage"}]`, `[{"name": "storage", "namespace": "kubevirt"}]`,
	} {
		_, err := admit(t, vfs, networks)
		require.NoError(t, err, networks)
	}
	for _, networks := range []string{
		"storage", "own", "macvlan, default/storage@net7", "kubevirt/shared",
		` [{"name":"macvlan"}, {"Name" : "storage", "namespace": ""}]`, `[{"namespace": "kubevirt", "cni-args": {"a": {}}, "name": "shared"}]`,
		`[{"name": "macvlan", "namespace": "kubevirt"}, {"name": "storage"}]`,
	} {
		_, err := admit(t, vfs, networks)
		require.ErrorContains(t, err, "failed calling webhook", networks)
	}
	lab.Operators[0].Release()
	clustertest.AwaitEqual(s, 2, func() (int64, error) { return admit(t, vfs, "storage, own, macvlan") })
}

func TestTheWebhooksSecretIsMadeAnew(t *testing.T) {
	s := begin(t)
	s.Create(&v1alpha1.DeviceNetwork{}, "{metadata: {namespace: default, name: "+s.ID+"}, spec: {resourceName: example.com/vf}}")
	lab.Operators[0].Stop()
	s.Check(lab.Client.Delete(t.Context(), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: cluster.Namespace, Name: "riser-webhook"}}))
	lab.Operators[0].Release()
	clustertest.AwaitEqual(s, 1, func() (int64, error) { return admit(t, "example.com/vf", s.ID) })
	_, err := lab.ControlPlane.Install(t.Context(), lab.Release)
	require.NoError(t, err)
}

func TestAPodWithClaimsGetsTheUnitsThatTheyLack(t *testing.T) {
	s := begin(t)
	const vfs = "example.com/claimed"
	s.Policy("vfs", "pools: [{resourceName: "+vfs+", match: {kind: NIC}, api: DRA}]")
	network := &v1alpha1.DeviceNetwork{}
	s.Create(network, "{metadata: {namespace: default, name: claimed}, spec: {resourceName: "+vfs+"}}")
	s.AwaitReady(network)
	s.Create(&resourcev1.DeviceClass{}, `{metadata: {name: any-nic}, spec: {selectors: [{cel: {expression: 'device.driver == "devices.riser.io"'}}]}}`)
	template := func(name, request string) func(*corev1.Pod) {
		s.Create(&resourcev1.ResourceClaimTemplate{}, fmt.Sprintf("{metadata: {namespace: default, name: %s}, spec: {spec: {devices: {requests: [{name: a, %s}]}}}}", name, request))
		return func(pod *corev1.Pod) {
			pod.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "a", ResourceClaimTemplateName: &name}}
		}
	}
	const class = "deviceClassName: claimed.example.com"
	for name, c := range map[string]struct {
		claim func(*corev1.Pod)
		added int64
	}{
		"a claim for a GPU":         {s.Claim("example.com/gpu", 1), 2},
		"a claim for one unit":      {s.Claim(vfs, 1), 1},
		"a template for both":       {template("both", "exactly: {count: 2, "+class+"}"), 0},
		"a template for all":        {template("all", "exactly: {allocationMode: All, "+class+"}"), 0},
		"the least of alternatives": {template("either", "firstAvailable: [{name: two, count: 2, "+class+"}, {name: one, "+class+"}]"), 1},
		"a class of the admin's":    {template("own", "exactly: {deviceClassName: any-nic}"), 1},
	} {
		t.Log(name)
		clustertest.AwaitEqual(s, c.added, func() (int64, error) { return admit(t, vfs, "claimed, claimed", c.claim) })
	}
}
