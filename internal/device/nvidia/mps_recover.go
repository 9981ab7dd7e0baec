package nvidia

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"riser.io/riser/internal/device/nvidia/nvml"
	"riser.io/riser/internal/host"
)

// fallbackTime is how long a process is given to open the GPU by itself, after it has waited for a daemon in vain.
const fallbackTime = 2 * time.Second

var errRestarting = errors.New("it is being started again")

// mpsRecovery brings one GPU's daemon back, beside the scans, so that a daemon which hangs holds up no other GPU.
type mpsRecovery struct {
	daemon *mpsDaemon
	conn   *connection
	gpu    nvml.GPU
	// container identifies the driver container that the daemon is to run in, if any.
	container string
	// tested is true while the pod of health.test has the GPU, or is about to.
	tested  bool
	changed func()

	task *mpsTask
	// obstacle is nil once the recovery has succeeded.
	obstacle atomic.Pointer[error]
}

// run tries until the GPU takes clients, or ctx or the connection ends.
func (r *mpsRecovery) run(ctx context.Context) {
	if d := readMPS(r.daemon.machine, r.daemon.address); d != nil { // The GPU's last task may have changed it since the scan.
		r.daemon = d
	}
	backoff := wait.Backoff{Duration: 500 * time.Millisecond, Factor: 2, Steps: math.MaxInt, Cap: 30 * time.Second}
	for {
		err := r.attempt(ctx)
		if err == nil {
			r.obstacle.Store(nil)
			return
		}
		if r.report(err); r.sleep(ctx, backoff.Step()) != nil {
			return
		}
	}
}

// attempt has the compute mode forbid every new CUDA context, from a daemon's end until its successor has its
// limits and no process can have got past them.
func (r *mpsRecovery) attempt(ctx context.Context) error {
	d := r.daemon
	if !d.alive() || d.Container != r.container {
		if err := r.shut(ctx); err != nil {
			return err
		}
		next := *d
		if next.Container = r.container; d.PID != 0 {
			next.Replaced = time.Now()
		}
		if err := next.start(ctx, r.conn.driver, r.gpu); err != nil {
			return fmt.Errorf("it cannot start (%w). Check the driver's installation", err)
		}
		*d = next
		slog.Info("Started an MPS daemon", "device", d.address, "pid", d.PID)
	}
	if r.tested && r.gpu.ComputeMode == servingMode(r.tested) {
		return nil
	}
	if r.gpu.ComputeMode == nvml.ComputeProhibited && !r.tested {
		if err := r.sleep(ctx, min(fallbackTime, time.Until(d.Replaced.Add(fallbackTime)))); err != nil {
			return err
		}
		if err := r.awaitUnused(ctx); err != nil {
			return err
		}
	}
	return r.setMode(ctx, servingMode(r.tested))
}

// shut readies the GPU for a new daemon. A GPU that is being tested has no client, and its test must not notice.
func (r *mpsRecovery) shut(ctx context.Context) error {
	if r.tested {
		return nil
	}
	if err := r.setMode(ctx, nvml.ComputeProhibited); err != nil {
		return err
	}
	// A server may have outlived its daemon, and its clients must not lose their work.
	return r.awaitUnused(ctx)
}

// servingMode is the compute mode of a shared GPU whose daemon runs. A test runs outside MPS, since it
// may need all of the memory, and may have any number of processes.
func servingMode(tested bool) nvml.ComputeMode {
	if tested {
		return nvml.ComputeDefault
	}
	return nvml.ComputeExclusive
}

// setMode waits for the driver's answer whatever becomes of ctx, so that the mode cannot change under a later step.
func (r *mpsRecovery) setMode(ctx context.Context, mode nvml.ComputeMode) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	defer r.conn.seen.Store(nil)
	if err := r.conn.SetComputeMode(context.WithoutCancel(ctx), r.gpu.Address, mode); err != nil {
		return fmt.Errorf("%w. See the kernel's log", err)
	}
	r.gpu.ComputeMode = mode
	return nil
}

// awaitUnused waits until none but the driver's daemons have the GPU open.
func (r *mpsRecovery) awaitUnused(ctx context.Context) error {
	users := findUsers(r.daemon.machine, r.gpu.Address)
	for {
		pid, err := users.first()
		if pid == "" {
			return err
		}
		r.report(fmt.Errorf("process %s (%s) still has the GPU open. Let the GPU's pods finish, or delete them", pid, users.command(pid)))
		for users.has(pid) {
			if err := r.sleep(ctx, mpsPollInterval); err != nil {
				return err
			}
		}
	}
}

func (r *mpsRecovery) report(obstacle error) {
	r.obstacle.Store(&obstacle)
	r.changed()
}

func (r *mpsRecovery) sleep(ctx context.Context, length time.Duration) error {
	select {
	case <-time.After(length):
		return nil
	case <-ctx.Done():
	case <-r.conn.Done():
	}
	return errRestarting
}

// gpuUsers finds the processes, other than the driver's daemons and Riser's helper, that have a GPU open.
type gpuUsers struct {
	host.Reader
	files []string
}

func findUsers(r host.Reader, address string) gpuUsers { return gpuUsers{r, aliases(r, address)} }

// first returns the ID of one such process, or "".
func (u gpuUsers) first() (string, error) {
	pids, err := u.ReadDir("/proc")
	if err != nil {
		return "", fmt.Errorf("listing the node's processes: %w", host.Cause(err))
	}
	if i := slices.IndexFunc(pids, u.has); i >= 0 {
		return pids[i], nil
	}
	return "", nil
}

func (u gpuUsers) has(pid string) bool {
	if _, err := strconv.Atoi(pid); err != nil {
		return false
	}
	descriptors, _ := u.ReadDir("/proc/" + pid + "/fd") // Processes come and go meanwhile.
	open := slices.ContainsFunc(descriptors, func(fd string) bool {
		target, _ := u.Readlink("/proc/" + pid + "/fd/" + fd)
		return slices.Contains(u.files, target)
	})
	if !open || host.InSandbox(u, pid) {
		return false
	}
	const longest = 15 // The kernel cuts a command's name to this length.
	command := u.command(pid)
	return command != software.Helper && !slices.ContainsFunc(software.Daemons, func(name string) bool { return name[:min(len(name), longest)] == command })
}

func (u gpuUsers) command(pid string) string { return host.Text(u, "/proc/"+pid+"/comm") }
