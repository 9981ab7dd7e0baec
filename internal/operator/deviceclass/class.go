package deviceclass

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/fleet"
)

func isOurs(class *resourcev1.DeviceClass) bool {
	return class.Labels[v1alpha1.LabelManagedBy] == fleet.ManagedBy
}

// classOf returns the class of one resource name. A class has several names only during a rename that keeps the
// class's name, as from my_gpu to my-gpu. The oldest is first, and serves the plain requests.
func classOf(resources ...string) *resourcev1.DeviceClass {
	test := fmt.Sprintf("== %q", resources[0])
	if len(resources) > 1 {
		test = `in ["` + strings.Join(resources, `", "`) + `"]`
	}
	expression := fmt.Sprintf("device.driver == %[1]q && device.attributes[%[1]q].%s %s", v1alpha1.DRADriver, v1alpha1.AttributeResourceName, test)
	return &resourcev1.DeviceClass{
		ObjectMeta: metav1.ObjectMeta{Name: v1alpha1.DeviceClassName(resources[0]), Labels: map[string]string{v1alpha1.LabelManagedBy: fleet.ManagedBy}},
		Spec: resourcev1.DeviceClassSpec{
			Selectors:            []resourcev1.DeviceSelector{{CEL: &resourcev1.CELDeviceSelector{Expression: expression}}},
			ExtendedResourceName: new(resources[0]),
		},
	}
}

var resourceName = regexp.MustCompile(`[\w.-]+/[\w.-]+`)

// resourcesOf undoes classOf. The names come from the selector, since a server may drop extendedResourceName.
func resourcesOf(class *resourcev1.DeviceClass) []string {
	if len(class.Spec.Selectors) == 0 || class.Spec.Selectors[0].CEL == nil {
		return nil
	}
	names := resourceName.FindAllString(class.Spec.Selectors[0].CEL.Expression, -1)
	return slices.DeleteFunc(names, func(name string) bool { return v1alpha1.DeviceClassName(name) != class.Name })
}

// ServesPlainRequests reports whether a pod that asks for a resource name, as it would of a device
// plugin, can get a unit of a pool with api: DRA. Without the feature gate DRAExtendedResource, the
// API server drops the field that maps one to the other. A stored class of Riser's tells. If classes
// has none, a dry run does, which stores nothing but needs the right to create DeviceClasses.
func ServesPlainRequests(ctx context.Context, c client.Writer, classes []resourcev1.DeviceClass) (bool, error) {
	if ours := slices.DeleteFunc(slices.Clone(classes), func(class resourcev1.DeviceClass) bool { return !isOurs(&class) }); len(ours) > 0 {
		return slices.ContainsFunc(ours, func(class resourcev1.DeviceClass) bool { return class.Spec.ExtendedResourceName != nil }), nil
	}
	probe := classOf("riser.io/probe")
	probe.Name, probe.GenerateName = "", "riser-probe-"
	if err := c.Create(ctx, probe, client.DryRunAll); err != nil {
		return false, fmt.Errorf("asking the API server whether it maps extended resources to DRA: %w", err)
	}
	return probe.Spec.ExtendedResourceName != nil, nil
}

// ClaimsOnly says what a cluster that does not serve plain requests means for some pools with api: DRA.
func ClaimsOnly(resources ...string) string {
	return fmt.Sprintf("Pods can get %s only through a ResourceClaim: a pod that asks for that name in its resources stays Pending, "+
		"because the cluster lacks the feature gate DRAExtendedResource. Use claims, enable the gate, or set api: DevicePlugin.", strings.Join(resources, " or "))
}

// draResources returns the names of a policy's pools that have api: DRA.
func draResources(policy fleet.Policy) (resources []string) {
	for _, pool := range policy.Spec.Pools {
		if pool.API == v1alpha1.APIDRA && !slices.Contains(resources, pool.ResourceName) {
			resources = append(resources, pool.ResourceName)
		}
	}
	return resources
}
