package nvidia

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/google/uuid"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/pci"
	"riser.io/riser/internal/host"
)

// setVGPUs replaces a GPU's vGPUs by those of a value of SettingVGPU, and reads them back.
func setVGPUs(m host.Machine, address, value string) error {
	c := readVGPUs(m, address)
	if c.setting() == value {
		return nil
	}
	for _, v := range c.vgpus {
		file, text := pci.Path(v.id, currentType), "0"
		if c.mediated {
			file, text = mediatedDir+v.id+"/remove", "1"
		}
		if err := m.WriteAttribute(file, text); err != nil {
			return fmt.Errorf("removing the vGPU %s: %w. Stop the VM that has it", v.id, host.Cause(err))
		}
	}
	if err := m.Files().Remove(typesPrefix + address); err != nil {
		return err
	}
	if c = readVGPUs(m, address); len(c.vgpus) > 0 {
		return fmt.Errorf("the driver accepted their removal, but reports the vGPUs %s. %s", c.setting(), pci.SeeKernelLog)
	}
	if value != noVGPUs && !c.mediated {
		if err := c.rememberTypes(m); err != nil {
			return err
		}
	}
	for name, count := range vgpuCounts(value) {
		if err := addVGPUs(m, address, name, count); err != nil {
			return err
		}
	}
	return nil
}

func (c *vgpuCard) rememberTypes(m host.Machine) error {
	var text []byte
	for _, id := range slices.Sorted(maps.Keys(c.types)) {
		text = fmt.Appendln(text, id, ":", c.types[id])
	}
	return m.Files().WriteFile(typesPrefix+c.address, text, 0o644)
}

// addVGPUs makes count vGPUs of a type, or with 0 as many as fit.
func addVGPUs(m host.Machine, address, name string, count int) error {
	c, typeID := readVGPUs(m, address), ""
	for id, known := range c.types {
		if id == name || (&v1alpha1.VGPU{Type: name}).Names(known) {
			typeID = id
		}
	}
	if typeID == "" {
		return fmt.Errorf("the GPU has no vGPU type %s. Choose one of %s", name, strings.Join(slices.Sorted(maps.Values(c.types)), ", "))
	}
	for made := 0; made < count || count == 0; made++ {
		room, before := c.room[typeID], len(c.vgpus)
		if len(room) == 0 && count == 0 && made > 0 {
			break
		} else if len(room) == 0 {
			return fmt.Errorf("the GPU has room for only %d vGPUs of the type %s. Lower the count", made, name)
		}
		file, text := pci.Path(room[0], currentType), typeID
		if c.mediated {
			// The kubelet knows a vGPU by this UUID, so it is the same after every boot.
			file = pci.Path(room[0], mediatedTypes+"/"+typeID+"/create")
			text = uuid.NewSHA1(uuid.NameSpaceOID, fmt.Appendln(nil, address, c.types[typeID], made)).String()
		}
		if err := m.WriteAttribute(file, text); err != nil {
			return fmt.Errorf("the driver refused a vGPU of the type %s: %w. %s", name, host.Cause(err), pci.SeeKernelLog)
		}
		if c = readVGPUs(m, address); len(c.vgpus) == before {
			return fmt.Errorf("the driver accepted a vGPU of the type %s, but does not show it. %s", name, pci.SeeKernelLog)
		}
	}
	return nil
}

// forgetVGPUTypes removes what rememberTypes has written.
func forgetVGPUTypes(m host.Machine, gpus []*device.Function) error {
	var errs []error
	for _, f := range gpus {
		errs = append(errs, m.Files().Remove(typesPrefix+f.Address))
	}
	return errors.Join(errs...)
}
