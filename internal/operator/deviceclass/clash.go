package deviceclass

import (
	"slices"

	resourcev1 "k8s.io/api/resource/v1"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/fleet"
)

// Clash says why one of a policy's pools cannot have its DeviceClass, or returns nil. Between two of
// Riser's own pools, the one that already has the class keeps it, and otherwise the first in precedence
// gets it. policy stands in for the one of its name among policies, which need not have it.
func Clash(policy fleet.Policy, policies fleet.Policies, classes []resourcev1.DeviceClass) *v1alpha1.Problem {
	resources := draResources(policy)
	if len(resources) == 0 {
		return nil
	}
	all := slices.DeleteFunc(slices.Clone(policies), func(p fleet.Policy) bool { return p.Name == policy.Name })
	all = append(all, policy)
	all.Sort()
	owners := ownersOf(all, classes)
	for _, resource := range resources {
		name := v1alpha1.DeviceClassName(resource)
		switch owner, decided := owners[name]; {
		case !decided, owner == resource:
		case owner == "":
			return fleet.Problemf(v1alpha1.ReasonDeviceClassConflict,
				"The DeviceClass %s belongs to another driver, so Riser cannot create one for %s. Delete it, or rename the pool.", name, resource)
		default:
			return fleet.Problemf(v1alpha1.ReasonDeviceClassConflict,
				"%s cannot have the DeviceClass %s, which goes to %s. Rename one of these pools.", resource, name, owner)
		}
	}
	return nil
}

// ownersOf returns the resource name that gets each class which a pool asks for, or "" where the class is another driver's.
func ownersOf(policies fleet.Policies, classes []resourcev1.DeviceClass) map[string]string {
	candidates, owners := map[string][]string{}, map[string]string{}
	for _, pool := range policies.Pools() {
		if pool.API == v1alpha1.APIDRA {
			name := v1alpha1.DeviceClassName(pool.ResourceName)
			candidates[name] = append(candidates[name], pool.ResourceName)
			owners[name] = candidates[name][0]
		}
	}
	for i := range classes {
		class := &classes[i]
		if candidates[class.Name] == nil {
			continue
		}
		selected := resourcesOf(class)
		incumbent := slices.IndexFunc(selected, func(resource string) bool { return slices.Contains(candidates[class.Name], resource) })
		switch {
		case !isOurs(class):
			owners[class.Name] = ""
		case incumbent >= 0:
			owners[class.Name] = selected[incumbent]
		}
	}
	return owners
}
