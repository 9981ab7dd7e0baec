package amd_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"riser.io/riser/internal/agent/journal"
	"riser.io/riser/internal/device"
)

func TestACloneOfANodeWithRisersDriverLoadsItsOwn(t *testing.T) {
	const blacklist = "/etc/modprobe.d/riser-amdgpu.conf"
	b := start(t, mi300x(1))
	b.allow("7.0")
	require.NoError(t, b.Reboot())
	b.restart()
	kept := func(why string, config device.HostGoal) {
		b.goal = config
		require.False(t, b.survey().Driver.Ready, why)
		require.True(t, b.Files().Exists(blacklist), why)
	}
	kept("the driver was retained", device.HostGoal{Use: device.UseClean, Driver: device.DriverInstalled})
	kept("the driver was allowed after the survey began", device.HostGoal{Use: device.UseClean})

	require.NoError(t, journal.SetAside(b.Files()))
	kept("the survey only looks", device.HostGoal{})
	kept("a policy wants a driver on the clone too", device.HostGoal{Use: device.UseServe, Driver: device.DriverRequested})

	b.goal = device.HostGoal{Use: device.UseClean}
	b.survey()
	require.False(t, b.Files().Exists(blacklist))
	require.Len(t, b.survey().GPUs, 1)
}
