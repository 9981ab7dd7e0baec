package health

import (
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/plan/model"
)

// quarantines keeps each quarantine until the spec ends it by name, because a spec that merely lacks it
// may be that of a new DeviceNode. inForce has the names and addresses to keep out of service: a
// name that stands for nothing now, as when its slice has gone, gives way to its device.
func quarantines(in model.Input) (records map[string]model.Quarantine, inForce []string) {
	records = map[string]model.Quarantine{}
	for _, name := range sets.List(sets.KeySet(in.State.Quarantines).Delete(in.Spec.Unquarantined...).Insert(in.Spec.Quarantined...)) {
		address, effective, functions := in.State.Quarantines[name].Device, name, in.Inventory.Functions()
		i := slices.IndexFunc(functions, func(f *device.Function) bool { return f.IsNamed(name) })
		_, faulty := in.State.Faults[device.NormalAddress(name)]
		switch {
		case i >= 0:
			address = device.Ref(functions[i].Address).Device()
		case address != "":
			effective = address
		case faulty: // The device has fallen off the bus.
			address = device.NormalAddress(name)
		}
		records[name], inForce = model.Quarantine{Device: address}, append(inForce, effective)
	}
	return records, inForce
}

// Unmatched marks and reports each name that matches nothing, since the device that was meant stays in
// service. Only a plan that is not partial can tell.
func Unmatched(quarantines map[string]model.Quarantine) (marked map[string]model.Quarantine, found model.Findings) {
	marked = maps.Clone(quarantines)
	for _, name := range slices.Sorted(maps.Keys(quarantines)) {
		if quarantines[name].Device == "" {
			marked[name] = model.Quarantine{Unmatched: true}
			found.Add(model.Problem(v1alpha1.ReasonUnsupportedDevice,
				"The annotation %s names %q, which is not the address or ID of any device on this node. Correct it, or name it in the annotation %s.",
				v1alpha1.AnnotationQuarantine, name, v1alpha1.AnnotationRelease))
		}
	}
	return marked, found
}
