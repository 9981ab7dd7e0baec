package cdi

import (
	"encoding/json"
	"slices"
	"strings"

	specs "tags.cncf.io/container-device-interface/specs-go"

	"riser.io/riser/internal/device"
	"riser.io/riser/internal/host"
	"riser.io/riser/internal/plan"
)

// kind is Riser's own, because a resource name need not be a valid kind, and a vendor's tools
// may already use it as one.
const kind = "riser.io/device"

// Name returns the qualified CDI name of a pool's unit. The kubelet stores it with the pod and
// uses it again after a reboot, so its form must never change.
func Name(resource, id string) string { return kind + "=" + deviceName(resource, id) }

func deviceName(resource, id string) string {
	return flat(resource) + "_" + strings.ReplaceAll(id, ":", "-")
}

// flat is a resource name without its slash. A domain has no underscore, so no two names meet.
func flat(resource string) string { return strings.Replace(resource, "/", "_", 1) }

// render returns a pool's spec. corrections holds, by unit, a variable to set in place of the kubelet's.
func render(pool plan.Pool, corrections map[string]string) *specs.Spec {
	spec := &specs.Spec{Kind: kind}
	seen, shared := map[string]bool{}, map[*specs.ContainerEdits]bool{nil: true}
	for _, unit := range device.WithMadeSlices(slices.Concat(pool.Units, pool.Retired)) {
		if seen[unit.Device] { // The replicas of a shared unit are one device.
			continue
		}
		seen[unit.Device] = true
		if common := unit.Access.Common; !shared[common] {
			shared[common] = true
			add(&spec.ContainerEdits, common)
		}
		edits := unitEdits(pool.ResourceName, unit)
		if variable, ok := corrections[unit.ID]; ok {
			edits.Env = append(edits.Env, variable)
		}
		spec.Devices = append(spec.Devices, specs.Device{Name: deviceName(pool.ResourceName, unit.Device), ContainerEdits: edits})
	}
	return spec
}

func writeSpec(root host.Files, path string, spec *specs.Spec) (err error) {
	// A runtime refuses a version that is newer than it knows.
	if spec.Version, err = specs.MinimumRequiredVersion(spec); err != nil {
		return err
	}
	data, _ := json.MarshalIndent(spec, "", "  ") // Plain data always encodes.
	return root.WriteFile(path, data, 0o644)
}

func unitEdits(resource string, unit device.Unit) specs.ContainerEdits {
	// One device without edits voids the whole file, and a plain VF has no nodes.
	edits := specs.ContainerEdits{Env: []string{
		"RISER_DEVICE_" + strings.ToUpper(strings.NewReplacer(":", "_", ".", "_", "-", "_").Replace(unit.Device)) + "=" + resource,
	}}
	permissions := "rw"
	if unit.Access.Passthrough {
		permissions = "rwm"
	}
	for _, node := range unit.Access.Nodes {
		edits.DeviceNodes = append(edits.DeviceNodes, &specs.DeviceNode{Path: node, Permissions: permissions})
	}
	if unit.Access.Edits != nil {
		add(&edits, unit.Access.Edits)
	}
	return edits
}

func add(edits, more *specs.ContainerEdits) {
	edits.Env = append(edits.Env, more.Env...)
	edits.DeviceNodes = append(edits.DeviceNodes, more.DeviceNodes...)
	edits.Hooks = append(edits.Hooks, more.Hooks...)
	edits.Mounts = append(edits.Mounts, more.Mounts...)
	edits.AdditionalGIDs = append(edits.AdditionalGIDs, more.AdditionalGIDs...)
}
