package nvidia

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/mig"
	"riser.io/riser/internal/device/nvidia/nvml"
)

// Apply implements device.Session.
func (s *session) Apply(ctx context.Context, step device.Step) error {
	ctx, done := s.bind(ctx)
	defer done()
	switch step.Action {
	case ActionSetMIG:
		return s.divide(ctx, step)
	case ActionSetComputeMode:
		return s.setComputeMode(ctx, step.Function.Address, step.Value)
	case ActionSetVGPUs:
		return setVGPUs(s.site.Machine, step.Function.Address, step.Value)
	case device.ActionSetPowerLimit:
		return s.limitPower(ctx, step)
	case device.ActionSwitchDriver:
		return s.switchDriver(ctx, step.Value != "")
	default:
		return fmt.Errorf("NVIDIA's driver has no step %s", step.Action)
	}
}

func (s *session) switchDriver(ctx context.Context, install bool) error {
	s.dividing.Lock()
	defer s.dividing.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	if install && s.onHost != nil {
		return errors.New(obstacle(s.onHost))
	}
	s.ledger.load()
	s.driver, s.probe = nil, nil
	if err := errors.Join(s.disconnect(), s.removeAllMPS(ctx), s.ledger.discard()); err != nil {
		return err
	}
	if !install {
		return s.noteLeaving()
	}
	return clearHost(s.site.Machine)
}

// errModePending says that a GPU has taken a MIG mode, but not put it in force.
var errModePending = errors.New("its MIG mode changes only when it is reset")

// divide resets the GPU if its MIG mode waits for that. The step has the whole card, and a GPU with MIG can be reset alone.
func (s *session) divide(ctx context.Context, step device.Step) error {
	unlock, err := s.takeBack(ctx, step.Function)
	defer unlock()
	if err != nil {
		return err
	}
	if err := s.divideOnce(ctx, step); !errors.Is(err, errModePending) {
		return err
	}
	if err := s.Reset(ctx, []*device.Function{step.Function}); err != nil {
		// The cause is given as text, so that no reboot is made for a change of layout.
		return fmt.Errorf("%w, which failed (%s). Reboot the node", errModePending, err.Error())
	}
	err = s.divideOnce(ctx, step)
	if errors.Is(err, errModePending) {
		return fmt.Errorf("%w, and one reset was not enough. Reboot the node", err)
	}
	return err
}

func (s *session) divideOnce(ctx context.Context, step device.Step) error {
	s.dividing.RLock()
	defer s.dividing.RUnlock()
	s.noteDividing()
	defer s.noteDividing()
	client, giveBack, err := s.borrow(ctx)
	if err != nil {
		return err
	}
	if step.Parts != nil {
		return errors.Join(restoreMIG(ctx, client, step.Function.Address, step.Parts.MIG), giveBack())
	}
	return errors.Join(setMIG(ctx, client, step.Function.Address, step.Value), giveBack())
}

// borrow returns the session's child or, while it has none, one for this change alone. giveBack
// makes the next scan read the GPUs anew.
func (s *session) borrow(ctx context.Context) (client *nvml.Client, giveBack func() error, err error) {
	s.mu.Lock()
	conn, driver := s.conn, s.driver
	s.mu.Unlock() // Without persistence a child can take minutes to start, and scans must go on meanwhile.
	own := conn == nil || conn.Err() != nil
	switch {
	case !own:
		client = conn.Client
	case driver == nil:
		return nil, nil, errors.New("NVIDIA's driver is not ready")
	default:
		if client, err = s.startFor(ctx, driver, nil, nil); err != nil {
			return nil, nil, err
		}
	}
	return client, func() error {
		s.forgetReadings()
		if own {
			return client.Close()
		}
		return nil
	}, nil
}

// setMIG gives a GPU a value of SettingMIG, and reads it back.
func setMIG(ctx context.Context, client *nvml.Client, address, value string) error {
	gpu, err := readGPU(ctx, client, address)
	if err != nil {
		return err
	}
	if settingOf(*gpu.MIG) == value && gpu.MIG.PendingEnabled == gpu.MIG.Enabled {
		return nil
	}
	layout := nvml.Layout{Enabled: value != migOff}
	if wanted := migSlices(value); len(wanted) > 0 {
		if len(gpu.MIG.Profiles) == 0 { // Older drivers name them only while MIG is on.
			if gpu, err = setLayout(ctx, client, gpu, layout); err != nil {
				return err
			}
		}
		placements, fits := place(profilesOf(gpu), wanted)
		if !fits {
			return errors.New("the GPU has no room for these slices")
		}
		for _, p := range placements {
			layout.Instances = append(layout.Instances, p.request())
		}
	}
	if gpu, err = setLayout(ctx, client, gpu, layout); err != nil {
		return err
	}
	if now := settingOf(*gpu.MIG); now != value {
		return fmt.Errorf("the driver accepted the layout, but reports %s", now)
	}
	return nil
}

// restoreMIG gives a GPU the very instances that it was found with, and reads them back.
func restoreMIG(ctx context.Context, client *nvml.Client, address string, found []mig.Instance) error {
	gpu, err := readGPU(ctx, client, address)
	if err != nil {
		return err
	}
	if gpu, err = setLayout(ctx, client, gpu, nvml.Layout{Enabled: true, Instances: found}); err != nil {
		return err
	}
	if now := gpu.MIG.Instances; !slices.EqualFunc(now, found, mig.Instance.Equal) {
		return fmt.Errorf("the driver accepted the instances %+v, but reports %+v", found, now)
	}
	return nil
}

// setLayout returns the GPU as it is afterwards.
func setLayout(ctx context.Context, client *nvml.Client, gpu nvml.GPU, layout nvml.Layout) (nvml.GPU, error) {
	switch pending, err := client.SetMIG(ctx, gpu.UUID, layout); {
	case err != nil:
		return gpu, err
	case pending:
		return gpu, errModePending
	default:
		return readGPU(ctx, client, gpu.Address)
	}
}

// readGPU returns a GPU whose MIG is set.
func readGPU(ctx context.Context, client *nvml.Client, address string) (nvml.GPU, error) {
	survey, err := client.Survey(ctx)
	if err != nil {
		return nvml.GPU{}, err
	}
	i := slices.IndexFunc(survey.GPUs, func(gpu nvml.GPU) bool { return gpu.Address == address })
	switch {
	case i < 0:
		return nvml.GPU{}, errors.New("the driver cannot reach the GPU")
	case survey.GPUs[i].MIG == nil:
		return nvml.GPU{}, errors.New("the GPU does not support MIG")
	default:
		return survey.GPUs[i], nil
	}
}
