//go:build cgo && linux

package main

import (
	"errors"
	"fmt"
	"slices"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	protocol "riser.io/riser/internal/device/nvidia/nvml"
)

// change runs do while no survey reads the GPU. do gets the GPU's profiles and instances if MIG is on.
func (s *Service) change(uuid string, do func(nvml.Device, []profile, []instance) error) error {
	for _, card := range s.cards {
		handle, gpu := card.known()
		if handle == nil || gpu.UUID != uuid {
			continue
		}
		card.changing.Lock()
		defer card.changing.Unlock()
		var c checks
		var profiles []profile
		var existing []instance
		if mode, _, ret := handle.GetMigMode(); c.need(ret, "the MIG mode") && mode == nvml.DEVICE_MIG_ENABLE {
			profiles = s.profiles(&c, handle)
			existing = instances(&c, handle, profiles)
		}
		if c.err != nil {
			return c.err
		}
		return do(handle, profiles, existing)
	}
	return fmt.Errorf("the driver has no GPU %s", uuid)
}

// SetMIGMode turns MIG on or off. Unlike SetMIG, it destroys nothing.
func (s *Service) SetMIGMode(request protocol.ModeRequest, pending *bool) error {
	return s.change(request.UUID, func(handle nvml.Device, _ []profile, existing []instance) (err error) {
		if !request.Enabled && len(existing) > 0 {
			return errors.New("turning MIG off: the GPU still has slices")
		}
		*pending, err = setMode(handle, request.Enabled)
		return err
	})
}

// AddSlice makes one slice, and leaves the others alone.
func (s *Service) AddSlice(request protocol.SliceRequest, occupied *bool) error {
	return s.change(request.UUID, func(handle nvml.Device, profiles []profile, existing []instance) error {
		wanted := request.Instance
		at := slices.IndexFunc(profiles, func(p profile) bool { return p.Name == wanted.Profile })
		if at < 0 {
			return fmt.Errorf("the GPU has no MIG profile %s", wanted.Profile)
		}
		var begun nvml.GpuInstance
		if request.Resume {
			begun = findInstance(existing, request)
		}
		if begun == nil {
			placement := nvml.GpuInstancePlacement{Start: uint32(wanted.Start), Size: uint32(profiles[at].Size)}
			var ret nvml.Return
			begun, ret = handle.CreateGpuInstanceWithPlacement(&profiles[at].info, &placement)
			if *occupied = ret == nvml.ERROR_INSUFFICIENT_RESOURCES; *occupied {
				return nil
			}
			if err := failed(ret, "creating its GPU instance"); err != nil {
				return err
			}
		}
		return s.fill(begun, wanted)
	})
}

// RemoveSlice destroys one GPU instance with its compute instances, if it exists.
func (s *Service) RemoveSlice(request protocol.SliceRequest, _ *struct{}) error {
	return s.change(request.UUID, func(_ nvml.Device, _ []profile, existing []instance) error {
		if gi := findInstance(existing, request); gi != nil {
			return destroy(gi)
		}
		return nil
	})
}

func findInstance(existing []instance, request protocol.SliceRequest) nvml.GpuInstance {
	for _, i := range existing {
		if i.Profile == request.Instance.Profile && i.Start == request.Instance.Start {
			return i.handle
		}
	}
	return nil
}

// enginesOf counts the engines that an instance of a profile has to itself.
func enginesOf(info nvml.GpuInstanceProfileInfo) protocol.Engines {
	return protocol.Engines{
		Copy: int(info.CopyEngineCount), Decoders: int(info.DecoderCount), Encoders: int(info.EncoderCount), JPEG: int(info.JpegCount), OpticalFlow: int(info.OfaCount),
	}
}
