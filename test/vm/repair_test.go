package vm_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/lab/cluster/clustertest"
	"riser.io/riser/internal/lab/simhost"
)

// report sets a Node's Ready condition.
func (c tenant) report(node string, status corev1.ConditionStatus) {
	patch := fmt.Appendf(nil, `{"status": {"conditions": [{"type": "Ready", "status": %q}]}}`, status)
	_, err := c.Client.CoreV1().Nodes().Patch(c.t.Context(), node, types.MergePatchType, patch, metav1.PatchOptions{}, "status")
	c.s.Check(err)
}

func TestAPoolReplacesAVMWhoseNodeStaysDown(t *testing.T) {
	s := begin(t)
	guests := newTenant(t, s)
	s.Node(simhost.Server())
	pool := newPool(s, "replicas: 2, tenant: {kubeconfigSecretName: tenant}")
	guests.awaitReady(pool)
	vms := vmsOf(t, pool)
	broken, other := vms[0], vms[1]
	exists := func(vm virtv1.VirtualMachine) bool {
		return slices.ContainsFunc(vmsOf(t, pool), func(now virtv1.VirtualMachine) bool { return now.UID == vm.UID })
	}
	awaitEvent := func(reason string) {
		clustertest.AwaitEqual(s, true, func() (bool, error) {
			var events corev1.EventList
			err := lab.Client.List(t.Context(), &events, client.MatchingFields{"involvedObject.name": pool.Name, "reason": reason})
			return len(events.Items) > 0, err
		})
	}

	t.Log("nothing is replaced while too many are unhealthy")
	guests.runProtected(broken.Name)
	guests.report(broken.Name, corev1.ConditionFalse)
	guests.report(other.Name, corev1.ConditionUnknown)
	s.Patch(pool, "{spec: {autoRepair: {joinTimeout: 1s, notReadyTimeout: 1s, maxUnhealthy: 1}}}")
	s.AwaitNotReady(pool, v1alpha1.ReasonTooManyFaults, broken.Name, other.Name)

	t.Log("a repair drains a Node that is alive, and ends if the Node comes back")
	guests.report(other.Name, corev1.ConditionTrue)
	s.AwaitNotReady(pool, v1alpha1.ReasonDraining, "pod default/"+broken.Name)
	awaitEvent("Repairing")
	guests.report(broken.Name, corev1.ConditionTrue)
	s.AwaitReady(pool)
	awaitEvent("RepairCancelled")
	clustertest.AwaitEqual(s, false, func() (bool, error) { return guests.cordoned()[broken.Name], nil })
	require.True(t, exists(broken))

	t.Log("a dead Node's VM is replaced, and so are its successors, but not for ever")
	guests.report(broken.Name, corev1.ConditionUnknown)
	s.AwaitNotReady(pool, v1alpha1.ReasonTooManyFaults, "3 new VMs")
	require.False(t, exists(broken))
	require.Equal(t, map[string]bool{other.Name: false}, guests.cordoned())
	guests.awaitReady(pool)
	require.True(t, exists(other))

	s.Patch(pool, "{spec: {rollout: {drainTimeout: 1s}}}")
	s.Check(lab.Client.Delete(t.Context(), pool))
	clustertest.AwaitEqual(s, 0, func() (int, error) { return len(vmsOf(t, pool)), nil })
}
