package fleet

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/types"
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
			var failure error
			p := &Provider{
				view: &View{reader: &cache}, released: map[types.UID]bool{},
				provide: func(context.Context, Policies) (map[string]v1alpha1.Problem, error) { return nil, failure },
				needs: func(policy Policy) *v1alpha1.Problem {
					if policy.Spec.MachineConfigPool == "" {
						return nil
					}
					return &v1alpha1.Problem{}
				},
			}
			cache.policy.Spec.MachineConfigPool = test.before
			require.NoError(t, p.pass(t.Context()))

			cache.policy.Spec.MachineConfigPool, cache.policy.Generation, failure = test.after, 1, errors.New("no answer")
			_, err := p.Release(t.Context(), NewPolicy(&cache.policy))
			require.Equal(t, test.held, err != nil)
			failure = nil
			problem, err := p.Release(t.Context(), NewPolicy(&cache.policy))
			require.NoError(t, err)
			require.Nil(t, problem)
		})
	}
}
