package nvidia_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/nvidia"
	"riser.io/riser/internal/host"
	"riser.io/riser/internal/lab/simhost"
)

// realMPS is a simulated machine whose sandbox runs NVIDIA's own program, with a directory in place of its /tmp.
type realMPS struct {
	host.Machine
	program, tmp string
}

func (m realMPS) RunInSandbox(ctx context.Context, command host.SandboxCommand) (_ string, err error) {
	cmd := exec.CommandContext(ctx, m.program, command.Args[1:]...)
	for _, variable := range command.Env {
		cmd.Env = append(cmd.Env, strings.Replace(variable, "=/tmp/", "="+m.tmp+"/", 1))
	}
	if command.ListenersOf != 0 {
		if cmd.ExtraFiles, err = host.Listeners(command.ListenersOf); err != nil {
			return "", err
		}
	}
	cmd.Stdin = strings.NewReader(command.Input)
	output, err := cmd.CombinedOutput()
	for _, listener := range cmd.ExtraFiles {
		err = errors.Join(err, listener.Close())
	}
	return string(output), err
}

// processes are those whose environment names the directory.
func (m realMPS) processes() (pids []int) {
	files, _ := filepath.Glob("/proc/[0-9]*/environ")
	for _, file := range files {
		var pid int
		if env, _ := os.ReadFile(file); strings.Contains(string(env), "CUDA_MPS_LOG_DIRECTORY="+m.tmp+"/") {
			_, _ = fmt.Sscanf(file, "/proc/%d/", &pid)
			pids = append(pids, pid)
		}
	}
	return pids
}

func (m realMPS) ReadFile(file string) ([]byte, error) {
	if strings.HasPrefix(file, host.SandboxesCgroup) {
		return []byte(strings.Trim(fmt.Sprint(m.processes()), "[]")), nil
	}
	return m.Machine.ReadFile(file)
}

func (m realMPS) EndInSandbox(_ context.Context, _ string, spared ...int) error {
	for {
		left := slices.DeleteFunc(m.processes(), func(pid int) bool { return slices.Contains(spared, pid) })
		if len(left) == 0 {
			return nil
		}
		_ = syscall.Kill(left[0], syscall.SIGKILL)
		time.Sleep(10 * time.Millisecond)
	}
}

func TestDebiansMPSDaemonTakesItsLimitsAndIsKeptListening(t *testing.T) {
	dir, _ := debianDriver(t)
	r := newRig(t, 1, simhost.LayoutUbuntu)
	tmp, err := os.MkdirTemp("", "mps") // A socket's path must be short.
	require.NoError(t, err)
	m := realMPS{r.machine, dir + "/root/usr/bin/nvidia-cuda-mps-control", tmp}
	t.Cleanup(func() { require.NoError(t, errors.Join(m.EndInSandbox(context.Background(), ""), os.RemoveAll(tmp))) })
	r.machine = m
	r.restart()
	ask := func(limit time.Duration) (string, error) {
		ctx, cancel := context.WithTimeout(t.Context(), limit)
		defer cancel()
		output, err := m.RunInSandbox(ctx, host.SandboxCommand{
			Args: []string{""}, Env: []string{"CUDA_MPS_PIPE_DIRECTORY=/tmp/nvidia-mps"},
			Input: "get_default_device_pinned_mem_limit 0\nget_default_active_thread_percentage\n",
		})
		return output, errors.Join(err, ctx.Err())
	}

	var daemon int
	for _, mount := range r.share().Edits.Mounts {
		_, _ = fmt.Sscanf(mount.HostPath, "/proc/%d/", &daemon)
	}
	require.Contains(t, m.processes(), daemon)
	require.NoError(t, syscall.Kill(daemon, syscall.SIGKILL))
	require.Eventually(t, func() bool { return len(m.processes()) == 1 }, time.Minute, 10*time.Millisecond)
	_, err = ask(time.Second)
	require.ErrorIs(t, err, context.DeadlineExceeded, "a caller waits, and is not told that there is no daemon")

	r.await(func(found device.Observation) bool { return faultOf(found, gpu0, nvidia.FaultMPSDown).Code != "" })
	r.awaitDaemon()
	limits, err := ask(time.Minute)
	require.NoError(t, err)
	require.Equal(t, "19G\n25.0\n", limits)
}
