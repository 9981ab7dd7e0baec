package deviceclass

import (
	"testing"

	"github.com/stretchr/testify/require"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/fleet"
)

func TestClash(t *testing.T) {
	const hyphen, underscore = "example.com/my-gpu", "example.com/my_gpu"
	policy := func(name string, resources ...string) fleet.Policy {
		object := &v1alpha1.DevicePolicy{ObjectMeta: metav1.ObjectMeta{Name: name}}
		for _, resource := range resources {
			object.Spec.Pools = append(object.Spec.Pools, v1alpha1.Pool{ResourceName: resource, API: v1alpha1.APIDRA})
		}
		return fleet.NewPolicy(object)
	}
	// A server may drop extendedResourceName.
	ours := func(resources ...string) []resourcev1.DeviceClass {
		class := classOf(resources...)
		class.Spec.ExtendedResourceName = nil
		return []resourcev1.DeviceClass{*class}
	}
	theirs := []resourcev1.DeviceClass{{ObjectMeta: metav1.ObjectMeta{Name: "my-gpu.example.com"}}}
	byPlugin := policy("a", hyphen)
	byPlugin.Spec.Pools[0].API = v1alpha1.APIDevicePlugin

	for name, c := range map[string]struct {
		policy  fleet.Policy
		others  fleet.Policies
		classes []resourcev1.DeviceClass
		want    string
	}{
		"a free name":                         {policy("a", hyphen), nil, nil, ""},
		"another driver's class":              {policy("a", hyphen), nil, theirs, "my-gpu.example.com belongs to another driver"},
		"a pool that needs no class":          {byPlugin, nil, theirs, ""},
		"one resource name in two policies":   {policy("b", hyphen), fleet.Policies{policy("a", hyphen)}, ours(hyphen), ""},
		"the first of two newcomers":          {policy("a", hyphen), fleet.Policies{policy("b", underscore)}, nil, ""},
		"the second of two newcomers":         {policy("b", underscore), fleet.Policies{policy("a", hyphen)}, nil, "goes to " + hyphen},
		"a newcomer that takes precedence":    {policy("a", hyphen), fleet.Policies{policy("b", underscore)}, ours(underscore), "goes to " + underscore},
		"the pool that has the class":         {policy("b", underscore), fleet.Policies{policy("a", hyphen)}, ours(underscore), ""},
		"two pools of one policy":             {policy("a", hyphen, underscore), nil, ours(underscore), "goes to " + underscore},
		"a rename that keeps the class":       {policy("a", hyphen), fleet.Policies{policy("a", underscore)}, ours(underscore), ""},
		"the old name's return in mid-rename": {policy("b", hyphen), fleet.Policies{policy("a", underscore)}, ours(hyphen, underscore), ""},
	} {
		t.Run(name, func(t *testing.T) {
			problem := Clash(c.policy, c.others, c.classes)
			if c.want == "" {
				require.Nil(t, problem)
				return
			}
			require.NotNil(t, problem)
			require.Equal(t, v1alpha1.ReasonDeviceClassConflict, problem.Reason)
			require.Contains(t, problem.Message, c.want)
		})
	}
}
