package device

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"k8s.io/utils/cpuset"
)

// Run is some steps that do the same to like devices, or the two that replace a driver.
type Run []Step

// Fold groups steps into runs, in the order of each run's first step.
func Fold(steps []Step) []Run {
	// The same step on a card's VFs comes together first, and then the cards that get the same.
	perCard := group(steps, func(step Step) string {
		switch f := step.Function; {
		case step.Action == ActionSwitchDriver:
			return step.Device()
		case f == nil || f.Parent == nil:
			return step.Key()
		default:
			return f.Parent.Address + " " + step.foldKey()
		}
	})
	var runs []Run
	for _, cards := range group(perCard, func(run []Step) string {
		if run[0].Function == nil {
			return run[0].Key()
		}
		return Run(run).parts() + " " + run[0].foldKey()
	}) {
		runs = append(runs, slices.Concat(cards...))
	}
	return runs
}

func group[T any](items []T, key func(T) string) [][]T {
	var groups [][]T
	places := map[string]int{}
	for _, item := range items {
		place, known := places[key(item)]
		if !known {
			place, groups = len(groups), append(groups, nil)
			places[key(item)] = place
		}
		groups[place] = append(groups[place], item)
	}
	return groups
}

// foldKey is the same for steps that read the same but for their device.
func (s Step) foldKey() string { return fmt.Sprint(s.Function.Kind, s.Disruptive, s.diff("")) }

// diff is phrase, but for a GPU's division or power limit it also says what that is now.
func (s Step) diff(device string) string {
	if !s.Spec.NeedsGPUDriver() {
		return s.phrase(device)
	}
	if current, _ := s.Function.Current(s.Setting); current != "" && current != s.Value {
		return fmt.Sprintf("set %s %s: %s → %s", s.Spec.Title, device, tally(current), tally(s.Value))
	}
	return s.phrase(device)
}

// Disruptive reports whether any of the steps needs a rollout slot.
func (r Run) Disruptive() bool {
	return slices.ContainsFunc(r, func(step Step) bool { return step.Disruptive })
}

// String says what the steps do, as a phrase that can follow "to".
func (r Run) String() string {
	first, last := r[0], r[len(r)-1]
	replacesDriver := first.Action == ActionSwitchDriver && len(r) > 1
	switch {
	case replacesDriver && first.Version != "" && first.Version == last.Version:
		return fmt.Sprintf("reload the %s driver %s with other settings for policy %s", first.Vendor, first.Version, last.Policy)
	case replacesDriver:
		return fmt.Sprintf("replace the %s driver for policy %s: %s → %s", first.Vendor, last.Policy, cmp.Or(first.Version, "unknown"), last.Version)
	case first.Function == nil:
		return first.String()
	case first.Function.Parent == nil:
		return first.diff(r.cards())
	default:
		return first.diff(r.parts() + " of " + r.cards())
	}
}

// cards names the cards that the steps are on, or counts them if they are many.
func (r Run) cards() string {
	var addresses []string
	for _, step := range r {
		addresses = append(addresses, step.Function.Ref().Device())
	}
	if addresses = slices.Compact(addresses); len(addresses) <= 2 {
		return strings.Join(addresses, " and ")
	}
	noun := map[string]string{"GPU": "GPUs", "NIC": "NICs"}[string(r[0].Function.Kind)]
	return fmt.Sprintf("%d %s", len(addresses), cmp.Or(noun, "devices"))
}

// parts names the VFs that the steps are on, as in "VFs 0-3,6". It is empty for steps on whole cards.
func (r Run) parts() string {
	if r[0].Function.Parent == nil {
		return ""
	}
	var indexes []int
	for _, step := range r {
		indexes = append(indexes, step.Function.Index)
	}
	list := cpuset.New(indexes...) // Linux writes a list of CPUs in the same form.
	if list.Size() == 1 {
		return "VF " + list.String()
	}
	return "VFs " + list.String()
}

// tally shortens a list of a GPU's slices, as to "2 × 1g.10gb + 3g.40gb".
func tally(list string) string {
	var terms []string
	for _, same := range group(strings.Split(list, ","), func(name string) string { return name }) {
		if len(same) == 1 {
			terms = append(terms, same[0])
		} else {
			terms = append(terms, fmt.Sprintf("%d × %s", len(same), same[0]))
		}
	}
	return strings.Join(terms, " + ")
}
