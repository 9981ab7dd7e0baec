package amd

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/pci"
	"riser.io/riser/internal/host"
)

// errInReset is the error of a check that may pass once the driver has ended a reset of its own.
var errInReset = errors.New("its driver has not finished a reset")

// suspectError is the error of a state that may pass by itself, and fails a check only once it has lasted for a time.
type suspectError struct {
	detail string
	state  suspicion
}

func (e suspectError) Error() string { return e.detail }

// Check implements device.Session. Counts of past errors are left to the next observation, since they outlast a reset.
func (s *session) Check(ctx context.Context, gpu *device.Function) error {
	ctx, cancel := context.WithTimeout(ctx, device.CheckTimeout-timeoutMargin)
	defer cancel()
	firstSeen := map[suspicion]time.Time{}
	for {
		// KFD rebuilds the nodes of all GPUs while one is partitioned.
		if err := s.lockDriver(ctx); err != nil {
			return fmt.Errorf("%w: the driver is busy with another change: %w", device.ErrCannotStart, err)
		}
		err := untilDone(ctx, func() error { return check(s.site.Reader, gpu.Address) })
		s.unlockDriver()
		mayPass := errors.Is(err, errInReset)
		if suspect, ok := errors.AsType[suspectError](err); ok {
			if firstSeen[suspect.state].IsZero() {
				firstSeen[suspect.state] = time.Now()
			}
			mayPass = time.Since(firstSeen[suspect.state]) < suspect.state.after
		}
		if !mayPass {
			return err
		}
		if time.Sleep(settleInterval); ctx.Err() != nil {
			return err
		}
	}
}

func check(r host.Reader, address string) error {
	if !r.Exists(driverDir) || r.Exists(lockedFile) {
		return fmt.Errorf("%w: amdgpu has yet to be loaded", device.ErrCannotStart)
	}
	cards, err := readBoundCards(r)
	if err != nil {
		return fmt.Errorf("%w: %w", device.ErrCannotStart, err)
	}
	c := findCard(cards, address)
	switch {
	case c == nil:
		return fmt.Errorf("it is not on amdgpu. %s", pci.SeeKernelLog)
	case resetting(c.err):
		return errInReset
	case c.err != nil:
		return fmt.Errorf("reading its partition modes fails with %w", c.err)
	case len(c.nodes) == 0:
		return fmt.Errorf("KFD does not list it. %s", pci.SeeKernelLog)
	case countersWithheld(r, address):
		return errInReset
	}
	files := []string{kfdFile}
	for _, n := range c.nodes {
		files = append(files, "/dev/dri/"+n.render)
	}
	if i := slices.IndexFunc(files, func(file string) bool { return !r.Exists(file) }); i >= 0 {
		return fmt.Errorf("%s is missing", files[i])
	}
	for _, other := range cards {
		other.metrics = readMetrics(r, other.address)
	}
	if c.metrics.err != nil {
		return suspectError{silentFirmware(c.metrics).Detail, suspicion{address, device.FaultLost, lostAfter}}
	}
	if faults := readBadPages(r, c); len(faults) > 0 {
		return errors.New(faults[0].String())
	}
	if faults := linkFaults(c, cards); len(faults) > 0 {
		return suspectError{faults[0].String(), suspicion{address, FaultXGMI, linkDownAfter}}
	}
	return nil
}

// countersWithheld reports whether the driver refuses to count a GPU's errors, as from a fatal one until its recovery has succeeded.
func countersWithheld(r host.Reader, address string) bool {
	return host.Text(r, pci.Path(address, "ras/umc_err_count")) == "Query currently inaccessible"
}
