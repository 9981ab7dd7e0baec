package amd_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/amd"
	"riser.io/riser/internal/device/pci"
	"riser.io/riser/internal/host"
	"riser.io/riser/internal/lab/simhost"
)

// The first GPUs of a simulated host.
const gpu0, gpu1, gpu2 = "0000:85:00.0", "0000:95:00.0", "0000:a5:00.0"

// bench is a session with a simulated host.
type bench struct {
	*simhost.Host
	t          *testing.T
	site       device.Site
	session    device.Session
	goal       device.HostGoal
	journalled map[string][]device.Fault
	// changed has a value once the session has asked for a survey.
	changed chan struct{}
	// gpus are as of the last survey.
	gpus []*device.Function
}

func start(t *testing.T, hardware simhost.Hardware) *bench {
	t.Helper()
	h, m := simhost.Start(t, hardware)
	b := &bench{Host: h, t: t, goal: device.HostGoal{Use: device.UseServe}, changed: make(chan struct{}, 1)}
	b.site = device.Site{Reader: m, Machine: m, Changed: func() {
		select {
		case b.changed <- struct{}{}:
		default:
		}
	}}
	b.restart()
	return b
}

func mi300x(count int) simhost.Hardware { return simhost.AMDServer(simhost.MI300X(count)...) }

// restart opens a new session, as an agent does when it starts.
func (b *bench) restart() {
	session := amd.Vendor{}.Open(b.site)
	b.t.Cleanup(func() { require.NoError(b.t, session.Close()) })
	b.session = session
}

func functions(t *testing.T, r host.Reader) []*device.Function {
	t.Helper()
	addresses, err := r.ReadDir(pci.DevicesDir)
	require.NoError(t, err)
	var all []*device.Function
	for _, address := range addresses {
		f := &device.Function{Address: address}
		require.NoError(t, pci.Discover(r, f))
		all = append(all, f)
	}
	return slices.DeleteFunc(all, func(f *device.Function) bool { return f.Kind != v1alpha1.KindGPU })
}

// survey scans as the agent does, and journals the faults.
func (b *bench) survey() device.Observation {
	b.t.Helper()
	if found := b.scan(); !found.Rescan {
		return found
	}
	return b.scan()
}

func (b *bench) scan() device.Observation {
	b.t.Helper()
	b.gpus = functions(b.t, b.site.Machine)
	if b.goal.Use != device.UseInspect {
		b.session.EnsureHost(b.t.Context(), b.gpus, b.goal)
	}
	found := b.session.Observe(b.t.Context(), b.gpus, b.goal, b.journalled)
	for _, f := range b.gpus {
		if gpu := found.GPUs[f.Address]; gpu != nil {
			f.SetGPU(gpu)
		}
	}
	b.journalled = found.Faults
	return found
}

// step returns one for a GPU, for which all GPUs have been drained.
func (b *bench) step(address string, setting device.Setting, value string) device.Step {
	step := device.Vendors{amd.Vendor{}}.Step(&device.Function{Address: address}, device.Goal{Setting: setting, Value: value})
	step.Affects = functions(b.t, b.site.Machine)
	return step
}

func (b *bench) set(address string, setting device.Setting, value string) error {
	return b.session.Apply(b.t.Context(), b.step(address, setting, value))
}

func (b *bench) switchDriver(config string) error {
	return b.session.Apply(b.t.Context(), device.DriverStep(v1alpha1.VendorAMD, config, "", "p"))
}

func (b *bench) partitionAll(mode string) {
	for _, f := range functions(b.t, b.site.Machine) {
		require.NoError(b.t, b.SetComputePartition(f.Address, mode))
	}
}

// units returns the GPUs that are whole, and the slices of the others.
func units(gpus []*device.Function) []device.Member {
	var members []device.Member
	for _, f := range gpus {
		for _, part := range f.WithParts() {
			if part.GPU != nil && !part.GPU.Divided {
				members = append(members, device.Member{Function: part})
			}
		}
	}
	return members
}

// meddler lets a test see each read of a file, and answer in the machine's place.
type meddler struct {
	host.Reader
	answer func(path string) (text string, err error)
}

func (m meddler) ReadFile(path string) ([]byte, error) {
	if text, err := m.answer(path); text != "" || err != nil {
		return []byte(text), err
	}
	return m.Reader.ReadFile(path)
}

// meddle restarts the session, with a say in what it reads.
func (b *bench) meddle(answer func(path string) (string, error)) {
	b.site.Reader = meddler{b.site.Machine, answer}
	b.restart()
}
