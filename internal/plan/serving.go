package plan

import (
	"slices"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/plan/match"
)

// Serving returns the vendors whose drivers the agent must open. A pool that another plugin serves does not
// count: an open driver would keep that plugin from dividing a GPU, or from unloading the driver.
func Serving(vendors device.Vendors, spec *v1alpha1.DeviceNodeSpec, state State, usage Usage) map[v1alpha1.Vendor]bool {
	serving := map[v1alpha1.Vendor]bool{}
	for _, vendor := range vendors {
		name, id := vendor.Name(), vendor.Traits().PCIID
		serving[name] = spec.DriverPolicy(name) != nil || state.Drivers[name] != ""
		for _, policy := range spec.Policies {
			serving[name] = serving[name] || slices.ContainsFunc(policy.Pools, func(pool v1alpha1.Pool) bool {
				needsDriver := !pool.Mode.Passthrough() || device.RequestOf(pool, 0).ForVMs()
				foreign := usage.ForeignResources[pool.ResourceName] || usage.ForeignGPUs[id] != ""
				return pool.Match.Kind == v1alpha1.KindGPU && needsDriver && match.CouldMatch(pool.Match, id) && !foreign
			})
		}
		for _, offer := range state.Offers {
			serving[name] = serving[name] || offer.Vendor == name
		}
		for _, original := range state.Originals {
			for setting, saved := range original.Settings {
				if needsDriver := vendors.Spec(setting).NeedsGPUDriver() || saved.Value == device.DriverDefault; needsDriver && original.Vendor == id {
					serving[name] = true
				}
			}
		}
	}
	return serving
}
