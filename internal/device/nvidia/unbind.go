package nvidia

import (
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/util/version"

	"riser.io/riser/internal/device"
	"riser.io/riser/internal/host"
)

// Each of these prefixes and a GPU's address name a mark of what was done for that GPU's unbind or reset, and is yet to be undone.
const (
	persistenceMark       = "/run/riser/nvidia-persistence-"
	kernelPersistenceMark = "/run/riser/nvidia-kernel-persistence-"
	lockMark              = "/run/riser/nvidia-lock-"
)

// drmModeset is Y if nvidia_drm has opened every GPU from inside the kernel.
const drmModeset = "/sys/module/nvidia_drm/parameters/modeset"

// detachesDRM is the first driver that makes nvidia_drm let go of a GPU which is being unbound.
var detachesDRM = version.MustParseGeneric("580.105.08")

func unbindLock(address string) string { return informationDir + "/" + address + "/unbindLock" }

// Prepare implements device.Preparer. Before an unbind it has nvidia-persistenced let go of the GPU, and fails if the
// unbind would hang. EnsureHost undoes this work whenever it finds the GPU on the driver with no step running.
func (s *session) Prepare(ctx context.Context, step device.Step) error {
	ctx, done := s.bind(ctx)
	defer done()
	m, address := s.site.Machine, step.Function.Address
	if !step.Unbinds() || !m.Exists(informationDir+"/"+address) {
		return nil
	}
	loaded, err := version.ParseGeneric(loadedVersion(m))
	if err == nil && loaded.LessThan(detachesDRM) && host.Text(m, drmModeset) == "Y" {
		return errors.New("nvidia_drm has modeset=1 and so keeps every GPU open, which would hang the kernel's unbind. " +
			"Unload nvidia_drm, boot with nvidia-drm.modeset=0, or upgrade the driver to 580.105.08 or later")
	}
	defer s.takeOverMPS(address)()
	if err := s.removeMPS(ctx, address); err != nil {
		return err
	}
	if err := endPersistence(ctx, m, address); err != nil {
		return fmt.Errorf("asking nvidia-persistenced to release the GPU: %w. See that daemon's log, or stop it", err)
	}
	return lockForUnbind(m, address)
}

func endPersistence(ctx context.Context, m host.Machine, address string) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	switch on, err := persistent(ctx, m, address); {
	case errors.Is(err, errNotPersisted):
		return nil
	case err != nil || !on:
		return err
	}
	if err := m.Files().WriteFile(persistenceMark+address, nil, 0o644); err != nil {
		return err
	}
	return setPersistent(ctx, m, address, false)
}

// lockForUnbind keeps anyone from opening a GPU of the vGPU Manager's. No other driver has that lock.
func lockForUnbind(m host.Machine, address string) error {
	lock := unbindLock(address)
	if !m.Exists(lock) {
		return nil
	}
	if err := m.Files().WriteFile(lockMark+address, nil, 0o644); err != nil {
		return err
	}
	if err := m.WriteAttribute(lock, "1\n"); err != nil {
		return fmt.Errorf("writing %s: %w", lock, host.Cause(err))
	}
	if host.Text(m, lock) != "1" {
		return fmt.Errorf("the driver does not grant %s, since the GPU is in use. Stop its VMs and whatever else has it open", lock)
	}
	return nil
}

// undoUnbinds undoes Prepare for the GPUs that are back on the driver, or never left it. A GPU
// works without persistence, so a failure only leaves the mark for the next scan.
func (s *session) undoUnbinds(ctx context.Context, bound []string) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	m := s.site.Machine
	for _, address := range bound {
		if lock := unbindLock(address); m.Exists(lockMark + address) {
			if unlocked := host.Text(m, lock) != "1" || m.WriteAttribute(lock, "0\n") == nil; unlocked {
				_ = removeWithDir(m, lockMark+address)
			}
		}
		if m.Exists(persistenceMark + address) {
			if err := setPersistent(ctx, m, address, true); err == nil || errors.Is(err, errNotPersisted) {
				_ = removeWithDir(m, persistenceMark+address)
			}
		}
	}
}

// forgetUnbinds removes the marks once the module has gone, and with it the daemon and the locks that they are about.
func forgetUnbinds(m host.Machine, gpus []*device.Function) {
	if loadedVersion(m) != "" {
		return
	}
	for _, f := range gpus {
		// A failure leaves a mark for the next scan.
		_ = errors.Join(removeWithDir(m, persistenceMark+f.Address), removeWithDir(m, lockMark+f.Address), removeWithDir(m, kernelPersistenceMark+f.Address))
	}
}
