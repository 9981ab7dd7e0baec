package fleet_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/fleet"
)

func TestMaxUnavailable(t *testing.T) {
	for _, test := range []struct {
		limit       string
		nodes, want int
	}{
		{"3", 1, 3}, {"0", 100, 0}, {"0%", 100, 0}, {"5%", 1, 1}, {"5%", 39, 1}, {"5%", 40, 2}, {"100%", 7, 7},
	} {
		p := fleet.NewPolicy(&v1alpha1.DevicePolicy{})
		p.Spec.Rollout.MaxUnavailable = new(intstr.Parse(test.limit))
		if got := p.MaxUnavailable(test.nodes); got != test.want || p.Paused() != (test.want == 0) {
			t.Errorf("%s of %d nodes: got %d and paused %t, want %d", test.limit, test.nodes, got, p.Paused(), test.want)
		}
	}
}

func TestEveryPolicyMustAllowAKindOfPod(t *testing.T) {
	type kinds = []v1alpha1.FragilePods
	allowing := func(name string, also ...v1alpha1.FragilePods) fleet.Policy {
		return fleet.NewPolicy(&v1alpha1.DevicePolicy{
			ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: v1alpha1.DevicePolicySpec{Rollout: v1alpha1.Rollout{AlsoEvict: also}},
		})
	}
	chart := allowing("chart", v1alpha1.VirtualMachines)
	chart.Labels = map[string]string{v1alpha1.LabelDefaultPolicy: "true"}
	policies := fleet.Policies{allowing("both", v1alpha1.LocalData, v1alpha1.BarePods), allowing("bare", v1alpha1.BarePods), allowing("none"), chart}
	of := func(names ...string) kinds { return policies.AlsoEvict(names) }

	require.Equal(t, kinds{v1alpha1.BarePods}, of("both", "bare"))
	require.Empty(t, of("both", "none"))
	require.Empty(t, of("both", "deleted"))
	require.Equal(t, kinds{v1alpha1.BarePods}, of("chart", "bare"))
	require.Equal(t, kinds{v1alpha1.VirtualMachines}, of("chart"))
}
