//go:build cgo && linux

package main

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/NVIDIA/go-nvlib/pkg/nvlib/device"
	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"riser.io/riser/internal/device/mig"
	protocol "riser.io/riser/internal/device/nvidia/nvml"
)

// profile is a GPU instance profile, with what NVML needs to make one.
type profile struct {
	protocol.Profile
	info nvml.GpuInstanceProfileInfo
}

// instance is an existing GPU instance.
type instance struct {
	mig.Instance
	id     int
	handle nvml.GpuInstance
}

func (s *Service) readMIG(c *checks, handle nvml.Device, minor int) *protocol.MIG {
	current, pending, ret := handle.GetMigMode()
	if !c.want(ret, "its MIG mode") {
		return nil
	}
	found := &protocol.MIG{PendingEnabled: pending == nvml.DEVICE_MIG_ENABLE}
	found.Enabled = current == nvml.DEVICE_MIG_ENABLE
	// While the mode is off, drivers refuse to tell the profiles in several ways. None is a fault.
	profileChecks := &checks{}
	if found.Enabled {
		profileChecks = c
	}
	profiles := s.profiles(profileChecks, handle)
	if profileChecks.err != nil {
		return found
	}
	for _, p := range profiles {
		found.Profiles = append(found.Profiles, p.Profile)
	}
	if found.Enabled {
		existing := instances(c, handle, profiles)
		found.Slices = migDevices(c, handle, existing)
		for _, i := range existing {
			isWhole := func(s protocol.Slice) bool { return s.InstanceID == i.id && s.ComputeSlices == s.GPUSlices }
			if i.Split = !slices.ContainsFunc(found.Slices, isWhole); i.Split {
				computes, _, err := computeInstances(i.handle)
				i.Computes, c.err = placesOf(computes), cmp.Or(c.err, err)
			}
			found.Instances = append(found.Instances, i.Instance)
		}
		c.err = cmp.Or(c.err, s.addCapMinors(found.Slices, minor))
	}
	return found
}

func (s *Service) profiles(c *checks, handle nvml.Device) []profile {
	var profiles []profile
	for kind := range nvml.GPU_INSTANCE_PROFILE_COUNT {
		info, ret := handle.GetGpuInstanceProfileInfo(kind)
		if !c.want(ret, "its MIG profiles") || info.InstanceCount == 0 {
			continue
		}
		memory, ret := handle.GetMemoryInfo()
		c.need(ret, "its memory")
		placements, ret := handle.GetGpuInstancePossiblePlacements(&info)
		c.need(ret, "its MIG placements")
		name, err := s.profileName(kind, info, memory)
		if c.err = cmp.Or(c.err, err); c.err != nil {
			return nil
		}
		p := profile{protocol.Profile{Name: name, Max: int(info.InstanceCount)}, info}
		p.MemoryMiB, p.Engines = int(info.MemorySizeMB), enginesOf(info)
		for _, placement := range placements {
			p.Size, p.Starts = int(placement.Size), append(p.Starts, int(placement.Start))
		}
		profiles = append(profiles, p)
	}
	return profiles
}

// profileName leaves the naming to go-nvlib, as NVIDIA's device plugin does for its resources.
func (s *Service) profileName(kind int, info nvml.GpuInstanceProfileInfo, memory nvml.Memory) (string, error) {
	var attributes []string
	if kind == nvml.GPU_INSTANCE_PROFILE_3_SLICE_GFX { // Which go-nvlib does not know.
		kind, attributes = nvml.GPU_INSTANCE_PROFILE_3_SLICE, []string{device.AttributeGraphics}
	}
	named, err := s.devices.NewMigProfile(kind, nvml.COMPUTE_INSTANCE_PROFILE_1_SLICE,
		nvml.COMPUTE_INSTANCE_ENGINE_PROFILE_SHARED, info.MemorySizeMB, memory.Total)
	if err != nil {
		return "", fmt.Errorf("naming its MIG profiles: %w", err)
	}
	whole := named.GetInfo()
	whole.C, whole.Attributes = whole.G, append(whole.Attributes, attributes...)
	return whole.String(), nil
}

// instances are in the order of their placement.
func instances(c *checks, handle nvml.Device, profiles []profile) []instance {
	var all []instance
	for _, p := range profiles {
		handles, ret := handle.GetGpuInstances(&p.info)
		if !c.need(ret, "its GPU instances") {
			return nil
		}
		for _, h := range handles {
			if info, ret := h.GetInfo(); c.need(ret, "a GPU instance") {
				all = append(all, instance{mig.Instance{Profile: p.Name, Start: int(info.Placement.Start)}, int(info.Id), h})
			}
		}
	}
	slices.SortFunc(all, func(a, b instance) int { return a.Start - b.Start })
	return all
}

func migDevices(c *checks, handle nvml.Device, existing []instance) []protocol.Slice {
	count, ret := handle.GetMaxMigDeviceCount()
	c.need(ret, "its number of MIG devices")
	var all []protocol.Slice
	for index := range count {
		if sliceHandle, ret := handle.GetMigDeviceHandleByIndex(index); c.want(ret, "a MIG device") {
			all = append(all, migDevice(c, sliceHandle, existing))
		}
	}
	slices.SortFunc(all, func(a, b protocol.Slice) int { return cmp.Or(a.Start-b.Start, a.ComputeID-b.ComputeID) })
	return all
}

func migDevice(c *checks, sliceHandle nvml.Device, existing []instance) protocol.Slice {
	a, ret := sliceHandle.GetAttributes()
	c.need(ret, "a MIG device's attributes")
	slice := protocol.Slice{
		MemoryMiB: int(a.MemorySizeMB), Multiprocessors: int(a.MultiprocessorCount),
		GPUSlices: int(a.GpuInstanceSliceCount), ComputeSlices: int(a.ComputeInstanceSliceCount),
	}
	slice.UUID, ret = sliceHandle.GetUUID()
	c.need(ret, "a MIG device's UUID")
	slice.InstanceID, ret = sliceHandle.GetGpuInstanceId()
	c.need(ret, "a MIG device's GPU instance")
	slice.ComputeID, ret = sliceHandle.GetComputeInstanceId()
	c.need(ret, "a MIG device's compute instance")

	at := slices.IndexFunc(existing, func(i instance) bool { return i.id == slice.InstanceID })
	if at < 0 {
		c.err = cmp.Or(c.err, fmt.Errorf("%s has a MIG profile that is newer than Riser", slice.UUID))
		return slice
	}
	slice.Profile, slice.Start = existing[at].Profile, existing[at].Start
	if slice.ComputeSlices != slice.GPUSlices {
		slice.Profile = fmt.Sprintf("%dc.%s", slice.ComputeSlices, slice.Profile)
	}
	return slice
}

// addCapMinors reads the host's table. nvcdi would read this process's own /proc.
func (s *Service) addCapMinors(all []protocol.Slice, gpuMinor int) error {
	const path = "/proc/driver/nvidia-caps/mig-minors"
	if len(all) == 0 {
		return nil
	}
	table, err := os.ReadFile(filepath.Join(s.root, path))
	if err != nil {
		return err
	}
	for i, slice := range all {
		gi := fmt.Sprintf("gpu%d/gi%d", gpuMinor, slice.InstanceID)
		for _, capability := range []string{gi + "/access", fmt.Sprintf("%s/ci%d/access", gi, slice.ComputeID)} {
			_, rest, _ := strings.Cut(string(table), capability+" ")
			number, _, _ := strings.Cut(rest, "\n")
			minor, err := strconv.Atoi(number)
			if err != nil {
				return fmt.Errorf("%s has no number for %s", path, capability)
			}
			all[i].CapMinors = append(all[i].CapMinors, minor)
		}
	}
	return nil
}
