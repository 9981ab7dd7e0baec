package vfio_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device/vfio"
	"riser.io/riser/internal/host"
)

func TestDiagnoseIOMMU(t *testing.T) {
	const grub, intel = "/etc/default/grub", "intel_iommu=on"
	for _, test := range []struct {
		name              string
		files             map[string]string
		missing, stagedIn string
	}{
		{"no argument", map[string]string{"/proc/cmdline": "ro quiet"}, intel, ""},
		{"an AMD processor", map[string]string{"/proc/cpuinfo": "vendor_id\t: AuthenticAMD"}, "", ""},
		{"an Arm processor", map[string]string{"/proc/cpuinfo": "CPU implementer\t: 0x41"}, "", ""},
		{"on, among other options", map[string]string{"/proc/cmdline": "intel_iommu=on,sm_on"}, "", ""},
		{"only other options", map[string]string{"/proc/cmdline": "intel_iommu=sm_on"}, intel, ""},
		{"on, then off", map[string]string{"/proc/cmdline": "intel_iommu=on intel_iommu=off"}, intel, ""},
		{"staged", map[string]string{grub: `GRUB_CMDLINE_LINUX="intel_iommu=on,sm_on"`}, intel, grub},
		{"commented out", map[string]string{grub: `#GRUB_CMDLINE_LINUX="intel_iommu=on"`}, intel, ""},
		{"in GRUB's environment", map[string]string{"/boot/grub2/grubenv": "kernelopts=intel_iommu=on ro"}, intel, "/boot/grub2/grubenv"},
		{"in a loader entry", map[string]string{"/boot/loader/entries/a.conf": "options ro intel_iommu=on"}, intel, "/boot/loader/entries/a.conf"},
	} {
		t.Run(test.name, func(t *testing.T) {
			dir := t.TempDir()
			test.files["/sys/.keep"] = "-"
			for path, text := range test.files {
				require.NoError(t, host.NewRoot(dir).WriteFile(path, []byte(text), 0o644))
			}
			capture, err := host.OpenCapture(dir)
			require.NoError(t, err)
			require.Equal(t, v1alpha1.IOMMUStatus{MissingArgument: test.missing, StagedIn: test.stagedIn}, vfio.DiagnoseIOMMU(capture))
		})
	}
}
