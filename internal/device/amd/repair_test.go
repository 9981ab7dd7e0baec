package amd_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/amd"
	"riser.io/riser/internal/device/pci"
	"riser.io/riser/internal/lab/simhost"
)

// group returns a GPU, and then the others that the last survey found in its reset group.
func (b *bench) group(address string) []*device.Function {
	first := b.gpus[slices.IndexFunc(b.gpus, func(f *device.Function) bool { return f.Address == address })]
	group := []*device.Function{first}
	for _, f := range b.gpus {
		if f != first && f.GPU != nil && f.GPU.ResetGroup != "" && f.GPU.ResetGroup == first.GPU.ResetGroup {
			group = append(group, f)
		}
	}
	return group
}

func (b *bench) reset(address string) error { return b.session.Reset(b.t.Context(), b.group(address)) }

// check runs on a fake clock, since a check waits for a state that may pass.
func (b *bench) check(address string) (err error) {
	synctest.Test(b.t, func(t *testing.T) { err = b.session.Check(t.Context(), &device.Function{Address: address}) })
	return err
}

func (b *bench) resets() []simhost.Write {
	return slices.DeleteFunc(b.Writes(), func(w simhost.Write) bool { return w.Op != simhost.OpRecoverGPU })
}

func TestAResetCuresWhatItCanAndTheCheckTellsWhich(t *testing.T) {
	for kind, code := range map[simhost.FaultKind]v1alpha1.FaultCode{
		simhost.FaultRemapPending: amd.FaultBadPagePending, simhost.FaultRemapFailed: amd.FaultBadPageFailed, simhost.FaultNVLink: amd.FaultXGMI,
	} {
		for _, cure := range []simhost.Cure{simhost.UntilReset, simhost.UntilReboot, simhost.UntilNever} {
			t.Run(string(kind)+" until "+string(cure), func(t *testing.T) {
				b := start(t, mi300x(2))
				require.NoError(t, b.check(gpu1))
				require.NoError(t, b.Break(gpu1, simhost.Fault{Kind: kind, Until: cure}))
				expect := func(cured bool) {
					t.Helper()
					faults, err := b.survey().Faults[gpu1], b.check(gpu1)
					if cured {
						require.Empty(t, faults)
						require.NoError(t, err)
						return
					}
					require.Equal(t, code, faults[0].Code)
					require.False(t, faults[0].Historic())
					require.EqualError(t, err, faults[0].String())
				}
				require.NoError(t, b.Rebind(gpu1, "amdgpu"))
				expect(false)
				require.NoError(t, b.reset(gpu1))
				expect(cure == simhost.UntilReset)
				require.NoError(t, b.Reboot())
				expect(cure != simhost.UntilNever)
			})
		}
	}
}

func TestACountOutlastsAResetAndRisesOnlyIfTheFaultStays(t *testing.T) {
	for cure, count := range map[simhost.Cure]uint64{simhost.UntilReset: 1, simhost.UntilNever: 2} {
		b := start(t, mi300x(1))
		require.NoError(t, b.Break(gpu0, simhost.Fault{Kind: simhost.FaultECC, Until: cure}))
		found := b.survey()
		require.Equal(t, v1alpha1.RecoveryReset, found.Faults[gpu0][0].Recovery)
		require.Empty(t, found.GPUs[gpu0].ResetGroup)
		require.NotEmpty(t, found.GPUs[gpu0].Serial)
		require.NoError(t, errors.Join(b.reset(gpu0), b.check(gpu0)))
		require.Equal(t, count, b.survey().Faults[gpu0][0].Count)
	}
}

func TestAResetKeepsPartitionsAndReadsTheFileOfItsOwnGPU(t *testing.T) {
	b := start(t, mi300x(3))
	b.partitionAll("CPX")
	before := b.survey()
	require.NoError(t, b.reset(gpu2))
	require.Len(t, b.resets(), 1)
	require.Equal(t, gpu2, b.resets()[0].Device)
	require.Equal(t, before, b.survey())
}

func TestTheResetGroupHasEveryGPUWhoseJobsAResetEnds(t *testing.T) {
	b := start(t, simhost.AMDServer(simhost.MI210(5)...))
	b.survey()
	group := b.group(gpu0)
	require.Len(t, group, 5, "the fifth is in another hive")
	require.ErrorIs(t, b.session.Reset(t.Context(), group[:4]), device.ErrCannotStart)
	require.Empty(t, b.resets())

	job, err := b.Spawn("train", "")
	require.NoError(t, err)
	require.NoError(t, errors.Join(job.Open("/dev/kfd"), b.reset(gpu0)))
	require.Equal(t, []*simhost.Process{job}, b.resets()[0].Disturbed)
}

func TestScansNeitherWaitForAResetNorBlameItsGPUs(t *testing.T) {
	b := start(t, mi300x(2))
	before := b.survey()
	began, finish := make(chan struct{}), make(chan struct{})
	remove := b.Intercept(func(_ simhost.Write, apply func() error) error {
		close(began)
		<-finish
		return apply()
	})
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	group, result := b.group(gpu0), make(chan error)
	go func() { result <- b.session.Reset(ctx, group) }()
	<-began
	remove()

	release, err := b.BlockReads(pci.Path(gpu1, ""))
	require.NoError(t, err)
	b.session.EnsureHost(ctx, b.gpus, b.goal)
	require.Equal(t, before, b.session.Observe(ctx, b.gpus, b.goal, nil))
	require.NoError(t, release())

	cancel()
	require.ErrorIs(t, <-result, context.Canceled, "the kernel still holds the call")
	require.ErrorContains(t, b.session.Reset(ctx, group), "has not finished an earlier reset")
	b.restart()
	close(finish)
	require.NoError(t, b.reset(gpu0))
}

func TestAResetThatFailsOrCannotBeDoneSaysWhich(t *testing.T) {
	refuse := func(err error) func(*bench) error {
		return func(b *bench) error {
			b.Intercept(func(simhost.Write, func() error) error { return err })
			return nil
		}
	}
	for message, test := range map[string]struct {
		arrange func(*bench) error
		failed  bool
	}{
		"debugfs is mounted":        {arrange: refuse(syscall.ENOENT)},
		"lockdown":                  {arrange: refuse(syscall.EPERM)},
		"the driver's reset failed": {arrange: refuse(syscall.ETIME), failed: true},
		gpu1 + " may be in":         {arrange: func(b *bench) error { return b.Rebind(gpu1, "") }},
		"does not reach it":         {arrange: func(b *bench) error { return b.Break(gpu1, simhost.Fault{Kind: simhost.FaultLost}) }},
		"KFD does not list":         {arrange: func(b *bench) error { return b.Break(gpu0, simhost.Fault{Kind: simhost.FaultLost}) }},
		"within a VM": {arrange: func(b *bench) error {
			b.useOldDriver(map[string]string{"/proc/cpuinfo": "flags\t\t: fpu hypervisor lahf_lm\n"})
			return nil
		}},
	} {
		t.Run(message, func(t *testing.T) {
			b := start(t, mi300x(2))
			b.survey()
			require.NoError(t, test.arrange(b))
			err := b.reset(gpu0)
			require.ErrorContains(t, err, message)
			require.Equal(t, !test.failed, errors.Is(err, device.ErrNeedsReboot))
			require.NotErrorIs(t, err, device.ErrCannotStart)
		})
	}
}

func TestACheckWaitsForTheDriversOwnResetAndFailsALostGPU(t *testing.T) {
	b, refusals := start(t, mi300x(2)), 1
	b.meddle(func(path string) (string, error) {
		if refusals > 0 && strings.HasSuffix(path, gpu0+"/current_compute_partition") {
			refusals--
			return "", syscall.EPERM
		}
		return "", nil
	})
	require.NoError(t, b.check(gpu0))
	require.Zero(t, refusals)

	require.NoError(t, b.Break(gpu1, simhost.Fault{Kind: simhost.FaultLost}))
	require.ErrorContains(t, b.check(gpu1), "KFD does not list it")
	require.NoError(t, b.check(gpu0), "its link to the lost GPU is down")
	require.NoError(t, b.UnloadAMDGPU())
	require.ErrorIs(t, b.check(gpu0), device.ErrCannotStart)
}

func TestACheckGivesLinksAndFirmwareTheTimeThatAScanDoes(t *testing.T) {
	for message, test := range map[string]struct {
		table string
		err   error
		grace time.Duration
	}{
		"an XGMI link":             {table: attributeTable(1, 0, 0), grace: 3 * time.Second},
		"firmware does not answer": {err: syscall.ETIME, grace: 30 * time.Second},
	} {
		t.Run(message, func(t *testing.T) {
			b := start(t, mi300x(2))
			checkWhileItLasts := func(lasts time.Duration) error {
				var began time.Time
				b.meddle(func(path string) (string, error) {
					if began.IsZero() {
						began = time.Now()
					}
					if strings.HasSuffix(path, gpu0+"/gpu_metrics") && time.Since(began) < lasts {
						return test.table, test.err
					}
					return "", nil
				})
				return b.check(gpu0)
			}
			require.NoError(t, checkWhileItLasts(test.grace-time.Second))
			require.ErrorContains(t, checkWhileItLasts(test.grace+time.Second), message)
		})
	}
}
