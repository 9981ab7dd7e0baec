package upgrade_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/types"
	drapb "k8s.io/kubelet/pkg/apis/dra/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/lab/cluster"
	"riser.io/riser/internal/lab/cluster/clustertest"
	"riser.io/riser/internal/lab/kubelet"
)

// TestRecord runs the programs of the checkout that it lies in, and saves what they store.
func TestRecord(t *testing.T) {
	dir := os.Getenv("RISER_RECORD")
	if dir == "" {
		t.Skip("RISER_RECORD names no directory to record into")
	}
	s := newScenario(t)
	var nodes []*clustertest.Node
	for i, hardware := range machines() {
		role := []string{draining: "nic", waiting: "nic", nvidia: "nvidia", amd: "amd"}[i]
		nodes = append(nodes, s.StartNode(cluster.NodeOptions{Hardware: hardware, Labels: map[string]string{"role": role}}))
	}
	for _, n := range nodes {
		n.AwaitJoined()
	}
	const vfs = `
nodeSelector: {matchLabels: {role: nic}}
pools:
- {resourceName: example.com/rdma, match: {kind: NIC, addresses: [%[1]q]}, sriov: {numVFs: %[2]d, vfs: "0-1", mtu: 9000}, rdma: true}
- {resourceName: example.com/dpdk, match: {kind: NIC, addresses: [%[1]q]}, sriov: {numVFs: %[2]d}, mode: VFIO}`
	policies := []*clustertest.Policy{
		s.Policy("vfs", fmt.Sprintf(vfs, port0, 3)),
		s.Policy("dra", fmt.Sprintf(`
nodeSelector: {matchLabels: {role: nic}}
pools: [{resourceName: example.com/claimed, match: {kind: NIC, addresses: [%q]}, sriov: {numVFs: 2}, api: DRA}]`, port1)),
		s.Policy("nvidia", fmt.Sprintf(`
nodeSelector: {matchLabels: {role: nvidia}}
drivers: {nvidia: {source: Container, image: registry.example/nvidia, version: %q}}
pools: [{resourceName: nvidia.com/gpu, match: {kind: GPU, vendors: [nvidia]}, sharing: {replicas: 2}}]`, nvidiaVersion)),
		s.Policy("amd", fmt.Sprintf(`
nodeSelector: {matchLabels: {role: amd}}
drivers: {amd: {source: KMM, image: registry.example/amdgpu, version: %q}}
pools: [{resourceName: amd.com/gpu, match: {kind: GPU, vendors: [amd]}}]`, amdVersion)),
	}
	for _, policy := range policies {
		policy.AwaitReady()
	}
	for _, n := range nodes {
		n.AwaitReady()
	}
	runPod(t, s, "guarded", nodes[draining], clustertest.Limits{"example.com/rdma": 1})
	runPod(t, s, "claiming", nodes[draining], nil, s.Claim("example.com/claimed", 1))
	runPod(t, s, "dpdk", nodes[waiting], clustertest.Limits{"example.com/dpdk": 1})
	runPod(t, s, "cuda", nodes[nvidia], clustertest.Limits{"nvidia.com/gpu": 1})
	runPod(t, s, "rocm", nodes[amd], clustertest.Limits{"amd.com/gpu": 1})
	s.Create(&policyv1.PodDisruptionBudget{},
		"{metadata: {namespace: default, name: "+budgetName+"}, spec: {minAvailable: 1, selector: {matchLabels: {app: guarded}}}}")

	// The other node asks only once the slot is taken.
	nodes[waiting].Agent.Stop()
	policies[0].Update(fmt.Sprintf(vfs, port0, 4))
	nodes[draining].AwaitNotReady(v1alpha1.ReasonDrainBlocked, budgetName)
	nodes[waiting].Agent.Release()
	nodes[waiting].AwaitNotReady(v1alpha1.ReasonWaitingForSlot)
	nodes[waiting].AwaitAllocatable("example.com/dpdk", 1)
	nodes[draining].AwaitAllocatable("example.com/rdma", 0)
	clustertest.AwaitEqual(s, 1, func() (int, error) { return len(nodes[draining].Object().Spec.Taints), nil })

	s.Check(os.MkdirAll(dir, 0o755), os.WriteFile(filepath.Join(dir, objectsFile), recordObjects(t), 0o644))
	for _, n := range nodes {
		text, err := json.MarshalIndent(recordHost(t, n), "", " ")
		s.Check(err, os.WriteFile(filepath.Join(dir, n.Name+".json"), append(text, '\n'), 0o644))
	}
}

// runPod runs the pod NAME-0. It belongs to a StatefulSet, so that it comes back after an eviction.
func runPod(t *testing.T, s *clustertest.Scenario, name string, n *clustertest.Node, limits clustertest.Limits, edits ...func(*corev1.Pod)) {
	labels := map[string]string{"app": name}
	pod := &corev1.Pod{Spec: corev1.PodSpec{
		NodeSelector: map[string]string{corev1.LabelHostname: n.Name}, Containers: []corev1.Container{limits.Container("app")},
	}}
	for _, edit := range edits {
		edit(pod)
	}
	set := &appsv1.StatefulSet{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: name},
		Spec: appsv1.StatefulSetSpec{
			Selector: &metav1.LabelSelector{MatchLabels: labels}, UpdateStrategy: appsv1.StatefulSetUpdateStrategy{Type: appsv1.OnDeleteStatefulSetStrategyType},
			Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: pod.Spec},
		},
	}
	s.Check(lab.Client.Create(t.Context(), set))
	clustertest.AwaitEqual(s, 1, func() (int32, error) {
		err := lab.Client.Get(t.Context(), client.ObjectKeyFromObject(set), set)
		return set.Status.ReadyReplicas, err
	})
}

// recordObjects reads from etcd all that the chart does not make.
func recordObjects(t *testing.T) (lines []byte) {
	etcd, decoder := openEtcd(t), serializer.NewCodecFactory(lab.Client.Scheme()).UniversalDeserializer()
	for _, prefix := range []string{
		"riser.io/", "minions/", "deviceclasses/", "resourceslices/", "kmm.sigs.x-k8s.io/", "configmaps/riser-system/", "daemonsets/riser-system/", "pods/riser-system/",
		"statefulsets/default/", "pods/default/", "resourceclaims/default/", "poddisruptionbudgets/default/",
	} {
		stored, err := etcd.Get(t.Context(), "/registry/"+prefix, clientv3.WithPrefix())
		require.NoError(t, err)
		for _, entry := range stored.Kvs {
			text := entry.Value
			if !json.Valid(text) { // Built-in kinds are stored as protobuf.
				object, err := runtime.Decode(decoder, text)
				require.NoError(t, err)
				text, err = json.Marshal(object)
				require.NoError(t, err)
			}
			var object metav1.PartialObjectMetadata
			require.NoError(t, json.Unmarshal(text, &object))
			if object.Labels["app.kubernetes.io/instance"] == "" && object.Name != "kube-root-ca.crt" {
				lines = fmt.Appendf(lines, "%s %s\n", entry.Key, strings.TrimSpace(string(text)))
			}
		}
	}
	return lines
}

func recordHost(t *testing.T, n *clustertest.Node) recordedHost {
	recorded := recordedHost{BootID: n.Host.BootID(), Files: map[string]string{}, Prepared: recordClaims(t, n)}
	for _, w := range n.Host.Writes() {
		if w.Err == nil {
			recorded.Writes = append(recorded.Writes, recordedWrite{w.Op, w.Device, w.Target, w.Value})
		}
	}
	now, err := n.Host.Snapshot()
	require.NoError(t, err)
	paths := []string{kubelet.Dir + "/device-plugins/kubelet_internal_checkpoint", kubelet.Dir + "/dra_manager_state"}
	for path, content := range now {
		// The driver's pod makes what is under /run/nvidia.
		if strings.HasPrefix(path, "/") && !strings.HasPrefix(path, "/run/nvidia/") && n.Found[path] != content {
			paths = append(paths, path)
		}
	}
	for _, path := range paths {
		if info, err := n.Host.Files().Stat(path); err == nil && info.Mode().IsRegular() {
			content, err := n.Host.Files().ReadFile(path)
			require.NoError(t, err)
			recorded.Files[path] = strings.ReplaceAll(string(content), n.Host.Dir(), "$ROOT")
		}
	}
	return recorded
}

// recordClaims has the agent prepare the node's claims again, for which it gives its first answer.
func recordClaims(t *testing.T, n *clustertest.Node) map[types.UID][]*drapb.Device {
	var claims resourcev1.ResourceClaimList
	require.NoError(t, lab.Client.List(t.Context(), &claims))
	prepared := map[types.UID][]*drapb.Device{}
	for _, claim := range claims.Items {
		if claim.Status.Allocation.NodeSelector.NodeSelectorTerms[0].MatchFields[0].Values[0] != n.Name {
			continue
		}
		conn, err := n.Host.Files().Connect(kubelet.Dir + "/plugins/" + v1alpha1.DRADriver + "/dra.sock")
		require.NoError(t, err)
		response, err := drapb.NewDRAPluginClient(conn).NodePrepareResources(t.Context(), &drapb.NodePrepareResourcesRequest{
			Claims: []*drapb.Claim{{Namespace: claim.Namespace, Name: claim.Name, Uid: string(claim.UID)}},
		})
		require.NoError(t, err)
		require.NoError(t, conn.Close())
		prepared[claim.UID] = response.GetClaims()[string(claim.UID)].GetDevices()
		require.NotEmpty(t, prepared[claim.UID])
	}
	return prepared
}
