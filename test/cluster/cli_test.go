package cluster_test

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/cli"
	"riser.io/riser/internal/lab/cluster"
	"riser.io/riser/internal/lab/cluster/clustertest"
	"riser.io/riser/internal/lab/process"
)

func riser(t *testing.T, status int, stdin string, args ...string) (stdout string) {
	t.Helper()
	var out, notes strings.Builder
	argv := append([]string{"riser"}, append(args, "--kubeconfig="+lab.ControlPlane.Kubeconfig)...)
	require.Equal(t, status, cli.Run(t.Context(), argv, strings.NewReader(stdin), &out, &notes), notes.String())
	return out.String()
}

func TestAnImportedPolicyServesTheSameNameAndCount(t *testing.T) {
	s := parallel(t)
	n := s.Node(connectX5())
	s.Patch(n.Object(), `{metadata: {labels: {feature.node.kubernetes.io/network-sriov.capable: "true", node-role.kubernetes.io/worker: ""}}}`)
	s.Create(&unstructured.Unstructured{}, `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition,
		metadata: {name: sriovnetworknodepolicies.sriovnetwork.openshift.io},
		spec: {group: sriovnetwork.openshift.io, scope: Namespaced, names: {kind: SriovNetworkNodePolicy, plural: sriovnetworknodepolicies},
		versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}`)
	theirs := fmt.Sprintf(`{apiVersion: sriovnetwork.openshift.io/v1, kind: SriovNetworkNodePolicy, metadata: {name: %s, namespace: default},
		spec: {resourceName: %[1]s, numVfs: 8, deviceType: vfio-pci, nicSelector: {vendor: 15b3, deviceID: "1017", pfNames: ["%s#2-5"]},
		nodeSelector: {%s: %[1]s, feature.node.kubernetes.io/network-sriov.capable: "true", node-role.kubernetes.io/worker: ""}}}`, s.ID, interface0, clustertest.Label)
	object := &unstructured.Unstructured{}
	s.Check(yaml.Unmarshal([]byte(theirs), object))
	s.Await(func() error { return lab.Client.Create(t.Context(), object) })

	// The status is 2 since the SriovOperatorConfig is missing.
	ours := riser(t, 2, theirs, "import", "--sriov-prefix=openshift.io", "-f", "-")
	require.Equal(t, ours, riser(t, 2, "", "import", "--sriov-prefix=openshift.io", "--from-cluster"))
	require.Contains(t, riser(t, 0, ours, "plan", "-f", "-"), "set the number of VFs on "+port0+" to 8")
	require.NotEmpty(t, riser(t, 2, strings.Replace(theirs, "deviceType", "devicetype", 1), "import", "--sriov-prefix=openshift.io", "-f", "-"))

	policy := &v1alpha1.DevicePolicy{}
	s.Create(policy, ours)
	s.AwaitReady(policy)
	n.AwaitOffered("openshift.io/"+s.ID, n.Device(port0).VFs[2:6]...)
	n.AwaitAllocatable("openshift.io/"+s.ID, 4)
}

func TestABundleDescribesANodeAndHoldsNoSecret(t *testing.T) {
	s := parallel(t)
	n, file := s.Node(connectX5()), filepath.Join(t.TempDir(), "bundle.tar.gz")
	policy := s.Policy("vfs", vfPolicy(own(s, "vf"), port0, 99, ""))
	policy.AwaitNotReady(v1alpha1.ReasonVFCreationFailed)
	s.Create(&corev1.Pod{}, fmt.Sprintf(`{metadata: {name: %s, namespace: %s, labels: {app.kubernetes.io/name: riser}},
		spec: {nodeName: %s, containers: [{name: build, image: a, env: [{name: HTTPS_PROXY, value: "http://me:hunter2@proxy.example"}]}]}}`, s.ID, cluster.Namespace, n.Name))
	riser(t, 0, "", "bundle", n.Name, "--file", file)
	riser(t, 1, "", "bundle", n.Name, "--file", file)

	all, err := process.Output(exec.CommandContext(t.Context(), "tar", "-xzOf", file))
	require.NoError(t, err)
	for _, want := range []string{"name: " + policy.Name, "it allows 8", "name: riser-agent-", "bootID: " + n.Host.BootID(), "name: HTTPS_PROXY"} {
		require.Contains(t, all, want)
	}
	require.NotRegexp(t, "hunter2|PRIVATE KEY|kind: Secret", all)
}
