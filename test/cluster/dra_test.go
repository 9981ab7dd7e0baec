package cluster_test

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/lab/cluster"
	"riser.io/riser/internal/lab/cluster/clustertest"
	"riser.io/riser/internal/lab/simhost"
)

// own returns a resource name of the scenario's own, since a DeviceClass is the whole cluster's.
func own(s *clustertest.Scenario, name string) string { return s.ID + ".example.com/" + name }

func texts(device resourcev1.Device) map[string]string {
	found := map[string]string{}
	for name, value := range device.Attributes {
		found[string(name)] = ptr.Deref(value.StringValue, fmt.Sprint(ptr.Deref(value.IntValue, -1)))
		if value.BoolValue != nil {
			found[string(name)] = fmt.Sprint(*value.BoolValue)
		}
	}
	return found
}

func TestTheExampleGivesEightPodsAlignedPairsAndANinthNone(t *testing.T) {
	s := parallel(t)
	n := s.Node(simhost.H100(8))
	text, err := os.ReadFile("../../examples/dra/aligned-pairs.yaml")
	require.NoError(t, err)
	documents := strings.Split(strings.NewReplacer("nvidia.com", "nvidia."+s.ID+".com", "example.com", s.ID+".example.com").Replace(string(text)), "\n---\n")
	_, spec, _ := strings.Cut(documents[0], "\nspec:\n")
	policy := s.Policy("pairs", spec)
	policy.AwaitReady()
	gpu, nic := "nvidia."+s.ID+".com/gpu", own(s, "rdma")

	first := n.AwaitPublished(gpu, 8)[0]
	require.Equal(t, map[string]string{
		"resourceName": gpu, "kind": "GPU", "vendor": "10de", "deviceID": "2330", "product": "GH100 [H100 SXM5 80GB]", "degraded": "false", "profile": "whole",
		"resource.kubernetes.io/pciBusID": simhost.H100Address(0), "resource.kubernetes.io/pcieRoot": "pci0000:10", "resource.kubernetes.io/numaNode": "0",
	}, texts(first))
	memory := first.Capacity["memory"].Value
	require.InDelta(t, 80<<30, memory.Value(), 1<<30)
	require.Subset(t, texts(n.AwaitPublished(nic, 16)[0]), map[string]string{"k8s.cni.cncf.io/deviceID": "0000:14:00.1", "k8s.cni.cncf.io/resourceName": nic})

	var deployment appsv1.Deployment
	s.Create(&resourcev1.ResourceClaimTemplate{}, documents[1])
	require.NoError(t, yaml.UnmarshalStrict([]byte(documents[2]), &deployment))
	claiming := func(pod *corev1.Pod) { pod.Spec = deployment.Spec.Template.Spec }
	var pods []*clustertest.Pod
	for range *deployment.Spec.Replicas {
		pods = append(pods, n.Pod(nil, claiming))
	}
	gpus := map[string]bool{}
	for _, pod := range pods {
		got := pod.AwaitRunning()
		index := slices.IndexFunc([]int{0, 1, 2, 3, 4, 5, 6, 7}, func(i int) bool { return simhost.H100UUID(i) == got.Devices[gpu][0] })
		require.Subset(t, n.Device(simhost.H100NICAddress(index)).VFs, got.Devices[nic])
		require.Contains(t, got.DeviceNodes, fmt.Sprint("/dev/nvidia", index))
		require.Equal(t, got.Devices[nic][0], got.Env["PCIDEVICE_"+device.VariableSuffix(nic)])
		gpus[got.Devices[gpu][0]] = true
	}
	require.Len(t, gpus, 8)

	ninth := n.Pod(nil, claiming)
	clustertest.AwaitEqual(s, true, func() (bool, error) {
		pod, err := ninth.Get()
		return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
			return c.Reason == corev1.PodReasonUnschedulable && strings.Contains(c.Message, "cannot allocate")
		}), err
	})
	pods[0].Delete()
	require.Equal(t, 1, len(ninth.AwaitRunning().Devices[gpu]))
}

func TestAPoolMovesToDRAAndBackWithoutOfferingAUnitTwice(t *testing.T) {
	s := parallel(t)
	n, resource := s.Node(connectX5()), own(s, "vf")
	policy := s.Policy("vfs", vfPolicy(resource, port0, 2, "mode: VFIO"))
	policy.AwaitReady()
	byPlugin := n.Pod(clustertest.Limits{resource: 1})
	held := byPlugin.AwaitRunning().Devices[resource]

	policy.Update(vfPolicy(resource, port0, 2, "mode: VFIO, api: DRA"))
	n.AwaitNotReady(v1alpha1.ReasonDeviceHeld, byPlugin.Name)
	n.AwaitOffered(resource)
	require.NotEqual(t, held[0], texts(n.AwaitPublished(resource, 1)[0])["resource.kubernetes.io/pciBusID"])
	byPlugin.Delete()
	policy.AwaitReady()
	n.AwaitPublished(resource, 2)

	byClaim := n.Pod(nil, s.Claim(resource, 1))
	held = byClaim.AwaitRunning().Devices[resource]
	policy.Update(vfPolicy(resource, port0, 2, "mode: VFIO"))
	n.AwaitNotReady(v1alpha1.ReasonDeviceHeld, byClaim.Name, "ResourceClaim")
	n.AwaitOffered(resource, slices.DeleteFunc(n.Device(port0).VFs, func(vf string) bool { return vf == held[0] })...)
	published, err := n.Published(resource)
	require.NoError(t, err)
	require.Empty(t, published, "the plugin waits for the slices to go")
	s.Check(byClaim.CheckRunning())

	byClaim.Delete()
	policy.AwaitReady()
	n.AwaitAllocatable(resource, 2)
	policy.Delete()
	policy.AwaitGone()
	n.AwaitAsFound()
	// The policy had left DRA, so neither its status nor its finalizer waited for the DeviceClass to go.
	clustertest.AwaitEqual(s, true, func() (bool, error) {
		err := lab.Client.Get(t.Context(), client.ObjectKey{Name: v1alpha1.DeviceClassName(resource)}, &resourcev1.DeviceClass{})
		return apierrors.IsNotFound(err), client.IgnoreNotFound(err)
	})
}

func TestAClaimOutlivesRestartsAndARebootAndIsDrainedLikeAnyHolder(t *testing.T) {
	s := parallel(t)
	n, resource := s.Node(connectX5()), own(s, "vf")
	policy := s.Policy("vfs", vfPolicy(resource, port0, 2, "mode: VFIO, api: DRA"))
	policy.AwaitReady()
	claim := s.Claim(resource, 1)
	pod := n.Pod(nil, claim)
	got := pod.AwaitRunning()
	vf := got.Devices[resource][0]
	edit := fmt.Sprintf("{apiVersion: riser.io/v1alpha1, kind: DevicePolicy, metadata: {name: %s}, spec: {nodeSelector: {matchLabels: {%s: %s}}, %s}}",
		policy.Name, clustertest.Label, s.ID, vfPolicy(resource, port0, 4, "mode: VFIO, api: DRA"))
	require.Contains(t, riser(t, 0, edit, "plan", "-f", "-", "-o", "json"), `"default/`+pod.Name)
	require.Equal(t, vfioNodes(n, vf), got.DeviceNodes)
	require.Equal(t, vf, got.Env["PCI_RESOURCE_"+device.VariableSuffix(resource)])

	source, inside, _ := strings.Cut(got.ClaimFiles[0], ":")
	require.Regexp(t, `^/var/run/kubernetes.io/dra-device-attributes/resourceclaims/.+/units/devices.riser.io-metadata.json$`, inside)
	forKubeVirt, err := n.Host.Files().ReadFile(source)
	require.NoError(t, err)
	require.Contains(t, string(forKubeVirt), "metadata.resource.k8s.io/v1alpha1")
	require.Contains(t, string(forKubeVirt), vf)

	n.Agent.Kill()
	s.Check(n.Kubelet.Restart())
	n.Host.RenumberGroups()
	s.Check(n.Reboot())
	s.Await(func() error {
		if len(pod.Received().DeviceNodes) == 0 || slices.Equal(pod.Received().DeviceNodes, got.DeviceNodes) {
			return errors.New("the pod has not started again")
		}
		return nil
	})
	require.Equal(t, vfioNodes(n, vf), pod.Received().DeviceNodes)
	policy.AwaitReady()

	bystander := n.Pod(nil)
	bystander.AwaitRunning()
	policy.Update(vfPolicy(resource, port0, 4, "mode: VFIO, api: DRA"))
	pod.AwaitGone()
	policy.AwaitReady()
	n.AwaitPublished(resource, 4)
	s.Check(bystander.CheckRunning())
	for _, w := range n.Host.Writes() {
		require.Empty(t, w.Disturbed, w)
	}
}

func TestAnAdminsClaimSharesAUnitWithItsUser(t *testing.T) {
	s := parallel(t)
	n, resource := s.Node(simhost.H100(1)), own(s, "gpu")
	s.Policy("gpus", "pools: [{resourceName: "+resource+", match: {kind: GPU}, api: DRA}]").AwaitReady()
	s.Patch(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "default"}}, `{metadata: {labels: {resource.kubernetes.io/admin-access: "true"}}}`)
	claim := s.Claim(resource, 1, "adminAccess: true")
	watched := n.Pod(nil, claim).AwaitRunning().DeviceNodes
	require.Equal(t, watched, n.Pod(nil, s.Claim(resource, 1)).AwaitRunning().DeviceNodes)
}

func TestAClaimThatEveryoneElseHasForgottenFreesItsUnit(t *testing.T) {
	s := parallel(t)
	n, resource := s.Node(connectX5()), own(s, "vf")
	s.Policy("vfs", vfPolicy(resource, port0, 1, "api: DRA")).AwaitReady()
	stale := fmt.Sprintf(`{"version": 1, "claims": {"gone": {"namespace": "default", "name": "gone", "devices": [{"name": %q, "resource": %q, "id": %q}]}}}`,
		n.AwaitPublished(resource, 1)[0].Name, resource, n.Device(port0).VFs[0])
	n.Agent.Hold()
	s.Check(n.Host.Files().WriteFile("/var/lib/riser/claims.json", []byte(stale), 0o600))
	n.Agent.Release()
	require.Equal(t, n.Device(port0).VFs, n.Pod(nil, s.Claim(resource, 1)).AwaitRunning().Devices[resource])
}

func TestTheDriverOutstaysItsPoolForAClaimThatOnlyTheKubeletHasOnRecord(t *testing.T) {
	s := parallel(t)
	n, resource := s.Node(connectX5(), func(h *simhost.Host) error { return h.SetNumVFs(port0, 1) }), own(s, "vf")
	pools := func(api string) string {
		return fmt.Sprintf("pools: [{resourceName: %s, match: {kind: NIC, addresses: [%q]}, sriov: {}, api: %s}]", resource, port0, api)
	}
	// Only Retain lets go of the pool before the agent can answer the kubelet.
	retained := s.Policy("claims", pools("DRA")+"\ndeletionPolicy: Retain")
	retained.AwaitReady()

	n.Agent.Hold() // The kubelet's call gets no answer.
	pod := n.Pod(nil, s.Claim(resource, 1))
	clustertest.AwaitEqual(s, true, func() (bool, error) {
		now, err := pod.Get()
		return strings.Contains(now.Status.String(), "preparing the claim"), err
	})
	retained.Delete()
	retained.AwaitGone()
	policy := s.Policy("vfs", pools("DevicePlugin"))
	n.Agent.Release()
	n.AwaitAllocatable(resource, 1)

	pod.Delete()
	pod.AwaitGone()
	policy.Delete()
	policy.AwaitGone()
	n.AwaitAsFound()
}

func TestSlicesAndPartitionsAreClaimedAndUnhealthyOnesAreNot(t *testing.T) {
	s := parallel(t)
	hardware := simhost.H100(1)
	hardware.Devices = append(hardware.Devices, simhost.MI300X(1)...)
	n, mig, cpx := s.Node(hardware), own(s, "mig-1g.10gb"), own(s, "cpx_nps1")
	s.Policy("gpus", fmt.Sprintf(`pools:
- {resourceName: %s, match: {kind: GPU, vendors: [nvidia]}, mig: {profile: 1g.10gb}, api: DRA}
- {resourceName: %s, match: {kind: GPU, vendors: [amd]}, partition: {compute: CPX}, api: DRA}`, mig, cpx)).AwaitReady()
	n.AwaitPublished(mig, 7)
	n.AwaitPublished(cpx, 8)
	pod := n.Pod(nil, s.Claim(mig, 2), s.Claim(cpx, 1))
	require.Subset(t, pod.AwaitRunning().DeviceNodes, []string{"/dev/kfd", "/dev/nvidia0"})

	n.Host.NVIDIA().InjectXID(simhost.H100Address(0), 79)
	n.AwaitPublished(mig, 0)
	n.AwaitReady()
	n.AwaitPublished(cpx, 8)
	s.Check(pod.CheckRunning())
}

func TestAnExtendedResourceIsServedFromADRAPool(t *testing.T) {
	s := parallel(t)
	n, resource := s.Node(connectX5()), own(s, "vf")
	s.Policy("vfs", vfPolicy(resource, port0, 2, "api: DRA")).AwaitReady()
	var class resourcev1.DeviceClass
	s.Check(lab.Client.Get(t.Context(), client.ObjectKey{Name: "vf." + s.ID + ".example.com"}, &class))
	if class.Spec.ExtendedResourceName == nil {
		t.Skip("this Kubernetes does not map extended resources to DRA")
	}
	require.Len(t, n.Pod(clustertest.Limits{resource: 1}).AwaitRunning().Devices[resource], 1)
}

func TestAnotherDriversDeviceClassIsLeftAlone(t *testing.T) {
	s := parallel(t)
	s.Node(connectX5())
	theirs := &resourcev1.DeviceClass{}
	s.Create(theirs, "{metadata: {name: vf."+s.ID+".example.com}}")
	policy := s.Policy("vfs", vfPolicy(own(s, "vf"), port0, 2, "api: DRA"))
	policy.AwaitNotReady(v1alpha1.ReasonDeviceClassConflict, theirs.Name)
	s.Check(lab.Client.Delete(t.Context(), theirs))
	policy.AwaitReady()
}

func TestAnAgentWritesOnlyItsOwnNodesSlices(t *testing.T) {
	s := parallel(t)
	n := s.Node(simhost.Server())
	var agents corev1.PodList
	s.Check(lab.Client.List(t.Context(), &agents, client.InNamespace(cluster.Namespace), client.MatchingFields{"spec.nodeName": n.Name}))
	config, err := lab.ControlPlane.ServiceAccountConfig(t.Context(), cluster.Namespace, "riser-agent", &agents.Items[0])
	require.NoError(t, err)
	create := func(driver, node, pool string) error {
		_, err := kubernetes.NewForConfigOrDie(config).ResourceV1().ResourceSlices().Create(t.Context(), &resourcev1.ResourceSlice{
			ObjectMeta: metav1.ObjectMeta{Name: s.ID},
			Spec:       resourcev1.ResourceSliceSpec{Driver: driver, NodeName: &node, Pool: resourcev1.ResourcePool{Name: pool, ResourceSliceCount: 1}},
		}, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		return err
	}
	require.NoError(t, create(v1alpha1.DRADriver, n.Name, n.Name))
	for _, err := range []error{create("gpu.example.com", n.Name, n.Name), create(v1alpha1.DRADriver, "other", n.Name), create(v1alpha1.DRADriver, n.Name, "other")} {
		require.ErrorContains(t, err, "on its own node")
	}
}
