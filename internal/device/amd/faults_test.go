package amd_test

import (
	"encoding/binary"
	"errors"
	"fmt"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/amd"
	"riser.io/riser/internal/host"
	"riser.io/riser/internal/lab/simhost"
)

// watch is a session on a fake clock, whose reads of the first GPU's attributes a test can answer.
type watch struct {
	*simhost.Host
	files  map[string]string
	errors map[string]error
	// after waits, scans, and returns each GPU's faults as "Code/Recovery".
	after func(time.Duration) map[string]string
}

func onFakeClock(t *testing.T, hardware simhost.Hardware, test func(*testing.T, *watch)) {
	w := &watch{Host: start(t, hardware).Host, files: map[string]string{}, errors: map[string]error{}}
	capture, err := host.OpenCapture(w.Dir())
	require.NoError(t, err)
	reader := meddler{capture, func(path string) (string, error) {
		_, name, ok := strings.Cut(path, gpu0+"/")
		if !ok {
			name = path
		}
		return w.files[name], w.errors[name]
	}}
	synctest.Test(t, func(t *testing.T) {
		session := amd.Vendor{}.Open(device.Site{Reader: reader, Changed: func() {}})
		defer func() { require.NoError(t, session.Close()) }()
		w.after = func(wait time.Duration) map[string]string {
			time.Sleep(wait)
			summary := map[string]string{}
			for address, faults := range session.Observe(t.Context(), functions(t, capture), device.HostGoal{Use: device.UseServe}, nil).Faults {
				for _, fault := range faults {
					summary[address] += fmt.Sprint(fault.Code, "/", fault.Recovery)
				}
			}
			return summary
		}
		require.Empty(t, w.after(0))
		test(t, w)
	})
}

func TestOnlyAStateThatLastsAsksForAReboot(t *testing.T) {
	for _, test := range []struct {
		file    string
		err     error
		atFirst string
		after   time.Duration
	}{
		{"current_compute_partition", syscall.ENODEV, "Lost/None", 30 * time.Second},
		{"current_compute_partition", syscall.EPERM, "", device.ResetTimeout},
		{"gpu_metrics", syscall.ETIME, "", 30 * time.Second},
	} {
		onFakeClock(t, mi300x(2), func(t *testing.T, w *watch) {
			for range 2 {
				w.errors[test.file] = test.err
				require.Equal(t, test.atFirst, w.after(0)[gpu0])
				require.Equal(t, test.atFirst, w.after(test.after - time.Second)[gpu0])
				clear(w.errors)
				require.Empty(t, w.after(0))
			}
			w.errors[test.file] = test.err
			w.after(0)
			require.Equal(t, map[string]string{gpu0: "Lost/Reboot"}, w.after(test.after))
		})
	}
}

func TestALinkThatStaysDownIsAFaultAtBothEndsUnlessOneIsAway(t *testing.T) {
	onFakeClock(t, mi300x(4), func(t *testing.T, w *watch) {
		lost := simhost.AMDAddress(3)
		require.NoError(t, errors.Join(w.Rebind(gpu2, ""), w.Break(lost, simhost.Fault{Kind: simhost.FaultLost})))
		require.Equal(t, map[string]string{lost: "Lost/None"}, w.after(0))
		require.NoError(t, w.Break(gpu1, simhost.Fault{Kind: simhost.FaultNVLink}))
		require.Equal(t, map[string]string{lost: "Lost/Reboot", gpu0: "XGMI/None", gpu1: "XGMI/None"}, w.after(time.Minute))
		require.Equal(t, map[string]string{lost: "Lost/Reboot", gpu0: "XGMI/Reset", gpu1: "XGMI/Reset"}, w.after(3*time.Second))
	})
}

func TestAnOlderGPUsLinkErrorsAreCountedByRAS(t *testing.T) {
	b := start(t, simhost.AMDServer(simhost.MI210(2)...))
	require.ErrorContains(t, b.Break(gpu0, simhost.Fault{Kind: simhost.FaultXID, XID: 79}), "only NVIDIA's GPUs")
	require.NoError(t, b.Break(gpu0, simhost.Fault{Kind: simhost.FaultNVLink}))
	require.Contains(t, fmt.Sprint(b.survey().Faults[gpu0]), "xgmi_wafl=1")
}

func TestBadPages(t *testing.T) {
	onFakeClock(t, mi300x(1), func(t *testing.T, w *watch) {
		for _, test := range []struct{ flags, threshold, fault string }{
			{"RRR", "-1", ""},
			{"RRP", "-1", "BadPagePending/Reset"},
			{"RPF", "-1", "BadPageFailed/Replace"},
			{"FFF", "-1", ""}, // An older driver says F of pages that it has reserved.
			{"RRR", "3", "BadPageLimit/Replace"},
			{strings.Repeat("R", 1965), "-1", ""},
			{strings.Repeat("R", 1966), "-2", "BadPageLimit/Replace"},
		} {
			var list strings.Builder
			for page, flag := range test.flags {
				fmt.Fprintf(&list, "0x%08x : 0x00001000 : %c\n", page, flag)
			}
			w.files["ras/gpu_vram_bad_pages"], w.files["/sys/module/amdgpu/parameters/bad_page_threshold"] = list.String(), test.threshold
			require.Equal(t, test.fault, w.after(0)[gpu0], "%.3s under %s", test.flags, test.threshold)
		}
	})
}

func TestACounterThatNeverAnswersHidesNoNewError(t *testing.T) {
	b := start(t, mi300x(1))
	b.meddle(func(path string) (string, error) {
		if strings.HasSuffix(path, "/sdma_err_count") {
			return "", syscall.EINVAL
		}
		return "", nil
	})
	for count := range uint64(2) {
		require.NoError(t, b.RaiseRASError(gpu0, "umc"))
		require.Equal(t, count+1, b.survey().Faults[gpu0][0].Count)
	}
}

func TestAThrottledGPUIsDegraded(t *testing.T) {
	for _, gpus := range [][]simhost.Device{simhost.MI300X(2), simhost.MI210(2)} {
		b := start(t, simhost.AMDServer(gpus...))
		require.Empty(t, b.survey().Faults, "the power cap is no fault")
		require.NoError(t, b.Break(gpu0, simhost.Fault{Kind: simhost.FaultThrottle}))
		faults := b.survey().Faults
		require.Len(t, faults, 1)
		require.True(t, faults[gpu0][0].Degraded)
		require.Equal(t, v1alpha1.RecoveryNone, faults[gpu0][0].Recovery)
		require.NoError(t, b.check(gpu0))
	}
}

// attributeTable returns version 1.9 of gpu_metrics, with a temperature, two counters and one link.
func attributeTable(ticks, hot uint32, link uint16) string {
	const u16, u32 = 2, 4
	order, table := binary.LittleEndian, []byte{0, 0, 1, 9, 4, 0, 0, 0}
	add := func(kind, id uint64, value []byte) {
		table = append(order.AppendUint64(table, kind<<20|id<<10|1), value...)
	}
	add(u16, 0, []byte{44, 0})
	add(u32, 9, order.AppendUint32(nil, ticks))
	add(u32, 14, order.AppendUint32(nil, hot))
	add(u16, 31, order.AppendUint16(nil, link))
	return string(table)
}

func TestThrottlingMustBeMoreThanAMomentAndEndsLate(t *testing.T) {
	onFakeClock(t, mi300x(2), func(t *testing.T, w *watch) {
		for _, step := range []struct {
			wait       time.Duration
			ticks, hot uint32
			link       uint16
			fault      string
		}{
			{0, 1000, 900, 1, ""},
			{time.Minute, 61_000, 1000, 1, ""},
			{time.Minute, 121_000, 31_000, 1, "Throttled/None"},
			{4 * time.Minute, 361_000, 31_000, 1, "Throttled/None"},
			{time.Minute, 421_000, 31_000, 1, ""},
			{0, 421_000, 31_000, 0, "XGMI/None"},
		} {
			w.files["gpu_metrics"] = attributeTable(step.ticks, step.hot, step.link)
			require.Equal(t, step.fault, w.after(step.wait)[gpu0], step)
		}
	})
}
