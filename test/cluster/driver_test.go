package cluster_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/lab/cluster"
	"riser.io/riser/internal/lab/cluster/clustertest"
	"riser.io/riser/internal/lab/simhost"
)

func TestOnlyANewDriverEvictsAndItWaitsForTheEviction(t *testing.T) {
	s := parallel(t)
	hardware := driverless(simhost.OS{})
	hardware.MOFED = true
	n := s.Node(hardware)
	policy := s.Policy("gpus", containerDriver(s, driverA, "rdma: true, moduleParameters: {nvidia: [NVreg_EnableGpuFirmware=0]}"))
	policy.AwaitReady()
	require.Equal(t, driverA, n.Host.NVIDIAVersion())
	holder := n.Pod(clustertest.Limits{drivenGPU: 1})
	holder.AwaitRunning()

	t.Log("other pull secrets replace no pod, and a pod that is deleted comes back with the same digest")
	first := awaitDriverPod(t, s, n, driverA+"-ubuntu24.04")
	policy.Update(containerDriver(s, driverA, "rdma: true, moduleParameters: {nvidia: [NVreg_EnableGpuFirmware=0]}, imagePullSecrets: [{name: login}]"))
	policy.AwaitReady()
	s.Await(func() error {
		var set appsv1.DaemonSet
		s.Check(lab.Client.Get(t.Context(), client.ObjectKey{Namespace: cluster.Namespace, Name: first.OwnerReferences[0].Name}, &set))
		if len(set.Spec.Template.Spec.ImagePullSecrets) == 0 {
			return fmt.Errorf("DaemonSet %s has no pull secret", set.Name)
		}
		return nil
	})
	require.Equal(t, first.UID, awaitDriverPod(t, s, n, driverA+"-ubuntu24.04").UID)
	specBefore := cdiFiles(t, n)
	mend := lab.Images.Break(driverRepository(s), cluster.ImageSlow)
	s.Check(lab.Client.Delete(t.Context(), &first))
	n.AwaitNotReady(v1alpha1.ReasonDriverPending, "starting")
	n.AwaitAllocatable(drivenGPU, 0)
	mend()
	n.AwaitReady()
	second := awaitDriverPod(t, s, n, driverA+"-ubuntu24.04")
	require.NotEqual(t, first.UID, second.UID)
	require.Equal(t, first.Spec.Containers[0].Env, second.Spec.Containers[0].Env)
	require.NotEqual(t, specBefore, cdiFiles(t, n), "the CDI spec is made anew from the new root")
	n.AwaitCDI(1)
	s.Check(holder.CheckRunning())

	t.Log("a new version waits for a budget, which status names")
	budget := &policyv1.PodDisruptionBudget{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: s.ID + "-budget"},
		Spec: policyv1.PodDisruptionBudgetSpec{
			MinAvailable: new(intstr.FromInt32(1)), Selector: &metav1.LabelSelector{MatchLabels: map[string]string{clustertest.Label: s.ID}},
		},
	}
	s.Check(lab.Client.Create(t.Context(), budget))
	policy.Update(containerDriver(s, driverB, ""))
	n.AwaitNotReady(v1alpha1.ReasonDrainBlocked, budget.Name, holder.Name)
	s.Check(holder.CheckRunning())
	require.True(t, slices.ContainsFunc(driverPods(t, n), func(pod corev1.Pod) bool { return pod.UID == second.UID && pod.DeletionTimestamp == nil }))

	s.Check(lab.Client.Delete(t.Context(), budget))
	holder.AwaitGone()
	policy.AwaitReady()
	require.Equal(t, driverB, n.Host.NVIDIAVersion())
	awaitDriverSets(t, s, driverB+"-ubuntu24.04")

	policy.Delete()
	policy.AwaitGone()
	s.Check(checkNoDriver(n))
	require.Empty(t, driverSets(t, s))
	require.Empty(t, n.Host.NVIDIAVersion())
}

func TestEachNodeGetsTheDriverImageOfItsOwnOSAndKernel(t *testing.T) {
	s := parallel(t)
	jammy := s.Node(driverless(simhost.OS{ID: "ubuntu", Version: "22.04", Kernel: "5.15.0-140-generic"}))
	policy := s.Policy("gpus", containerDriver(s, driverA, "")+"rollout: {maxUnavailable: 3}")
	policy.AwaitReady()
	first := awaitDriverPod(t, s, jammy, driverA+"-ubuntu22.04")

	noble := s.Node(driverless(simhost.OS{ID: "ubuntu", Version: "24.04", Kernel: "6.8.0-60-generic"}))
	rhel := s.Node(driverless(simhost.OS{ID: "rhel", Version: "9.4", Kernel: "5.14.0-427.el9.x86_64"}))
	awaitDriverPod(t, s, noble, driverA+"-ubuntu24.04")
	awaitDriverPod(t, s, rhel, driverA+"-rhel9")
	// A node that joins makes no new generation, so Ready alone could be from before.
	clustertest.AwaitEqual(s, 3, func() (int32, error) { return policy.Object().Status.ReadyNodes, nil })
	policy.AwaitReady()
	require.Equal(t, first.UID, awaitDriverPod(t, s, jammy, driverA+"-ubuntu22.04").UID)

	policy.Update(containerDriver(s, "595", "precompiled: true") + "rollout: {maxUnavailable: 3}")
	policy.AwaitReady()
	awaitDriverPod(t, s, jammy, "595-5.15.0-140-generic-ubuntu22.04")
	awaitDriverPod(t, s, noble, "595-6.8.0-60-generic-ubuntu24.04")
	awaitDriverPod(t, s, rhel, "595-5.14.0-427.el9.x86_64-rhel9")

	t.Log("a retained driver outlives its policy, and follows its node to a new kernel")
	policy.Update(containerDriver(s, "595", "precompiled: true") + "deletionPolicy: Retain")
	policy.AwaitReady()
	policy.Delete()
	policy.AwaitGone()
	noble.Host.InstallKernel("6.8.0-61-generic")
	s.Check(noble.Reboot())
	awaitDriverPod(t, s, noble, "595-6.8.0-61-generic-ubuntu24.04")
	awaitDriverSets(t, s, "595-5.14.0-427.el9.x86_64-rhel9", "595-5.15.0-140-generic-ubuntu22.04", "595-6.8.0-61-generic-ubuntu24.04")
	require.Equal(t, "595.58.03", jammy.Host.NVIDIAVersion())
}

func TestABadDriverStopsAtTheFirstNodeAndAGoodOneGoesNodeByNode(t *testing.T) {
	s := parallel(t)
	idle, busy := s.Node(driverless(simhost.OS{})), s.Node(driverless(simhost.OS{}))
	policy := s.Policy("gpus", containerDriver(s, driverA, ""))
	policy.AwaitReady()
	holder := busy.Pod(clustertest.Limits{drivenGPU: 1})
	holder.AwaitRunning()
	mostChanging := watchMostChanging(t, s)

	t.Log("an image that cannot be pulled disturbs nothing")
	mend := lab.Images.Break(driverRepository(s)+":"+driverC, cluster.ImageMissing)
	policy.Update(containerDriver(s, driverC, ""))
	for _, n := range []*clustertest.Node{idle, busy} {
		n.AwaitNotReady(v1alpha1.ReasonDriverFailed, driverC+"-ubuntu24.04", "cannot be pulled")
		n.AwaitAllocatable(drivenGPU, 1)
		require.Nil(t, n.DeviceNode().Spec.Slot)
	}

	t.Log("one that does not load costs one node")
	defer lab.Images.Break(driverRepository(s)+":"+driverC, cluster.ImageCrashes)()
	mend()
	policy.AwaitNotReady(v1alpha1.ReasonRolloutFailed, "keeps failing")
	failed, spared := idle, busy
	if busy.DeviceNode().Spec.Slot != nil {
		// The busy node's image arrived first.
		failed, spared = busy, idle
	}
	failed.AwaitNotReady(v1alpha1.ReasonDriverFailed, "keeps failing")
	spared.AwaitNotReady(v1alpha1.ReasonWaitingForSlot)
	require.Equal(t, driverA, spared.Host.NVIDIAVersion())
	awaitDriverSets(t, s, driverA+"-ubuntu24.04", driverC+"-ubuntu24.04")

	policy.Update(containerDriver(s, driverA, ""))
	policy.AwaitReady()
	require.Equal(t, driverA, failed.Host.NVIDIAVersion())
	awaitDriverSets(t, s, driverA+"-ubuntu24.04")

	policy.Update(containerDriver(s, driverB, ""))
	policy.AwaitReady()
	holder.AwaitGone()
	require.Equal(t, []string{driverB, driverB}, []string{idle.Host.NVIDIAVersion(), busy.Host.NVIDIAVersion()})
	require.Equal(t, 1, mostChanging())
}

// It changes the agents' image and restarts the operator, and so runs alone.
func TestANewAgentAndANewDriverTogetherCostOneRebootOnceTheAgentIsUp(t *testing.T) {
	s := clustertest.New(t, lab)
	hardware := driverless(simhost.OS{})
	hardware.AMD, hardware.KernelArguments = false, "quiet"
	hardware.Devices = append(hardware.Devices, simhost.ConnectX5()...)
	n := s.Node(hardware)
	policy := s.Policy("gpus", containerDriver(s, driverA, "")+mayReboot)
	policy.AwaitReady()

	agents := &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Namespace: cluster.Namespace, Name: "riser-agent"}}
	s.Check(lab.Client.Get(t.Context(), client.ObjectKeyFromObject(agents), agents))
	const setImage = `[{"op": "replace", "path": "/spec/template/spec/containers/0/image", "value": %q}]`
	useImage := func(image string) {
		s.Check(lab.Client.Patch(t.Context(), agents, client.RawPatch(types.JSONPatchType, fmt.Appendf(nil, setImage, image))))
	}
	defer useImage(agents.Spec.Template.Spec.Containers[0].Image)
	finishPull := lab.Images.Break("riser:"+s.ID, cluster.ImageSlow)
	defer finishPull()
	useImage("registry.example/riser:" + s.ID)
	n.AwaitNotReady(v1alpha1.ReasonAgentPending, "is not Ready")

	// No driver needs a reboot by itself, so a kernel argument comes with it.
	s.Check(n.Host.ConfigureBoot("quiet intel_iommu=on"))
	n.Host.Intercept(func(w simhost.Write, apply func() error) error {
		if w.Op == simhost.OpReboot {
			lab.Operators[0].Stop()
			defer lab.Operators[0].Release()
		}
		return apply()
	})
	bootID := n.Host.BootID()
	vfs := s.Policy("vfs", vfPolicy("example.com/vfs", port0, 2, "mode: VFIO")+mayReboot)
	policy.Update(containerDriver(s, driverB, "") + mayReboot)
	s.Await(func() error {
		if node := n.DeviceNode(); len(node.Spec.Policies) != 2 || node.Spec.Drivers[0].Prepared == node.Spec.Drivers[0].Installed || node.Spec.Drivers[0].Prepared == "" {
			return fmt.Errorf("the new driver is not prepared: %v", node.Spec.Drivers)
		}
		return nil
	})
	require.Nil(t, n.DeviceNode().Spec.Slot)
	require.Equal(t, []string{bootID, driverA}, []string{n.Host.BootID(), n.Host.NVIDIAVersion()})

	finishPull()
	vfs.AwaitReady()
	policy.AwaitReady()
	awaitChanging(s, n, false)
	require.NotEqual(t, bootID, n.Host.BootID())
	require.Equal(t, 1, n.Reboots())
	require.Equal(t, driverB, n.Host.NVIDIAVersion())
	n.Pod(clustertest.Limits{drivenGPU: 1}).AwaitRunning()
}
