package cluster_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/lab/cluster/clustertest"
	"riser.io/riser/internal/operator/deviceclass"
)

// classOf returns the DeviceClass of a pool, or nil.
func classOf(t *testing.T, resource string) *resourcev1.DeviceClass {
	class := &resourcev1.DeviceClass{}
	err := lab.Client.Get(t.Context(), client.ObjectKey{Name: v1alpha1.DeviceClassName(resource)}, class)
	if apierrors.IsNotFound(err) {
		return nil
	}
	require.NoError(t, err)
	return class
}

func awaitClass(t *testing.T, s *clustertest.Scenario, resource string, exists bool) {
	t.Helper()
	clustertest.AwaitEqual(s, exists, func() (bool, error) { return classOf(t, resource) != nil, nil })
}

func TestADeviceClassStaysUntilNoNodeOffersItsPool(t *testing.T) {
	s := clustertest.New(t, lab)
	n, first, second, third := s.Node(connectX5()), own(s, "first"), own(s, "second"), own(s, "third")
	policy := s.Policy("vfs", vfPolicy(first, port0, 2, "api: DRA"))
	policy.AwaitReady()
	made := classOf(t, first).UID

	// A pass has written the third class only after the whole of the pass that wrote the second.
	n.Agent.Hold()
	lab.Operators[0].Stop()
	policy.Update(vfPolicy(second, port0, 2, "api: DRA"))
	lab.Operators[0].Release()
	awaitClass(t, s, second, true)
	policy.Update(vfPolicy(third, port0, 2, "api: DRA"))
	awaitClass(t, s, third, true)
	awaitClass(t, s, second, false)
	require.NotNil(t, classOf(t, first))
	require.Equal(t, made, classOf(t, first).UID)

	n.Agent.Release()
	policy.AwaitReady()
	awaitClass(t, s, first, false)
}

func TestAPoolKeepsItsDeviceClassThroughARenameThatKeepsItsName(t *testing.T) {
	s := parallel(t)
	changed, unchanged, before, after := s.Node(connectX5()), s.Node(connectX5()), own(s, "my_vf"), own(s, "my-vf")
	const budget = "\nrollout: {maxUnavailable: 2}"
	policy := s.Policy("vfs", vfPolicy(before, port0, 1, "api: DRA")+budget)
	policy.AwaitReady()

	unchanged.Agent.Hold()
	policy.Update(vfPolicy(after, port0, 1, "api: DRA") + budget)
	changed.AwaitPublished(after, 1)
	require.Len(t, changed.Pod(nil, s.Claim(after, 1)).AwaitRunning().Devices[after], 1)
	require.Contains(t, classOf(t, after).Spec.Selectors[0].CEL.Expression, before)
	unchanged.Agent.Release()
	policy.AwaitReady()
}

func TestAPolicySaysWhenOnlyClaimsCanHaveItsUnits(t *testing.T) {
	s := parallel(t)
	s.Node(connectX5())
	byDryRun, err := deviceclass.ServesPlainRequests(t.Context(), lab.Client, nil)
	require.NoError(t, err)
	resource := own(s, "vf")
	policy := s.Policy("vfs", vfPolicy(resource, port0, 1, "api: DRA"))
	policy.AwaitReady()

	class := classOf(t, resource)
	served := class.Spec.ExtendedResourceName != nil
	byClass, err := deviceclass.ServesPlainRequests(t.Context(), lab.Client, []resourcev1.DeviceClass{*class})
	require.NoError(t, err)
	require.Equal(t, []bool{served, served}, []bool{byDryRun, byClass})
	condition := meta.FindStatusCondition(policy.Object().Status.Conditions, v1alpha1.ConditionClaimsOnly)
	require.Equal(t, served, condition == nil)
	if !served {
		require.Contains(t, condition.Message, "DRAExtendedResource")
		require.Contains(t, riser(t, 0, "", "status"), "Pods can get "+resource+" only through a ResourceClaim")
	}

	policy.Update(vfPolicy(resource, port0, 1, "api: DevicePlugin"))
	policy.AwaitReady()
	// Ready does not wait for the controller that owns this condition, since the policy needs no DeviceClass now.
	clustertest.AwaitEqual(s, false, func() (bool, error) {
		return meta.IsStatusConditionTrue(policy.Object().Status.Conditions, v1alpha1.ConditionClaimsOnly), nil
	})
}
