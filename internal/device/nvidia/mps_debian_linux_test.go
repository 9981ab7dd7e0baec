package nvidia_test

import (
	"context"
	"encoding/json"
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
	if strings.HasSuffix(file, "/environ") {
		env, err := os.ReadFile(file)
		return []byte(strings.ReplaceAll(string(env), "="+m.tmp+"/", "=/tmp/")), err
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

	daemonOf := func(access device.Access) (pid int) {
		for _, mount := range access.Edits.Mounts {
			_, _ = fmt.Sscanf(mount.HostPath, "/proc/%d/", &pid)
		}
		require.Contains(t, m.processes(), pid)
		return pid
	}
	keeper := func() int {
		var record struct{ Keeper int }
		_ = json.Unmarshal([]byte(host.Text(m, "/run/riser/nvidia-mps-"+gpu0)), &record)
		return record.Keeper
	}
	daemon := daemonOf(r.share())

	t.Log("a keeper that has died is replaced, and the new one keeps the socket open")
	first := keeper()
	require.Contains(t, m.processes(), first)
	require.NoError(t, syscall.Kill(first, syscall.SIGKILL))
	require.Eventually(t, func() bool { return keeper() != first }, time.Minute, 10*time.Millisecond)
	require.NoError(t, syscall.Kill(daemon, syscall.SIGKILL))
	require.Eventually(t, func() bool { return !slices.Contains(m.processes(), daemon) }, time.Minute, 10*time.Millisecond)
	_, err = ask(time.Second)
	require.ErrorIs(t, err, context.DeadlineExceeded, "a caller waits, and is not told that there is no daemon")

	r.awaitMPSDown()
	daemon = daemonOf(r.awaitDaemon())

	for name, harm := range map[string]func() error{
		"hangs": func() error { return syscall.Kill(daemon, syscall.SIGSTOP) },
		"has lost its sockets": func() error {
			return errors.Join(os.Remove(tmp+"/nvidia-mps/control"), os.Remove(tmp+"/nvidia-mps/control_privileged"))
		},
	} {
		t.Log("a daemon is replaced that", name)
		require.NoError(t, errors.Join(r.session.Close(), harm()))
		r.restart()
		r.ready()
		r.awaitMPSDown()
		harmed := daemon
		daemon = daemonOf(r.awaitDaemon())
		require.NotEqual(t, harmed, daemon)
	}
	limits, err := ask(time.Minute)
	require.NoError(t, err)
	require.Equal(t, "19G\n25.0\n", limits)
}
