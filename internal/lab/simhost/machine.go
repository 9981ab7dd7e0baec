package simhost

import (
	"context"
	"fmt"
	"io/fs"
	"net"
	"net/rpc"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"riser.io/riser/internal/host"
)

// machine is a program's view of a Host, which may be in another process.
type machine struct {
	*host.Root
	client *rpc.Client
	// gate is where this process finds gatePath.
	gate string
}

// Open returns the machine whose Host runs in dir. It lasts as long as that Host.
func Open(dir string) (host.Machine, error) {
	root := host.NewRoot(dir)
	connection, err := root.Dial(context.Background(), socketPath)
	if err != nil {
		return nil, fmt.Errorf("no simulated host runs in %s: %w", dir, err)
	}
	return &machine{root, rpc.NewClient(connection), filepath.Join(dir, gatePath)}, nil
}

func (m *machine) call(ctx context.Context, method string, request Request) (Reply, error) {
	var reply Reply
	var err error
	if request.BootID, err = m.bootID(); err != nil {
		return reply, err
	}
	select {
	case <-ctx.Done():
		return Reply{}, ctx.Err()
	case call := <-m.client.Go("Kernel."+method, request, &reply, nil).Done:
		if call.Error != nil {
			return Reply{}, fmt.Errorf("calling the simulated kernel: %w", call.Error)
		}
		return reply, reply.err()
	}
}

func (m *machine) bootID() (string, error) {
	id, err := m.Root.ReadFile(bootIDPath)
	return strings.TrimSpace(string(id)), err
}

func (m *machine) write(ctx context.Context, op Op, name, value string) error {
	_, err := m.call(ctx, "Write", Request{Op: op, Name: name, Value: value})
	return err
}

func (m *machine) Files() *host.Root { return m.Root }

func (m *machine) ReadFile(path string) ([]byte, error) {
	if syscall.Access(m.gate, 0) == nil {
		if _, err := m.call(context.Background(), "AwaitRead", Request{Name: path}); err != nil {
			return nil, err
		}
	}
	if filepath.Base(path) == string(OpRecoverGPU) {
		return m.recoverGPU(path)
	}
	return m.Root.ReadFile(path)
}

func (m *machine) RoutedInterfaces() (map[string]string, error) {
	reply, err := m.call(context.Background(), "RoutedInterfaces", Request{})
	return reply.Routed, err
}

func (m *machine) Links() (map[string]host.Link, error) {
	reply, err := m.call(context.Background(), "Links", Request{})
	return reply.Links, err
}

func (m *machine) SetAddress(name string, address net.HardwareAddr) error {
	return m.write(context.Background(), OpAddress, name, address.String())
}

func (m *machine) SetVFAddress(name string, index int, address net.HardwareAddr) error {
	return m.write(context.Background(), OpVFAddress, name, fmt.Sprint(index, " ", address))
}

func (m *machine) VFTraffic(name string) (map[int]host.Traffic, error) {
	reply, err := m.call(context.Background(), "VFTraffic", Request{Name: name})
	return reply.Traffic, err
}

func (m *machine) DiskClaimed(name string) (bool, error) {
	reply, err := m.call(context.Background(), "DiskClaimed", Request{Name: name})
	return reply.Claimed, err
}

func (m *machine) WriteAttribute(path, value string) error {
	reply, err := m.call(context.Background(), "WriteAttribute", Request{Name: path, Value: value})
	if reply.Errno != 0 {
		return &fs.PathError{Op: "write", Path: path, Err: reply.Errno}
	}
	return err
}

func (m *machine) SetMTU(name string, mtu int) error {
	return m.write(context.Background(), OpMTU, name, strconv.Itoa(mtu))
}

func (m *machine) SetLinkUp(name string, up bool) error {
	state := "down"
	if up {
		state = "up"
	}
	return m.write(context.Background(), OpLink, name, state)
}

func (m *machine) LoadModule(ctx context.Context, name string) error {
	if m.Exists("/sys/module/" + moduleName(name)) {
		return nil
	}
	return m.write(ctx, OpModule, name, "")
}

func (m *machine) Reboot(ctx context.Context) error { return m.write(ctx, OpReboot, "", "") }

// Watch calls changed at once, as on Linux: the boot itself was announced.
func (m *machine) Watch(ctx context.Context, changed func()) error {
	for heard := uint64(0); ; changed() {
		reply, err := m.call(ctx, "AwaitEvent", Request{Events: heard})
		if ctx.Err() != nil {
			return nil //nolint:nilerr // The end of ctx is how a watch ends.
		}
		if err != nil {
			return err
		}
		heard = reply.Events
	}
}
