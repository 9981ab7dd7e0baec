package plan

import (
	"maps"
	"slices"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
)

// Quarantine is what the journal holds of a name under which an admin took a device out of service.
type Quarantine struct {
	// Device is the address of what the name last stood for, or of its GPU if that was a slice.
	Device string `json:"device,omitempty"`
	// Unmatched is true if the name has never stood for a device, though all could be seen.
	Unmatched bool `json:"unmatched,omitempty"`
}

// rememberQuarantines journals each quarantine until the spec ends it by name, because a spec that
// merely lacks it may be that of a new DeviceNode. It returns the names and addresses to keep out of
// service: a name that stands for nothing now, as when its slice has gone, gives way to its device.
func (p *planner) rememberQuarantines() (inForce []string) {
	names := slices.DeleteFunc(slices.Collect(maps.Keys(p.State.Quarantines)), func(name string) bool {
		return slices.Contains(p.Spec.Unquarantined, name)
	})
	names = append(names, p.Spec.Quarantined...)
	if len(names) == 0 {
		return nil
	}
	slices.Sort(names)
	functions := p.Inventory.Functions()
	p.out.State.Quarantines = map[string]Quarantine{}
	for _, name := range slices.Compact(names) {
		address, effective := p.State.Quarantines[name].Device, name
		i := slices.IndexFunc(functions, func(f *device.Function) bool { return listed([]string{name}, f) })
		_, faulty := p.State.Faults[device.NormalAddress(name)]
		switch {
		case i >= 0:
			address = device.Ref(functions[i].Address).Device()
		case address != "":
			effective = address
		case faulty: // It has fallen off the bus.
			address = device.NormalAddress(name)
		}
		p.out.State.Quarantines[name] = Quarantine{Device: address}
		inForce = append(inForce, effective)
	}
	return inForce
}

// checkQuarantine reports a name that matches nothing, since the device that was meant stays in service.
func (p *planner) checkQuarantine() {
	quarantines := p.out.State.Quarantines
	for _, name := range slices.Sorted(maps.Keys(quarantines)) {
		if quarantines[name].Device == "" && !p.out.Partial {
			quarantines[name] = Quarantine{Unmatched: true}
			p.findings.add(problem(v1alpha1.ReasonUnsupportedDevice,
				"The annotation %s names %q, which is no address or ID of a device on this node. Correct it, or name it in the annotation %s.",
				v1alpha1.AnnotationQuarantine, name, v1alpha1.AnnotationRelease))
		}
	}
}

// quarantine returns f's quarantine as a fault, or nothing.
func (p *planner) quarantine(f *device.Function) []device.Fault {
	for _, name := range p.Spec.Quarantined {
		if listed([]string{name}, f) {
			return []device.Fault{{Code: device.FaultQuarantined, Detail: name, Recovery: v1alpha1.RecoveryNone}}
		}
	}
	return nil
}
