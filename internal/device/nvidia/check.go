package nvidia

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/nvidia/nvml"
	"riser.io/riser/internal/host"
)

const (
	// checksAtOnce is low because each CUDA context counts against the agent's memory limit.
	checksAtOnce = 2
	// checkTime bounds both the wait for other checks and the check itself, so that waiting cannot fail a GPU.
	checkTime = device.CheckTimeout/2 - 5*time.Second
)

func cannotStart(cause error) error { return fmt.Errorf("%w: %w", device.ErrCannotStart, cause) }

// Check implements device.Session.
func (s *session) Check(ctx context.Context, f *device.Function) error {
	ctx, done := s.bind(ctx)
	defer done()
	defer s.forgetReadings()
	if s.site.Reader.Exists(vgpuModule) { // The vGPU Manager has no CUDA.
		if information(s.site.Reader, f.Address)["Model"] == "" {
			return errors.New("the vGPU Manager does not list it")
		}
		return nil
	}
	uuids, finish, err := s.readyForCheck(ctx, f)
	defer finish()
	if err != nil {
		return cannotStart(err)
	}
	program, request, err := s.findCUDA()
	if err != nil {
		return cannotStart(err)
	}
	waiting, stopWaiting := context.WithTimeout(ctx, checkTime)
	defer stopWaiting()
	if s.visitors.Acquire(waiting, 1) != nil {
		return cannotStart(errors.New("other GPUs are still being checked or reset"))
	}
	defer s.visitors.Release(1)
	defer s.takeOverMPS(f.Address)()
	if err := s.clearForCheck(ctx, f.Address); err != nil {
		return cannotStart(err)
	}
	ctx, cancel := context.WithTimeout(ctx, checkTime)
	defer cancel()
	for _, request.UUID = range uuids {
		switch obstacle, err := nvml.Compute(ctx, program, request); {
		case obstacle != "":
			return cannotStart(errors.New(obstacle))
		case err != nil && f.GPU.Divided:
			return fmt.Errorf("on the slice %s, %w", request.UUID, err)
		case err != nil:
			return err
		}
	}
	return nil
}

// computeUnits returns the UUIDs that CUDA can use on a GPU. A process can use only one slice.
func computeUnits(f *device.Function) (uuids []string, err error) {
	switch {
	case f.GPU == nil:
		return nil, errors.New("the driver has not described the GPU")
	case !f.GPU.Divided:
		return []string{f.GPU.ID}, nil
	case len(f.GPU.Slices) == 0:
		return nil, errors.New("MIG is on, and there is no slice to compute on")
	}
	for _, slice := range f.GPU.Slices {
		uuids = append(uuids, slice.ID)
	}
	return uuids, nil
}

// currentDriver returns the driver that the last scan found.
func (s *session) currentDriver() (*installation, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.driver == nil || s.site.Machine == nil {
		return nil, errors.New("NVIDIA's driver is not ready")
	}
	return s.driver, nil
}

// findCUDA returns the program that runs a check, and the libraries that it is to load.
func (s *session) findCUDA() (program string, request nvml.ComputeRequest, err error) {
	driver, err := s.currentDriver()
	if err != nil {
		return "", request, err
	}
	m := s.site.Machine
	beside := strings.TrimPrefix(path.Dir(driver.library), strings.TrimSuffix(driver.root, "/"))
	dirs := slices.Concat([]string{beside}, libraryDirs)
	find := func(name string) string { return driver.find(m, dirs, name+".so."+loadedVersion(m), name+".so.1") }
	if request.Library = find("libcuda"); request.Library == "" {
		return "", request, fmt.Errorf("the driver under %s has no libcuda.so.1", driver.root)
	}
	for _, name := range []string{"libnvidia-gpucomp", "libnvidia-ptxjitcompiler"} {
		if library := find(name); library != "" {
			request.Needs = append(request.Needs, library)
		}
	}
	program, err = m.Helper(nvml.Program)
	return program, request, err
}

// find returns where this process finds the first of some names in some of the driver's directories, or "".
func (i *installation) find(m host.Machine, dirs []string, names ...string) string {
	for _, name := range names {
		for _, dir := range dirs {
			if file, info := findFile(m, i.root, path.Join(dir, name)); info != nil {
				local, _ := m.Files().Path(file) // It has just been resolved.
				return local
			}
		}
	}
	return ""
}
