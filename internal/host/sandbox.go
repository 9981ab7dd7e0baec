package host

import (
	"context"
	"slices"
	"strconv"
	"strings"
)

// Sandboxes run daemons that must outlive the agent's container. A sandbox has a cgroup beside the kubelet's, the
// host's namespaces, and a directory in memory that its processes see as /tmp and /dev/shm. A reboot ends every sandbox.
type Sandboxes interface {
	// RunInSandbox runs a command to its end and returns its output, after making the sandbox if need be.
	// Whatever the command leaves running stays in the sandbox.
	RunInSandbox(ctx context.Context, command SandboxCommand) (string, error)
	// EndInSandbox ends all but some of a sandbox's processes, and waits until they have gone.
	EndInSandbox(ctx context.Context, sandbox string, spared ...int) error
	// RemoveSandbox removes a sandbox that has no processes, with its files. A missing sandbox is no error.
	RemoveSandbox(sandbox string) error
}

// SandboxCommand is one run of a program in a sandbox.
type SandboxCommand struct {
	Sandbox string
	// Root is the host's directory that the program has as its root. Args[0] and Devices are paths beneath it.
	Root      string
	Args, Env []string
	Input     string
	// Devices are the only device files that the program can open, besides /dev/null and the like.
	Devices []string
	// ListenersOf is the process, if any, whose listening sockets the program inherits.
	ListenersOf int
}

// SandboxesDir has each sandbox's files, and SandboxesCgroup each sandbox's cgroup.
const (
	SandboxesDir    = "/run/riser/sandboxes"
	SandboxesCgroup = "/sys/fs/cgroup/riser"
)

// SandboxTmp returns where the host has a sandbox's /tmp.
func SandboxTmp(sandbox string) string { return SandboxesDir + "/" + sandbox + "/tmp" }

// SandboxShm returns where the host has a sandbox's /dev/shm.
func SandboxShm(sandbox string) string { return SandboxesDir + "/" + sandbox + "/shm" }

// SandboxProcesses returns the IDs of a sandbox's living processes. A missing sandbox has none.
func SandboxProcesses(r Reader, sandbox string) ([]int, error) {
	text, err := Attribute(r, SandboxesCgroup+"/"+sandbox+"/cgroup.procs")
	var pids []int
	for field := range strings.FieldsSeq(text) {
		if pid, _ := strconv.Atoi(field); pid > 0 { // The kernel shows 0 for a process in a namespace that this one cannot see.
			pids = append(pids, pid)
		}
	}
	return pids, Cause(err)
}

// InSandbox reports whether a process is in any sandbox. It is false if that cannot be read.
func InSandbox(r Reader, pid string) bool {
	sandboxes, _ := r.ReadDir(SandboxesCgroup)
	return slices.ContainsFunc(sandboxes, func(sandbox string) bool {
		pids, _ := SandboxProcesses(r, sandbox) // The cgroup's own files are listed too, and have none.
		return slices.ContainsFunc(pids, func(member int) bool { return strconv.Itoa(member) == pid })
	})
}
