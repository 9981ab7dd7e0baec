package cri_test

import (
	"strings"
	"testing"

	"riser.io/riser/internal/device/cri"
	"riser.io/riser/internal/device/nvidia"
	"riser.io/riser/internal/host"
)

func TestCheckCDI(t *testing.T) {
	const (
		main = "/etc/containerd/config.toml"
		k3s  = "/var/lib/rancher/k3s/agent/etc/containerd/config.toml"
		v2   = "version = 2\n[plugins.\"io.containerd.grpc.v1.cri\"]\n"
		v3   = "version = 3\n[plugins.'io.containerd.cri.v1.runtime']\n"
	)
	type files map[string]string
	for _, test := range []struct {
		name    string
		files   files
		state   cri.State
		message string
	}{
		{"no runtime", nil, cri.Unknown, "found no configuration"},
		{"version 2, on", files{main: v2 + "enable_cdi = true"}, cri.On, main + " sets enable_cdi = true"},
		{"version 2, off", files{main: v2 + "enable_cdi = false"}, cri.Off, `under [plugins."io.containerd.grpc.v1.cri"]`},
		{"version 2 depends on the release", files{main: v2 + "# enable_cdi = true"}, cri.Unknown, "on in containerd 2 and off in 1.7"},
		{"version 3 is on by default", files{main: v3}, cri.On, "on by default"},
		{"version 3, off", files{main: v3 + "enable_cdi = false"}, cri.Off, `under [plugins."io.containerd.cri.v1.runtime"]`},
		{"other directories", files{main: v3 + `cdi_spec_dirs = ["/etc/cdi"]`}, cri.Off, "leaves out /var/run/cdi"},
		{"Riser's directory by its other name", files{main: v3 + `cdi_spec_dirs = ["/run/cdi/"]`}, cri.On, "on by default"},
		{"an import wins", files{
			main:                            "imports = ['conf.d/*.toml']\n" + v2 + "enable_cdi = false",
			"/etc/containerd/conf.d/a.toml": "imports = ['" + main + "']\n" + v2 + "enable_cdi = true",
		}, cri.On, "conf.d/a.toml sets"},
		{"an import may hide the setting", files{
			main:                     "imports = ['b.toml']\n" + v2 + "enable_cdi = true",
			"/etc/containerd/b.toml": v2 + "sandbox_image = 'pause'",
		}, cri.Unknown, "b.toml replaces the section"},
		{"k3s beside Docker", files{k3s: v3, main: `disabled_plugins = ["cri"]`}, cri.On, "containerd of k3s"},
		{"RKE2", files{strings.Replace(k3s, "k3s", "rke2", 1): v2 + "enable_cdi = false"}, cri.Off, "containerd of RKE2"},
		{"k0s", files{
			"/etc/k0s/containerd.toml":     "version = 2\nimports = ['/run/k0s/containerd-cri.toml']",
			"/run/k0s/containerd-cri.toml": v2 + "enable_cdi = true",
		}, cri.On, "containerd of k0s"},
		{"not TOML", files{main: "[plugins"}, cri.Unknown, main + " cannot be read"},
		{"CRI-O", files{"/etc/crio/crio.conf.d/10-crio.conf": "[crio.runtime]\n"}, cri.On, "CRI-O"},
		{"CRI-O with other directories", files{
			"/etc/crio/crio.conf":           "[crio.runtime]\ncdi_spec_dirs = ['/var/run/cdi']",
			"/etc/crio/crio.conf.d/99.conf": "[crio.runtime]\ncdi_spec_dirs = []",
		}, cri.Off, "99.conf leaves out /var/run/cdi"},
	} {
		t.Run(test.name, func(t *testing.T) {
			got := cri.CheckCDI(machineWith(t, test.files))
			if len(got) != 1 || got[0].State != test.state || !strings.Contains(got[0].Message, test.message) {
				t.Errorf("got %+v, want %s with %q", got, test.state, test.message)
			}
		})
	}
}

func machineWith(t *testing.T, files map[string]string) host.Reader {
	t.Helper()
	root := host.NewRoot(t.TempDir())
	for name, text := range files {
		if err := root.WriteFile(name, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return &host.Capture{Root: root}
}

func TestCDIUnset(t *testing.T) {
	const main, section = "/etc/containerd/config.toml", "version = 2\n[plugins.'io.containerd.grpc.v1.cri']\n"
	type files = map[string]string
	for name, test := range map[string]struct {
		files files
		want  string
	}{
		"no file":                   {nil, "found no configuration"},
		"no key":                    {files{main: section}, main + " leaves enable_cdi"},
		"no key, and CRI-O's files": {files{main: section, "/etc/crio/crio.conf": ""}, main + " leaves enable_cdi"},
		"a replaced section":        {files{main: "imports = ['b.toml']\n" + section + "enable_cdi = true", "/etc/containerd/b.toml": section + "a = 1"}, "b.toml replaces"},
		"on":                        {files{main: section + "enable_cdi = true"}, ""},
		"on in MicroK8s":            {files{main: section, "/var/snap/microk8s/current/args/containerd.toml": section + "enable_cdi = true"}, ""},
		"unreadable":                {files{main: "[plugins"}, ""},
		"only CRI-O":                {files{"/etc/crio/crio.conf": ""}, ""},
	} {
		if got := cri.CDIUnset(machineWith(t, test.files)); (got == "") != (test.want == "") || !strings.Contains(got, test.want) {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}

func TestGPUsExposed(t *testing.T) {
	const (
		main, dropIn = "/etc/containerd/config.toml", "/etc/containerd/conf.d/99-nvidia.toml"
		section      = "[plugins.'io.containerd.grpc.v1.cri'.containerd"
		toolkit      = "/usr/local/nvidia/toolkit/"
		strict       = "accept-nvidia-visible-devices-envvar-when-unprivileged = false"
	)
	byDefault := func(name string) string { return section + "]\ndefault_runtime_name = '" + name + "'\n" }
	runs := func(name, program string) string {
		return section + ".runtimes." + name + ".options]\nBinaryName = '" + program + "'\n"
	}
	operator := byDefault("nvidia") + runs("nvidia", toolkit+"nvidia-container-runtime")
	type files = map[string]string
	for name, test := range map[string]struct {
		files files
		want  string
	}{
		"no runtime":            {nil, ""},
		"only a RuntimeClass":   {files{main: byDefault("runc") + runs("nvidia", "/usr/bin/nvidia-container-runtime")}, ""},
		"by its name":           {files{main: byDefault("nvidia")}, main + " makes"},
		"in an import":          {files{main: "imports = ['conf.d/*.toml']\n" + byDefault("runc"), dropIn: operator}, dropIn + " makes"},
		"under runc's name":     {files{main: runs("runc", "/usr/bin/nvidia-container-runtime")}, main + " makes"},
		"the name is runc's":    {files{main: byDefault("nvidia") + runs("nvidia", "/usr/bin/runc")}, ""},
		"the variable is off":   {files{main: byDefault("nvidia"), "/etc/nvidia-container-runtime/config.toml": strict}, ""},
		"off in the operator's": {files{main: operator, toolkit + ".config/nvidia-container-runtime/config.toml": strict}, ""},
		"off in another's": {
			files{main: operator, toolkit + ".config/nvidia-container-runtime/config.toml": "", "/etc/nvidia-container-runtime/config.toml": strict},
			"false in " + toolkit,
		},
		"Docker's containerd": {files{main: "disabled_plugins = ['cri']\n" + operator}, ""},
		"CRI-O":               {files{"/etc/crio/crio.conf.d/99-nvidia.conf": "[crio.runtime]\ndefault_runtime = 'nvidia'"}, "set default_runtime to"},
	} {
		if got := (nvidia.Vendor{}).Traits().GPUsExposed(machineWith(t, test.files)); (got == "") != (test.want == "") || !strings.Contains(got, test.want) {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}
