package nvidia

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"path"
	"slices"
	"strings"
	"time"

	"riser.io/riser/internal/device/nvidia/nvml"
	"riser.io/riser/internal/host"
)

const (
	mpsProgram = "nvidia-cuda-mps-control"
	// mpsPipes has the daemon's sockets, in its sandbox and in containers. It is also where CUDA looks by default.
	mpsPipes     = "/tmp/nvidia-mps"
	pipeVariable = "CUDA_MPS_PIPE_DIRECTORY"
	// keeperPipes has the keeper's own sockets, which no client can find.
	keeperPipes = "/tmp/keeper"
	// mpsRunTime bounds the start of a daemon or of a keeper.
	mpsRunTime = 5 * time.Second
	// mpsRecordPrefix and a GPU's address name its record.
	mpsRecordPrefix = "/run/riser/nvidia-mps-"
)

// mpsDaemon is the control daemon of one GPU. Each GPU has its own, so that one can be stopped while the others serve.
// Its JSON is a stored format, by which a new agent adopts the daemon. A reboot ends both.
type mpsDaemon struct {
	machine host.Machine
	address string

	Replicas int `json:"replicas"`
	// PID is set once the daemon has its limits. Keeper is the process that keeps the daemon's sockets open.
	PID    int `json:"pid,omitempty"`
	Keeper int `json:"keeper,omitempty"`
	// Failed is true for a daemon that runs, and is to be replaced like one that has died.
	Failed bool `json:"failed,omitempty"`
	// Container identifies the driver container in whose root the daemon runs, if any.
	Container string `json:"container,omitempty"`
	// Replaced is when the daemon took the place of one that had failed.
	Replaced time.Time `json:"replaced,omitzero"`
}

// readMPS returns a GPU's daemon, or nil if the GPU is not shared by MPS. Only a daemon of a live machine can be changed.
func readMPS(r host.Reader, address string) *mpsDaemon {
	d := &mpsDaemon{address: address}
	if json.Unmarshal([]byte(host.Text(r, mpsRecordPrefix+address)), d) != nil || d.Replicas < 1 {
		return nil
	}
	d.machine, _ = r.(host.Machine)
	return d
}

// allMPS returns the daemons of all GPUs that are shared by MPS.
func allMPS(r host.Reader) (daemons []*mpsDaemon) {
	records, _ := host.Glob(r.ReadDir, mpsRecordPrefix+"*") // The directory is in memory, and so is readable or absent.
	for _, record := range records {
		if d := readMPS(r, strings.TrimPrefix(record, mpsRecordPrefix)); d != nil && !strings.HasSuffix(record, host.TempSuffix) {
			daemons = append(daemons, d)
		}
	}
	return daemons
}

func (d *mpsDaemon) sandbox() string { return "mps-" + strings.ReplaceAll(d.address, ":", "-") }

// hostPipes returns where the host has the daemon's sockets.
func (d *mpsDaemon) hostPipes() string {
	return host.SandboxTmp(d.sandbox()) + strings.TrimPrefix(mpsPipes, "/tmp")
}

func (d *mpsDaemon) save() error {
	data, _ := json.Marshal(d) // Plain data always encodes.
	return d.machine.Files().WriteFile(mpsRecordPrefix+d.address, data, 0o644)
}

// alive reports whether the daemon runs, and has its limits.
func (d *mpsDaemon) alive() bool { return !d.Failed && d.has(d.PID) }

// has reports whether a process runs in the daemon's sandbox.
func (d *mpsDaemon) has(pid int) bool {
	pids, _ := host.SandboxProcesses(d.machine, d.sandbox()) // What cannot be seen counts as down.
	return slices.Contains(pids, pid)
}

// end ends the sandbox's processes but for some, and reads that back.
func (d *mpsDaemon) end(ctx context.Context, spared ...int) error {
	others := func() ([]int, error) {
		pids, err := host.SandboxProcesses(d.machine, d.sandbox())
		return slices.DeleteFunc(pids, func(pid int) bool { return slices.Contains(spared, pid) }), err
	}
	if pids, err := others(); err != nil || len(pids) == 0 {
		return err
	}
	if err := d.machine.EndInSandbox(ctx, d.sandbox(), spared...); err != nil {
		return fmt.Errorf("stopping the MPS daemon: %w", err)
	}
	if pids, err := others(); err != nil || len(pids) == 0 {
		return err
	}
	return errors.New("the MPS daemon has not stopped")
}

// stop ends the daemon of a GPU that no pod has. The GPU stays shared, so a later scan starts the daemon again.
func (d *mpsDaemon) stop(ctx context.Context) error {
	d.PID, d.Keeper = 0, 0
	if err := d.save(); err != nil {
		return err
	}
	return d.end(ctx)
}

// remove ends the sharing of a GPU that no pod has. The record goes last, so that no sandbox is without one.
func (d *mpsDaemon) remove(ctx context.Context) error {
	if err := d.end(ctx); err != nil {
		return err
	}
	if err := d.machine.RemoveSandbox(d.sandbox()); err != nil {
		return err
	}
	return errors.Join(d.machine.Files().Remove(mpsRecordPrefix+d.address+host.TempSuffix), removeWithDir(d.machine, mpsRecordPrefix+d.address))
}

// start replaces whatever is left of the daemon. The GPU's compute mode must be Prohibited, since the daemon takes
// clients before it can be told their limit of memory.
func (d *mpsDaemon) start(ctx context.Context, driver *installation, gpu nvml.GPU) error {
	command, err := d.command(driver, gpu)
	if err != nil {
		return err
	}
	if err := d.end(ctx); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, mpsRunTime)
	defer cancel()
	if err := d.launch(ctx, command); err != nil {
		return err
	}
	if err := d.limit(ctx, command, gpu.MemoryMiB/d.Replicas); err != nil {
		return err
	}
	// A server keeps the limits that there were when it started.
	pid, err := d.onlyProcess()
	if err != nil {
		return err
	}
	keeper, err := d.keep(ctx, driver, gpu, pid)
	if err != nil {
		return err
	}
	d.PID, d.Keeper, d.Failed = pid, keeper, false
	return d.save()
}

// launch starts the daemon in its multi-user mode if the driver has that, since pods of different users otherwise take turns.
// The mode leaves each client's limits as they are. An older program does not list its flags, and starts nothing if given this one.
func (d *mpsDaemon) launch(ctx context.Context, command host.SandboxCommand) error {
	program := command.Args[0]
	command.Args = []string{program, "-d", "-M"}
	output, err := d.run(ctx, command)
	pids, listErr := host.SandboxProcesses(d.machine, d.sandbox())
	if refused := output != "" && listErr == nil && len(pids) == 0; !refused {
		return err
	}
	slog.Warn("The driver's MPS daemon has no multi-user mode, so pods of different users take turns on the GPU", "device", d.address)
	command.Args = []string{program, "-d"}
	_, err = d.run(ctx, command)
	return err
}

// keep returns the keeper of a daemon, and starts it if need be. CUDA runs without MPS if nothing listens on the socket,
// but waits if nothing answers. So a second instance inherits the sockets, and keeps them open should the daemon die.
func (d *mpsDaemon) keep(ctx context.Context, driver *installation, gpu nvml.GPU, pid int) (int, error) {
	if keeper := d.findKeeper(ctx); keeper != 0 { // The agent has ended before it could record that.
		return keeper, nil
	}
	command, err := d.command(driver, gpu)
	if err != nil {
		return 0, err
	}
	command.Args, command.Env, command.ListenersOf = []string{command.Args[0], "-d"}, d.environment(driver, gpu, keeperPipes), pid
	if _, err := d.run(ctx, command); err != nil {
		return 0, err
	}
	if keeper := d.findKeeper(ctx); keeper != 0 {
		return keeper, nil
	}
	return 0, errors.New(mpsProgram + " has ended at once")
}

// findKeeper tells the keeper from a server by its environment, and returns 0 if there is none.
func (d *mpsDaemon) findKeeper(ctx context.Context) int {
	pids, _ := host.SandboxProcesses(d.machine, d.sandbox()) // What cannot be seen counts as down.
	machine := d.machine
	for _, pid := range pids {
		// Reading that file blocks while its process is stuck in the driver.
		env, _ := outputUnlessStuck(ctx, func() ([]byte, error) { return machine.ReadFile(fmt.Sprintf("/proc/%d/environ", pid)) })
		if strings.Contains(string(env), pipeVariable+"="+keeperPipes+"\x00") {
			return pid
		}
	}
	return 0
}

// onlyProcess returns the sandbox's one process.
func (d *mpsDaemon) onlyProcess() (int, error) {
	switch pids, err := host.SandboxProcesses(d.machine, d.sandbox()); {
	case err != nil:
		return 0, err
	case len(pids) == 0:
		return 0, errors.New(mpsProgram + " has ended at once")
	case len(pids) > 1:
		return 0, errors.New("a client has reached the MPS daemon before that was ready")
	default:
		return pids[0], nil
	}
}

// limit sets each client's limit of memory, and reads both limits back. The program ends with status 0 even if it
// has refused a command, and shows a limit of 1 GiB or more in whole GiB.
func (d *mpsDaemon) limit(ctx context.Context, command host.SandboxCommand, memoryMiB int) error {
	command.Input = fmt.Sprintf("set_default_device_pinned_mem_limit 0 %dM\nget_default_device_pinned_mem_limit 0\nget_default_active_thread_percentage\n", memoryMiB)
	output, err := d.run(ctx, command)
	if err != nil {
		return err
	}
	var memory int
	var unit rune
	var threads float64
	_, err = fmt.Sscanf(strings.Join(strings.Fields(output), " "), "%d%c %g", &memory, &unit, &threads)
	rightMemory := unit == 'M' && memory == memoryMiB || unit == 'G' && memory == memoryMiB>>10
	if err != nil || !rightMemory || threads != float64(d.threadPercent()) {
		return fmt.Errorf("the MPS daemon was given the limits %dM and %d%%, but reports %.100q", memoryMiB, d.threadPercent(), output)
	}
	return nil
}

func (d *mpsDaemon) threadPercent() int { return 100 / d.Replicas }

// run returns soon after ctx has ended, even if the program cannot be killed.
func (d *mpsDaemon) run(ctx context.Context, command host.SandboxCommand) (string, error) {
	machine := d.machine
	output, err := outputUnlessStuck(ctx, func() ([]byte, error) {
		output, err := machine.RunInSandbox(ctx, command)
		return []byte(output), err
	})
	switch {
	case errors.Is(err, errStuck):
		return "", errors.New(mpsProgram + " is stuck and cannot be killed")
	case err != nil:
		return string(output), fmt.Errorf("running %s: %w", mpsProgram, errors.Join(err, errorOf(string(output))))
	default:
		return string(output), nil
	}
}

// errorOf returns the first line of a program's output as an error, or nil.
func errorOf(output string) error {
	if line, _, _ := strings.Cut(strings.TrimSpace(output), "\n"); line != "" {
		return fmt.Errorf("%.200s", line)
	}
	return nil
}

// command returns the driver's program as it is to run for a GPU. A server opens every GPU that it can, and would
// then stand in the way of another GPU's reset, so it gets the device file of only its own.
func (d *mpsDaemon) command(driver *installation, gpu nvml.GPU) (host.SandboxCommand, error) {
	program := driver.findMPS(d.machine)
	if program == "" {
		return host.SandboxCommand{}, fmt.Errorf("the driver under %s has no %s", driver.root, mpsProgram)
	}
	return host.SandboxCommand{
		Sandbox: d.sandbox(), Root: driver.devRoot, Args: []string{driver.beneathDevRoot(program)}, Env: d.environment(driver, gpu, mpsPipes),
		Devices: []string{nvml.GPUNode(gpu.Minor), "/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvidia-uvm-tools"},
	}, nil
}

func (d *mpsDaemon) environment(driver *installation, gpu nvml.GPU, pipes string) []string {
	var dirs []string
	for _, dir := range programDirs { // The daemon looks for the server's program by name.
		dirs = append(dirs, driver.beneathDevRoot(path.Join(driver.root, dir)))
	}
	return []string{
		"PATH=" + strings.Join(dirs, ":"), "LD_LIBRARY_PATH=" + driver.beneathDevRoot(path.Dir(driver.library)),
		pipeVariable + "=" + pipes, "CUDA_MPS_LOG_DIRECTORY=" + pipes + "-log",
		"CUDA_VISIBLE_DEVICES=" + gpu.UUID, fmt.Sprint("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE=", d.threadPercent()),
	}
}

// findMPS returns the host's path of the driver's MPS daemon, or "".
func (i *installation) findMPS(r host.Reader) string {
	for _, dir := range programDirs {
		if program, file := findFile(r, i.root, path.Join(dir, mpsProgram)); file != nil {
			return program
		}
	}
	return ""
}

// beneathDevRoot returns one of the host's paths as a program sees it whose root is devRoot. That is a whole
// system, be it a driver container or the host, while root may be a plain directory.
func (i *installation) beneathDevRoot(file string) string {
	return path.Join("/", strings.TrimPrefix(file, i.devRoot+"/"))
}
