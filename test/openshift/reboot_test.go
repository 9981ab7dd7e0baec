package openshift_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/lab/cluster/clustertest"
	"riser.io/riser/internal/lab/simhost"
	"riser.io/riser/internal/operator/foreign"
	"riser.io/riser/internal/operator/openshift"
)

const (
	iommuConfig = "99-worker-riser-iommu"
	vfioGPU     = "example.com/vfio"
	vfio        = "pools: [{resourceName: " + vfioGPU + ", match: {kind: GPU, addresses: ['0000:85:00.0']}, mode: VFIO}]\n"
	inWorker    = "machineConfigPool: worker\n"
	// neighbour is a policy for the other GPU.
	neighbour = "pools: [{resourceName: amd.com/gpu, match: {kind: GPU, addresses: ['0000:95:00.0']}}]\n"
)

// beginEmpty starts a scenario once no policy, MachineConfig, Module or Build of an earlier test is left.
func beginEmpty(t *testing.T) *clustertest.Scenario {
	s := clustertest.New(t, lab)
	clustertest.AwaitEqual(s, 0, func() (int, error) {
		var policies v1alpha1.DevicePolicyList
		err := lab.Client.List(t.Context(), &policies)
		modules, modulesErr := lab.Modules(t.Context())
		builds, buildsErr := lab.List(t.Context(), openshift.BuildKind)
		return len(policies.Items) + len(machineConfigs(t)) + len(modules) + len(builds), errors.Join(err, modulesErr, buildsErr)
	})
	return s
}

// begin is beginEmpty with one node.
func begin(t *testing.T) (*clustertest.Scenario, *clustertest.Node) {
	s := beginEmpty(t)
	return s, s.Node(simhost.AMDServer(simhost.MI210(2)...))
}

func awaitConfigs(t *testing.T, s *clustertest.Scenario, names ...string) {
	t.Helper()
	clustertest.AwaitEqual(s, names, func() ([]string, error) { return machineConfigs(t), nil })
}

func approve(s *clustertest.Scenario, policy *clustertest.Policy) {
	object := policy.Object()
	s.Patch(object, fmt.Sprintf("{metadata: {annotations: {%s: '%d'}}}", v1alpha1.AnnotationApprove, object.Generation))
}

func TestAnEditOfTheMachineConfigPoolRebootsNoNodeThatStillUsesTheConfiguration(t *testing.T) {
	s, n := begin(t)
	policy := s.Policy("vfio", vfio+inWorker)
	policy.AwaitReady()
	pod, reboots := n.Pod(clustertest.Limits{vfioGPU: 1}), n.Reboots()
	pod.AwaitRunning()

	t.Log("dropped")
	policy.Update(vfio)
	policy.AwaitReady()

	t.Log("the name of another pool, which has none of the policy's nodes")
	other := s.Node(simhost.Server())
	s.Patch(other.Object(), "{metadata: {labels: {"+clustertest.Label+": null, node-role.kubernetes.io/infra: ''}}}")
	s.Create(foreign.Object(openshift.PoolKind, client.ObjectKey{}), `{apiVersion: machineconfiguration.openshift.io/v1, kind: MachineConfigPool, metadata: {name: infra},
	  spec: {paused: true, machineConfigSelector: {matchLabels: {machineconfiguration.openshift.io/role: infra}}, nodeSelector: {matchLabels: {node-role.kubernetes.io/infra: ""}}}}`)
	policy.Update(vfio + "machineConfigPool: infra")
	policy.AwaitNotReady(v1alpha1.ReasonApprovalRequired, "99-infra-riser-iommu", "selects none of them")
	require.Equal(t, []string{iommuConfig}, machineConfigs(t))

	t.Log("dropped, in one edit with a pause, Manual and Retain")
	policy.Update(vfio + "deletionPolicy: Retain\nrollout: {drain: Manual, maxUnavailable: 0}")
	config := foreign.Object(openshift.MachineConfigKind, client.ObjectKey{Name: iommuConfig})
	clustertest.AwaitEqual(s, "", func() (string, error) {
		err := lab.Client.Get(t.Context(), client.ObjectKeyFromObject(config), config)
		return config.GetLabels()[v1alpha1.LabelManagedBy], err
	})

	t.Log("taking it back reboots nothing, and so needs no approval")
	policy.Update(vfio + inWorker + "rollout: {drain: Manual, maxUnavailable: 0}")
	policy.AwaitReady()
	require.Equal(t, reboots, n.Reboots())
	s.Check(pod.CheckRunning())
	policy.Update(vfio + inWorker)
}

func TestAMachineConfigComesAndGoesOnlyAsThePolicysRolloutAllows(t *testing.T) {
	s, n := begin(t)
	policy := s.Policy("vfio", vfio+inWorker+"rollout: {maxUnavailable: 0}")
	policy.AwaitNotReady(v1alpha1.ReasonRolloutPaused, "Creating the MachineConfig "+iommuConfig)
	n.AwaitNotReady(v1alpha1.ReasonMachineConfigPending, "has yet to create")
	policy.Update(vfio + inWorker + "rollout: {drain: Manual}")
	policy.AwaitNotReady(v1alpha1.ReasonApprovalRequired, iommuConfig, "riser approve --policy "+policy.Name)
	require.Empty(t, machineConfigs(t))
	approve(s, policy)
	policy.AwaitReady()

	t.Log("the node gives up its pool under Evict, but another policy of the node is paused")
	bystander := s.Policy("neighbour", neighbour+"rollout: {maxUnavailable: 0}")
	bystander.AwaitReady()
	reboots := n.Reboots()
	policy.Update(vfio + inWorker)
	policy.Delete()
	policy.AwaitNotReady(v1alpha1.ReasonRolloutPaused, "Deleting the MachineConfig "+iommuConfig, bystander.Name, "Retain")

	t.Log("the approval of an earlier generation does not cover the deletion")
	policy.Update(vfio + inWorker + "rollout: {drain: Manual}")
	bystander.Update(neighbour)
	policy.AwaitNotReady(v1alpha1.ReasonApprovalRequired, "Deleting the MachineConfig "+iommuConfig)
	require.Equal(t, []string{iommuConfig}, machineConfigs(t))
	require.Equal(t, reboots, n.Reboots())
	approve(s, policy)
	policy.AwaitGone()
	require.Empty(t, machineConfigs(t))
}

func TestAMachineConfigStaysWhileANodeHasYetToGiveUpItsPool(t *testing.T) {
	s, n := begin(t)
	policy := s.Policy("vfio", vfio+inWorker)
	policy.AwaitReady()
	n.Agent.Hold()
	// The second MachineConfig is for a pool without nodes. Once it exists, the edit has been acted on.
	s.Create(foreign.Object(openshift.PoolKind, client.ObjectKey{}), `{apiVersion: machineconfiguration.openshift.io/v1, kind: MachineConfigPool, metadata: {name: empty},
	  spec: {machineConfigSelector: {matchLabels: {machineconfiguration.openshift.io/role: empty}}, nodeSelector: {matchLabels: {absent: ""}}}}`)
	policy.Update(neighbour + inWorker)
	clustertest.AwaitEqual(s, "amd.com/gpu", func() (string, error) { return n.DeviceNode().Spec.Policies[0].Pools[0].ResourceName, nil })
	marker := s.Policy("marker", vfio+"machineConfigPool: empty\nnodeSelector: {matchLabels: {absent: ''}}")
	awaitConfigs(t, s, "99-empty-riser-iommu", iommuConfig)
	marker.Delete()
	marker.AwaitGone()
	require.Equal(t, []string{iommuConfig}, machineConfigs(t))

	n.Agent.Release()
	awaitConfigs(t, s)
}

func TestAMachineConfigWaitsForThePodsThatRiserWouldNotEvict(t *testing.T) {
	s, n := begin(t)
	s.Policy("neighbour", neighbour+"rollout: {drain: Wait}").AwaitReady()
	holder := n.Pod(clustertest.Limits{"amd.com/gpu": 1})
	holder.AwaitRunning()
	policy := s.Policy("vfio", vfio+inWorker)
	policy.AwaitNotReady(v1alpha1.ReasonDrainBlocked, iommuConfig, holder.Name, "drain: Wait")

	bare := n.Pod(nil, clustertest.Bare)
	bare.AwaitRunning()
	holder.Finish()
	policy.AwaitNotReady(v1alpha1.ReasonDrainBlocked, bare.Name, "BarePods")
	require.Empty(t, machineConfigs(t))
	require.Zero(t, n.Reboots())
	policy.Update(vfio + inWorker + "rollout: {alsoEvict: [BarePods]}")
	policy.AwaitReady()

	marked := n.Pod(nil, func(pod *corev1.Pod) { pod.Annotations = map[string]string{"karpenter.sh/do-not-disrupt": "true"} })
	marked.AwaitRunning()
	policy.Delete()
	policy.AwaitNotReady(v1alpha1.ReasonDrainBlocked, "Deleting", marked.Name)
	require.Equal(t, []string{iommuConfig}, machineConfigs(t))
	marked.Delete()
	policy.AwaitGone()
	require.Empty(t, machineConfigs(t))
}

func TestAMachineConfigComesAndGoesOnlyInsideAWindow(t *testing.T) {
	s, n := begin(t)
	const never = `rollout: {windows: [{start: "0 2 30 2 *", duration: 1h}]}`
	policy := s.Policy("vfio", vfio+inWorker+never)
	policy.AwaitNotReady(v1alpha1.ReasonWaitingForSlot, "Creating the MachineConfig "+iommuConfig, "rollout.windows")
	require.Empty(t, machineConfigs(t))
	require.Zero(t, n.Reboots())
	policy.Update(vfio + inWorker + `rollout: {windows: [{start: "0 * * * *", duration: 2h}]}`)
	policy.AwaitReady()

	t.Log("the windows of another policy of the node count too")
	bystander := s.Policy("neighbour", neighbour+never)
	bystander.AwaitReady()
	policy.Delete()
	policy.AwaitNotReady(v1alpha1.ReasonWaitingForSlot, "Deleting the MachineConfig "+iommuConfig, bystander.Name)
	require.Equal(t, []string{iommuConfig}, machineConfigs(t))
	bystander.Update(neighbour)
	policy.AwaitGone()
	require.Empty(t, machineConfigs(t))
}

func TestRebootingNodesThatThePolicyDoesNotSelectNeedsApproval(t *testing.T) {
	s, n := begin(t)
	other := s.Node(simhost.Server())
	s.Patch(n.Object(), "{metadata: {labels: {gpu: 'true'}}}")
	policy := s.Policy("vfio", vfio+inWorker+"nodeSelector: {matchLabels: {gpu: 'true'}}")
	policy.AwaitNotReady(v1alpha1.ReasonApprovalRequired, iommuConfig, "does not select "+other.Name, "riser approve --policy "+policy.Name)
	require.Empty(t, machineConfigs(t))
	require.Zero(t, other.Reboots())
	approve(s, policy)
	policy.AwaitReady()
}
