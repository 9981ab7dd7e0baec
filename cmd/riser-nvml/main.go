//go:build cgo && linux

// Riser-nvml loads NVIDIA's management library, or libcuda, for Riser's agent, which starts it and kills it.
// It is Riser's only cgo. Package nvml has the protocol.
package main

import (
	"fmt"
	"io"
	"net/rpc"
	"net/rpc/jsonrpc"
	"os"

	"golang.org/x/sys/unix"

	protocol "riser.io/riser/internal/device/nvidia/nvml"
)

func main() {
	if len(os.Args) > 1 {
		fmt.Fprintln(os.Stderr, protocol.Program, "takes no arguments: Riser's agent starts it and talks to it")
		os.Exit(2)
	}
	if err := serve(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func serve() error {
	// Whatever the library prints must not end up among the replies.
	replies, err := unix.FcntlInt(os.Stdout.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err == nil {
		err = unix.Dup3(unix.Stderr, unix.Stdout, 0)
	}
	if err != nil {
		return fmt.Errorf("setting standard output aside: %w", err)
	}
	server := rpc.NewServer()
	if err := server.RegisterName(protocol.Service, &Service{}); err != nil {
		return err
	}

	// The input ends when the agent does, however it dies. The server would then wait for calls
	// under way, which may never return, so the end is watched for here.
	requests, relay := io.Pipe()
	go server.ServeCodec(jsonrpc.NewServerCodec(struct {
		io.Reader
		io.WriteCloser
	}{requests, os.NewFile(uintptr(replies), "replies")}))
	_, err = io.Copy(relay, os.Stdin)
	return err
}
