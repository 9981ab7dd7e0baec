package deviceplugin

import (
	"cmp"
	"maps"
	"slices"
	"strconv"

	"k8s.io/apimachinery/pkg/util/sets"

	"riser.io/riser/internal/device"
)

// localities are the ways in which two units can be close, the closest first.
var localities = []func(device.Unit) string{
	func(unit device.Unit) string { return unit.Parent },
	func(unit device.Unit) string { return unit.Fabric + " " + unit.PCIeRoot },
	func(unit device.Unit) string { return unit.Fabric + " " + strconv.Itoa(int(numaNode(unit))) },
	func(unit device.Unit) string { return cmp.Or(unit.Fabric, unit.Parent) },
	func(unit device.Unit) string { return strconv.Itoa(int(numaNode(unit))) },
}

// chooser picks up to size of a pool's units, the required ones among them.
type chooser func(units map[string]device.Unit, available, required []string, size int) []string

// prefer picks size units that lie close together, the required ones among them.
func prefer(units map[string]device.Unit, available, required []string, size int) []string {
	return soundFirst(closest, units, available, required, size)
}

// soundFirst has choose take degraded units only for what the others cannot fill.
func soundFirst(choose chooser, units map[string]device.Unit, available, required []string, size int) []string {
	sound := slices.DeleteFunc(slices.Clone(available), func(id string) bool { return degraded(units[id]) })
	chosen := choose(units, sound, required, size)
	if len(chosen) < size {
		return choose(units, available, chosen, size)
	}
	return chosen
}

// candidates returns, sorted, the available units that are healthy and not yet chosen.
func candidates(units map[string]device.Unit, available, chosen []string) []string {
	taken := sets.New(chosen...)
	return slices.DeleteFunc(slices.Sorted(slices.Values(available)), func(id string) bool {
		unit, offered := units[id]
		return !offered || unit.Unhealthy != "" || taken.Has(id)
	})
}

// closest picks up to size units, the required ones among them, that lie as close together as they can.
// Of the places that have room it takes the fullest, to keep the emptier ones for larger requests.
func closest(units map[string]device.Unit, available, required []string, size int) []string {
	chosen, free := slices.Clone(required), candidates(units, available, required)
	if len(free) > 0 && units[free[0]].Device != free[0] {
		return spread(units, free, chosen, size)
	}
	for _, locality := range localities {
		place := func(id string) string { return locality(units[id]) }
		if within := tightest(groupBy(free, place), groupBy(required, place), size-len(chosen)); within != nil {
			free = within
			break
		}
	}

	// What must span cards takes those that are begun, then the emptiest, and so the fewest.
	card := func(id string) string { return units[id].Parent }
	cards, begun := groupBy(free, card), groupBy(required, card)
	slices.SortStableFunc(free, func(a, b string) int {
		return cmp.Or(
			cmp.Compare(len(begun[card(b)]), len(begun[card(a)])),
			cmp.Compare(len(cards[card(b)]), len(cards[card(a)])),
			cmp.Compare(card(a), card(b)),
		)
	})
	return append(chosen, free[:max(0, min(len(free), size-len(chosen)))]...)
}

// spread picks replicas of shared units: each from a unit that the container has least of, and
// among those from the unit that the fewest pods share.
func spread(units map[string]device.Unit, free, chosen []string, size int) []string {
	unit := func(id string) string { return units[id].Device }
	left, taken := groupBy(free, unit), groupBy(chosen, unit)
	open := slices.Sorted(maps.Keys(left))
	for len(chosen) < size && len(open) > 0 {
		best := slices.MinFunc(open, func(a, b string) int {
			return cmp.Or(cmp.Compare(len(taken[a]), len(taken[b])), cmp.Compare(len(left[b]), len(left[a])))
		})
		id := left[best][0]
		chosen, taken[best], left[best] = append(chosen, id), append(taken[best], id), left[best][1:]
		if len(left[best]) == 0 {
			open = slices.DeleteFunc(open, func(other string) bool { return other == best })
		}
	}
	return chosen
}

// tightest returns the smallest group of free units that has enough and lies with all the required ones.
func tightest(free, required map[string][]string, need int) []string {
	var best []string
	for place, ids := range free {
		if requiredElsewhere := len(required) == 1 && required[place] == nil; requiredElsewhere || len(required) > 1 || len(ids) < need {
			continue
		}
		if best == nil || cmp.Or(cmp.Compare(len(ids), len(best)), cmp.Compare(ids[0], best[0])) < 0 {
			best = ids
		}
	}
	return best
}

func groupBy(ids []string, place func(id string) string) map[string][]string {
	groups := map[string][]string{}
	for _, id := range ids {
		groups[place(id)] = append(groups[place(id)], id)
	}
	return groups
}
