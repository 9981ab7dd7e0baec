package vm_test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/lab/cluster/clustertest"
	"riser.io/riser/internal/lab/simhost"
)

const withTenant = "tenant: {kubeconfigSecretName: tenant}"

// joinedPool starts a tenant, and a pool with one VM that has joined it.
func joinedPool(t *testing.T, s *clustertest.Scenario) (tenant, *v1alpha1.VMNodePool, *virtv1.VirtualMachine) {
	guests := newTenant(t, s)
	s.Node(simhost.Server())
	pool := newPool(s, withTenant)
	guests.awaitReady(pool)
	return guests, pool, &vmsOf(t, pool)[0]
}

func awaitGone(t *testing.T, s *clustertest.Scenario, objects ...client.Object) {
	t.Helper()
	for _, object := range objects {
		clustertest.AwaitEqual(s, true, func() (bool, error) {
			err := lab.Client.Get(t.Context(), client.ObjectKeyFromObject(object), object)
			return apierrors.IsNotFound(err), client.IgnoreNotFound(err)
		})
	}
}

func requireKept(t *testing.T, object client.Object) {
	t.Helper()
	require.NoError(t, lab.Client.Get(t.Context(), client.ObjectKeyFromObject(object), object))
	require.Nil(t, object.GetDeletionTimestamp())
}

func TestDeletingAPoolDrainsItsNodesFirst(t *testing.T) {
	for _, cascade := range []metav1.DeletionPropagation{metav1.DeletePropagationBackground, metav1.DeletePropagationForeground} {
		t.Run(string(cascade), func(t *testing.T) {
			s := begin(t)
			guests, pool, vm := joinedPool(t, s)
			require.Nil(t, pool.Spec.Rollout.DrainTimeout)
			end := guests.run(vm.Name)

			// The API server takes a moment to load an admission policy and its parameters.
			s.Await(func() error {
				if lab.Client.Delete(t.Context(), vm, client.DryRunAll, client.Preconditions{UID: &vm.UID}) == nil {
					return fmt.Errorf("the garbage collector could delete %s", vm.Name)
				}
				return nil
			})
			require.NoError(t, lab.Client.Delete(t.Context(), vm, client.DryRunAll), "an admin can still delete one VM")

			// The Secret goes too, as it does when one file holds both.
			s.Check(lab.Client.Delete(t.Context(), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "tenant"}}))
			s.Check(lab.Client.Delete(t.Context(), pool, client.PropagationPolicy(cascade)))
			s.AwaitNotReady(pool, v1alpha1.ReasonDraining, "pod default/"+vm.Name)
			clustertest.AwaitEqual(s, []string{"riser.io/drain"}, func() ([]string, error) {
				_, err := lab.ReadyCondition(t.Context(), pool)
				return pool.Finalizers, err
			})
			requireKept(t, vm)
			end()
			awaitGone(t, s, pool, vm)
			require.Empty(t, guests.cordoned())
		})
	}
}

func TestANamespaceWaitsForItsPools(t *testing.T) {
	s := begin(t)
	namespace, pool := &corev1.Namespace{}, &v1alpha1.VMNodePool{}
	s.Create(namespace, "{metadata: {name: "+s.ID+"}}")
	s.Create(&corev1.Secret{}, fmt.Sprintf("{metadata: {namespace: %s, name: tenant}, stringData: {kubeconfig: %q}}", s.ID, kubeconfigOf(refusingTenant(t))))
	s.Create(pool, fmt.Sprintf("{metadata: {namespace: %s, name: workers}, spec: {rootVolume: {image: registry.example/node}, %s}}", s.ID, withTenant))
	s.AwaitNotReady(pool, v1alpha1.ReasonTenantUnreachable, "Unauthorized")
	require.EqualValues(t, 1, pool.Status.Replicas)
	s.Await(func() error {
		if err := lab.Client.Delete(t.Context(), namespace, client.DryRunAll); !strings.Contains(fmt.Sprint(err), "kubectl delete vmnodepool -n "+s.ID+" workers") {
			return fmt.Errorf("got %w, want a refusal that names the pool", err)
		}
		return nil
	})
	require.NoError(t, lab.Client.Delete(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "kubevirt"}}, client.DryRunAll))

	t.Log("a VM that has not started needs no drain, and so no tenant")
	s.Check(lab.Client.Delete(t.Context(), pool))
	awaitGone(t, s, pool)
	s.Await(func() error { return lab.Client.Delete(t.Context(), namespace, client.DryRunAll) })
}

func TestADeadNodeIsNotWaitedFor(t *testing.T) {
	s := begin(t)
	guests, pool, vm := joinedPool(t, s)
	guests.runProtected(vm.Name)
	s.Patch(pool, "{spec: {replicas: 0, rollout: {drainTimeout: 0s}}}")
	s.AwaitNotReady(pool, v1alpha1.ReasonDraining, "pod default/"+vm.Name)
	_, err := guests.Client.CoreV1().Nodes().PatchStatus(t.Context(), vm.Name, []byte(`{"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}`))
	require.NoError(t, err)
	awaitGone(t, s, vm)
	require.Empty(t, guests.cordoned())
}

func TestABlockedDeletionNamesItsWayOut(t *testing.T) {
	s := begin(t)
	guests, pool, vm := joinedPool(t, s)
	guests.run(vm.Name)
	const mark = `{"metadata": {"annotations": {"karpenter.sh/do-not-disrupt": "true"}}}`
	pods := guests.Client.CoreV1().Pods("default")
	_, err := pods.Patch(t.Context(), vm.Name, types.MergePatchType, []byte(mark), metav1.PatchOptions{})
	s.Check(err, lab.Client.Delete(t.Context(), pool))
	s.AwaitNotReady(pool, v1alpha1.ReasonDraining, "pod default/"+vm.Name, "do-not-disrupt", "kubectl patch")
	pod, err := pods.Get(t.Context(), vm.Name, metav1.GetOptions{})
	require.NoError(t, err)
	require.Nil(t, pod.DeletionTimestamp)
	guests.StopAPIServer()
	s.AwaitNotReady(pool, v1alpha1.ReasonTenantUnreachable, "kubectl patch")
	requireKept(t, vm)

	patch := regexp.MustCompile(`-p '(.*)'`).FindStringSubmatch(meta.FindStatusCondition(pool.Status.Conditions, v1alpha1.ConditionReady).Message)[1]
	s.Check(lab.Client.Patch(t.Context(), pool, client.RawPatch(types.MergePatchType, []byte(patch))))
	awaitGone(t, s, pool, vm)
}

func TestADrainEvictsFragilePodsOnlyIfThePoolSaysSo(t *testing.T) {
	s := begin(t)
	guests, pool, vm := joinedPool(t, s)
	pods := guests.Client.CoreV1().Pods("default")
	scratch := []corev1.Volume{{Name: "scratch", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}}}
	for name, volumes := range map[string][]corev1.Volume{"bare": nil, "scratch": scratch} {
		_, err := pods.Create(t.Context(), &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Name: name},
			Spec:       corev1.PodSpec{NodeName: vm.Name, Volumes: volumes, Containers: []corev1.Container{{Name: "job", Image: "example.com/job"}}},
		}, metav1.CreateOptions{})
		s.Check(err)
	}
	evicted := func() (names []string, err error) {
		list, err := pods.List(t.Context(), metav1.ListOptions{})
		for _, pod := range list.Items {
			if pod.DeletionTimestamp != nil {
				names = append(names, pod.Name)
			}
		}
		return names, err
	}

	s.Patch(pool, "{spec: {replicas: 0}}")
	s.AwaitNotReady(pool, v1alpha1.ReasonDraining, "pod default/bare")
	clustertest.AwaitEqual(s, nil, evicted)
	s.AwaitNotReady(pool, v1alpha1.ReasonDraining, "add BarePods to rollout.alsoEvict", "default/scratch")

	t.Log("the way out is still open once the pool is being deleted")
	s.Check(lab.Client.Delete(t.Context(), pool))
	s.Patch(pool, "{spec: {rollout: {alsoEvict: [BarePods]}}}")
	s.AwaitNotReady(pool, v1alpha1.ReasonDraining, "pod default/scratch", "add LocalData to rollout.alsoEvict")
	clustertest.AwaitEqual(s, []string{"bare"}, evicted)
	s.Patch(pool, "{spec: {rollout: {alsoEvict: [BarePods, LocalData]}}}")
	clustertest.AwaitEqual(s, []string{"bare", "scratch"}, evicted)
	requireKept(t, vm)
	s.Check(pods.DeleteCollection(t.Context(), metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))}, metav1.ListOptions{}))
	awaitGone(t, s, pool, vm)
}

func TestAnOrphaningDeletionLeavesTheVMs(t *testing.T) {
	s := begin(t)
	guests, pool, vm := joinedPool(t, s)
	s.Check(lab.Client.Delete(t.Context(), pool, client.PropagationPolicy(metav1.DeletePropagationOrphan)))
	awaitGone(t, s, pool)
	requireKept(t, vm)
	require.Equal(t, map[string]bool{vm.Name: false}, guests.cordoned())
	s.Check(lab.Client.Delete(t.Context(), vm))
}

func TestATimeoutThatWasOnlyEverADefaultGoes(t *testing.T) {
	s := begin(t)
	const spec = "spec: {replicas: 0, rootVolume: {image: registry.example/node}, rollout: {drainTimeout: 10m}}"
	defaulted, written, fresh := &v1alpha1.VMNodePool{}, &v1alpha1.VMNodePool{}, &v1alpha1.VMNodePool{}
	lab.Operators[0].Stop()
	t.Cleanup(lab.Operators[0].Release)
	s.Create(defaulted, "{metadata: {namespace: default, name: defaulted}, "+spec+"}")
	s.Create(written, `{metadata: {namespace: default, name: written, annotations: {`+corev1.LastAppliedConfigAnnotation+`: '{"spec":{"rollout":{"drainTimeout":"10m"}}}'}}, `+spec+"}")
	s.Create(fresh, "{metadata: {namespace: default, name: fresh}, "+spec+"}")
	// An earlier release wrote a status, and no finalizer.
	for _, pool := range []*v1alpha1.VMNodePool{defaulted, written} {
		s.Check(lab.Client.Status().Patch(t.Context(), pool, client.RawPatch(types.MergePatchType, []byte(`{"status": {"observedGeneration": 1}}`))))
	}
	lab.Operators[0].Release()
	for pool, kept := range map[*v1alpha1.VMNodePool]bool{defaulted: false, written: true, fresh: true} {
		s.AwaitReady(pool)
		require.Equal(t, kept, pool.Spec.Rollout.DrainTimeout != nil, pool.Name)
	}
}
