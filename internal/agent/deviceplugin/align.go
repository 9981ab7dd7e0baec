package deviceplugin

import (
	"cmp"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/rail"
)

// surroundings are what bears on a choice of GPUs or NICs from outside their pool. The zero value suits a node with only one of the kinds.
//
// The kubelet asks for a container's resources in any order, and does not say what else the container wants.
// So the kind that comes second follows the first, and the first goes where the second could follow.
type surroundings struct {
	// rails has the rail of each GPU and port that is on one.
	rails map[string]string
	// partners are the container's units of the other kind, and siblings those of the same kind from other pools.
	partners, siblings []device.Unit
	// free are the healthy units of the other kind that nobody has.
	free unitSet
}

// prefer picks size units of one pool, the required ones among them.
func (s surroundings) prefer(units map[string]device.Unit, available, required []string, size int) []string {
	switch kindOf(units) {
	case v1alpha1.KindGPU:
		return soundFirst(s.chooseGPUs, units, available, required, size)
	case v1alpha1.KindNIC:
		return soundFirst(s.chooseNICs, units, available, required, size)
	default:
		return prefer(units, available, required, size)
	}
}

// kindOf returns the kind of a pool's units.
func kindOf(units map[string]device.Unit) v1alpha1.DeviceKind {
	for _, unit := range units {
		return unit.Hardware.Kind
	}
	return ""
}

// chooseGPUs takes a GPU beside each of the container's NICs, and the rest as close together as they can be.
func (s surroundings) chooseGPUs(units map[string]device.Unit, available, required []string, size int) []string {
	if len(s.partners) == 0 && len(s.rails) == 0 {
		return closest(units, available, required, size)
	}
	chosen, deviceOf := slices.Clone(required), func(id string) string { return units[id].Device }
	// A pool can have thousands of replicas, so the search is among its devices.
	unshared := groupBy(candidates(units, available, chosen), deviceOf)
	for len(chosen) < size {
		for _, id := range chosen {
			delete(unshared, deviceOf(id)) // A second replica of one GPU would add nothing to the container.
		}
		waiting := unmatched(s.partners, slices.Concat(s.siblings, lookUp(units, chosen)))
		nearest, closeness := nearestTo(waiting, units, unshared)
		if closeness < rail.SameRoot {
			return s.fillUp(units, available, chosen, nearest, size)
		}
		if spans(units, nearest, func(unit device.Unit) string { return unit.Device }) > 1 {
			together := sets.New(closest(units, available, chosen, size)...)
			if both := sets.New(nearest...).Intersection(together); both.Len() > 0 {
				nearest = both.UnsortedList()
			}
		}
		chosen = closest(units, nearest, chosen, len(chosen)+1)
	}
	return chosen
}

// fillUp adds the GPUs that no NIC of the container lies beside. It prefers those that are near one, and then those whose
// rail has a NIC left. The container may want no NIC at all, so neither is worth crossing to another fabric for.
func (s surroundings) fillUp(units map[string]device.Unit, available, chosen, near []string, size int) []string {
	plain, free := closest(units, available, chosen, size), candidates(units, available, chosen)
	card := func(unit device.Unit) string { return unit.Parent }
	fabric := func(unit device.Unit) string { return unit.Fabric }
	// among returns a choice from some GPUs, or nil if that is worse than the plain one.
	among := func(some []string) []string {
		choice := closest(units, some, chosen, size)
		if len(choice) < size || spans(units, choice, card) != spans(units, plain, card) || spans(units, choice, fabric) > spans(units, plain, fabric) {
			return nil
		}
		return choice
	}
	if choice := among(near); choice != nil {
		return choice
	}
	added := plain[len(chosen):]
	onRails, elsewhere := s.supplied(units, added)
	if len(s.rails) == 0 || len(onRails) == len(added) {
		return plain
	}
	shortOfNICs := len(onRails)+len(elsewhere) < len(added)
	onRails, elsewhere = s.supplied(units, free)
	if choice := among(onRails); choice != nil && (shortOfNICs || spans(units, choice, numaNode) <= spans(units, plain, numaNode)) {
		return choice
	}
	if choice := among(slices.Concat(onRails, elsewhere)); choice != nil && shortOfNICs {
		return choice
	}
	return plain
}

// supplied returns those of some GPUs whose rail has a sound NIC left for them, and those that are on no rail.
func (s surroundings) supplied(units map[string]device.Unit, ids []string) (onRails, elsewhere []string) {
	left := countByRail(s.rails, slices.DeleteFunc(s.free.of(v1alpha1.KindNIC), degraded))
	served := sets.New[string]()
	for _, id := range ids {
		switch card := units[id].Parent; {
		case s.rails[card] == "":
			elsewhere = append(elsewhere, id)
		case served.Has(card):
			onRails = append(onRails, id)
		case left[s.rails[card]] > 0:
			left[s.rails[card]]--
			served.Insert(card)
			onRails = append(onRails, id)
		}
	}
	return onRails, elsewhere
}

// chooseNICs takes a NIC beside each of the container's GPUs, and spreads the rest over the ports.
func (s surroundings) chooseNICs(units map[string]device.Unit, available, required []string, size int) []string {
	chosen := slices.Clone(required)
	port := func(id string) string { return units[id].Parent }
	ports := groupBy(candidates(units, available, chosen), port)
	gpus, likely := s.likelyGPUs(sets.New(slices.Concat(available, required)...), units, size)
	room := countByRail(s.rails, onePerCard(slices.Concat(s.partners, gpus)))
	// Without enough GPUs for all of its NICs, the container is more likely to have none.
	mayPair := total(room) >= size
	followed := countByRail(s.rails, s.siblings)

	for len(chosen) < size && len(ports) > 0 {
		mine := lookUp(units, chosen)
		waiting, used, all := unmatched(s.partners, mine), countByRail(s.rails, mine), slices.Concat(mine, s.siblings)
		rank := func(address string) []int {
			unit, name := units[ports[address][0]], s.rails[address]
			hasRoom := room[name] > used[name]
			return []int{
				-int(closenessTo(waiting, unit)),
				lastIf(mayPair && name != "" && !hasRoom),
				count(all, func(other device.Unit) bool { return other.Parent == address }),
				lastIf(!hasRoom),
				lastIf(followed[name] == 0),
				count(all, func(other device.Unit) bool { return numaNode(other) != numaNode(unit) }),
				-len(ports[address]),
				lastIf(likely[name] <= used[name]),
			}
		}
		best := slices.MinFunc(slices.Collect(maps.Keys(ports)), func(a, b string) int {
			return cmp.Or(slices.Compare(rank(a), rank(b)), cmp.Compare(a, b))
		})
		chosen = append(chosen, ports[best][0])
		if ports[best] = ports[best][1:]; len(ports[best]) == 0 {
			delete(ports, best)
		}
	}
	return chosen
}

// likelyGPUs guesses at the GPUs that may be asked for after these NICs. It returns the free ones of the pool that has
// most beside the NICs, and how many of those the container would get on each rail if it asked for size of them.
func (s surroundings) likelyGPUs(nics sets.Set[string], units map[string]device.Unit, size int) (gpus []device.Unit, byRail map[string]int) {
	reachable := countByRail(s.rails, lookUp(units, nics.UnsortedList()))
	var pool map[string]device.Unit
	for _, resource := range slices.Sorted(maps.Keys(s.free)) {
		beside := slices.DeleteFunc(unitSet{resource: s.free[resource]}.of(v1alpha1.KindGPU), func(gpu device.Unit) bool {
			return reachable[s.rails[gpu.Parent]] == 0
		})
		if len(onePerCard(beside)) > len(onePerCard(gpus)) {
			gpus, pool = beside, s.free[resource]
		}
	}
	ids := make([]string, len(gpus))
	for i, gpu := range gpus {
		ids[i] = gpu.ID
	}
	picked := prefer(pool, ids, nil, size)
	// A degraded GPU is handed out only if it must be, and its rail's NICs should wait as long.
	gpus = slices.DeleteFunc(gpus, func(gpu device.Unit) bool { return degraded(gpu) && !slices.Contains(picked, gpu.ID) })
	return gpus, countByRail(s.rails, lookUp(pool, picked))
}

// unmatched pairs units with others, the closest first, and returns those that are left without one.
func unmatched(units, others []device.Unit) []device.Unit {
	units, others = slices.Clone(units), slices.Clone(others)
	for {
		best, unit, other := rail.Apart, 0, 0
		for i := range units {
			for j := range others {
				if closeness := rail.Between(placeOf(units[i]), placeOf(others[j])); closeness > best {
					best, unit, other = closeness, i, j
				}
			}
		}
		if best == rail.Apart {
			return units
		}
		units, others = slices.Delete(units, unit, unit+1), slices.Delete(others, other, other+1)
	}
}

// nearestTo returns, in no order, the units of the devices that are closest to any of the targets, or none if all are apart from them.
func nearestTo(targets []device.Unit, units map[string]device.Unit, byDevice map[string][]string) (nearest []string, best rail.Closeness) {
	for _, ids := range byDevice {
		switch closeness := closenessTo(targets, units[ids[0]]); {
		case closeness > best:
			nearest, best = slices.Clone(ids), closeness
		case closeness == best && best > rail.Apart:
			nearest = append(nearest, ids...)
		}
	}
	return nearest, best
}

// closenessTo returns how close a unit is to the nearest of the targets.
func closenessTo(targets []device.Unit, unit device.Unit) (best rail.Closeness) {
	for _, target := range targets {
		best = max(best, rail.Between(placeOf(target), placeOf(unit)))
	}
	return best
}

// spans returns in how many places some units lie.
func spans[Place comparable](units map[string]device.Unit, ids []string, place func(device.Unit) Place) int {
	places := sets.New[Place]()
	for _, id := range ids {
		places.Insert(place(units[id]))
	}
	return places.Len()
}

func count(units []device.Unit, match func(device.Unit) bool) (n int) {
	for _, unit := range units {
		if match(unit) {
			n++
		}
	}
	return n
}

// lastIf is a rank that sorts after the others if a condition holds.
func lastIf(condition bool) int {
	if condition {
		return 1
	}
	return 0
}

func degraded(unit device.Unit) bool { return unit.Degraded != "" }
