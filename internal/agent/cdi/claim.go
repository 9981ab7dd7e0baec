package cdi

import (
	"maps"
	"slices"

	specs "tags.cncf.io/container-device-interface/specs-go"

	"riser.io/riser/internal/device"
	"riser.io/riser/internal/host"
)

// claimKind is that of the devices which give a container a claim's variables. A device plugin
// sets those in its answer, but DRA has only CDI.
const claimKind = "riser.io/claim"

// ClaimName returns the qualified CDI name that sets the variables for a claim's units of one pool.
func ClaimName(uid, resource string) string { return claimKind + "=" + deviceName(resource, uid) }

// WriteClaim writes the spec for a claim's units, which are by resource name. Without any that has
// variables, it removes the spec.
func WriteClaim(root host.Files, uid string, units map[string][]device.Unit) error {
	spec := &specs.Spec{Kind: claimKind}
	for _, resource := range slices.Sorted(maps.Keys(units)) {
		var edits specs.ContainerEdits
		for name, value := range device.Environment(resource, units[resource]) {
			edits.Env = append(edits.Env, name+"="+value)
		}
		if slices.Sort(edits.Env); len(edits.Env) > 0 {
			spec.Devices = append(spec.Devices, specs.Device{Name: deviceName(resource, uid), ContainerEdits: edits})
		}
	}
	path := Dir + "/riser-claim_" + uid + ".json"
	if len(spec.Devices) == 0 {
		return root.Remove(path)
	}
	return writeSpec(root, path, spec)
}
