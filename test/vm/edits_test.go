package vm_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	virtv1 "kubevirt.io/api/core/v1"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/lab/cluster"
	"riser.io/riser/internal/lab/cluster/clustertest"
	"riser.io/riser/internal/lab/simhost"
)

func TestAnEditThatARunningVMAlreadyMeetsReplacesNone(t *testing.T) {
	s := begin(t)
	s.StartNode(cluster.NodeOptions{Hardware: simhost.Server(), Labels: map[string]string{"rack": "a"}}).AwaitJoined()
	for _, name := range []string{"first", "second"} {
		s.Create(&corev1.Secret{}, "{metadata: {namespace: default, name: "+name+"}, stringData: {userdata: '#cloud-config'}}")
	}
	pool := newPool(s, "bootstrap: {secretName: first}")
	s.AwaitReady(pool)
	old := vmsOf(t, pool)[0]

	s.Patch(pool, "{spec: {nodeSelector: {rack: a}, bootstrap: {secretName: second}}}")
	s.AwaitReady(pool)
	vm := vmsOf(t, pool)[0]
	require.Equal(t, old.UID, vm.UID)
	require.EqualValues(t, 1, pool.Status.UpdatedReplicas)
	require.Equal(t, "a", vm.Spec.Template.Spec.NodeSelector["rack"])
	require.Equal(t, "second", vm.Spec.Template.Spec.Volumes[1].CloudInitConfigDrive.UserDataSecretRef.Name)

	t.Log("a VM on a host that is no longer selected is replaced")
	other := s.StartNode(cluster.NodeOptions{Hardware: simhost.Server(), Labels: map[string]string{"rack": "b"}})
	other.AwaitJoined()
	s.Patch(pool, "{spec: {nodeSelector: {rack: b}}}")
	s.AwaitReady(pool)
	instance, err := instanceOf(t, &vmsOf(t, pool)[0])
	require.NoError(t, err)
	require.Equal(t, other.Name, instance.Status.NodeName)
}

func TestAVMMigratesOnlyIfItsPoolSaysSo(t *testing.T) {
	s := begin(t)
	guests, pool, vm := joinedPool(t, s)
	require.NotContains(t, vm.Spec.Template.ObjectMeta.Annotations, virtv1.AllowPodBridgeNetworkLiveMigrationAnnotation)
	require.Equal(t, virtv1.EvictionStrategyExternal, *vm.Spec.Template.Spec.EvictionStrategy)
	require.True(t, meta.IsStatusConditionFalse(pool.Status.Conditions, v1alpha1.ConditionLiveMigratable))

	for migrates, strategy := range map[bool]virtv1.EvictionStrategy{true: virtv1.EvictionStrategyLiveMigrateIfPossible, false: virtv1.EvictionStrategyExternal} {
		s.Patch(pool, fmt.Sprintf("{spec: {liveMigration: %t}}", migrates))
		guests.awaitReady(pool)
		now := vmsOf(t, pool)[0]
		require.Equal(t, vm.UID, now.UID)
		_, allowed := now.Spec.Template.ObjectMeta.Annotations[virtv1.AllowPodBridgeNetworkLiveMigrationAnnotation]
		require.Equal(t, migrates, allowed)
		require.Equal(t, strategy, *now.Spec.Template.Spec.EvictionStrategy)
		require.Equal(t, migrates, meta.IsStatusConditionTrue(pool.Status.Conditions, v1alpha1.ConditionLiveMigratable))
	}
}

func TestAVMOfAnothersThatIsInTheWayIsNamed(t *testing.T) {
	s := begin(t)
	s.Node(simhost.Server())
	pool := newPool(s, "")
	s.AwaitReady(pool)
	vm := &vmsOf(t, pool)[0]
	s.Patch(vm, "{metadata: {ownerReferences: null}}")
	s.AwaitNotReady(pool, v1alpha1.ReasonVMRefused, vm.Name)
	s.Check(lab.Client.Delete(t.Context(), vm))
	clustertest.AwaitEqual(s, true, func() (bool, error) {
		now := vmsOf(t, pool)
		return len(now) == 1 && now[0].UID != vm.UID, lab.CheckReady(t.Context(), pool)
	})
}
