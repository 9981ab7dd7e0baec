package amd_test

import (
	"errors"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/amd"
	"riser.io/riser/internal/lab/simhost"
)

func TestAComputeModeIsWrittenOnceAndReadBack(t *testing.T) {
	b := start(t, mi300x(1))
	require.NoError(t, b.set(gpu0, amd.SettingCompute, "CPX"))
	require.NoError(t, b.set(gpu0, amd.SettingCompute, "CPX"))
	require.Len(t, b.Writes(), 1)
	require.ErrorContains(t, b.set(gpu0, amd.SettingCompute, "TPX"), "refused TPX with the memory mode NPS1")

	user, err := b.Spawn("rocminfo", "")
	require.NoError(t, err)
	require.NoError(t, user.Open(b.survey().GPUs[gpu0].Slices[5].Files[0]))
	require.ErrorIs(t, b.set(gpu0, amd.SettingCompute, "SPX"), syscall.EBUSY)
	require.Equal(t, []*simhost.Process{user}, b.Writes()[2].Disturbed)

	b.Intercept(func(simhost.Write, func() error) error { return nil })
	require.ErrorContains(t, b.set(gpu0, amd.SettingCompute, "SPX"), `accepted the write, but the compute mode is "CPX"`)

	require.NoError(t, b.Reboot())
	require.Equal(t, "SPX/NPS1", b.Partition(gpu0))
}

func TestAMemoryModeReloadsItsHiveOnceAndNoOther(t *testing.T) {
	gpus := simhost.MI300X(3)
	gpus[2].AMDGPU.Hive++
	b := start(t, simhost.AMDServer(gpus...))
	require.NoError(t, b.SetComputePartition(gpu1, "CPX"))

	step := b.step(gpu0, amd.SettingMemory, "NPS4")
	step.Affects = step.Affects[:1]
	require.ErrorContains(t, b.session.Apply(t.Context(), step), gpu1+" has joined the XGMI hive")
	require.Empty(t, b.Writes())

	before := b.survey()
	remove := b.Intercept(func(_ simhost.Write, apply func() error) error {
		assert.Equal(t, before, b.survey(), "a reload must not look like a loss")
		return apply()
	})
	require.NoError(t, b.set(gpu0, amd.SettingMemory, "NPS4"))
	remove()
	writes := b.Writes()
	require.NoError(t, b.set(gpu1, amd.SettingMemory, "NPS4"))
	require.Equal(t, writes, b.Writes())
	require.False(t, slices.ContainsFunc(writes, func(w simhost.Write) bool { return w.Device == gpu2 }))
	require.Equal(t, []string{"QPX/NPS4", "CPX/NPS4", "SPX/NPS1"}, []string{b.Partition(gpu0), b.Partition(gpu1), b.Partition(gpu2)})
}

func TestAReloadThatFailsLeavesNoGPUUnboundThatCanBeBound(t *testing.T) {
	for op, want := range map[simhost.Op]string{
		simhost.OpUnbind: "unbinding " + gpu1, simhost.OpBind: ": binding " + gpu1, simhost.OpMemoryPartition: `the memory mode is "NPS1"`,
	} {
		t.Run(string(op), func(t *testing.T) {
			b := start(t, mi300x(3))
			b.Intercept(func(w simhost.Write, apply func() error) error {
				switch {
				case w.Op != op || w.Device != gpu1:
					return apply()
				case op == simhost.OpMemoryPartition:
					return nil
				default:
					return syscall.EIO
				}
			})
			require.ErrorContains(t, b.set(gpu1, amd.SettingMemory, "NPS4"), want)
			require.NotEmpty(t, b.Partition(gpu0))
			require.NotEmpty(t, b.Partition(gpu2))
		})
	}
}

func TestAnUnbindInAReloadIsJudgedByTheHost(t *testing.T) {
	for name, takesEffect := range map[string]bool{"accepted and ignored": false, "refused and done": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := start(t, mi300x(2))
			b.Intercept(func(w simhost.Write, apply func() error) error {
				switch {
				case w.Op != simhost.OpUnbind || w.Device != gpu0:
					return apply()
				case takesEffect:
					return errors.Join(apply(), syscall.EIO)
				default:
					return nil
				}
			})
			err, want := b.set(gpu1, amd.SettingMemory, "NPS4"), "SPX/NPS1"
			if takesEffect {
				require.NoError(t, err)
				want = "QPX/NPS4"
			} else {
				require.ErrorContains(t, err, "unbinding "+gpu0)
			}
			require.Equal(t, []string{want, want}, []string{b.Partition(gpu0), b.Partition(gpu1)})
		})
	}
}

func TestTheNextAgentFinishesAReloadThatWasCutShort(t *testing.T) {
	// The writes are the request, two unbinds and two binds.
	for last := range 5 {
		b := start(t, mi300x(2))
		dead, over, ended := make(chan struct{}), make(chan struct{}), make(chan error)
		remove := b.Intercept(func(_ simhost.Write, apply func() error) error {
			err := apply()
			if len(b.Writes()) == last+1 {
				close(dead)
				<-over
			}
			return err
		})
		session, step := b.session, b.step(gpu0, amd.SettingMemory, "NPS4")
		go func() { ended <- session.Apply(t.Context(), step) }()
		<-dead
		remove()

		b.restart()
		b.survey()
		found := b.survey()
		require.True(t, found.Driver.Ready)
		require.Len(t, found.GPUs, 2)
		for _, address := range []string{gpu0, gpu1} {
			require.NoError(t, b.set(address, amd.SettingMemory, "NPS4"))
		}
		require.Equal(t, "QPX/NPS4 QPX/NPS4", b.Partition(gpu0)+" "+b.Partition(gpu1))
		close(over)
		<-ended
	}
}

func TestTheNodesOwnDriverIsKeptOutWhileRiserInstallsOne(t *testing.T) {
	b := start(t, simhost.Server(simhost.MI300X(1)...))
	require.NoError(t, b.Files().WriteFile("/etc/modprobe.d/blacklist-amdgpu.conf", []byte("# blacklist amdgpu\n"), 0o644))
	found, err := b.Snapshot()
	require.NoError(t, err)

	b.allow("0123456789")
	require.NoError(t, b.Reboot())
	require.False(t, b.survey().Driver.Ready)

	b.allow("")
	b.goal.Driver = device.DriverRequested
	require.False(t, b.survey().Driver.Ready)
	require.Empty(t, b.Writes(), "an upgrade passes through having no driver")

	b.goal.Driver = device.DriverOwn
	b.survey()
	require.Len(t, b.survey().GPUs, 1)
	now, err := b.Snapshot()
	require.NoError(t, err)
	require.Empty(t, found.Diff(now))
}

func TestNothingIsWrittenToEtcOnOpenShift(t *testing.T) {
	b := start(t, mi300x(1))
	require.NoError(t, b.Files().WriteFile("/etc/os-release", []byte("NAME=\"Red Hat Enterprise Linux CoreOS\"\nID=\"rhcos\"\n"), 0o644))
	require.NoError(t, b.switchDriver("0123456789"))
	require.False(t, b.Files().Exists("/etc/modprobe.d"))
}
