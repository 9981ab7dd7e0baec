package model

import (
	"k8s.io/apimachinery/pkg/util/sets"

	"riser.io/riser/internal/device"
)

// KeysOf returns the keys of steps.
func KeysOf(steps []device.Step) sets.Set[string] {
	keys := sets.New[string]()
	for _, step := range steps {
		keys.Insert(step.Key())
	}
	return keys
}

// Without leaves out the steps that stop, and each later one that builds on a step that was left out.
func Without(steps []device.Step, stop func(device.Step) bool) (kept []device.Step) {
	var blocked device.BlockedSteps
	for _, step := range steps {
		if blocked.Blocks(step) || stop(step) {
			blocked.Add(step)
		} else {
			kept = append(kept, step)
		}
	}
	return kept
}

// Unsettled returns the functions that are not what they should be until some steps are done.
func Unsettled(steps []device.Step) sets.Set[device.Ref] {
	refs := sets.New[device.Ref]()
	for _, step := range steps {
		for _, f := range step.Affects {
			goesWithDriver := step.Setting == device.SettingDriver && (f.Parent == step.Function || shareGroup(f, step.Function))
			if f.Whole() == step.Function || f == step.Function || goesWithDriver {
				refs.Insert(f.Ref())
			}
		}
	}
	return refs
}

func shareGroup(a, b *device.Function) bool {
	return a.IOMMUGroup != nil && b.IOMMUGroup != nil && *a.IOMMUGroup == *b.IOMMUGroup
}
