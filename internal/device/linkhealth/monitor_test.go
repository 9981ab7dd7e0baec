package linkhealth_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	clocktesting "k8s.io/utils/clock/testing"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/inventory"
	"riser.io/riser/internal/device/linkhealth"
	"riser.io/riser/internal/host"
	"riser.io/riser/internal/lab/simhost"
)

// A ConnectX-5 has its two ports behind one root port, the second of them on InfiniBand.
const (
	rootPort, ethernet, infiniBand = "0000:00:03.0", "0000:04:00.0", "0000:04:00.1"
	ethernetName, infiniBandName   = "enp4s0f0np0", "enp4s0f1np1"
	// The GPU has a switch of its own between itself and its root port.
	gpuPort, gpuUpstream, gpuDownstream, gpu = "0000:00:05.0", "0000:10:00.0", "0000:11:00.0", "0000:12:00.0"
)

func hardware() simhost.Hardware {
	devices := simhost.ConnectX5()
	devices[2].Interface.InfiniBand = true
	return simhost.Hardware{Devices: append(devices, simhost.RootPort(gpuPort),
		simhost.Device{Address: gpuUpstream, Parent: gpuPort, Class: "060400", Vendor: "1002", ID: "1478"},
		simhost.Device{Address: gpuDownstream, Parent: gpuUpstream, Class: "060400", Vendor: "1002", ID: "1479"},
		simhost.Device{Address: gpu, Parent: gpuDownstream, Class: "030200", Vendor: "10de", ID: "2330"},
	)}
}

type rig struct {
	*simhost.Host
	t       *testing.T
	machine host.Machine
	clock   *clocktesting.FakeClock
	monitor *linkhealth.Monitor
	// journal has the faults of the last scan, as the planner would record them.
	journal map[string][]device.Fault
}

func start(t *testing.T, hardware simhost.Hardware) *rig {
	t.Parallel()
	r := &rig{t: t, clock: clocktesting.NewFakeClock(time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC))}
	r.Host, r.machine = simhost.Start(t, hardware)
	r.ok(r.SetLinkUp(ethernetName, true), r.SetLinkUp(infiniBandName, true))
	r.restart()
	r.shows()
	return r
}

func (r *rig) restart() { r.monitor = linkhealth.New(r.machine, r.clock, time.Minute) }

func (r *rig) ok(errs ...error) {
	r.t.Helper()
	for _, err := range errs {
		require.NoError(r.t, err)
	}
}

// shows scans, and expects exactly some faults, each as "ADDRESS CODE" with " degraded" after it if it is.
func (r *rig) shows(want ...string) {
	r.t.Helper()
	inv, err := inventory.Discover(r.t.Context(), r.machine, nil)
	r.ok(err)
	for _, f := range inv.Functions() {
		f.LinkFaults = nil
	}
	r.monitor.Scan(r.t.Context(), inv.Devices, r.journal)
	var got []string
	journal := map[string][]device.Fault{}
	for _, f := range inv.Functions() {
		for _, fault := range f.LinkFaults {
			require.Equal(r.t, v1alpha1.RecoveryNone, fault.Recovery)
			got = append(got, fmt.Sprint(f.Address, " ", fault.Code, map[bool]string{true: " degraded"}[fault.Degraded]))
			fault.Since = r.clock.Now()
			for _, earlier := range r.journal[f.Address] {
				if earlier.Code == fault.Code {
					fault.Since = earlier.Since
				}
			}
			journal[f.Address] = append(journal[f.Address], fault)
		}
	}
	r.journal = journal
	require.ElementsMatch(r.t, want, got)
}

// lasts expects some faults now and until just before a time has passed, and none then.
func (r *rig) lasts(steady time.Duration, want ...string) {
	r.t.Helper()
	r.shows(want...)
	r.clock.Step(steady - time.Second)
	r.shows(want...)
	r.clock.Step(time.Second)
	r.shows()
}

func (r *rig) replug(name string, want ...string) {
	r.t.Helper()
	r.ok(r.SetCarrier(name, false))
	r.shows(want...)
	r.ok(r.SetCarrier(name, true))
	r.shows(want...)
}

func (r *rig) flap(address string) {
	r.ok(r.Break(address, simhost.Fault{Kind: simhost.FaultLinkFlap}))
}

func TestAnUncorrectableErrorAtEitherEndWithdrawsEveryFunctionOfTheCard(t *testing.T) {
	card, graphics := []string{ethernet + " PCIeErrors", infiniBand + " PCIeErrors"}, []string{gpu + " PCIeErrors"}
	r := start(t, hardware())
	for _, test := range []struct {
		reporter string
		severity simhost.AERSeverity
		kind     string
		want     []string
	}{
		{infiniBand, simhost.AERNonFatal, "TLP", card},
		{rootPort, simhost.AERNonFatal, "CmpltTO", card},
		{rootPort, simhost.AERFatal, "SDES", card},
		{ethernet, simhost.AERFatal, "MalfTLP", card}, // Only the root port counts this one.
		{gpuUpstream, simhost.AERNonFatal, "ECRC", graphics},
		{gpu, simhost.AERFatal, "DLP", graphics},
	} {
		r.ok(r.ReportAER(test.reporter, test.severity, test.kind, 1))
		r.lasts(30*time.Second, test.want...)
		r.clock.Step(time.Hour)
	}
}

func TestAnErrorAboveASharedSwitchIsNotPutDownToOneCard(t *testing.T) {
	const otherPort, other = "0000:11:01.0", "0000:13:00.0"
	shared := hardware()
	shared.Devices = append(shared.Devices,
		simhost.Device{Address: otherPort, Parent: gpuUpstream, Class: "060400", Vendor: "1002", ID: "1479"},
		simhost.Device{Address: other, Parent: otherPort, Class: "030200", Vendor: "10de", ID: "2330"})
	r := start(t, shared)
	r.ok(r.ReportAER(otherPort, simhost.AERFatal, "DLP", 1))
	r.shows(other + " PCIeErrors")
}

func TestWhatAProgramOrAResetCausesIsNoError(t *testing.T) {
	r := start(t, hardware())
	r.ok(r.ReportAER(ethernet, simhost.AERNonFatal, "UnsupReq", 5), r.ReportAER(rootPort, simhost.AERNonFatal, "ACSViol", 1),
		r.ReportAER(ethernet, simhost.AERCorrectable, "NonFatalErr", 500))
	r.shows()

	step := device.Step{Action: device.ActionReset, Function: &device.Function{Address: gpu}}
	done := r.monitor.Disturb(step)
	r.ok(r.ReportAER(gpuPort, simhost.AERFatal, "SDES", 1), r.SetPCIeLink(gpu, 1, 32))
	r.shows()
	r.ok(r.ReportAER(gpuPort, simhost.AERCorrectable, "RxErr", 500), r.SetPCIeLink(gpu, 16, 32))
	done()
	r.shows()

	step.Action = device.ActionCheck
	defer r.monitor.Disturb(step)()
	r.ok(r.ReportAER(gpuPort, simhost.AERFatal, "SDES", 1))
	r.lasts(30*time.Second, gpu+" PCIeErrors")
}

func TestAResetByAPodsOwnDriverIsNoError(t *testing.T) {
	withIOMMU := hardware()
	withIOMMU.KernelArguments = "intel_iommu=on"
	r := start(t, withIOMMU)
	r.ok(r.Rebind(gpu, "vfio-pci"))
	r.shows()
	r.ok(r.ReportAER(gpuPort, simhost.AERFatal, "SDES", 1), r.ReportAER(gpuPort, simhost.AERNonFatal, "CmpltTO", 1))
	r.shows()
	r.ok(r.ReportAER(gpu, simhost.AERNonFatal, "TLP", 1))
	r.shows(gpu + " PCIeErrors")
}

func TestCorrectableErrorsDegradeALinkOnlyAtAHighRate(t *testing.T) {
	r := start(t, hardware())
	for range 5 {
		r.ok(r.ReportAER(gpu, simhost.AERCorrectable, "BadTLP", 49))
		r.shows()
		r.clock.Step(30 * time.Second)
	}
	r.ok(r.ReportAER(gpuDownstream, simhost.AERCorrectable, "RxErr", 51))
	r.shows(gpu + " PCIeErrors degraded")
	r.ok(r.Break(gpu, simhost.Fault{Kind: simhost.FaultPCIeErrors}))
	r.lasts(30*time.Second, gpu+" PCIeErrors")
}

func TestCountsFromBeforeTheFirstLookAreNoFault(t *testing.T) {
	r := start(t, hardware())
	r.flap(ethernet)
	r.flap(infiniBand)
	r.ok(r.ReportAER(gpu, simhost.AERNonFatal, "TLP", 9), r.CountPortErrors(infiniBand, "local_link_integrity_errors", 2))
	r.restart()
	r.shows()
	r.shows()
}

func TestANarrowLinkIsDegradedUnlessItsGPUIsIdle(t *testing.T) {
	r := start(t, hardware())
	r.ok(r.SetNumVFs(ethernet, 2), r.SetPCIeLink(gpu, 16, 2.5))
	r.shows()
	r.ok(r.SetPCIeLink(gpuUpstream, 1, 2.5))
	r.shows()
	r.ok(r.SetPCIeLink(gpuUpstream, 8, 32))
	r.shows(gpu + " PCIeWidth degraded")

	t.Log("going idle proves nothing")
	r.ok(r.SetPCIeLink(gpuUpstream, 1, 2.5))
	r.clock.Step(time.Hour)
	r.shows(gpu + " PCIeWidth degraded")
	r.ok(r.SetPCIeLink(gpuUpstream, 16, 32))
	r.shows()

	r.ok(r.Break(infiniBand, simhost.Fault{Kind: simhost.FaultPCIeWidth, Until: simhost.UntilReset}))
	r.shows(ethernet+" PCIeWidth degraded", infiniBand+" PCIeWidth degraded")
	r.ok(r.machine.WriteAttribute("/sys/bus/pci/devices/"+infiniBand+"/reset", "1"))
	r.lasts(30*time.Second, ethernet+" PCIeWidth degraded", infiniBand+" PCIeWidth degraded")
}

// edited is a machine of which some files read otherwise.
type edited struct {
	host.Machine
	files map[string]string
}

func (e edited) ReadFile(path string) ([]byte, error) {
	if text, ok := e.files[path]; ok {
		return []byte(text), nil
	}
	return e.Machine.ReadFile(path)
}

func TestAWidthThatIsTheSlotsOrIsMadeUpIsNoFault(t *testing.T) {
	r := start(t, hardware())
	r.ok(r.Break(ethernet, simhost.Fault{Kind: simhost.FaultPCIeWidth}))
	machine, dir := r.machine, "/sys/bus/pci/devices/"
	for file, text := range map[string]string{
		dir + rootPort + "/max_link_width":       "8",
		dir + rootPort + "/vendor":               "0x1b36",
		dir + ethernet + "/current_link_width":   "0",
		dir + ethernet + "/max_link_width":       "255",
		dir + ethernet + "/power/runtime_status": "suspended",
		"/proc/cpuinfo":                          "processor\t: 0\nflags\t\t: fpu hypervisor lahf_lm\n",
	} {
		t.Log(file)
		r.machine = edited{machine, map[string]string{file: text}}
		r.restart()
		r.shows()
	}
}

func TestTheThirdLossOfALinkInTwoMinutesIsAFlap(t *testing.T) {
	r := start(t, hardware())
	for address, name := range map[string]string{ethernet: ethernetName, infiniBand: infiniBandName} {
		for range 3 {
			r.clock.Step(time.Minute)
			r.replug(name)
		}
		r.replug(name, address+" LinkFlap")
		r.lasts(30*time.Second, address+" LinkFlap")
	}
}

func TestAPortWhoseCounterIsFullStillFlaps(t *testing.T) {
	r := start(t, hardware())
	r.ok(r.CountPortErrors(infiniBand, "link_downed", 300))
	r.restart()
	r.shows()
	r.flap(infiniBand)
	r.shows(infiniBand + " LinkFlap")
}

func TestSettingUpAPortIsNoFlap(t *testing.T) {
	r := start(t, hardware())
	for i := range 4 {
		for _, change := range []func() error{
			func() error { return r.SetMTU(ethernetName, 2000+i) },
			func() error { return r.SetNumVFs(ethernet, 1+i) },
			func() error { return r.SetLinkUp(ethernetName, false) },
			func() error { return r.SetLinkUp(ethernetName, true) },
		} {
			r.ok(change())
			r.shows()
			r.clock.Step(6 * time.Second)
		}
	}
	losses := host.Text(r.machine, "/sys/class/net/"+ethernetName+"/carrier_down_count")
	require.Equal(t, "12", losses, "each change but the last must have cost the carrier")
}

func TestAFlapEndsOnAPortThatAPodHasTakenAndTheMoveIsNone(t *testing.T) {
	r := start(t, hardware())
	r.flap(ethernet)
	r.shows(ethernet + " LinkFlap")
	pod, err := r.Spawn("pod", "")
	r.ok(err, pod.TakeInterface(ethernet))
	r.lasts(30*time.Second, ethernet+" LinkFlap")
	r.ok(pod.Exit(), r.SetLinkUp(ethernetName, true))
	r.shows()
}

func TestInfiniBandErrorsCountUnlessACableWasMoved(t *testing.T) {
	r := start(t, hardware())
	r.ok(r.SetCarrier(infiniBandName, false), r.SetCarrier(infiniBandName, true),
		r.CountPortErrors(infiniBand, "symbol_error", 5000), r.CountPortErrors(infiniBand, "local_link_integrity_errors", 1))
	r.shows()
	for _, test := range []struct {
		counter   string
		threshold int
		want      string
	}{
		{"symbol_error", 100, "PortErrors degraded"},
		{"link_error_recovery", 5, "PortErrors degraded"},
		{"local_link_integrity_errors", 1, "PortErrors"},
		{"excessive_buffer_overrun_errors", 1, "PortErrors"},
	} {
		r.clock.Step(time.Hour)
		r.ok(r.CountPortErrors(infiniBand, test.counter, test.threshold-1))
		r.shows()
		r.ok(r.CountPortErrors(infiniBand, test.counter, 1))
		r.lasts(30*time.Second, infiniBand+" "+test.want)
	}
}

func TestALinkThatRelapsesMustBeSteadyForLonger(t *testing.T) {
	r := start(t, hardware())
	for _, seconds := range []int{30, 60, 120, 240, 480, 960, 960} {
		r.flap(ethernet)
		r.lasts(time.Duration(seconds)*time.Second, ethernet+" LinkFlap")
	}
	r.clock.Step(time.Hour)
	r.flap(ethernet)
	r.lasts(30*time.Second, ethernet+" LinkFlap")
}

func TestARestartHealsNoLink(t *testing.T) {
	r := start(t, hardware())
	r.flap(ethernet)
	r.shows(ethernet + " LinkFlap")
	r.clock.Step(5 * time.Minute)
	r.restart()
	r.shows(ethernet + " LinkFlap")
	r.clock.Step(time.Minute)
	r.replug(ethernetName, ethernet+" LinkFlap")
	r.lasts(5*time.Minute, ethernet+" LinkFlap")
}

func TestALinkThatCannotBeReadKeepsItsFaultAndStopsNoOther(t *testing.T) {
	r := start(t, hardware())
	r.monitor = linkhealth.New(r.machine, r.clock, time.Second)
	r.shows()
	r.flap(infiniBand)
	r.shows(infiniBand + " LinkFlap")
	inv, err := inventory.Discover(t.Context(), r.machine, nil)
	r.ok(err)
	_, err = r.BlockReads("/sys/bus/pci/devices/" + infiniBand + "/infiniband")
	r.ok(err, r.ReportAER(gpu, simhost.AERNonFatal, "TLP", 1))
	r.clock.Step(time.Hour)
	r.monitor.Scan(t.Context(), inv.Devices, nil)
	for _, f := range inv.Devices {
		require.Equal(t, f.Address == gpu || f.Address == infiniBand, len(f.LinkFaults) > 0, f.Address)
	}
}

func TestPollingWakesTheAgentOnlyWhenAFaultBeginsOrEnds(t *testing.T) {
	r := start(t, hardware())
	var wakes atomic.Int32
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	go r.monitor.Watch(ctx, func() { wakes.Add(1) })
	after := func(passed time.Duration) int {
		require.Eventually(t, r.clock.HasWaiters, time.Minute, time.Millisecond)
		r.clock.Step(passed)
		require.Eventually(t, r.clock.HasWaiters, time.Minute, time.Millisecond)
		return int(wakes.Swap(0))
	}
	r.ok(r.ReportAER(gpu, simhost.AERCorrectable, "RxErr", 1))
	require.Zero(t, after(30*time.Second))
	r.ok(r.CountPortErrors(infiniBand, "local_link_integrity_errors", 1))
	require.Equal(t, 1, after(30*time.Second))
	require.Equal(t, 1, after(30*time.Second))
	r.shows()

	require.Zero(t, after(10*time.Second))
	r.flap(ethernet)
	r.shows(ethernet + " LinkFlap")
	require.Zero(t, after(20*time.Second))
	require.Equal(t, 1, after(10*time.Second), "the fault ends when it is due, and not at the next poll")
	r.shows()
}

// BenchmarkLook measures what a scan and a poll spend on the links of eight GPUs and eight NICs.
func BenchmarkLook(b *testing.B) {
	_, machine := simhost.Start(b, simhost.BareH100(8))
	inv, err := inventory.Discover(b.Context(), machine, nil)
	require.NoError(b, err)
	monitor := linkhealth.New(machine, clocktesting.NewFakeClock(time.Now()), time.Minute)
	for b.Loop() {
		monitor.Scan(b.Context(), inv.Devices, nil)
	}
}
