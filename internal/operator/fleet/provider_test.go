package fleet

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/api/v1alpha1"
)

// onePolicy is a cache that holds a single policy.
type onePolicy struct {
	client.Reader
	policy v1alpha1.DevicePolicy
}

func (c *onePolicy) List(_ context.Context, list client.ObjectList, _ ...client.ListOption) error {
	list.(*v1alpha1.DevicePolicyList).Items = []v1alpha1.DevicePolicy{c.policy}
	return nil
}

func TestAProviderThatFailsHoldsOnlyThePoliciesThatItProvidedFor(t *testing.T) {
	for name, test := range map[string]struct {
		before, after string
		held          bool
	}{
		"never needed":         {"", "", false},
		"needed throughout":    {"workers", "workers", true},
		"needed since an edit": {"", "workers", true},
		"needed until an edit": {"workers", "", true},
	} {
		t.Run(name, func(t *testing.T) {
			var cache onePolicy
			failure := errors.New("no answer")
			p := &Provider{
				Condition: v1alpha1.ConditionMachineConfigsReady, env: Env{View: &View{reader: &cache}}, released: sets.New[types.UID](),
				Provide: func(context.Context, Policies) (map[string]*v1alpha1.Problem, error) { return nil, failure },
				Needs: func(policy Policy) *v1alpha1.Problem {
					if policy.Spec.MachineConfigPool == "" {
						return nil
					}
					return &v1alpha1.Problem{}
				},
			}
			if test.before != "" {
				cache.policy.Status.Conditions = []metav1.Condition{{Type: p.Condition, Status: metav1.ConditionTrue}}
			}
			cache.policy.Spec.MachineConfigPool, cache.policy.Generation, cache.policy.DeletionTimestamp = test.after, 1, &metav1.Time{}
			_, err := p.Release(t.Context(), NewPolicy(&cache.policy))
			require.Equal(t, test.held, err != nil)
			failure = nil
			problem, err := p.Release(t.Context(), NewPolicy(&cache.policy))
			require.NoError(t, err)
			require.Nil(t, problem)
		})
	}
}

func TestAProvidersConditionCountsOnlyForItsGeneration(t *testing.T) {
	pending := &v1alpha1.Problem{Reason: v1alpha1.ReasonDeviceClassPending}
	p := &Provider{Condition: v1alpha1.ConditionDeviceClassesReady, Needs: func(Policy) *v1alpha1.Problem { return pending }}
	problem := func(conditions ...metav1.Condition) *v1alpha1.Problem {
		policy := &v1alpha1.DevicePolicy{ObjectMeta: metav1.ObjectMeta{Generation: 2}, Status: v1alpha1.DevicePolicyStatus{Conditions: conditions}}
		return p.Problem(NewPolicy(policy))
	}
	require.Equal(t, pending, problem())
	require.Equal(t, pending, problem(metav1.Condition{Type: p.Condition, Status: metav1.ConditionTrue, ObservedGeneration: 1}))
	require.Nil(t, problem(metav1.Condition{Type: p.Condition, Status: metav1.ConditionTrue, ObservedGeneration: 2}))
	require.Equal(t, &v1alpha1.Problem{Reason: v1alpha1.ReasonDeviceClassConflict},
		problem(metav1.Condition{Type: p.Condition, Status: metav1.ConditionFalse, Reason: "DeviceClassConflict", ObservedGeneration: 2}))
}
