package simhost

import "slices"

// KeepMediated removes every mediated device whose type is not among these, as KubeVirt's virt-handler
// does, and returns how many those were.
func (h *Host) KeepMediated(types ...string) (removed int, err error) {
	err = h.update(func(k *kernel) error {
		for _, f := range k.functions {
			if f.SRIOV != nil { // Its vGPUs are VFs.
				continue
			}
			before := len(f.vgpus)
			f.vgpus = slices.DeleteFunc(f.vgpus, func(v vgpu) bool { return !slices.Contains(types, v.kind.name) })
			removed += before - len(f.vgpus)
		}
		k.announce = k.announce || removed > 0
		return nil
	})
	return removed, err
}
