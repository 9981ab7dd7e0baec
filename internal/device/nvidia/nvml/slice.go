package nvml

import (
	"context"

	"riser.io/riser/internal/device/mig"
)

// Engines counts the parts of a GPU, other than memory and multiprocessors, that its instances divide among them.
type Engines struct {
	Copy, Decoders, Encoders, JPEG, OpticalFlow int
}

// ModeRequest sets a GPU's MIG mode.
type ModeRequest struct {
	UUID    string
	Enabled bool
}

// SliceRequest names one GPU instance.
type SliceRequest struct {
	UUID     string
	Instance mig.Instance
	// Resume lets AddSlice finish an instance that exists.
	Resume bool
}

// SetMIGMode turns MIG on, or off on a GPU without instances. pending is true if the mode changes only at the GPU's next reset.
func (c *Client) SetMIGMode(ctx context.Context, uuid string, enabled bool) (pending bool, err error) {
	return call[bool](ctx, c, changeLimit, "SetMIGMode", ModeRequest{UUID: uuid, Enabled: enabled})
}

// AddSlice makes one slice on a GPU that has MIG on. occupied is true if other instances leave no room for it, so that nothing was made.
func (c *Client) AddSlice(ctx context.Context, request SliceRequest) (occupied bool, err error) {
	return call[bool](ctx, c, changeLimit, "AddSlice", request)
}

// RemoveSlice destroys one GPU instance, if it exists.
func (c *Client) RemoveSlice(ctx context.Context, request SliceRequest) error {
	_, err := call[struct{}](ctx, c, changeLimit, "RemoveSlice", request)
	return err
}
