package nvidia_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/nvidia"
	"riser.io/riser/internal/host"
	"riser.io/riser/internal/lab/simhost"
)

const version = "580.65.06"

// rig is a session on a simulated host, through the real riser-nvml. It plays the agent.
type rig struct {
	*simhost.Host
	t          *testing.T
	machine    host.Machine
	session    device.Session
	goal       device.HostGoal
	journalled map[string][]device.Fault
	gpus       int
	changed    chan struct{}
}

// newRig returns one whose driver has a layout or, with none given, is not installed.
func newRig(t *testing.T, gpus int, layout ...simhost.NVIDIALayout) *rig {
	hardware := simhost.H100(gpus)
	if hardware.NVIDIA = nil; len(layout) > 0 {
		hardware.NVIDIA = &simhost.NVIDIADriver{Version: version, Layout: layout[0]}
	}
	return rigOn(t, hardware, gpus)
}

func rigOn(t *testing.T, hardware simhost.Hardware, gpus int) *rig {
	t.Parallel()
	r := &rig{t: t, gpus: gpus, changed: make(chan struct{}, 1)}
	r.Host, r.machine = simhost.Start(t, hardware)
	r.goal = device.HostGoal{Use: device.UseServe, HostPaths: v1alpha1.HostPaths{RootFS: "/", DriverInstallDir: "/run/nvidia/driver"}}
	r.restart()
	t.Cleanup(func() { require.NoError(t, r.session.Close()) })
	return r
}

// restart replaces the session, as a new agent does.
func (r *rig) restart() {
	if r.session != nil {
		require.NoError(r.t, r.session.Close())
	}
	r.session = nvidia.Vendor{}.Open(device.Site{Reader: r.machine, Machine: r.machine, Changed: func() {
		select {
		case r.changed <- struct{}{}:
		default:
		}
	}})
}

func (r *rig) functions() []*device.Function {
	var functions []*device.Function
	for i := range r.gpus {
		state, _ := r.Device(simhost.H100Address(i))
		functions = append(functions, &device.Function{Address: simhost.H100Address(i), Driver: state.Driver})
	}
	return functions
}

func (r *rig) survey() device.Observation {
	gpus := r.functions()
	if r.goal.Use != device.UseInspect {
		r.session.EnsureHost(r.t.Context(), gpus, r.goal)
	}
	survey := r.session.Observe(r.t.Context(), gpus, r.goal, r.journalled)
	r.journalled = survey.Faults
	return survey
}

func (r *rig) ready() device.Observation {
	r.t.Helper()
	survey := r.survey()
	require.True(r.t, survey.Driver.Ready, survey.Driver.Message)
	return survey
}

// await surveys each time that the session asks for it, until done reports true.
func (r *rig) await(done func(device.Observation) bool) device.Observation {
	r.t.Helper()
	var survey device.Observation
	for limit := time.After(2 * time.Minute); ; {
		select {
		case <-r.changed:
		case <-limit:
			r.t.Fatalf("the last survey was %+v", survey)
		}
		if survey = r.survey(); done(survey) {
			return survey
		}
	}
}

func (r *rig) apply(action device.Action, value string) error {
	return r.session.Apply(r.t.Context(), device.Step{Action: action, Function: r.functions()[0], Goal: device.Goal{Value: value}})
}

func (r *rig) write(file, text string) {
	r.t.Helper()
	require.NoError(r.t, r.Files().WriteFile(file, []byte(text), 0o755))
}

func (r *rig) read(file string) string {
	r.t.Helper()
	data, err := r.Files().ReadFile(file)
	require.NoError(r.t, err)
	return string(data)
}

func (r *rig) awaitNoChild() {
	r.t.Helper()
	require.Eventually(r.t, func() bool { return r.NVIDIA().Sessions() == 0 }, time.Minute, 10*time.Millisecond)
}

// startUnbind unbinds the first GPU in the background, and returns once its driver link has gone.
func (r *rig) startUnbind() <-chan error {
	r.t.Helper()
	result := make(chan error, 1)
	go func() {
		result <- r.machine.WriteAttribute("/sys/bus/pci/drivers/nvidia/unbind", simhost.H100Address(0))
	}()
	require.Eventually(r.t, func() bool { return r.functions()[0].Driver == "" }, time.Minute, 10*time.Millisecond)
	return result
}
