package nvml_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	specs "tags.cncf.io/container-device-interface/specs-go"

	"riser.io/riser/internal/device/nvidia/nvml"
)

func TestLinksToDRMNodesAreMadeInTheContainersOwnDev(t *testing.T) {
	const link, library = "/dev/dri/by-path/pci-0000:18:00.0-card", "libcuda.so.1::/hosted/libcuda.so"
	for devRoot, made := range map[string]string{"/": link, "/host": "/host" + link, "/host/run/nvidia/driver": "/host/run/nvidia/driver" + link} {
		hook := &specs.Hook{Args: []string{"create-symlinks", "--link", "../card1::" + made, "--link", library}}
		nvml.StripDevRoot([]*specs.Hook{hook}, devRoot)
		require.Equal(t, []string{"create-symlinks", "--link", "../card1::" + link, "--link", library}, hook.Args)
	}
}
