package nvidia

import (
	"context"
	"errors"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/nvidia/nvml"
)

func powerOf(gpu nvml.GPU) *v1alpha1.PowerStatus {
	if gpu.Power == nil {
		return nil
	}
	return &v1alpha1.PowerStatus{LimitMilliwatts: int32(gpu.Power.Limit), MinMilliwatts: int32(gpu.Power.Min), MaxMilliwatts: int32(gpu.Power.Max)}
}

// limitPower sets a GPU's power limit. The driver forgets the limit when the GPU's last user has gone, unless the GPU
// is in persistence mode. The session's child is such a user, and the plan sets the limit again after that child's restart.
func (s *session) limitPower(ctx context.Context, step device.Step) error {
	milliwatts, err := device.Milliwatts(step.Value)
	if err != nil {
		return err
	}
	s.dividing.RLock() // A reset or a change of driver needs every child gone.
	defer s.dividing.RUnlock()
	client, giveBack, err := s.borrow(ctx)
	if err != nil {
		return err
	}
	return errors.Join(client.SetPowerLimit(ctx, step.Function.Address, uint32(milliwatts)), giveBack())
}
