package report

import (
	"cmp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/plan"
	"riser.io/riser/internal/plan/model"
)

// Holders returns the pods that the kubelet has given the inventory's devices to, in a fixed order.
func Holders(inv *device.Inventory, usage plan.Usage) []v1alpha1.UnitHolder {
	units := sets.New[string]()
	for _, f := range inv.Functions() {
		units.Insert(f.Address, f.ID(v1alpha1.ModeContainer))
	}
	var found []v1alpha1.UnitHolder
	for address, holders := range usage.Holders {
		for _, holder := range holders {
			unit, _, _ := strings.Cut(holder.ID, model.ReplicaSeparator)
			if !units.Has(unit) {
				unit = address // Another plugin has its own name for the device.
			}
			if holder.Resource != "" && holder.Pod != "" && units.Has(unit) {
				found = append(found, v1alpha1.UnitHolder{Unit: unit, Namespace: holder.Namespace, Pod: holder.Pod})
			}
		}
	}
	slices.SortFunc(found, func(a, b v1alpha1.UnitHolder) int {
		return cmp.Or(cmp.Compare(a.Unit, b.Unit), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Pod, b.Pod))
	})
	found = slices.Compact(found)
	return found[:min(len(found), v1alpha1.MaxUnitsPerNode)]
}
