package deviceplugin

import (
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/rail"
)

// unitSet holds units by their pool's name, and then by ID: all that a node offers, or what a container has.
type unitSet map[string]map[string]device.Unit

func (s unitSet) add(resource string, units ...device.Unit) {
	if s[resource] == nil {
		s[resource] = map[string]device.Unit{}
	}
	for _, unit := range units {
		s[resource][unit.ID] = unit
	}
}

// of returns the units of a kind, in a fixed order.
func (s unitSet) of(kind v1alpha1.DeviceKind) (units []device.Unit) {
	for _, resource := range slices.Sorted(maps.Keys(s)) {
		for _, id := range slices.Sorted(maps.Keys(s[resource])) {
			if unit := s[resource][id]; unit.Hardware.Kind == kind {
				units = append(units, unit)
			}
		}
	}
	return units
}

func (s unitSet) has(kind v1alpha1.DeviceKind) bool {
	for _, pool := range s {
		for _, unit := range pool {
			if unit.Hardware.Kind == kind {
				return true
			}
		}
	}
	return false
}

// mixed reports whether the set has both GPUs and NICs.
func (s unitSet) mixed() bool { return s.has(v1alpha1.KindGPU) && s.has(v1alpha1.KindNIC) }

// rails returns the rail of each GPU and each port that is on one, by its address.
func (s unitSet) rails() map[string]string {
	places := map[v1alpha1.DeviceKind]map[string]rail.Place{v1alpha1.KindGPU: {}, v1alpha1.KindNIC: {}}
	for _, pool := range s {
		for _, unit := range pool {
			if byCard := places[unit.Hardware.Kind]; byCard != nil {
				byCard[unit.Parent] = placeOf(unit)
			}
		}
	}
	return rail.Find(places[v1alpha1.KindGPU], places[v1alpha1.KindNIC])
}

// containers returns what each container of a pod has of the offered units. It is incomplete if one of the pod's units has left its pool.
func (s unitSet) containers(entries []CheckpointEntry, pod types.UID) (containers map[string]unitSet, complete bool) {
	containers, complete = map[string]unitSet{}, true
	for _, entry := range entries {
		if entry.PodUID != pod || s[entry.ResourceName] == nil {
			continue
		}
		if containers[entry.ContainerName] == nil {
			containers[entry.ContainerName] = unitSet{}
		}
		for _, id := range entry.IDs() {
			if unit, offered := s[entry.ResourceName][id]; offered {
				containers[entry.ContainerName].add(entry.ResourceName, unit)
			} else {
				complete = false
			}
		}
	}
	return containers, complete
}

// unpaired returns the units of the containers that have only GPUs or only NICs, which can pair only across containers.
// It leaves out those that an init container has handed on to a container with both.
func unpaired(containers map[string]unitSet) unitSet {
	alone, paired := unitSet{}, unitSet{}
	for _, container := range containers {
		into := alone
		if container.mixed() {
			into = paired
		}
		for resource, pool := range container {
			into.add(resource, slices.Collect(maps.Values(pool))...)
		}
	}
	for resource, pool := range paired {
		for id := range pool {
			delete(alone[resource], id)
		}
	}
	return alone
}

func placeOf(unit device.Unit) rail.Place {
	return rail.Place{NUMANode: unit.NUMANode, Root: unit.PCIeRoot, Bridges: unit.Bridges}
}

// onePerCard keeps the first unit of each GPU or port.
func onePerCard(units []device.Unit) (kept []device.Unit) {
	seen := sets.New[string]()
	for _, unit := range units {
		if !seen.Has(unit.Parent) {
			seen.Insert(unit.Parent)
			kept = append(kept, unit)
		}
	}
	return kept
}

// countByRail counts the units on each rail, and leaves out those that are on none.
func countByRail(rails map[string]string, units []device.Unit) map[string]int {
	counts := map[string]int{}
	for _, unit := range units {
		if name := rails[unit.Parent]; name != "" {
			counts[name]++
		}
	}
	return counts
}

func total(counts map[string]int) (sum int) {
	for _, count := range counts {
		sum += count
	}
	return sum
}

func lookUp(units map[string]device.Unit, ids []string) []device.Unit {
	found := make([]device.Unit, len(ids))
	for i, id := range ids {
		found[i] = units[id]
	}
	return found
}
