package vm_test

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/lab/cluster"
	"riser.io/riser/internal/lab/cluster/clustertest"
	"riser.io/riser/internal/lab/controlplane"
	"riser.io/riser/internal/lab/simhost"
)

// tenant is a second, real API server. The test plays its kubelets.
type tenant struct {
	*controlplane.ControlPlane
	t *testing.T
	s *clustertest.Scenario
}

// newTenant starts one, and stores its kubeconfig in the Secret "tenant".
func newTenant(t *testing.T, s *clustertest.Scenario) tenant {
	plane, err := controlplane.Start(t.Context(), controlplane.Options{Dir: t.TempDir(), APIServerArgs: []string{"--disable-admission-plugins=ServiceAccount"}})
	require.NoError(t, err)
	t.Cleanup(plane.Stop)
	kubeconfig, err := os.ReadFile(plane.Kubeconfig)
	require.NoError(t, err)
	s.Create(&corev1.Secret{}, fmt.Sprintf("{metadata: {namespace: default, name: tenant}, stringData: {kubeconfig: %q}}", kubeconfig))
	return tenant{plane, t, s}
}

// join registers a Ready Node for each of a pool's VMs that lacks one.
func (c tenant) join(pool *v1alpha1.VMNodePool) {
	for _, vm := range vmsOf(c.t, pool) {
		if vm.DeletionTimestamp == nil && vm.Annotations["riser.io/stop"] == "" {
			_, err := c.Client.CoreV1().Nodes().Create(c.t.Context(), &corev1.Node{
				ObjectMeta: metav1.ObjectMeta{Name: vm.Name},
				Status:     corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}},
			}, metav1.CreateOptions{})
			c.s.Check(client.IgnoreAlreadyExists(err))
		}
	}
}

func (c tenant) awaitReady(pool *v1alpha1.VMNodePool) {
	c.t.Helper()
	c.s.Await(func() error {
		c.join(pool)
		return lab.CheckReady(c.t.Context(), pool)
	})
}

// run starts a pod that takes until end is called to stop. Its name is its Node's.
func (c tenant) run(node string) (end func()) {
	pods := c.Client.CoreV1().Pods("default")
	owner := metav1.OwnerReference{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: "job", UID: "job", Controller: new(true)}
	_, err := pods.Create(c.t.Context(), &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: node, OwnerReferences: []metav1.OwnerReference{owner}},
		Spec:       corev1.PodSpec{NodeName: node, Containers: []corev1.Container{{Name: "job", Image: "example.com/job"}}},
	}, metav1.CreateOptions{})
	c.s.Check(err)
	return func() {
		pod, err := pods.Get(c.t.Context(), node, metav1.GetOptions{})
		require.NoError(c.t, err)
		require.NotNil(c.t, pod.DeletionTimestamp, "the pod was not evicted")
		c.s.Check(pods.Delete(c.t.Context(), node, metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))}))
	}
}

// runProtected starts a pod that a PodDisruptionBudget keeps from being evicted.
func (c tenant) runProtected(node string) {
	c.run(node)
	_, podErr := c.Client.CoreV1().Pods("default").Patch(c.t.Context(), node, types.MergePatchType, []byte(`{"status": {"phase": "Running"}}`), metav1.PatchOptions{}, "status")
	_, budgetErr := c.Client.PolicyV1().PodDisruptionBudgets("default").Create(c.t.Context(), &policyv1.PodDisruptionBudget{
		ObjectMeta: metav1.ObjectMeta{Name: node},
		Spec:       policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{}, MinAvailable: new(intstr.FromInt32(1))},
	}, metav1.CreateOptions{})
	c.s.Check(podErr, budgetErr)
}

// cordoned says of each Node whether it is.
func (c tenant) cordoned() map[string]bool {
	nodes, err := c.Client.CoreV1().Nodes().List(c.t.Context(), metav1.ListOptions{})
	require.NoError(c.t, err)
	found := map[string]bool{}
	for _, node := range nodes.Items {
		found[node.Name] = node.Spec.Unschedulable
	}
	return found
}

func TestTheExampleGoesFromGIMToATenantsNodesAndReplacesThemInTurn(t *testing.T) {
	s := begin(t)
	guests := newTenant(t, s)
	n := s.StartNode(cluster.NodeOptions{Hardware: instincts(8), Labels: map[string]string{"pool": "hypervisors"}})
	n.AwaitJoined()
	text, err := os.ReadFile("../../examples/vms/gim-node-pool.yaml")
	require.NoError(t, err)
	policyText, poolText, _ := strings.Cut(string(text), "\n---\n")
	_, spec, _ := strings.Cut(policyText, "\nspec:\n")

	stopFailing := n.Host.Intercept(func(w simhost.Write, apply func() error) error {
		if w.Op == simhost.OpBind && w.Device == "0000:85:02.0" {
			return syscall.EIO
		}
		return apply()
	})
	policy := s.Policy("gim", spec)
	n.AwaitNotReady(v1alpha1.ReasonVFIOBindFailed, "0000:85:02.0")
	stopFailing()
	policy.AwaitReady()
	n.AwaitAllocatable("amd.com/gpu_vf", 64)
	awaitPermitted(t, s, "amd.com/gpu_vf 1002:74B5 true")
	modules, err := lab.Modules(t.Context())
	require.NoError(t, err)
	require.Equal(t, []string{"vf_num=8"}, modules[0].Spec.ModuleLoader.Container.Modprobe.Parameters)

	// Three VMs take 63 of the VFs, so there is no spare for a fourth.
	pool := &v1alpha1.VMNodePool{}
	s.Create(pool, strings.Replace(poolText, "count: 2", "count: 21", 1))
	s.AwaitNotReady(pool, v1alpha1.ReasonSecretInvalid, "join")
	s.Create(&corev1.Secret{}, "{metadata: {namespace: default, name: join}, stringData: {userdata: '#cloud-config'}}")
	s.AwaitNotReady(pool, v1alpha1.ReasonVMsPending, "tenant has no Node")
	guests.awaitReady(pool)
	require.Equal(t, "HostDeviceNotLiveMigratable", meta.FindStatusCondition(pool.Status.Conditions, v1alpha1.ConditionLiveMigratable).Reason)
	require.Nil(t, meta.FindStatusCondition(pool.Status.Conditions, v1alpha1.ConditionMMIOWindowTooSmall))
	ends := map[string]func(){}
	for _, vm := range vmsOf(t, pool) {
		require.Regexp(t, "^workers-[0-9a-f]+$", vm.Name)
		require.Len(t, strings.Split(received(t, n, &vm).Env["PCI_RESOURCE_AMD_COM_GPU_VF"], ","), 21)
		ends[vm.Name] = guests.run(vm.Name)
	}

	s.Patch(pool, "{spec: {rootVolume: {image: 'registry.example/node:1.35'}}}")
	for len(ends) > 0 {
		var draining []string
		s.Await(func() error {
			guests.join(pool)
			draining = slices.DeleteFunc(slices.Collect(maps.Keys(ends)), func(name string) bool { return !guests.cordoned()[name] })
			if len(draining) == 0 {
				return errors.New("no Node is cordoned")
			}
			return nil
		})
		s.AwaitNotReady(pool, v1alpha1.ReasonDraining, "pod default/"+draining[0])
		require.Len(t, draining, 1)
		require.EqualValues(t, 2, pool.Status.ReadyReplicas)
		ends[draining[0]]()
		delete(ends, draining[0])
	}
	guests.awaitReady(pool)
	require.EqualValues(t, 3, pool.Status.UpdatedReplicas)

	scale := &autoscalingv1.Scale{Spec: autoscalingv1.ScaleSpec{Replicas: 1}}
	s.Check(lab.Client.SubResource("scale").Update(t.Context(), pool, client.WithSubResourceBody(scale)))
	s.AwaitReady(pool)
	require.Equal(t, map[string]bool{vmsOf(t, pool)[0].Name: false}, guests.cordoned())

	s.Check(lab.Client.Delete(t.Context(), pool))
	policy.Delete()
	policy.AwaitGone()
	n.AwaitAsFound()
}

func TestAVMIsDrainedBeforeItLeavesItsHost(t *testing.T) {
	s := begin(t)
	guests := newTenant(t, s)
	n := s.Node(instincts(1))
	s.Policy("gpus", wholeGPUs).AwaitReady()
	pool := newPool(s, "hostDevices: [{deviceName: "+gpus+"}], tenant: {kubeconfigSecretName: tenant}")
	guests.awaitReady(pool)
	vm := &vmsOf(t, pool)[0]
	require.Equal(t, virtv1.EvictionStrategyExternal, *vm.Spec.Template.Spec.EvictionStrategy)
	evacuate := func() (awaitSuccessor func()) {
		old, err := instanceOf(t, vm)
		require.NoError(t, err)
		s.Patch(old, "{status: {evacuationNodeName: "+n.Name+"}}")
		return func() {
			clustertest.AwaitEqual(s, true, func() (bool, error) {
				now, err := instanceOf(t, vm)
				return now.UID != old.UID && now.Status.Phase == virtv1.Running, err
			})
		}
	}

	end := guests.run(vm.Name)
	awaitSuccessor := evacuate()
	s.AwaitNotReady(pool, v1alpha1.ReasonDraining, "pod default/"+vm.Name)
	require.True(t, guests.cordoned()[vm.Name])
	lab.Operators[0].Stop()
	instance, err := instanceOf(t, vm)
	require.NoError(t, err)
	require.Equal(t, n.Name, instance.Status.EvacuationNodeName, "the instance runs until its Node is empty")
	end()
	lab.Operators[0].Release()
	awaitSuccessor()
	clustertest.AwaitEqual(s, false, func() (bool, error) { return guests.cordoned()[vm.Name], nil })
	require.Equal(t, vm.UID, vmsOf(t, pool)[0].UID, "the VM stays, and with it its disk")

	t.Log("a cordon that Riser left behind goes")
	leftover := `{"metadata": {"annotations": {"riser.io/cordoned": "true"}}, "spec": {"unschedulable": true}}`
	_, err = guests.Client.CoreV1().Nodes().Patch(t.Context(), vm.Name, types.MergePatchType, []byte(leftover), metav1.PatchOptions{})
	require.NoError(t, err)
	clustertest.AwaitEqual(s, false, func() (bool, error) { return guests.cordoned()[vm.Name], nil })

	t.Log("an admin's cordon stays")
	_, err = guests.Client.CoreV1().Nodes().Patch(t.Context(), vm.Name, types.MergePatchType, []byte(`{"spec": {"unschedulable": true}}`), metav1.PatchOptions{})
	require.NoError(t, err)
	evacuate()()
	clustertest.AwaitEqual(s, "", func() (string, error) { return vmsOf(t, pool)[0].Annotations["riser.io/stop"], nil })
	require.True(t, guests.cordoned()[vm.Name])

	t.Log("a tenant that is down holds up a replacement for good, and an evacuation until the timeout")
	guests.StopAPIServer()
	s.Patch(pool, "{spec: {compute: {cores: 4}, rollout: {drainTimeout: 2s}}}")
	s.AwaitNotReady(pool, v1alpha1.ReasonTenantUnreachable)
	evacuate()()
	require.Equal(t, vm.UID, vmsOf(t, pool)[0].UID)
}
