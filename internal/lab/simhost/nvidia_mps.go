package simhost

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"riser.io/riser/internal/host"
)

// This file holds nvidia-cuda-mps-control, its servers, and how libcuda finds them. The program's answers, and what
// libcuda does with a socket that is dead or silent, are those of the driver 535. The rest follows the manual.

// OpComputeMode is an attempt to set an NVIDIA GPU's compute mode.
const OpComputeMode Op = "compute-mode"

const (
	mpsControl, mpsServer = "nvidia-cuda-mps-control", "nvidia-cuda-mps-server"
	// mpsCommand is what the kernel keeps of either name.
	mpsCommand      = "nvidia-cuda-mps"
	mpsPipeVariable = "CUDA_MPS_PIPE_DIRECTORY"
	mpsDefaultPipes = "/tmp/nvidia-mps"
	mpsNotFound     = "Cannot find MPS control daemon process\n"
	// mpsMultiUserFrom is the first branch that is taken to have the flag -M. The driver 535 lacks it.
	mpsMultiUserFrom = "570"
)

// CUDALimits are what a CUDA context may use. Zero is no limit.
type CUDALimits struct{ MemoryMiB, ThreadPercent int }

// cudaState is a process's part in CUDA and MPS.
type cudaState struct {
	// daemon is set for a control daemon, and listens for it and for a process that has inherited its socket.
	daemon, listens *mpsDaemon
	// context is the address of the GPU on which the process has a context of its own, as a server does.
	context string
	// server is set for a client.
	server *Process
	limits CUDALimits
	// env, mounts and devices are those of a container. mounts has the host's path by the container's.
	env, mounts map[string]string
	devices     []string
}

type mpsDaemon struct {
	command host.SandboxCommand
	env     map[string]string
	// pipes is the host's path of the directory that has its socket.
	pipes  string
	limits CUDALimits
	server *Process
	// mount tells which driver container's root it has, if any.
	mount int
	// multiUser is true if one server takes the clients of all users.
	multiUser bool
	hung      bool
}

func (k *kernel) findProcess(is func(*Process) bool) *Process {
	if i := slices.IndexFunc(k.processes, is); i >= 0 {
		return k.processes[i]
	}
	return nil
}

// dialMPS returns the daemon that answers in a directory. listening is also true if the socket takes connections that nobody answers.
func (k *kernel) dialMPS(pipes string) (daemon *Process, listening bool) {
	bound := k.nvidia.mpsSockets[pipes]
	if bound == nil {
		return nil, false
	}
	return k.findProcess(func(p *Process) bool { return p.cuda.daemon == bound }),
		k.findProcess(func(p *Process) bool { return p.cuda.daemon == bound || p.cuda.listens == bound }) != nil
}

func newMPSDaemon(command host.SandboxCommand) *mpsDaemon {
	d := &mpsDaemon{command: command, env: map[string]string{}}
	for _, variable := range command.Env {
		name, value, _ := strings.Cut(variable, "=")
		d.env[name] = value
	}
	d.pipes = host.SandboxTmp(command.Sandbox) + strings.TrimPrefix(cmp.Or(d.env[mpsPipeVariable], mpsDefaultPipes), "/tmp")
	return d
}

// askMPS waits for as long as the socket takes connections that nobody answers.
func (h *Host) askMPS(command host.SandboxCommand, bootID string) (output string, err error) {
	answered := func() bool {
		h.mu.Lock()
		defer h.mu.Unlock()
		switch daemon, listening := h.kernel.dialMPS(newMPSDaemon(command).pipes); {
		case h.closed || h.kernel.bootID != bootID:
			err = syscall.EIO
		case !h.files.Exists(path.Join(command.Root, command.Args[0])):
			err = syscall.ENOENT
		case !listening:
			output, err = mpsNotFound, errExit
		case daemon == nil || daemon.cuda.daemon.hung:
			return false
		default:
			output = daemon.cuda.daemon.answer(command.Input)
		}
		return true
	}
	for !answered() {
		time.Sleep(50 * time.Millisecond)
	}
	return output, err
}

// runMPS takes arguments that the program does not know for a call without any.
func (h *Host) runMPS(command host.SandboxCommand) (string, error) {
	k, d := h.kernel, newMPSDaemon(command)
	running, _ := k.dialMPS(d.pipes)
	d.multiUser = slices.Equal(command.Args[1:], []string{"-d", "-M"}) && k.nvidia.version >= mpsMultiUserFrom
	switch starts := d.multiUser || slices.Equal(command.Args[1:], []string{"-d"}); {
	case starts && running != nil:
		return "An instance of this daemon is already running\n", errExit
	case starts:
	case running == nil:
		return mpsNotFound, errExit
	default:
		return running.cuda.daemon.answer(command.Input), nil
	}
	// Of the two limits, the daemon takes only that of threads from its environment.
	d.limits.ThreadPercent, _ = strconv.Atoi(d.env["CUDA_MPS_ACTIVE_THREAD_PERCENTAGE"])
	d.mount = k.nvidia.mounts
	p := &Process{Name: mpsCommand, Daemon: true, host: h, sandbox: command.Sandbox, cuda: cudaState{daemon: d}}
	if command.ListenersOf != 0 {
		owner := k.findProcess(func(p *Process) bool { return p.PID == command.ListenersOf && p.cuda.daemon != nil })
		if owner == nil {
			return "", fmt.Errorf("process %d does not listen", command.ListenersOf)
		}
		p.cuda.listens = owner.cuda.daemon
	}
	if k.nvidia.mpsSockets == nil {
		k.nvidia.mpsSockets = map[string]*mpsDaemon{}
	}
	k.nvidia.mpsSockets[d.pipes] = d
	k.spawn(p)
	// The daemon's files outlast it, however it ends. A plain file stands for its socket.
	return "", errors.Join(h.files.WriteFile(d.pipes+"/control_lock", nil, 0o666), h.files.WriteFile(d.pipes+"/control", nil, 0o666))
}

// answer passes over a wrong value in silence, and no command makes it fail.
func (d *mpsDaemon) answer(input string) string {
	var output strings.Builder
	for line := range strings.Lines(input) {
		var size int
		var unit rune
		switch command, arguments, _ := strings.Cut(strings.TrimSpace(line), " "); command {
		case "set_default_device_pinned_mem_limit":
			if _, err := fmt.Sscanf(arguments, "0 %d%c", &size, &unit); err == nil {
				d.limits.MemoryMiB = cmp.Or(size*map[rune]int{'M': 1, 'G': 1024}[unit], d.limits.MemoryMiB)
			}
		case "get_default_device_pinned_mem_limit":
			if size = d.limits.MemoryMiB; size >= 1024 {
				fmt.Fprintf(&output, "%dG\n", size/1024)
			} else if size > 0 {
				fmt.Fprintf(&output, "%dM\n", size)
			}
		case "get_default_active_thread_percentage":
			fmt.Fprintf(&output, "%d.0\n", cmp.Or(d.limits.ThreadPercent, 100))
		default:
			fmt.Fprintf(&output, "Unknown command %q\n", command)
		}
	}
	return output.String()
}

// makeContext gives a process a context of its own, if the GPU's compute mode allows that.
func (h *Host) makeContext(p *Process, f *function) error {
	occupied := h.kernel.findProcess(func(other *Process) bool { return other.cuda.context == f.Address }) != nil
	if !h.nvml.ComputeMode(f.Address).Admits(occupied) {
		return errors.New("all CUDA-capable devices are busy or unavailable")
	}
	p.cuda.context = f.Address
	return nil
}

// serverOf returns a daemon's server, which it starts for the first client. A server keeps the limits that there
// were then, opens every GPU that it can, and stays after its last client.
func (h *Host) serverOf(d *mpsDaemon) (*Process, error) {
	k := h.kernel
	if slices.Contains(k.processes, d.server) {
		return d.server, nil
	}
	server := &Process{Name: mpsCommand, Daemon: true, host: h, sandbox: d.command.Sandbox, cuda: cudaState{limits: d.limits}}
	var own *function
	for _, f := range k.nvidiaGPUs() {
		if files := k.nvidiaFiles(f); len(files) > 0 && slices.Contains(d.command.Devices, files[0]) {
			if server.files = append(server.files, files[0]); f.NVIDIAGPU.UUID == d.env["CUDA_VISIBLE_DEVICES"] {
				own = f
			}
		}
	}
	has := func(variable, file string) bool {
		return slices.ContainsFunc(strings.Split(d.env[variable], ":"), func(dir string) bool { return h.files.Exists(path.Join(d.command.Root, dir, file)) })
	}
	lostRoot := d.command.Root == nvidiaContainerRoot && d.mount != k.nvidia.mounts
	if own == nil || lostRoot || !has("PATH", mpsServer) || !has("LD_LIBRARY_PATH", "libcuda.so."+k.nvidia.version) {
		return nil, errors.New("the MPS server cannot start")
	}
	if err := h.makeContext(server, own); err != nil {
		return nil, fmt.Errorf("the MPS server cannot start: %w", err)
	}
	d.server = server
	k.spawn(server)
	return server, h.files.WriteFile(host.SandboxShm(server.sandbox)+"/"+server.segment(), nil, 0o600)
}

// segment names the file that an MPS server keeps in /dev/shm, as libcuda does.
func (p *Process) segment() string { return fmt.Sprintf("cuda.shm.%x.%x.1", p.UID, p.PID) }

// renderMPS shows a daemon's environment, a server's shared memory, and a client's mounts.
func (p *Process) renderMPS(t tree) {
	switch dir := fmt.Sprint("proc/", p.PID); {
	case p.cuda.daemon != nil:
		t.file(dir+"/environ", strings.Join(p.cuda.daemon.command.Env, "\x00")+"\x00")
	case p.sandbox != "":
		t.file(dir+"/maps", "7f0000000000-7f0000001000 rw-s 00000000 00:5b 3 /dev/shm/"+p.segment()+"\n")
	case p.cuda.mounts != nil:
		var mounts strings.Builder
		for i, target := range slices.Sorted(maps.Keys(p.cuda.mounts)) {
			fmt.Fprintf(&mounts, "%d 1000 0:91 / %s rw - tmpfs tmpfs rw\n", 1001+i, target)
		}
		t.file(dir+"/mountinfo", mounts.String())
	}
}

// servesAnotherUser reports whether a daemon makes a process wait until the present clients have ended.
func (k *kernel) servesAnotherUser(d *mpsDaemon, p *Process) bool {
	return !d.multiUser && d.server != nil && k.findProcess(func(other *Process) bool { return other.cuda.server == d.server && other.UID != p.UID }) != nil
}

// connect does what libcuda does for a process that has a container's variables, mounts and device files.
func (h *Host) connect(p *Process) (err error) {
	k := h.kernel
	switch daemon, listening := k.dialMPS(p.cuda.mounts[cmp.Or(p.cuda.env[mpsPipeVariable], mpsDefaultPipes)]); {
	case daemon != nil && p.cuda.mounts["/dev/shm"] != host.SandboxShm(daemon.sandbox):
		return errors.New("the MPS server has another /dev/shm")
	case daemon != nil && k.servesAnotherUser(daemon.cuda.daemon, p):
		return errors.New("CUDA waits for another user's MPS clients to end")
	case daemon != nil && !daemon.cuda.daemon.hung:
		if p.cuda.server, err = h.serverOf(daemon.cuda.daemon); err == nil {
			p.cuda.limits = p.cuda.server.cuda.limits
		}
		return err
	case listening:
		return errors.New("CUDA waits for an MPS daemon that does not answer")
	}
	for _, f := range k.nvidiaGPUs() {
		if files := k.nvidiaFiles(f); len(files) > 0 && slices.Contains(p.cuda.devices, files[0]) {
			return h.makeContext(p, f)
		}
	}
	return errors.New("no CUDA-capable device is detected")
}

// StartCUDA makes the first process of a container use its NVIDIA GPU, if it has one, through MPS if that can be
// reached. mounts has the host's path by the container's. A container that is not given MPS is taken to run no CUDA.
func (p *Process) StartCUDA(env, mounts map[string]string) error {
	if env[mpsPipeVariable] == "" {
		return nil
	}
	return p.update(func(*kernel) error {
		p.cuda.env, p.cuda.mounts, p.cuda.devices = env, mounts, p.files
		return p.host.connect(p)
	})
}

// MPSClient is a process of a container that was given MPS.
type MPSClient struct {
	*Process
	// CUDALimits are zero for a process that has got past MPS.
	CUDALimits
}

// MPSClients returns the first process of each such container that runs.
func (h *Host) MPSClients() (clients []MPSClient) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, p := range h.kernel.processes {
		if p.cuda.mounts != nil {
			clients = append(clients, MPSClient{p, p.cuda.limits})
		}
	}
	return clients
}

// Fork runs a further, short CUDA process in the client's container, and returns that process's limits.
func (c MPSClient) Fork() (limits CUDALimits, err error) {
	err = c.update(func(*kernel) error {
		child := &Process{UID: c.UID, cuda: cudaState{env: c.cuda.env, mounts: c.cuda.mounts, devices: c.cuda.devices}}
		err := c.host.connect(child)
		limits = child.cuda.limits
		return err
	})
	return limits, err
}

// Idle ends the client's use of CUDA while its container runs on, as when a notebook's kernel exits.
func (c MPSClient) Idle() error {
	return c.update(func(*kernel) error {
		c.files, c.cuda.server = nil, nil
		return nil
	})
}

// MPSDaemon returns the ID of the control daemon that a GPU's clients reach, and its limits. The ID is 0 if there is none.
func (h *Host) MPSDaemon(address string) (pid int, limits CUDALimits) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if p := h.kernel.mpsDaemonOf(address); p != nil {
		return p.PID, p.cuda.daemon.limits
	}
	return 0, CUDALimits{}
}

func (k *kernel) mpsDaemonOf(address string) *Process {
	return k.findProcess(func(p *Process) bool {
		return p.cuda.daemon != nil && p.cuda.listens == nil && p.cuda.daemon.env["CUDA_VISIBLE_DEVICES"] == k.functions[address].NVIDIAGPU.UUID
	})
}

// KillMPS kills a GPU's control daemon, and reports whether there was one. The manual does not say whether a server
// outlives that, so the caller does. The clients of a server end with it.
func (h *Host) KillMPS(address string, withServer bool) (killed bool, err error) {
	err = h.update(func(k *kernel) error {
		if daemon := k.mpsDaemonOf(address); daemon != nil {
			killed = true
			k.endProcesses(func(p *Process) bool { return p == daemon || withServer && p == daemon.cuda.daemon.server })
		}
		return nil
	})
	return killed, err
}

// KillMPSKeeper kills the process that has inherited the socket of a GPU's daemon, and reports whether there was one.
func (h *Host) KillMPSKeeper(address string) (killed bool, err error) {
	err = h.update(func(k *kernel) error {
		keeper := k.mpsKeeperOf(address)
		killed = keeper != nil
		k.endProcesses(func(p *Process) bool { return p == keeper })
		return nil
	})
	return killed, err
}

// HasMPSKeeper reports whether a process has inherited the socket of a GPU's daemon.
func (h *Host) HasMPSKeeper(address string) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.kernel.mpsKeeperOf(address) != nil
}

func (k *kernel) mpsKeeperOf(address string) *Process {
	return k.findProcess(func(p *Process) bool {
		return p.cuda.listens != nil && p.cuda.listens.env["CUDA_VISIBLE_DEVICES"] == k.functions[address].NVIDIAGPU.UUID
	})
}

// HangMPS stops a GPU's control daemon from answering, or lets it go on. Its server and that server's clients run on.
func (h *Host) HangMPS(address string, hung bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.kernel.mpsDaemonOf(address).cuda.daemon.hung = hung
}

// cudaContexts returns the addresses of the GPUs on which a process has a context.
func (k *kernel) cudaContexts() (addresses []string) {
	for _, p := range k.processes {
		if p.cuda.context != "" {
			addresses = append(addresses, p.cuda.context)
		}
	}
	return addresses
}
