package cluster_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/lab/cluster/clustertest"
	"riser.io/riser/internal/lab/fakenvml"
	"riser.io/riser/internal/lab/simhost"
)

// devicesOfAnH100 counts its placements, and the whole card.
const devicesOfAnH100 = 26

func onDemandPool(resource, profile string) string {
	return fmt.Sprintf("{resourceName: %s, match: {kind: GPU, addresses: [%q]}, mig: {profile: %q, onDemand: true}, api: DRA}", resource, simhost.H100Address(0), profile)
}

// awaitSlices waits until the first GPU has just these slices, each as PROFILE@START. Without any, MIG must be off.
func awaitSlices(s *clustertest.Scenario, n *clustertest.Node, want ...string) {
	s.Await(func() error {
		enabled, instances := n.Host.NVIDIA().MIG(simhost.H100Address(0))
		var got []string
		for _, i := range instances {
			got = append(got, fmt.Sprint(i.Profile, "@", i.Start))
		}
		if !slices.Equal(got, want) || enabled != (len(want) > 0) {
			return fmt.Errorf("the GPU has the slices %v (MIG on: %t); want %v", got, enabled, want)
		}
		return nil
	})
}

func awaitNoRoom(s *clustertest.Scenario, pod *clustertest.Pod) {
	clustertest.AwaitEqual(s, true, func() (bool, error) {
		now, err := pod.Get()
		return slices.ContainsFunc(now.Status.Conditions, func(c corev1.PodCondition) bool {
			return c.Reason == corev1.PodReasonUnschedulable && strings.Contains(c.Message, "cannot allocate")
		}), err
	})
}

func capabilityFiles(pod *clustertest.Pod) []string {
	return slices.DeleteFunc(pod.AwaitRunning().DeviceNodes, func(node string) bool { return !strings.HasPrefix(node, "/dev/nvidia-caps/") })
}

func TestTheSchedulerPacksSlicesOnOneGPUUpToItsCapacity(t *testing.T) {
	s := parallel(t)
	n, resource := s.Node(simhost.H100(1)), own(s, "gpu")
	text, err := os.ReadFile("../../examples/dra/slices-on-demand.yaml")
	require.NoError(t, err)
	documents := strings.Split(strings.NewReplacer("nvidia.com", s.ID+".example.com", "small-slice", s.ID).Replace(string(text)), "\n---\n")
	_, spec, _ := strings.Cut(documents[0], "\nspec:\n")
	policy := s.Policy("inference", spec)
	policy.AwaitReady()
	n.AwaitPublished(resource, devicesOfAnH100)
	awaitSlices(s, n)

	var deployment appsv1.Deployment
	s.Create(&resourcev1.ResourceClaimTemplate{}, documents[1])
	require.NoError(t, yaml.UnmarshalStrict([]byte(documents[2]), &deployment))
	small := func(pod *corev1.Pod) { pod.Spec = deployment.Spec.Template.Spec }
	var pods []*clustertest.Pod
	var files []string
	start := func(claim func(*corev1.Pod)) {
		pods = append(pods, n.Pod(nil, claim))
		files = append(files, capabilityFiles(pods[len(pods)-1])...)
	}
	for _, profile := range []string{"3g.40gb", "2g.20gb", "1g.10gb+me"} {
		start(s.ClaimProfile(resource, profile))
	}
	secondMedia := n.Pod(nil, s.ClaimProfile(resource, "1g.10gb+me"))
	awaitNoRoom(s, secondMedia) // A block is free, but the GPU can have only one of these.
	secondMedia.Delete()
	start(small)
	full := []string{"1g.10gb@0", "1g.10gb+me@1", "2g.20gb@2", "3g.40gb@4"}
	awaitSlices(s, n, full...)
	require.Len(t, slices.Compact(slices.Sorted(slices.Values(files))), 2*len(pods), "each pod has the two files of its own slice")
	tooMany, whole := n.Pod(nil, small), n.Pod(nil, s.ClaimProfile(resource, v1alpha1.ProfileWhole))
	awaitNoRoom(s, tooMany)
	awaitNoRoom(s, whole)
	tooMany.Delete()
	n.AwaitReady()
	s.Await(func() error {
		if listed := riser(t, 0, "", "devices", n.Name, "-o", "json"); strings.Count(listed, "default/"+s.ID) != len(pods) {
			return fmt.Errorf("riser devices does not name each holder: %s", listed)
		}
		return nil
	})
	edit := func(pool string) string {
		return fmt.Sprintf("{apiVersion: riser.io/v1alpha1, kind: DevicePolicy, metadata: {name: %s}, spec: {nodeSelector: {matchLabels: {%s: %s}}, pools: [%s]}}",
			policy.Name, clustertest.Label, s.ID, pool)
	}
	require.Contains(t, riser(t, 0, edit(onDemandPool(resource, "3g.40gb")), "plan", "-f", "-", "-o", "json"), `"default/`+pods[1].Name)
	require.NotContains(t, riser(t, 0, edit(onDemandPool(resource, "*")), "plan", "-f", "-", "-o", "json"), `"default/`)

	t.Log("a reboot takes the slices, and their claims get them back")
	s.Check(n.Reboot())
	awaitSlices(s, n, full...)
	for _, pod := range pods {
		pod.Delete()
	}
	require.Empty(t, capabilityFiles(whole))
	require.Equal(t, []string{simhost.H100UUID(0)}, whole.Received().Devices[resource])
	awaitSlices(s, n)
	whole.Delete()

	t.Log("Restore waits for a slice's pod, and leaves nothing")
	last := n.Pod(nil, small)
	last.AwaitRunning()
	policy.Delete()
	n.AwaitPublished(resource, 0)
	s.Check(last.CheckRunning())
	last.Delete()
	policy.AwaitGone()
	n.AwaitAsFound()
}

func TestAPlainRequestGetsOnlyAWholeGPU(t *testing.T) {
	s := parallel(t)
	n, resource := s.Node(simhost.H100(1)), own(s, "gpu")
	s.Policy("gpus", "pools: ["+onDemandPool(resource, "3g.40gb")+"]").AwaitReady()
	n.AwaitPublished(resource, 3)
	var all, whole resourcev1.DeviceClass
	s.Check(lab.Client.Get(t.Context(), client.ObjectKey{Name: v1alpha1.DeviceClassName(resource)}, &all),
		lab.Client.Get(t.Context(), client.ObjectKey{Name: v1alpha1.WholeClassPrefix + all.Name}, &whole))
	require.Nil(t, all.Spec.ExtendedResourceName)

	sliced := n.Pod(nil, s.ClaimProfile(resource, "3g.40gb"))
	sliced.AwaitRunning()
	// A cluster that maps no plain request to a class still shows what that class selects.
	domain, _, _ := strings.Cut(resource, "/")
	limits, edits := clustertest.Limits{resource: 1}, []func(*corev1.Pod){}
	if whole.Spec.ExtendedResourceName == nil {
		claim := &resourcev1.ResourceClaim{}
		s.Create(claim, fmt.Sprintf("{metadata: {namespace: default, name: %s}, spec: {devices: {requests: [{name: gpu, exactly: {deviceClassName: %s}}]}}}", domain, whole.Name))
		limits, edits = nil, append(edits, func(pod *corev1.Pod) {
			pod.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "gpu", ResourceClaimName: &claim.Name}}
			pod.Spec.Containers[0].Resources.Claims = []corev1.ResourceClaim{{Name: "gpu"}}
		})
	}
	plain := n.Pod(limits, edits...)
	awaitNoRoom(s, plain)
	sliced.Delete()
	require.Equal(t, []string{simhost.H100UUID(0)}, plain.AwaitRunning().Devices[resource])
	awaitSlices(s, n)
}

func TestSomeoneElsesSliceIsNeitherOfferedNorDestroyed(t *testing.T) {
	s := parallel(t)
	address := simhost.H100Address(0)
	n, resource := s.Node(simhost.H100(1), func(h *simhost.Host) error {
		return h.NVIDIA().Divide(address, fakenvml.Instance{Profile: "3g.40gb", Start: 4})
	}), own(s, "gpu")
	policy := s.Policy("gpus", "pools: ["+onDemandPool(resource, "3g.40gb")+"]")
	policy.AwaitReady()
	require.Subset(t, texts(n.AwaitPublished(resource, 1)[0]), map[string]string{"profile": "3g.40gb", "placement": "0"})
	pod := n.Pod(nil, s.Claim(resource, 1))
	pod.AwaitRunning()
	awaitSlices(s, n, "3g.40gb@0", "3g.40gb@4")

	t.Log("a slice that vanishes under its claim is made again")
	n.Agent.Hold()
	n.Host.NVIDIA().Destroy(address, 0)
	n.Agent.Release()
	awaitSlices(s, n, "3g.40gb@0", "3g.40gb@4")

	pod.Delete()
	policy.Delete()
	policy.AwaitGone()
	n.AwaitAsFound()
}

func TestAnAmpereGPUIsResetForItsModeAndRepairedWhenItsSlicesHaveGone(t *testing.T) {
	s := parallel(t)
	address := simhost.H100Address(0)
	n, resource := s.Node(simhost.H100(1)), own(s, "gpu")
	n.Host.NVIDIA().DeferMIGMode(address)
	s.Policy("gpus", "pools: ["+onDemandPool(resource, "2g.20gb")+"]").AwaitReady()

	awaitSteady := func(want bool) {
		clustertest.AwaitEqual(s, want, func() (bool, error) {
			var node corev1.Node
			err := lab.Client.Get(t.Context(), client.ObjectKey{Name: n.Name}, &node)
			return node.Labels[v1alpha1.LabelNVIDIASteady] == "true", err
		})
	}
	awaitSteady(true)
	monitor, err := n.Host.Spawn("nv-hostengine", "")
	require.NoError(t, err)
	monitor.Daemon = true
	s.Check(monitor.Open("/dev/nvidia0"))
	pod := n.Pod(nil, s.ClaimProfile(resource, "2g.20gb"))
	n.AwaitNotReady(v1alpha1.ReasonPartitionFailed, address, "only when it is reset")
	awaitSteady(false) // That sends the chart's DCGM exporter away.
	s.Check(monitor.Exit())
	pod.AwaitRunning()
	awaitSteady(true)
	awaitSlices(s, n, "2g.20gb@4")

	s.Check(n.Host.Break(address, simhost.Fault{Kind: simhost.FaultXID, XID: 119, Until: simhost.UntilReset}))
	n.AwaitPublished(resource, 0)
	require.Contains(t, awaitRepair(s, n, address, v1alpha1.RepairWaiting).Message, pod.Name)
	pod.Delete()
	awaitRepaired(s, n, address)
	n.AwaitPublished(resource, 4)
	awaitSlices(s, n)
}

func TestANewDriverWaitsForASlicesPodAndThenMakesSlices(t *testing.T) {
	s := parallel(t)
	n, resource := s.Node(driverless(simhost.OS{})), own(s, "gpu")
	spec := func(version string) string {
		return fmt.Sprintf("pools: [%s]\ndrivers: {nvidia: {source: Container, image: %s, version: %q}}", onDemandPool(resource, "3g.40gb"), driverRepository(s), version)
	}
	policy := s.Policy("gpus", spec(driverA))
	policy.AwaitReady()
	holder := n.Pod(nil, s.ClaimProfile(resource, "3g.40gb"), clustertest.Bare)
	holder.AwaitRunning()

	policy.Update(spec(driverB))
	n.AwaitNotReady(v1alpha1.ReasonDrainBlocked, holder.Name)
	n.AwaitPublished(resource, 0)
	awaitSlices(s, n, "3g.40gb@4")
	s.Check(holder.CheckRunning())
	require.Equal(t, driverA, n.Host.NVIDIAVersion())

	holder.Delete()
	policy.AwaitReady()
	require.Equal(t, driverB, n.Host.NVIDIAVersion())
	awaitSlices(s, n)
	require.Len(t, capabilityFiles(n.Pod(nil, s.ClaimProfile(resource, "3g.40gb"))), 2)
}

func TestRetainStillUndoesASliceAfterItsPod(t *testing.T) {
	s := parallel(t)
	n, resource := s.Node(simhost.H100(1)), own(s, "gpu")
	policy := s.Policy("gpus", "deletionPolicy: Retain\npools: ["+onDemandPool(resource, "3g.40gb")+"]")
	policy.AwaitReady()
	holder := n.Pod(nil, s.ClaimProfile(resource, "3g.40gb"))
	holder.AwaitRunning()
	policy.Delete()
	policy.AwaitGone()
	n.AwaitPublished(resource, 0)
	n.Agent.Kill()
	awaitSlices(s, n, "3g.40gb@4")
	holder.Delete()
	awaitSlices(s, n)
}
