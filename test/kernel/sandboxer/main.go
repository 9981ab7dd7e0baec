// Command sandboxer stands in for both the agent and an MPS daemon in the kernel tier, whose guest has no NVIDIA GPU.
//
// As "start" it runs itself in a sandbox as the agent runs that daemon, and then waits to be killed. As "stop" it
// removes the sandbox. As "look" it prints what a client sees.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"os"
	"os/exec"
	"time"

	"riser.io/riser/internal/host"
)

const self, sandbox, socket = "/usr/bin/sandboxer", "test", "/tmp/control"

func main() {
	modes := map[string]func() error{"start": start, "stop": stop, "listen": listen, "keep": keep, "wait": wait, "look": look}
	if err := modes[os.Args[1]](); err != nil {
		log.Fatal(err)
	}
}

func start() error {
	machine, err := host.Local("/host")
	if err != nil {
		return err
	}
	command := host.SandboxCommand{Sandbox: sandbox, Root: os.Args[2], Args: []string{self, "listen"}, Devices: []string{"/dev/full"}}
	if output, err := machine.RunInSandbox(context.Background(), command); err != nil {
		return fmt.Errorf("%w: %s", err, output)
	}
	pids, err := host.SandboxProcesses(machine, sandbox)
	if len(pids) != 1 {
		return errors.Join(fmt.Errorf("the sandbox has the processes %v", pids), err)
	}
	command.Args, command.ListenersOf = []string{self, "keep"}, pids[0]
	if output, err := machine.RunInSandbox(context.Background(), command); err != nil {
		return fmt.Errorf("%w: %s", err, output)
	}
	if err := machine.Files().WriteFile("/run/daemon.pid", fmt.Append(nil, pids[0]), 0o644); err != nil {
		return err
	}
	return wait()
}

func stop() error {
	machine, err := host.Local("/host")
	if err != nil {
		return err
	}
	return errors.Join(machine.EndInSandbox(context.Background(), sandbox), machine.RemoveSandbox(sandbox))
}

// listen leaves a daemon behind that has a socket.
func listen() error {
	if _, err := os.Open("/dev/full"); err != nil {
		return err
	}
	if _, err := os.Open("/dev/kmsg"); !errors.Is(err, os.ErrPermission) {
		return errors.Join(errors.New("a device that was not asked for is not refused"), err)
	}
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: socket})
	if err != nil {
		return err
	}
	file, err := listener.File()
	if err != nil {
		return err
	}
	return errors.Join(os.Chmod(socket, 0o666), os.WriteFile("/dev/shm/greeting", []byte("hello"), 0o644), leaveBehind(file))
}

func keep() error { return leaveBehind(os.NewFile(3, "listener")) }

func leaveBehind(listener *os.File) error {
	daemon := exec.Command(self, "wait")
	daemon.ExtraFiles = []*os.File{listener}
	return daemon.Start()
}

func wait() error {
	time.Sleep(time.Hour)
	return nil
}

func look() error {
	greeting, err := os.ReadFile("/dev/shm/greeting")
	_, dialErr := net.Dial("unix", socket)
	fmt.Println(string(greeting))
	return errors.Join(err, dialErr)
}
