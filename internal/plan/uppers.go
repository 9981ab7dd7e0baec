package plan

import "slices"

// ExcuseAllocated takes back, in the inventory, the host's use of each function that the kubelet has
// allocated, if that use is only a pod's upper device. Some CNI plugins leave a pod's own VF in the
// host's namespace, and give the pod a macvlan or the like on top of it.
func (in Input) ExcuseAllocated() {
	for _, f := range in.Inventory.Functions() {
		_, offered := in.State.Offers[f.Address]
		mayBeAllocated := offered && in.Usage.Unknown != ""
		allocated := slices.ContainsFunc(in.Usage.Holders[f.Address], func(h Holder) bool { return h.Resource != "" })
		if f.UsedByPod && (allocated || mayBeAllocated) {
			f.InUse, f.UsedByPod = "", false
		}
	}
}
