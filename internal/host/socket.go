package host

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
)

// maxSocketPath is the longest path that fits a unix socket's address on every system.
const maxSocketPath = 103

// Listen serves a unix socket at path, in place of whatever is there. Closing the listener
// leaves the file, which by then may be someone else's.
func (r *Root) Listen(path string) (net.Listener, error) {
	if _, err := r.MkdirAll(filepath.Dir(path)); err != nil {
		return nil, err
	}
	if err := r.Remove(path); err != nil {
		return nil, err
	}
	var listener *net.UnixListener
	err := r.withSocketAddress(path, func(address string) (err error) {
		listener, err = net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: address})
		return err
	})
	if err != nil {
		return nil, err
	}
	listener.SetUnlinkOnClose(false)
	return listener, nil
}

// Dial connects to the unix socket at path.
func (r *Root) Dial(ctx context.Context, path string) (net.Conn, error) {
	var conn net.Conn
	err := r.withSocketAddress(path, func(address string) (err error) {
		conn, err = new(net.Dialer).DialContext(ctx, "unix", address)
		return err
	})
	return conn, err
}

// withSocketAddress calls use with an address for path that is short enough, however deep the
// root lies, by going through a descriptor of the socket's directory.
func (r *Root) withSocketAddress(path string, use func(address string) error) error {
	local, err := r.entry(path)
	if err != nil {
		return err
	}
	if len(local) <= maxSocketPath {
		return use(local)
	}
	dir, err := os.Open(filepath.Dir(local))
	if err != nil {
		return err
	}
	defer dir.Close()
	return use(fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), filepath.Base(local)))
}

// Connect returns a gRPC client for the unix socket at path. It dials on first use.
func (r *Root) Connect(path string) (*grpc.ClientConn, error) {
	// The kubelet's list of a large node's pods and devices passes the default of 4 MiB.
	const maxMessageSize = 16 << 20
	return grpc.NewClient("passthrough:///localhost",
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxMessageSize)),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return r.Dial(ctx, path) }),
	)
}
