package amd

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/pci"
	"riser.io/riser/internal/host"
)

const (
	debugDir = "/sys/kernel/debug/dri/"
	// resetGroup has all GPUs on amdgpu. The driver resets only an XGMI hive, but KFD first stops the
	// queues of every process on the node, and does not start them again.
	resetGroup = driverName
	// timeoutMargin lets Reset and Check give their own error before the caller's time is up.
	timeoutMargin = 5 * time.Second
)

// sharesDriver reports whether another GPU is on amdgpu, or is among the busy ones and may be on its way back.
func sharesDriver(c *card, gpus []*device.Function, busy []string) bool {
	return slices.ContainsFunc(gpus, func(f *device.Function) bool {
		onOrReturning := f.Driver == driverName || f.Driver == "" && slices.Contains(busy, f.Address)
		return f.Address != c.address && onOrReturning
	})
}

// Reset implements device.Session.
func (s *session) Reset(ctx context.Context, gpus []*device.Function) error {
	ctx, cancel := context.WithTimeout(ctx, device.ResetTimeout-timeoutMargin)
	defer cancel()
	if err := s.lockDriver(ctx); err != nil {
		if s.recovering.Load() {
			return fmt.Errorf("the driver has not finished an earlier reset. %s", pci.SeeKernelLog)
		}
		return fmt.Errorf("%w: the driver is busy with another change: %w", device.ErrCannotStart, err)
	}
	addresses := make([]string, len(gpus))
	for i, f := range gpus {
		addresses[i] = f.Address
	}
	// Scans read the GPUs again once the time is up, while the lock stays until the kernel has let go.
	defer s.resets.Add(addresses...)()
	s.recovering.Store(true)
	return untilDone(ctx, func() error {
		defer s.unlockDriver()
		defer s.recovering.Store(false)
		return reset(ctx, s.site.Machine, addresses)
	})
}

// untilDone returns what call does, or an error once ctx has ended, as the kernel does not let go of a caller that it has blocked.
func untilDone(ctx context.Context, call func() error) error {
	done := make(chan error, 1)
	go func() { done <- call() }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return fmt.Errorf("the driver has not answered: %w. %s", ctx.Err(), pci.SeeKernelLog)
	}
}

// reset resets the hive of the first of some idle GPUs, and waits until they all answer again.
func reset(ctx context.Context, m host.Machine, idle []string) error {
	cards, err := readBoundCards(m)
	if err != nil {
		return fmt.Errorf("%w: %w", device.ErrCannotStart, err)
	}
	target := findCard(cards, idle[0])
	if target == nil {
		return fmt.Errorf("%w: the GPU is not on amdgpu", device.ErrCannotStart)
	}
	if obstacle := resetObstacle(m, target, cards); obstacle != "" {
		return fmt.Errorf("%w: %s", device.ErrNeedsReboot, obstacle)
	}
	cards = slices.DeleteFunc(cards, func(c *card) bool { return len(c.nodes) == 0 })
	var listed []string
	for _, c := range cards {
		if listed = append(listed, c.address); !slices.Contains(idle, c.address) {
			return fmt.Errorf("%w: a reset ends the jobs on all of amdgpu's GPUs, and %s may be in use", device.ErrCannotStart, c.address)
		}
	}
	if err := ctx.Err(); err != nil { // The GPUs may be in use again.
		return err
	}
	slog.Info("Resetting a GPU and its XGMI hive", "device", target.address)
	if err := recoverGPU(m, target); err != nil {
		return err
	}
	if err := awaitKFD(ctx, m, listed); err != nil {
		return err
	}
	// An older amdgpu does not restore compute modes, and the planner sets only those that a pool names.
	if err := keepCompute(m, cards); err != nil {
		slog.Warn("Cannot restore a compute mode after a reset", "error", err)
	}
	return nil
}

// resetObstacle says why a card cannot be reset, or returns "".
func resetObstacle(r host.Reader, c *card, cards []*card) string {
	if len(c.nodes) == 0 {
		return "KFD does not list the GPU, so its XGMI hive is unknown"
	}
	if host.InGuest(r) {
		return "AMD does not support resetting a GPU from within a VM"
	}
	for _, f := range readGPUs(r) {
		mayBePeer := c.nodes[0].hive != 0 && f.DeviceID == c.nodes[0].deviceID
		if peer := findCard(cards, f.Address); mayBePeer && (peer == nil || len(peer.nodes) == 0) {
			return f.Address + " may be in the GPU's XGMI hive, which is reset as a whole, and amdgpu does not reach it"
		}
	}
	return ""
}

// recoverGPU has the driver reset a card. Reading the file does that, and returns the result once the reset is over.
func recoverGPU(r host.Reader, c *card) error {
	i := slices.IndexFunc(c.drm, func(name string) bool { return strings.HasPrefix(name, "card") })
	if i < 0 {
		return fmt.Errorf("%w: amdgpu is still binding the GPU", device.ErrCannotStart)
	}
	file := debugDir + strings.TrimPrefix(c.drm[i], "card") + "/amdgpu_gpu_recover"
	text, err := r.ReadFile(file)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("%w: %s is missing. Riser can reset a GPU only where debugfs is mounted at /sys/kernel/debug", device.ErrNeedsReboot, file)
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("%w: the kernel's lockdown or a security module forbids reading %s", device.ErrNeedsReboot, file)
	case err != nil:
		return fmt.Errorf("reading %s: %w. %s", file, host.Cause(err), pci.SeeKernelLog)
	}
	// An old driver gives words in place of a result.
	if result, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 32); err == nil && result < 0 {
		return fmt.Errorf("the driver's reset failed: %w. %s", syscall.Errno(-result), pci.SeeKernelLog)
	}
	return nil
}
