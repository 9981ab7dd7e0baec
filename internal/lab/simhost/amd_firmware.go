package simhost

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
)

// amdFirmware has the names that both a distribution's firmware and that of AMD's packages have.
func amdFirmware() []string { return []string{"gc_9_4_3_mec.bin", "psp_13_0_6_sos.bin"} }

// installAMDFirmware gives a machine that has AMD's GPUs and their driver its distribution's firmware, uncompressed.
func (h *Host) installAMDFirmware() error {
	hasGPU := slices.ContainsFunc(h.hardware.Devices, func(d Device) bool { return d.AMDGPU != nil })
	if !hasGPU || !h.hardware.installed(amdgpuDriver) {
		return nil
	}
	return h.CopyAMDFirmware("/lib/firmware", "of the distribution")
}

// CopyAMDFirmware writes a version of amdgpu's firmware below a directory, as KMM does before it loads
// the module: into any file of the same name, and through links.
func (h *Host) CopyAMDFirmware(dir, version string) error {
	local, err := h.files.MkdirAll(dir + "/amdgpu")
	if err != nil {
		return err
	}
	for _, name := range amdFirmware() {
		err = errors.Join(err, os.WriteFile(filepath.Join(local, name), []byte(name+" "+version), 0o644))
	}
	return err
}

// DeleteAMDFirmware removes every name that CopyAMDFirmware writes, as KMM does after it has unloaded the module.
func (h *Host) DeleteAMDFirmware(dir string) (err error) {
	for _, name := range amdFirmware() {
		err = errors.Join(err, h.files.Remove(dir+"/amdgpu/"+name))
	}
	return err
}
