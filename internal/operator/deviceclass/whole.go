package deviceclass

import (
	"fmt"
	"slices"

	resourcev1 "k8s.io/api/resource/v1"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/fleet"
)

// classesOf returns the classes of one resource name, in the order in which they are to be written. With slices on demand,
// the pool's own class has every placement too, so plain requests go to a second class that has none of those.
func classesOf(resources []string, onDemand bool) []*resourcev1.DeviceClass {
	all := classOf(resources...)
	if !onDemand {
		return []*resourcev1.DeviceClass{all}
	}
	whole := all.DeepCopy()
	whole.Name, all.Spec.ExtendedResourceName = v1alpha1.WholeClassPrefix+all.Name, nil
	whole.Spec.Selectors[0].CEL.Expression += fmt.Sprintf(" && !has(device.attributes[%q].%s)", v1alpha1.DRADriver, v1alpha1.AttributePlacement)
	return []*resourcev1.DeviceClass{whole, all}
}

// needsWholeClass reports whether a class may select slices that are made on demand. Once it may, that holds
// for as long as the class exists, since a node can publish such slices long after the policy has stopped asking for them.
func needsWholeClass(name string, policies fleet.Policies, classes []resourcev1.DeviceClass) bool {
	for _, pool := range policies.Pools() {
		if v1alpha1.SlicesOnDemand(*pool) && v1alpha1.DeviceClassName(pool.ResourceName) == name {
			return true
		}
	}
	return slices.ContainsFunc(classes, func(class resourcev1.DeviceClass) bool { return class.Name == v1alpha1.WholeClassPrefix+name })
}
