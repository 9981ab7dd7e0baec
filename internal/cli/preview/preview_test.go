package preview_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/cli/preview"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/lab/simhost"
	"riser.io/riser/internal/plan"
)

const x, y = "example.com/x", "example.com/y"

func connectX5() simhost.Hardware { return simhost.Server(simhost.ConnectX5()...) }

// vfs and gpus are the specs of a policy with one pool, of further fields.
func vfs(name string, count int, fields string) string {
	return fmt.Sprintf("pools: [{resourceName: %s, match: {kind: NIC, addresses: ['04:00.0']}, sriov: {numVFs: %d}, %s}]\n", name, count, fields)
}

func gpus(name, fields string) string {
	return "pools: [{resourceName: " + name + ", match: {kind: GPU}, " + fields + "}]\n"
}

// Each edit is previewed from the status, and then made.
func TestThePreviewIsWhatTheNodeGoesOnToDo(t *testing.T) {
	for name, history := range map[string]struct {
		hardware simhost.Hardware
		specs    []string
	}{
		"VFs": {connectX5(), []string{
			vfs(x, 2, "rdma: true"), vfs(x, 2, ""), vfs(x, 2, "rdma: true, excludeTopology: true"), vfs(y, 2, "rdma: true"), vfs(y, 2, "rdma: true, api: DRA"),
			vfs(y, 4, "mode: VFIO"), vfs(y, 4, "mode: VirtualMachine"), vfs(y, 4, "mode: VFIO"), vfs(x, 1, ""),
		}},
		"NVIDIA": {simhost.H100(2), []string{
			gpus(x, "sharing: {replicas: 4}"), gpus(x, "sharing: {replicas: 6}"), gpus(x, "sharing: {replicas: 2}"), gpus(x, ""),
			"pools: [{resourceName: " + y + ", match: {kind: GPU, drivers: [nvidia]}, mode: VFIO}]", gpus(x, ""),
			gpus(y, "mig: {profile: 1g.10gb}, sharing: {replicas: 2}"), gpus(y, "mig: {profile: 3g.40gb}"),
		}},
		"AMD": {simhost.AMDServer(simhost.MI300X(2)...), []string{
			gpus(x, ""), gpus(y, "partition: {compute: CPX, memory: NPS4}"), gpus(x, ""),
		}},
	} {
		t.Run(name, func(t *testing.T) {
			n := start(t, history.hardware).assign()
			for _, spec := range history.specs {
				next := policy("p", spec)
				previewed := n.preview(apply(next))
				require.Empty(t, previewed.Problems, spec)
				require.Empty(t, previewed.Pending, spec)
				before, after := counts(previewed)
				require.Equal(t, n.offered(), before, spec)

				asks := n.assign(next).plan.Change != nil
				require.Equal(t, asks, len(previewed.Changes) > 0, "whether it takes a slot to get to %s", spec)
				require.Equal(t, n.grant().offered(), after, spec)

				again := n.preview(apply(next))
				require.False(t, again.Affected(), "%s is in force, and its preview is %+v", spec, again)
			}
		})
	}
}

func TestAPortWithoutCarrierCountsNeitherBeforeNorAfter(t *testing.T) {
	n := start(t, connectX5()).assign(policy("p", vfs(x, 2, "linkHealth: false")))
	require.NoError(t, n.SetCarrier("enp4s0f0np0", false))
	require.Equal(t, []preview.Pool{{ResourceName: x, Before: 2}}, n.settle().preview(apply(policy("p", vfs(x, 2, "")))).Pools)
}

func TestADeletionAndARename(t *testing.T) {
	old := policy("old", vfs(x, 2, "")+"rollout: {maxUnavailable: 0, drain: Manual}")
	n := start(t, connectX5()).assign(old)

	deleted := n.preview(preview.Edit{Delete: []string{"old"}}, pod("job", x))
	require.Equal(t, []preview.Pool{{ResourceName: x, Before: 2}}, deleted.Pools)
	require.True(t, deleted.Changes[0].NeedsApproval)
	require.Equal(t, []string{"old"}, deleted.Changes[0].PausedBy)
	require.Empty(t, deleted.Evictions)
	require.Equal(t, []string{"default/job"}, deleted.Awaited)
	require.Empty(t, deleted.Problems)

	renamed := n.preview(preview.Edit{Apply: []v1alpha1.DevicePolicy{policy("new", vfs(x, 2, ""))}, Delete: []string{"old"}}, pod("job", x))
	require.False(t, renamed.Affected(), renamed)
	require.Empty(t, renamed.Awaited)

	retained := n.assign(policy("old", vfs(x, 2, "")+"deletionPolicy: Retain")).preview(preview.Edit{Delete: []string{"old"}})
	require.Equal(t, []preview.Pool{{ResourceName: x, Before: 2}}, retained.Pools)
	require.Empty(t, retained.Changes)
}

func TestAPoolThatAnEditEmptiesIsShownAsHeld(t *testing.T) {
	n := start(t, connectX5()).assign(policy("p", vfs(x, 2, "")))
	slip := policy("p", "pools: [{resourceName: "+x+", match: {kind: NIC, interfaces: [enp4s0f0np]}, sriov: {numVFs: 2}, minPerNode: 0}]")
	previewed := n.preview(apply(slip), pod("job", x))
	require.Equal(t, v1alpha1.ReasonEditHeld, previewed.Problems[0].Reason)
	require.True(t, previewed.Changes[0].NeedsApproval)
	require.Equal(t, []preview.Pool{{ResourceName: x, Before: 2}}, previewed.Pools)
	require.Equal(t, []string{"default/job"}, previewed.Evictions)
}

func TestPodsAreJudgedByTheOperatorsRule(t *testing.T) {
	n := start(t, connectX5()).assign(policy("p", vfs(x, 2, "")))
	marked := func(p *corev1.Pod) { p.Annotations = map[string]string{"karpenter.sh/do-not-disrupt": "true"} }
	pods := []*corev1.Pod{pod("job", x), pod("bare", x, bare), pod("marked", x, marked), pod("bystander", corev1.ResourceCPU)}

	previewed := n.preview(apply(policy("p", vfs(x, 4, ""))), pods...)
	require.Equal(t, []string{"default/job"}, previewed.Evictions)
	require.Len(t, previewed.Blocking, 2)
	require.Contains(t, previewed.Blocking[0].Message, "add BarePods to rollout.alsoEvict")

	previewed = n.preview(apply(policy("p", vfs(x, 4, "")+"rollout: {alsoEvict: [BarePods]}")), pods...)
	require.Equal(t, []string{"default/job", "default/bare"}, previewed.Evictions)
	require.Equal(t, "default/marked", previewed.Blocking[0].Pod)

	previewed = n.preview(apply(policy("p", vfs(y, 2, ""))), pods...)
	require.Empty(t, previewed.Evictions, "a new name evicts nobody")
	require.Equal(t, []string{"default/job", "default/bare", "default/marked"}, previewed.Awaited)
}

func TestARebootDrainsTheWholeNode(t *testing.T) {
	hardware := connectX5()
	hardware.KernelArguments = "quiet"
	n := start(t, hardware)
	require.NoError(t, n.ConfigureBoot("intel_iommu=on"))
	daemon := func(p *corev1.Pod) { p.OwnerReferences[0].Kind = "DaemonSet" }
	previewed := n.assign().preview(apply(policy("p", vfs(x, 2, "mode: VFIO")+"rollout: {reboot: IfNeeded, drain: Wait}")),
		pod("web", corev1.ResourceCPU), pod("bare", corev1.ResourceCPU, bare), pod("logs", corev1.ResourceCPU, daemon))
	require.Equal(t, []string{"default/web"}, previewed.Evictions)
	require.Len(t, previewed.Blocking, 1)
	require.Empty(t, previewed.Awaited)
}

func TestARebootMayEvictAPodWhoseClaimIsOnAnotherDriver(t *testing.T) {
	hardware := connectX5()
	hardware.KernelArguments = "quiet"
	n := start(t, hardware)
	require.NoError(t, n.ConfigureBoot("intel_iommu=on"))
	const rollout = "rollout: {reboot: IfNeeded, drain: Wait}"
	served := policy("served", vfs(x, 2, "api: DRA")+rollout)
	needsIOMMU := policy("vfio", "pools: [{resourceName: "+y+", match: {kind: NIC, interfaces: [enp4s0f1np1]}, sriov: {numVFs: 2}, mode: VFIO}]\n"+rollout)
	claiming := func(p *corev1.Pod) { p.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "any"}} }
	previewed := n.assign(served).preview(apply(needsIOMMU), pod("job", x), pod("claimant", corev1.ResourceCPU, claiming))
	require.Equal(t, []string{"default/claimant"}, previewed.Evictions)
	require.Equal(t, []string{"default/job"}, previewed.Awaited)
}

func TestAnEditInTheMiddleOfADrain(t *testing.T) {
	n := start(t, connectX5()).assign(policy("p", vfs(x, 2, "")))
	n.in.Usage.Holders = map[string][]plan.Holder{"0000:04:00.2": {{Holder: v1alpha1.Holder{Namespace: "default", Pod: "job"}, Resource: x}}}
	require.Equal(t, v1alpha1.ChangeDraining, n.assign(policy("p", vfs(x, 8, ""))).grant().plan.Change.Phase)

	fewer := n.preview(apply(policy("p", vfs(x, 3, ""))), pod("job", x))
	require.Equal(t, []preview.Pool{{ResourceName: x, Count: 3, Otherwise: new(8)}}, fewer.Pools)
	require.Equal(t, []string{"default/job"}, fewer.Evictions)

	reverted := n.preview(apply(policy("p", vfs(x, 2, ""))), pod("job", x))
	require.Empty(t, reverted.Changes)
	require.Empty(t, reverted.Evictions)
}

const onGPUNodes = "nodeSelector: {matchLabels: {pool: gpu}}\n"

func driver(fields string) string { return "drivers: {nvidia: {source: Container, " + fields + "}}\n" }

// driven returns a node on which the policy drv has installed a driver, and the default policy offers the GPUs.
func driven(t *testing.T) *node {
	hardware := simhost.H100(2)
	hardware.NVIDIA = nil
	n, drv := start(t, hardware), policy("drv", onGPUNodes+driver(`version: "580.65.06"`))
	fallback := policy("riser-default", "priority: -1000\npools: [{resourceName: "+x+", match: {kind: GPU, drivers: [nvidia]}, minPerNode: 0}]")
	fallback.Labels = map[string]string{v1alpha1.LabelDefaultPolicy: "true"}
	digest, _ := drv.Spec.Drivers.Config(v1alpha1.VendorNVIDIA)
	n.in.Spec.Drivers = []v1alpha1.DriverInstallation{{Vendor: v1alpha1.VendorNVIDIA, Prepared: digest}}
	n.assign(drv, fallback)
	n.in.Spec.Drivers[0].Installed = digest
	n.settle()
	require.NoError(t, errors.Join(n.LoadNVIDIA(simhost.NVIDIADriver{Version: "580.65.06", Layout: simhost.LayoutContainer}),
		n.Files().WriteFile("/run/nvidia/validations/.driver-ctr-ready", nil, 0o644)))
	n.in.Spec.Drivers[0].Ready = true
	require.Equal(t, map[string]int{x: 2}, n.settle().offered())
	return n
}

func TestWhatFollowsFromADriversPolicy(t *testing.T) {
	n := driven(t)
	require.False(t, n.preview(apply(n.policies[0])).Affected())

	t.Log("a mistyped selector")
	slip := n.preview(apply(policy("drv", "nodeSelector: {matchLabels: {pool: gpus}}\n"+driver(`version: "580.65.06"`))), pod("job", x))
	require.Equal(t, v1alpha1.ReasonEditHeld, slip.Problems[0].Reason)
	require.Equal(t, "remove the nvidia driver 580.65.06 that Riser installed", device.Fold(slip.Plan.Steps)[0].String())
	require.Equal(t, []preview.Pool{{ResourceName: x, Before: 2, WithHostDriver: 2}}, slip.Pools)
	require.True(t, slip.Changes[0].NeedsApproval)
	require.Equal(t, []string{"default/job"}, slip.Awaited)

	t.Log("an upgrade")
	upgrade := n.preview(apply(policy("drv", onGPUNodes+driver(`version: "595.91.07"`))), pod("job", x))
	require.Contains(t, upgrade.Changes[0].Summary, "580.65.06 → 595.91.07")
	require.Equal(t, []preview.Pool{{ResourceName: x, Before: 2, Count: 2}}, upgrade.Pools)
	require.Equal(t, []string{"default/job"}, upgrade.Evictions)

	t.Log("a driver for virtual machines")
	forVMs := n.preview(apply(policy("drv", onGPUNodes+driver(`version: "595.91.07", module: VGPUManager, image: registry.example/vgpu`))))
	require.Equal(t, []preview.Pool{{ResourceName: x, Before: 2}}, forVMs.Pools)

	t.Log("the default policy is there to be overridden")
	require.Empty(t, n.preview(apply(policy("p", gpus(x, "")))).Overrides)
}

func TestSlicesThatWaitForTheirDriverAreStillALoss(t *testing.T) {
	n := driven(t)
	n.assign(n.policies[0], policy("mig", gpus(y, "mig: {profile: 3g.40gb}"))).grant()
	n.in.Spec.Drivers[0].Ready = false // Its pod is restarting.
	require.Empty(t, n.settle().offered())

	deleted := n.preview(preview.Edit{Delete: []string{"mig"}})
	require.Contains(t, deleted.Changes[0].Summary, "withdraw 4 of "+y)
}

func TestPodsMayBeEvictedFromSlicesThatCannotBeSeen(t *testing.T) {
	n := driven(t)
	n.assign(n.policies[0], policy("mig", gpus(y, "mig: {profile: 3g.40gb}"))).grant()
	n.in.Spec.Drivers[0].Ready = false // Its pod is restarting.

	whole := n.settle().preview(apply(policy("mig", gpus(y, ""))), pod("job", y), pod("bare", y, bare), pod("web", corev1.ResourceCPU))
	require.True(t, whole.Partial)
	require.Equal(t, []string{"default/job"}, whole.Evictions)
	require.Len(t, whole.Blocking, 1)
}

func TestAPodMayBeEvictedOnceAnotherPolicysChangeIsOutOfTheWay(t *testing.T) {
	leaving, staying := policy("leaving", vfs(y, 2, "")), policy("staying", vfs(x, 2, ""))
	leaving.Spec.Pools[0].SRIOV.VFs, staying.Spec.Pools[0].SRIOV.VFs = "1", "0"
	n := start(t, connectX5()).assign(staying, leaving).assign(staying)
	require.Equal(t, []string{"leaving"}, n.plan.Change.Policies)

	t.Log("the edit would share that change, which evicts nobody, unless that is granted first")
	previewed := n.preview(apply(policy("staying", vfs(x, 4, ""))), pod("job", x), pod("other", y))
	require.Equal(t, []string{"leaving", "staying"}, previewed.Changes[0].Policies)
	require.Equal(t, []string{"default/job"}, previewed.Evictions)
	require.Equal(t, []string{"default/other"}, previewed.Awaited)
}
