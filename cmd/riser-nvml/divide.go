//go:build cgo && linux

package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"riser.io/riser/internal/device/mig"
	protocol "riser.io/riser/internal/device/nvidia/nvml"
)

// SetMIG gives a GPU a layout, from whichever one it has.
func (s *Service) SetMIG(request protocol.MIGRequest, pending *bool) (err error) {
	layout := request.Layout
	if !layout.Enabled && len(layout.Instances) > 0 {
		return errors.New("there can be no MIG instances while the mode is off")
	}
	at := slices.IndexFunc(s.cards, func(c *card) bool {
		handle, gpu := c.known()
		return handle != nil && gpu.UUID == request.UUID
	})
	if at < 0 {
		return fmt.Errorf("the driver has no GPU %s", request.UUID)
	}
	s.cards[at].changing.Lock()
	defer s.cards[at].changing.Unlock()
	handle, _ := s.cards[at].known()

	current, _, ret := handle.GetMigMode()
	if err := failed(ret, "reading the MIG mode"); err != nil {
		return err
	}
	if !layout.Enabled && current == nvml.DEVICE_MIG_ENABLE {
		if err := s.arrange(handle, layout.Instances); err != nil {
			return err
		}
	}
	if *pending, err = setMode(handle, layout.Enabled); err != nil || *pending || !layout.Enabled {
		return err
	}
	return s.arrange(handle, layout.Instances)
}

func setMode(handle nvml.Device, enabled bool) (pending bool, err error) {
	wanted, doing := nvml.DEVICE_MIG_DISABLE, "turning MIG off"
	if enabled {
		wanted, doing = nvml.DEVICE_MIG_ENABLE, "turning MIG on"
	}
	if current, next, ret := handle.GetMigMode(); ret == nvml.SUCCESS && current == wanted && next == wanted {
		return false, nil
	}
	activation, set := handle.SetMigMode(wanted)
	switch current, next, ret := handle.GetMigMode(); {
	case ret == nvml.SUCCESS && next == wanted:
		return current != wanted, nil
	case cmp.Or(set, activation, ret) != nvml.SUCCESS: // SUCCESS is zero.
		return false, failed(cmp.Or(set, activation, ret), doing)
	default:
		return false, fmt.Errorf("%s: the driver accepted it, but kept the old mode", doing)
	}
}

// arrange leaves a GPU with exactly the wanted instances. It destroys nothing for a layout that
// cannot be.
func (s *Service) arrange(handle nvml.Device, wanted []mig.Instance) error {
	var c checks
	profiles := s.profiles(&c, handle)
	existing := instances(&c, handle, profiles)
	if c.err != nil {
		return c.err
	}
	profileOf, err := resolve(wanted, profiles)
	if err != nil {
		return err
	}
	kept := map[int]nvml.GpuInstance{}
	for _, i := range existing {
		if slices.ContainsFunc(wanted, func(w mig.Instance) bool { return w.Profile == i.Profile && w.Start == i.Start }) {
			kept[i.Start] = i.handle
		} else if err := destroy(i.handle); err != nil {
			return fmt.Errorf("destroying the %s at %d: %w", i.Profile, i.Start, err)
		}
	}
	for _, w := range wanted {
		if err := s.create(handle, kept[w.Start], profileOf[w.Profile], w); err != nil {
			return fmt.Errorf("creating a %s at %d: %w", w.Profile, w.Start, err)
		}
	}
	return nil
}

// resolve finds each instance's profile, and checks that they all fit.
func resolve(wanted []mig.Instance, profiles []profile) (map[string]profile, error) {
	profileOf, counts := map[string]profile{}, map[string]int{}
	var taken uint64
	for _, w := range wanted {
		at := slices.IndexFunc(profiles, func(p profile) bool { return p.Name == w.Profile })
		if at < 0 {
			return nil, fmt.Errorf("the GPU has no MIG profile %s", w.Profile)
		}
		p := profiles[at]
		if !slices.Contains(p.Starts, w.Start) {
			return nil, fmt.Errorf("a %s cannot start at %d, only at one of %v", w.Profile, w.Start, p.Starts)
		}
		span := uint64(1<<p.Size-1) << w.Start
		if taken&span != 0 {
			return nil, fmt.Errorf("a %s at %d overlaps another instance", w.Profile, w.Start)
		}
		if counts[p.Name]++; counts[p.Name] > p.Max {
			return nil, fmt.Errorf("the GPU can have only %d of %s", p.Max, p.Name)
		}
		taken, profileOf[p.Name] = taken|span, p
	}
	return profileOf, nil
}

func destroy(gi nvml.GpuInstance) error {
	existing, _, err := computeInstances(gi)
	if err != nil {
		return err
	}
	if err := destroyComputes(existing); err != nil {
		return err
	}
	if ret := gi.Destroy(); ret != nvml.SUCCESS {
		return ret
	}
	return nil
}

// create makes the wanted GPU instance if gi is nil, and gives it its compute instances. A new instance
// for which that fails is destroyed, or the layout would look complete without its slices.
func (s *Service) create(handle nvml.Device, gi nvml.GpuInstance, p profile, wanted mig.Instance) error {
	if gi != nil {
		return s.fill(gi, wanted)
	}
	gi, ret := handle.CreateGpuInstanceWithPlacement(&p.info, &nvml.GpuInstancePlacement{Start: uint32(wanted.Start), Size: uint32(p.Size)})
	if ret != nvml.SUCCESS {
		return ret
	}
	if err := s.fill(gi, wanted); err != nil {
		return errors.Join(err, destroy(gi))
	}
	return nil
}
