package nvidia

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	specs "tags.cncf.io/container-device-interface/specs-go"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/nvidia/nvml"
	"riser.io/riser/internal/host"
)

// ActionSetComputeMode is the step that begins, changes or ends the sharing of a GPU by MPS.
const ActionSetComputeMode device.Action = "SetComputeMode"

// computeModeSetting reaches the whole card, since its units are made anew.
var computeModeSetting = device.SettingSpec{
	Name: device.SettingComputeMode, Action: ActionSetComputeMode, Title: "the compute mode of", Order: device.OrderBeforeDividing,
	Scope: device.ScopeCard, Timeout: device.ResetTimeout,
}

// factMPS is among a driver's facts if that driver lacks the MPS daemon.
const factMPS = "mps"

func sharingObstacle(f *device.Function, driver v1alpha1.DriverStatus) string {
	const volta = 7
	text, _, _ := strings.Cut(details(f).ComputeCapability, ".")
	switch major, _ := strconv.Atoi(text); {
	case f.GPU == nil || f.GPU.NVIDIA == nil: // Nothing can be told before the driver has described it.
		return ""
	case major < volta || !f.Knows(device.SettingComputeMode):
		return "MPS limits its clients only on GPUs with compute modes, from Volta on. Match other GPUs, or use strategy: TimeSlicing"
	case driver.Facts[factMPS] != "":
		return "its driver has no " + mpsProgram + ". Install that program, which Debian has in the package nvidia-cuda-mps"
	default:
		return ""
	}
}

// describeMPS adds the compute modes to an observation. A GPU that is shared shows that, whatever mode the
// supervision of its daemon has put it in for now.
func (s *session) describeMPS(gpus []nvml.GPU, found device.Observation) device.Observation {
	for _, gpu := range gpus {
		mode := string(gpu.ComputeMode)
		if d := readMPS(s.site.Reader, gpu.Address); d != nil {
			mode = device.PoolAssignment{Strategy: v1alpha1.SharingMPS, Replicas: d.Replicas}.ComputeMode()
		}
		if described := found.GPUs[gpu.Address]; mode != "" {
			described.Settings = orEmpty(described.Settings)
			described.Settings[string(device.SettingComputeMode)] = mode
		}
	}
	if s.driver.findMPS(s.site.Reader) == "" {
		found.Driver.Facts[factMPS] = "missing"
	}
	return found
}

// mpsAccess adds to a GPU's own Access what a client needs. The runtime refuses a container whose mount has no source,
// so one mount is of a file that exists only while this very daemon lives, whether or not the agent is up.
// serving is nil while the daemon is down.
func mpsAccess(sandbox string, whole device.Access, serving *mpsDaemon) device.Access {
	if whole.Edits == nil {
		return whole
	}
	proof := host.SandboxesDir + "/" + sandbox + "/the-mps-daemon-is-down"
	if serving != nil {
		proof = fmt.Sprintf("/proc/%d/limits", serving.PID)
	}
	mount := func(source, target, mode string) *specs.Mount {
		return &specs.Mount{HostPath: source, ContainerPath: target, Options: []string{mode, "nosuid", "nodev", "noexec", "bind"}}
	}
	edits := *whole.Edits
	edits.Env = slices.Concat(edits.Env, []string{pipeVariable + "=" + mpsPipes})
	edits.Mounts = slices.Concat(edits.Mounts, []*specs.Mount{
		mount(host.SandboxTmp(sandbox)+strings.TrimPrefix(mpsPipes, "/tmp"), mpsPipes, "rw"),
		mount(host.SandboxShm(sandbox), "/dev/shm", "rw"),
		mount(proof, proofTarget(sandbox), "ro"),
	})
	whole.Edits, whole.OnlyOne = &edits, "MPS gives each process one replica's share of one GPU"
	return whole
}

// proofTarget is where a container has that file. It names the GPU, so that the GPU's containers can be found by their mounts.
func proofTarget(sandbox string) string { return "/run/riser/" + sandbox }

// setComputeMode takes the step on a GPU that no pod has.
func (s *session) setComputeMode(ctx context.Context, address, value string) error {
	s.dividing.RLock()
	defer s.dividing.RUnlock()
	defer s.takeOverMPS(address)()
	client, giveBack, err := s.borrow(ctx)
	if err != nil {
		return err
	}
	if replicas := device.LimitedReplicas(value); replicas > 0 {
		return errors.Join(s.beginMPS(ctx, client, address, replicas), giveBack())
	}
	return errors.Join(s.endMPS(ctx, client, address, nvml.ComputeMode(value)), giveBack())
}

// beginMPS starts the daemon itself, and does not leave that to the next scan, so that a daemon which cannot
// start fails the change, and the rollout stops at this node.
func (s *session) beginMPS(ctx context.Context, client *nvml.Client, address string, replicas int) error {
	s.mu.Lock()
	driver, d := s.driver, &mpsDaemon{machine: s.site.Machine, address: address, Replicas: replicas}
	if driver != nil {
		d.Container = s.driverContainer()
	}
	s.mu.Unlock()
	survey, err := client.Survey(ctx)
	i := slices.IndexFunc(survey.GPUs, func(gpu nvml.GPU) bool { return gpu.Address == address })
	if i < 0 || driver == nil {
		return errors.Join(errors.New("the driver cannot reach the GPU"), err)
	}
	if err := d.stop(ctx); err != nil {
		return err
	}
	if err = client.SetComputeMode(ctx, address, nvml.ComputeProhibited); err == nil {
		err = d.start(ctx, driver, survey.GPUs[i])
	}
	if err == nil {
		err = client.SetComputeMode(ctx, address, nvml.ComputeExclusive)
	}
	if err != nil && ctx.Err() == nil {
		return errors.Join(err, s.endMPS(ctx, client, address, nvml.ComputeDefault))
	}
	return err
}

// endMPS gives a GPU one of the driver's own modes.
func (s *session) endMPS(ctx context.Context, client *nvml.Client, address string, mode nvml.ComputeMode) error {
	if err := s.stopMPS(ctx, address); err != nil {
		return err
	}
	if err := client.SetComputeMode(ctx, address, mode); err != nil {
		return err
	}
	return s.removeMPS(ctx, address)
}

// stopMPS stops the daemons of those GPUs that have one. The first scan after the step starts them again.
func (s *session) stopMPS(ctx context.Context, addresses ...string) error {
	var errs []error
	for _, address := range addresses {
		if d := readMPS(s.site.Machine, address); d != nil {
			errs = append(errs, d.stop(ctx))
		}
	}
	return errors.Join(errs...)
}

// removeMPS ends the sharing of a GPU, if it is shared, and leaves its compute mode as it is.
func (s *session) removeMPS(ctx context.Context, address string) error {
	if d := readMPS(s.site.Machine, address); d != nil {
		return d.remove(ctx)
	}
	return nil
}

// removeAllMPS is for a driver that is about to go, and with it the compute modes.
func (s *session) removeAllMPS(ctx context.Context) error {
	s.forgetMPS()
	endTasks(slices.Collect(maps.Values(s.mps.tasks)))
	var errs []error
	for _, d := range allMPS(s.site.Machine) {
		errs = append(errs, d.remove(ctx))
	}
	return errors.Join(errs...)
}

// clearForCheck lets a check have the one context of a shared GPU, which an idle server would otherwise keep.
func (s *session) clearForCheck(ctx context.Context, address string) error {
	if readMPS(s.site.Machine, address) == nil {
		return nil
	}
	if err := s.stopMPS(ctx, address); err != nil {
		return err
	}
	client, giveBack, err := s.borrow(ctx)
	if err != nil {
		return err
	}
	return errors.Join(client.SetComputeMode(ctx, address, nvml.ComputeExclusive), giveBack())
}
