package nvidia

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"time"

	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/nvidia/nvml"
	"riser.io/riser/internal/host"
)

const (
	// resetTime bounds nvidia-smi.
	resetTime = 2 * time.Minute
	// exitTime is how long nvidia-smi may take to end once it has been killed.
	exitTime = 10 * time.Second
)

// errStuck says that nvidia-smi has outlived being killed.
var errStuck = errors.New(programName + " is stuck in NVIDIA's driver and cannot be killed")

// Reset implements device.Session. NVML has every GPU open or none, so the child ends for as long as the reset takes.
// Meanwhile the other GPUs are served as they were last seen, and their XIDs are read from the kernel's log.
func (s *session) Reset(ctx context.Context, gpus []*device.Function) error {
	ctx, done := s.bind(ctx)
	defer done()
	// nvidia-smi itself opens every GPU, so no two resets can run at once either.
	if err := s.visitors.Acquire(ctx, checksAtOnce); err != nil {
		return cannotStart(err)
	}
	defer s.visitors.Release(checksAtOnce)
	s.dividing.Lock()
	defer s.dividing.Unlock()
	driver, err := s.currentDriver()
	if err != nil {
		return cannotStart(err)
	}
	m := s.site.Machine
	program := driver.find(m, programDirs, programName)
	if program == "" {
		return cannotStart(fmt.Errorf("the driver under %s has no %s", driver.root, programName))
	}
	var addresses []string
	for _, f := range gpus {
		addresses = append(addresses, f.Address)
	}

	version := loadedVersion(m)
	defer followXIDs(m, func(xid nvml.XID) {
		if !slices.Contains(addresses, xid.Address) && s.xids.receive(xid, version) {
			s.site.Changed()
		}
	})()
	watched := s.watched()
	// Only now does a scan leave alone the marks by which it restores persistence.
	resume := s.release(addresses)
	defer s.takeOverMPS(addresses...)()
	if err = errors.Join(s.stopMPS(ctx, addresses...), s.endAllPersistence(ctx, addresses)); err != nil {
		err = cannotStart(err)
	} else {
		err = runReset(ctx, m, program, driver.library, addresses)
	}
	s.forgetTrends(addresses)
	if errors.Is(err, errStuck) { // A child could get stuck behind it, and hold up this error.
		resume()
		return err
	}
	// Without persistence the first child can take minutes to start the GPUs, and later ones are quick while it lives.
	// So it is started without mu, and before the end of the release lets a scan start one.
	first, startErr := s.startFor(ctx, driver, nil, nil)
	resume()
	if startErr == nil { // Otherwise the next scan tries again, and reports the cause.
		s.resumeAfterReset(ctx, addresses, watched)
		_ = first.Close() // If it is stuck in the driver, so is the session's child, which a scan reports.
	}
	return err
}

// forgetTrends drops what was read of some GPUs before their reset.
func (s *session) forgetTrends(addresses []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.probe = nil
	for _, address := range addresses {
		delete(s.trends, address)
	}
}

// watched returns the GPUs that the session's child has open, if it has a child.
func (s *session) watched() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.conn == nil {
		return nil
	}
	return s.conn.bound
}

// resumeAfterReset restores persistence, and has a child watch again. The next scan retries and reports what fails here.
func (s *session) resumeAfterReset(ctx context.Context, addresses, watched []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.undoUnbinds(ctx, addresses)
	if len(watched) > 0 && s.driver != nil && !s.mustStayClosed(watched) {
		_ = s.connect(ctx, watched)
	}
	s.restoreKernelPersistence(ctx, addresses)
}

// endAllPersistence turns persistence mode off, whether nvidia-persistenced keeps it or the kernel itself.
func (s *session) endAllPersistence(ctx context.Context, addresses []string) error {
	m := s.site.Machine
	for _, address := range addresses {
		if err := endPersistence(ctx, m, address); err != nil {
			return fmt.Errorf("asking nvidia-persistenced to release the GPU: %w. See that daemon's log, or stop it", err)
		}
	}
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	client, giveBack, err := s.borrow(ctx)
	if err != nil {
		return nil // The library may fail over the very GPU that needs the reset. nvidia-smi says if the mode is in the way.
	}
	var errs []error
	for _, address := range addresses {
		if on, err := client.Persistent(ctx, address); err != nil || !on {
			continue
		}
		if err = m.Files().WriteFile(kernelPersistenceMark+address, nil, 0o644); err == nil {
			err = client.SetPersistent(ctx, address, false)
		}
		errs = append(errs, err)
	}
	return errors.Join(append(errs, giveBack())...)
}

// restoreKernelPersistence turns the kernel's own persistence mode on again where a reset has turned it off.
// A failure leaves the mark for the next scan.
func (s *session) restoreKernelPersistence(ctx context.Context, addresses []string) {
	m := s.site.Machine
	marked := slices.DeleteFunc(slices.Clone(addresses), func(address string) bool { return !m.Exists(kernelPersistenceMark + address) })
	if len(marked) == 0 || s.driver == nil {
		return
	}
	_ = s.withBackoff(restoringPersistence, func() error {
		client, err := s.start(ctx, nil, nil)
		if err != nil {
			return err
		}
		var errs []error
		for _, address := range marked {
			if err = client.SetPersistent(ctx, address, true); err == nil {
				err = removeWithDir(m, kernelPersistenceMark+address)
			}
			errs = append(errs, err)
		}
		return errors.Join(append(errs, client.Close())...)
	})
}

// runReset runs the driver's nvidia-smi with the driver's library. Like riser-nvml it gets glibc from Riser's image,
// since not every driver's root can be entered.
func runReset(ctx context.Context, m host.Machine, program, library string, addresses []string) error {
	library, err := m.Files().Path(library)
	if err != nil {
		return cannotStart(err)
	}
	ctx, cancel := context.WithTimeout(ctx, resetTime)
	defer cancel()
	cmd := exec.CommandContext(ctx, program, "--gpu-reset", "-i", strings.Join(addresses, ","))
	cmd.Env, cmd.WaitDelay = []string{"LD_PRELOAD=" + library}, time.Second
	output, err := outputUnlessStuck(ctx, cmd.CombinedOutput)
	switch stuck := errors.Is(err, errStuck); {
	case err == nil:
		return nil
	case stuck && errors.Is(ctx.Err(), context.DeadlineExceeded):
		return fmt.Errorf("%w: %w", device.ErrNeedsReboot, err)
	case stuck, cmd.ProcessState == nil, errors.Is(ctx.Err(), context.Canceled):
		return cannotStart(fmt.Errorf("running %s: %w", programName, err))
	case ctx.Err() != nil:
		return errors.New(programName + " did not finish the reset in time")
	default:
		return resetError(m, cmd.ProcessState.ExitCode(), string(output))
	}
}

// outputUnlessStuck calls run, which waits for a process that the end of ctx kills. A process that is stuck in the
// kernel never ends, so run is left behind exitTime after that.
func outputUnlessStuck(ctx context.Context, run func() ([]byte, error)) ([]byte, error) {
	var output []byte
	ended := make(chan error, 1)
	go func() {
		var err error
		output, err = run()
		ended <- err
	}()
	select {
	case err := <-ended:
		return output, err
	case <-ctx.Done():
	}
	select {
	case err := <-ended:
		return output, err
	case <-time.After(exitTime):
		return nil, errStuck
	}
}

// resetError tells from nvidia-smi's exit status, as its manual lists them, how far a reset came.
func resetError(r host.Reader, status int, output string) error {
	const (
		killed, badArgument, noPermission, noDriver, noLibrary, noFunction, wrongVersion, notLoadable = -1, 2, 4, 9, 12, 13, 18, 127
		unsupported, notFound, offBus                                                                 = 3, 6, 15
	)
	// The first paragraph has the cause, and the rest is general advice.
	cause, _, _ := strings.Cut(strings.TrimSpace(output), "\n\n")
	err := fmt.Errorf("%s ended with status %d: %.300s", programName, status, strings.TrimSuffix(strings.Join(strings.Fields(cause), " "), "."))
	// A GPU in use has no status of its own.
	switch inUse := strings.Contains(strings.ToLower(cause), "in use by another"); {
	case inUse && host.Text(r, drmModeset) == "Y":
		return fmt.Errorf("%w: nvidia_drm has modeset=1 and so keeps every GPU open (%w)", device.ErrNeedsReboot, err)
	case inUse, slices.Contains([]int{killed, badArgument, noPermission, noDriver, noLibrary, noFunction, wrongVersion, notLoadable}, status):
		return cannotStart(err)
	case slices.Contains([]int{unsupported, notFound, offBus}, status):
		return fmt.Errorf("%w: %w", device.ErrNeedsReboot, err)
	default:
		return err
	}
}
