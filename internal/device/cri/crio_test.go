package cri_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"riser.io/riser/internal/device/cri"
	"riser.io/riser/internal/device/nvidia"
)

func TestCRIOsDropInsCountInSubdirectoriesToo(t *testing.T) {
	const site = "/etc/crio/crio.conf.d/50-site/runtime"
	files := map[string]string{site: "[crio.runtime]\ncdi_spec_dirs = ['/etc/cdi']\ndefault_runtime = 'nvidia'"}
	support := cri.CheckCDI(machineWith(t, files))[0]
	require.Equal(t, cri.Off, support.State, support.Message)
	require.Contains(t, support.Message, site)
	require.Contains(t, nvidia.Vendor{}.Traits().GPUsExposed(machineWith(t, files)), site)

	files["/etc/crio/crio.conf.d/99-last.conf"] = "[crio.runtime]\ncdi_spec_dirs = ['/var/run/cdi']"
	require.Equal(t, cri.On, cri.CheckCDI(machineWith(t, files))[0].State)
}

func TestNVIDIAsHookInCRIOExposesGPUs(t *testing.T) {
	const (
		config    = "/etc/crio/crio.conf.d/00-default"
		packaged  = "/usr/share/containers/oci/hooks.d/oci-nvidia-hook.json"
		elsewhere = "/run/containers/oci/hooks.d/oci-nvidia-hook.json"
		bothDirs  = "[crio.runtime]\nhooks_dir = ['/usr/share/containers/oci/hooks.d', '/run/containers/oci/hooks.d']"
		toolkit   = "/usr/local/nvidia/toolkit/"
		strict    = "accept-nvidia-visible-devices-envvar-when-unprivileged = false"
	)
	hook := func(program, when string) string {
		return `{"version": "1.0.0", "stages": ["prestart"], "hook": {"path": "` + program + `"}, "when": {` + when + `}}`
	}
	const always = `"always": true, "commands": [".*"]`
	nvidias := hook(toolkit+"nvidia-container-runtime-hook", always)
	type files = map[string]string
	for name, test := range map[string]struct {
		files files
		want  string
	}{
		"in the default directory":        {files{config: "", packaged: nvidias}, packaged},
		"under its older name":            {files{config: "", packaged: hook("/usr/bin/nvidia-container-toolkit", always)}, packaged},
		"in a directory that is set":      {files{config: bothDirs, elsewhere: nvidias}, elsewhere},
		"in a directory that is not read": {files{config: "", elsewhere: nvidias}, ""},
		"replaced by one that is off":     {files{config: bothDirs, packaged: nvidias, elsewhere: hook(toolkit+"nvidia-container-runtime-hook", `"always": false`)}, ""},
		"renamed":                         {files{config: "", packaged + ".off": nvidias}, ""},
		"another program":                 {files{config: "", packaged: hook("/usr/libexec/oci/hooks.d/oci-seccomp-bpf-hook", always)}, ""},
		"the variable is off":             {files{config: "", packaged: nvidias, toolkit + ".config/nvidia-container-runtime/config.toml": strict}, ""},
		"only for Podman":                 {files{packaged: nvidias}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			got := nvidia.Vendor{}.Traits().GPUsExposed(machineWith(t, test.files))
			require.Equal(t, test.want == "", got == "", got)
			require.Contains(t, got, test.want)
		})
	}
}
