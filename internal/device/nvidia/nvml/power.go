package nvml

import "context"

// Power is a GPU's power limit and the range in which that can be set, in milliwatts.
type Power struct{ Limit, Min, Max uint32 }

// PowerRequest sets a GPU's power limit.
type PowerRequest struct {
	Address    string
	Milliwatts uint32
}

// SetPowerLimit sets the power limit of the GPU at an address, and reads it back. Jobs may be running on the GPU.
func (c *Client) SetPowerLimit(ctx context.Context, address string, milliwatts uint32) error {
	_, err := call[struct{}](ctx, c, readLimit, "SetPowerLimit", PowerRequest{Address: address, Milliwatts: milliwatts})
	return err
}
