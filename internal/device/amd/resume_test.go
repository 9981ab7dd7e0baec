package amd_test

import (
	"context"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/amd"
	"riser.io/riser/internal/lab/simhost"
)

// surveyUntil surveys only when the session asks for it, until it has so many GPUs.
func (b *bench) surveyUntil(gpus int) {
	b.t.Helper()
	b.goal.Use = device.UseClean // A session that serves asks now and then in any case.
	for deadline := time.After(time.Minute); len(b.survey().GPUs) < gpus; {
		select {
		case <-b.changed:
		case <-deadline:
			b.t.Fatal("the session has given up")
		}
	}
}

// failTwice answers the first two writes of a kind to a device with err, and does not apply them.
func (b *bench) failTwice(op simhost.Op, address string, err error) {
	var tries atomic.Int32
	b.Intercept(func(w simhost.Write, apply func() error) error {
		if w.Op == op && (address == "" || w.Device == address) && tries.Add(1) <= 2 {
			return err
		}
		return apply()
	})
}

func TestAGPUThatAReloadFailedToBindIsBoundLater(t *testing.T) {
	for name, err := range map[string]error{"refused": syscall.EIO, "ignored": nil} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			gpus := simhost.MI300X(3)
			gpus[2].AMDGPU.Hive++
			b := start(t, simhost.AMDServer(gpus...))
			b.failTwice(simhost.OpBind, gpu1, err)
			require.ErrorContains(t, b.set(gpu0, amd.SettingMemory, "NPS4"), "binding "+gpu1)
			require.NoError(t, b.set(gpu2, amd.SettingMemory, "NPS4"), "another hive must not suffer")

			b.surveyUntil(3)
			require.Equal(t, "QPX/NPS4", b.Partition(gpu1))
		})
	}
}

func TestABindIsTriedAgainAfterARestAndHoldsUpNoSurvey(t *testing.T) {
	t.Parallel()
	b := start(t, mi300x(2))
	var tries atomic.Int32
	stuck, release := context.WithTimeout(t.Context(), time.Minute)
	defer release()
	b.Intercept(func(w simhost.Write, apply func() error) error {
		if w.Op == simhost.OpBind && w.Device == gpu1 {
			if tries.Add(1) == 1 {
				return syscall.EIO
			}
			<-stuck.Done()
		}
		return apply()
	})
	began := time.Now()
	require.Error(t, b.set(gpu0, amd.SettingMemory, "NPS4"))
	require.Eventually(t, func() bool {
		b.survey()
		return tries.Load() == 2
	}, time.Minute, 10*time.Millisecond)
	require.GreaterOrEqual(t, time.Since(began), time.Second)

	found := b.survey()
	require.NoError(t, stuck.Err(), "a survey has waited for the bind")
	require.True(t, found.Driver.Ready)
	require.Contains(t, found.Driver.Message, gpu1+": no driver is bound")
	release()
	b.surveyUntil(2)
}

func TestTheNodesOwnDriverIsLoadedEvenIfThatFailsAtFirst(t *testing.T) {
	for name, err := range map[string]error{"refused": syscall.EIO, "ignored": nil} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := start(t, mi300x(1))
			require.NoError(t, b.UnloadAMDGPU())
			b.failTwice(simhost.OpModule, "", err)
			require.NoError(t, b.switchDriver(""))
			b.surveyUntil(1)
		})
	}
}

func TestADriverThatTheNodeLacksIsNotTriedAgain(t *testing.T) {
	hardware := mi300x(1)
	hardware.MissingModules = []string{"amdgpu"}
	b := start(t, hardware)
	found, err := b.Snapshot()
	require.NoError(t, err)
	require.NoError(t, b.switchDriver(""))
	require.Contains(t, b.survey().Driver.Message, "amdgpu is not loaded")
	now, err := b.Snapshot()
	require.NoError(t, err)
	require.Empty(t, found.Diff(now))
}

func TestADriverThatCannotLoadIsGivenUpOnceNoPolicyIsLeft(t *testing.T) {
	t.Parallel()
	b := start(t, mi300x(1))
	require.NoError(t, b.UnloadAMDGPU())
	found := b.snapshot()
	b.Intercept(func(simhost.Write, func() error) error { return syscall.ENOEXEC })
	require.NoError(t, b.switchDriver(""))

	b.goal.Use = device.UseClean
	require.Eventually(t, func() bool { return strings.Contains(b.survey().Driver.Message, "has stopped trying") }, 30*time.Second, 50*time.Millisecond)
	require.Contains(t, b.survey().Driver.Message, syscall.ENOEXEC.Error())
	require.Empty(t, found.Diff(b.snapshot()))
	tries := len(b.Writes())
	b.survey()
	b.restart()
	b.survey()
	require.Len(t, b.Writes(), tries)
}

func TestADriverThatLoadsBetweenTheInventoryAndTheSurveyOutdatesBoth(t *testing.T) {
	b := start(t, mi300x(1))
	require.NoError(t, b.UnloadAMDGPU())
	unbound := functions(t, b.site.Machine)
	require.NoError(t, b.LoadGIM("8.2.0.K", 8))
	found := b.session.Observe(t.Context(), unbound, b.goal, nil)
	require.True(t, found.Rescan)
	require.False(t, found.Driver.Ready)
	require.True(t, b.survey().Driver.Ready)
}
