package nvml_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"riser.io/riser/internal/device/nvidia/nvml"
)

// script is a machine whose riser-nvml is started by that file.
type script string

func (s script) Helper(string) (string, error) { return string(s), nil }

// startWithDRM gives the first GPU a DRM node. NVIDIA's library looks for those in its own /sys, and takes
// only character devices, so riser-nvml runs in a mount namespace that has both.
func (m *machine) startWithDRM(devRoot string) *nvml.Client {
	const unshare = "unshare --user --map-root-user --mount"
	if out, err := exec.CommandContext(m.t.Context(), "sh", "-c", unshare+" true").CombinedOutput(); err != nil {
		m.t.Skipf("this machine gives no user namespaces: %s", out)
	}
	program, err := m.Helper(nvml.Program)
	require.NoError(m.t, err)
	root, err := m.files.Path("/")
	require.NoError(m.t, err)
	links, err := m.files.MkdirAll(filepath.Join(devRoot, "dev/dri/by-path"))
	require.NoError(m.t, err)
	require.NoError(m.t, os.Symlink("../card1", links+"/pci-"+first+"-card"))
	for _, file := range []string{"/sys/bus/pci/devices/" + first + "/drm/card1", filepath.Join(devRoot, "dev/dri/card1")} {
		require.NoError(m.t, m.files.WriteFile(file, nil, 0o644))
	}

	start := filepath.Join(m.t.TempDir(), "start")
	text := fmt.Sprintf(`#!/bin/sh
export PATH=%q
exec %s sh -ec 'mount --no-mtab --bind "$1" /sys; mount --no-mtab --bind /dev/null "$2"; exec "$0"' %q %q %q
`, os.Getenv("PATH"), unshare, program, root+"/sys", filepath.Dir(links)+"/card1")
	// Another process writes the file, as a parallel test's fork could keep it open for writing, and so from being run.
	write := exec.CommandContext(m.t.Context(), "sh", "-c", `cat >"$0" && chmod +x "$0"`, start)
	write.Stdin = strings.NewReader(text)
	require.NoError(m.t, write.Run())

	options := m.options()
	options.Machine = script(start)
	client, err := nvml.Start(m.t.Context(), options)
	require.NoError(m.t, err)
	m.t.Cleanup(func() { require.NoError(m.t, client.Close()) })
	return client
}

func TestAContainerGetsItsGPUsDRMNodeAndALinkInItsOwnDev(t *testing.T) {
	for name, root := range map[string]string{"host": "/", "driver container": "/run/nvidia/driver"} {
		t.Run(name, func(t *testing.T) {
			m := newMachineWith(t, root, "/usr/lib64")
			m.addNodes(root, "nvidiactl nvidia3")
			client := m.startWithDRM(root)
			m.survey(client)
			paths := nvml.Paths{DriverRoot: root, DevRoot: root, Hook: "/var/lib/riser/nvidia-cdi-hook", Ldconfig: "/sbin/ldconfig"}
			edits, err := client.Edits(t.Context(), paths, []string{uuid(0)})
			require.NoError(t, err)
			require.Empty(t, edits.Failures)

			gpu, sources := edits.Devices[uuid(0)], map[string]string{}
			for _, node := range gpu.DeviceNodes {
				sources[node.Path] = node.HostPath
			}
			require.Equal(t, filepath.Join(root, "dev/dri/card1"), sources["/dev/dri/card1"])
			var arguments []string
			for _, hook := range gpu.Hooks {
				arguments = append(arguments, hook.Args...)
			}
			require.Contains(t, arguments, "../card1::/dev/dri/by-path/pci-"+first+"-card")
		})
	}
}
