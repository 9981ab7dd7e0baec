package nvml

import "context"

// ComputeMode says how many processes may have a CUDA context on a GPU.
type ComputeMode string

// The compute modes. A change leaves the contexts that exist alone.
const (
	ComputeDefault    ComputeMode = "Default"
	ComputeExclusive  ComputeMode = "ExclusiveProcess"
	ComputeProhibited ComputeMode = "Prohibited"
)

// ComputeModeRequest sets the compute mode of the GPU at an address.
type ComputeModeRequest struct {
	Address string
	Mode    ComputeMode
}

// SetComputeMode sets a GPU's compute mode and reads it back. The mode lasts until the driver is unloaded.
func (c *Client) SetComputeMode(ctx context.Context, address string, mode ComputeMode) error {
	_, err := call[struct{}](ctx, c, readLimit, "SetComputeMode", ComputeModeRequest{Address: address, Mode: mode})
	return err
}
