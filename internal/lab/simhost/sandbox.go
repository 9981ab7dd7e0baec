package simhost

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"syscall"

	"riser.io/riser/internal/host"
)

// The writes to a sandbox, whose name is their Target.
const (
	// OpSandboxRun has the command's arguments and input as its Value.
	OpSandboxRun    Op = "run"
	OpSandboxEnd    Op = "kill"
	OpSandboxRemove Op = "rmdir"
)

// sandboxRequest is the Value of a Request for one of those.
type sandboxRequest struct {
	Command host.SandboxCommand
	Spared  []int
}

// isQuestion reports whether a command only asks the MPS daemon something, and so is no write.
func isQuestion(command host.SandboxCommand) bool { return strings.HasPrefix(command.Input, "get_") }

// sandboxCall does not give up on a write, as a process that is stuck in the kernel cannot be killed.
func (m *machine) sandboxCall(ctx context.Context, op Op, sandbox string, request sandboxRequest) (string, error) {
	data, _ := json.Marshal(request) // Plain data always encodes.
	if !isQuestion(request.Command) {
		ctx = context.WithoutCancel(ctx)
	}
	reply, err := m.call(ctx, "Sandbox", Request{Op: op, Name: sandbox, Value: string(data)})
	return reply.Output, err
}

func (m *machine) RunInSandbox(ctx context.Context, command host.SandboxCommand) (string, error) {
	return m.sandboxCall(ctx, OpSandboxRun, command.Sandbox, sandboxRequest{Command: command})
}

func (m *machine) EndInSandbox(ctx context.Context, sandbox string, spared ...int) error {
	_, err := m.sandboxCall(ctx, OpSandboxEnd, sandbox, sandboxRequest{Spared: spared})
	return err
}

func (m *machine) RemoveSandbox(sandbox string) error {
	_, err := m.sandboxCall(context.Background(), OpSandboxRemove, sandbox, sandboxRequest{})
	return err
}

func (s systemCalls) Sandbox(request Request, reply *Reply) error {
	var asked sandboxRequest
	if err := json.Unmarshal([]byte(request.Value), &asked); err != nil {
		return err
	}
	h := s.host
	if isQuestion(asked.Command) {
		output, err := h.askMPS(asked.Command, request.BootID)
		reply.Output = output
		reply.fail(err)
		return nil
	}
	w := Write{Op: request.Op, Target: request.Name, Value: strings.TrimSpace(strings.Join(asked.Command.Args, " ") + " " + asked.Command.Input)}
	h.mu.Lock()
	index := len(h.writes)
	h.writes = append(h.writes, w)
	h.mu.Unlock()
	err := h.intercepted(w, func() error {
		return h.update(func(k *kernel) (err error) {
			switch {
			case k.bootID != request.BootID || k.halted:
				return syscall.EIO
			case w.Op == OpSandboxRun:
				reply.Output, err = h.runInSandbox(asked.Command)
			case w.Op == OpSandboxEnd:
				h.writes[index].Disturbed = k.endProcesses(func(p *Process) bool { return p.sandbox == w.Target && !slices.Contains(asked.Spared, p.PID) })
			default:
				err = h.removeSandbox(w.Target)
			}
			return err
		})
	})
	reply.fail(err)
	h.mu.Lock()
	defer h.mu.Unlock()
	h.writes[index].Done, h.writes[index].Err = true, err
	return nil
}

// runInSandbox knows one program, NVIDIA's MPS daemon.
func (h *Host) runInSandbox(command host.SandboxCommand) (string, error) {
	for _, dir := range []string{host.SandboxTmp(command.Sandbox), host.SandboxShm(command.Sandbox)} {
		if _, err := h.files.MkdirAll(dir); err != nil {
			return "", err
		}
	}
	for _, file := range slices.Concat(command.Devices, command.Args[:1]) {
		if !h.files.Exists(path.Join(command.Root, file)) {
			return "", fmt.Errorf("%s: %w", file, syscall.ENOENT)
		}
	}
	if path.Base(command.Args[0]) != mpsControl {
		return "", syscall.ENOEXEC
	}
	return h.runMPS(command)
}

func (h *Host) removeSandbox(sandbox string) error {
	if slices.ContainsFunc(h.kernel.processes, func(p *Process) bool { return p.sandbox == sandbox }) {
		return syscall.EBUSY
	}
	return h.files.RemoveAll(host.SandboxesDir + "/" + sandbox)
}

// endProcesses ends some processes, and the clients of each MPS server among them, which it returns.
func (k *kernel) endProcesses(ends func(*Process) bool) (clients []*Process) {
	ended := slices.DeleteFunc(slices.Clone(k.processes), func(p *Process) bool { return !ends(p) })
	k.processes = slices.DeleteFunc(k.processes, func(p *Process) bool {
		if slices.Contains(ended, p.cuda.server) {
			clients = append(clients, p)
			return true
		}
		return slices.Contains(ended, p)
	})
	return clients
}

func (k *kernel) renderSandboxes(t tree) {
	listed := map[string]string{}
	for _, p := range k.processes {
		if p.sandbox != "" {
			listed[p.sandbox] += fmt.Sprintln(p.PID)
			t.file(fmt.Sprint("proc/", p.PID, "/limits"), "Limit\n")
		}
		p.renderMPS(t)
	}
	for sandbox, pids := range listed {
		t.file(host.SandboxesCgroup[1:]+"/"+sandbox+"/cgroup.procs", pids)
	}
}

// errExit is how a program fails.
var errExit = errors.New("exit status 1")
