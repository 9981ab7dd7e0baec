package deviceplugin

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
)

// Misaligned returns a message for each of the entries' pods that has fewer GPUs beside its NICs than its pools allow.
func (s *Server) Misaligned(entries []CheckpointEntry) map[types.UID]string {
	return s.offered().misaligned(entries)
}

func (s unitSet) misaligned(entries []CheckpointEntry) map[types.UID]string {
	if len(entries) == 0 || !s.mixed() {
		return nil
	}
	rails, messages := s.rails(), map[types.UID]string{}
	for _, entry := range entries {
		if _, judged := messages[entry.PodUID]; !judged {
			messages[entry.PodUID] = s.judgePod(rails, entries, entry.PodUID)
		}
	}
	maps.DeleteFunc(messages, func(_ types.UID, message string) bool { return message == "" })
	return messages
}

// judgePod describes the first of a pod's containers that is not aligned, or returns "".
func (s unitSet) judgePod(rails map[string]string, entries []CheckpointEntry, pod types.UID) string {
	containers, complete := s.containers(entries, pod)
	if !complete {
		return ""
	}
	for _, name := range slices.Sorted(maps.Keys(containers)) {
		if message := s.judge(rails, "The container "+name, containers[name]); message != "" {
			return message
		}
	}
	return s.judge(rails, "The pod", unpaired(containers))
}

// judge says how the units that a container or a pod has got fall short, or returns "". It leaves out the GPUs that are
// on no rail, and the pools that have no NIC on one, so nothing is asked that the node's hardware or the pools cannot give.
func (s unitSet) judge(rails map[string]string, subject string, got unitSet) string {
	if !got.mixed() {
		return ""
	}
	pools, railNICs := unitSet{}, 0
	for resource, units := range got {
		pools[resource] = s[resource]
		if kindOf(units) == v1alpha1.KindNIC && reachesRail(rails, s[resource]) {
			railNICs += len(units)
		}
	}
	byRail := func(set unitSet) (gpus, nics map[string]int) {
		return countByRail(rails, onePerCard(set.of(v1alpha1.KindGPU))), countByRail(rails, set.of(v1alpha1.KindNIC))
	}
	gpus, nics := byRail(got)
	actual, possible := pairsIn(gpus, nics), min(total(gpus), railNICs)
	if actual < possible {
		possible = min(possible, pairsIn(byRail(pools)))
	}
	if actual >= possible {
		return ""
	}
	return fmt.Sprintf("%s is not aligned: %d of its GPUs can have a NIC beside them on this node, and %d got one. "+
		"Their traffic takes a slower way, through the processor. Its GPUs are %s, and its NICs are on %s. "+
		"Start the pod again when a whole rail is free, or ask through DRA, which can require a common PCIe root.",
		subject, possible, actual, cardsOf(got.of(v1alpha1.KindGPU), rails), cardsOf(got.of(v1alpha1.KindNIC), rails))
}

// reachesRail reports whether any unit of a pool is on a rail.
func reachesRail(rails map[string]string, pool map[string]device.Unit) bool {
	for _, unit := range pool {
		if rails[unit.Parent] != "" {
			return true
		}
	}
	return false
}

// pairsIn returns how many GPUs can each have a NIC of their rail.
func pairsIn(gpus, nics map[string]int) (pairs int) {
	for name, count := range gpus {
		pairs += min(count, nics[name])
	}
	return pairs
}

// cardsOf names the first few of the units' cards, each with its rail.
func cardsOf(units []device.Unit, rails map[string]string) string {
	const listed = 8
	var names []string
	for _, unit := range onePerCard(units) {
		names = append(names, fmt.Sprintf("%s (rail %s)", unit.Parent, cmp.Or(rails[unit.Parent], "none")))
	}
	if slices.Sort(names); len(names) > listed {
		names = append(names[:listed], fmt.Sprint(len(names)-listed, " more"))
	}
	return strings.Join(names, ", ")
}
