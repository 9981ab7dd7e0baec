package convert_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestANodePoolWithoutDevicesStillMigrates(t *testing.T) {
	withoutDevices := strings.Replace(nodePool, "hostDevices: [{deviceName: amd.com/gpu_vf}, {deviceName: amd.com/gpu_vf, count: 2}], ", "", 1)
	require.True(t, run(t, withoutDevices).pools[0].Spec.LiveMigration)
}
