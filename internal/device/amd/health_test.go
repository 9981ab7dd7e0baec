package amd_test

import (
	"fmt"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/amd"
	"riser.io/riser/internal/host"
)

func TestAnUncorrectableErrorIsAFaultUntilTheGPURecovers(t *testing.T) {
	b, inReset := start(t, mi300x(2)), false
	reset := func(path string) (string, error) {
		switch {
		case !inReset || !strings.Contains(path, gpu0):
			return "", nil
		case strings.HasSuffix(path, "_err_count"):
			return "Query currently inaccessible\n", nil
		case strings.Contains(path, "/current_"):
			return "", syscall.EPERM
		default:
			return "", nil
		}
	}
	b.meddle(reset)
	healthy := b.survey()
	inReset = true
	require.Equal(t, healthy, b.survey(), "a reset alone is no fault")

	inReset = false
	require.NoError(t, b.RaiseRASError(gpu0, "umc"))
	first := b.survey()
	require.Len(t, first.Faults, 1)
	require.Contains(t, fmt.Sprint(first.Faults[gpu0]), "uncorrectable errors (umc=1)")

	inReset = true
	require.Equal(t, first, b.survey())
	b.meddle(reset)
	require.Equal(t, first.Faults, b.survey().Faults, "an agent that starts during the reset goes by the journal")

	inReset = false
	require.NoError(t, b.RaiseRASError(gpu0, "umc"))
	require.False(t, b.survey().Faults[gpu0][0].Continues(first.Faults[gpu0][0]))

	require.NoError(t, b.Rebind(gpu0, "amdgpu"))
	require.Empty(t, b.survey().Faults)
}

func TestCountersThatCannotBeReadChangeNothing(t *testing.T) {
	b := start(t, mi300x(2))
	require.NoError(t, b.RaiseRASError(gpu0, "gfx"))
	before := b.survey()
	b.meddle(func(path string) (string, error) {
		if strings.Contains(path, "/ras/") {
			return "Query currently inaccessible\n", nil
		}
		return "", nil
	})
	require.Equal(t, before, b.survey())
}

func TestALostGPUIsAFaultUntilItIsBack(t *testing.T) {
	b := start(t, mi300x(2))
	var unlisted bool
	var readErr error
	trouble := func(path string) (string, error) {
		switch {
		case unlisted && strings.HasSuffix(path, "/generation_id"):
			return "99", nil
		case unlisted && strings.HasSuffix(path, "/nodes/2/properties"):
			return "simd_count 0\n", nil
		case strings.Contains(path, gpu1):
			return "", readErr
		default:
			return "", nil
		}
	}
	b.meddle(trouble)
	b.survey()
	unlisted = true
	first := b.survey()
	require.NotContains(t, first.GPUs, gpu1)
	require.Contains(t, fmt.Sprint(first.Faults[gpu1]), "KFD no longer lists it")
	b.meddle(trouble)
	require.Equal(t, first.Faults, b.survey().Faults)

	unlisted = false
	require.Empty(t, b.survey().Faults)

	readErr = syscall.ENODEV
	second := b.survey().Faults[gpu1]
	require.Len(t, second, 1)
	require.Equal(t, device.FaultLost, second[0].Code)
	require.Contains(t, second[0].String(), "no such device")
}

func TestCountersArePolledOnlyWhileServing(t *testing.T) {
	capture, err := host.OpenCapture(start(t, mi300x(1)).Dir())
	require.NoError(t, err)
	synctest.Test(t, func(t *testing.T) {
		var asked atomic.Int32
		session := amd.Vendor{}.Open(device.Site{Reader: capture, Changed: func() { asked.Add(1) }})
		survey := func(use device.HostUse) {
			session.Observe(t.Context(), functions(t, capture), device.HostGoal{Use: use}, nil)
		}
		askedInAnHour := func() int32 {
			time.Sleep(time.Hour)
			return asked.Swap(0)
		}
		survey(device.UseServe)
		survey(device.UseServe)
		require.EqualValues(t, 1, askedInAnHour())
		survey(device.UseServe)
		survey(device.UseClean)
		require.Zero(t, askedInAnHour())
		survey(device.UseServe)
		require.NoError(t, session.Close())
		require.Zero(t, askedInAnHour())
	})
}
