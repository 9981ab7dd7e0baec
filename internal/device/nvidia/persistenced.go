package nvidia

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"slices"
	"syscall"

	"riser.io/riser/internal/host"
)

// nvidia-persistenced keeps GPUs open, and takes requests on a socket by ONC RPC (RFC 5531). Riser asks it directly:
// NVML and nvidia-smi look for that socket in their own root, which is not the daemon's.
const (
	persistencedProgram, persistencedVersion = 35006, 1
	setModeProcedure, getModeProcedure       = 1, 2
	statusDeviceNotFound                     = 2
)

var persistencedSockets = []string{
	containerRoot + "/run/nvidia-persistenced/socket", "/run/nvidia-persistenced/socket", "/var/run/nvidia-persistenced/socket",
}

// errNotPersisted says that the daemon is not running, or does not know a GPU. It knows only those that it found when it started.
var errNotPersisted = errors.New("nvidia-persistenced does not have the GPU")

// persistent reports whether the daemon keeps a GPU open.
func persistent(ctx context.Context, m host.Machine, address string) (bool, error) {
	mode, err := askPersistenced(ctx, m, getModeProcedure, address)
	return slices.Equal(mode, []uint32{1}), err
}

func setPersistent(ctx context.Context, m host.Machine, address string, on bool) error {
	var mode uint32
	if on {
		mode = 1
	}
	_, err := askPersistenced(ctx, m, setModeProcedure, address, mode)
	return err
}

// askPersistenced calls a procedure on a GPU, and returns the words that follow its status.
func askPersistenced(ctx context.Context, m host.Machine, procedure uint32, address string, more ...uint32) ([]uint32, error) {
	var domain, bus, slot, function uint32
	if _, err := fmt.Sscanf(address, "%x:%x:%x.%x", &domain, &bus, &slot, &function); err != nil {
		return nil, err
	}
	connection, err := dialPersistenced(ctx, m)
	if err != nil {
		return nil, err
	}
	defer connection.Close()
	defer context.AfterFunc(ctx, func() { connection.Close() })()
	switch results, err := callRPC(connection, procedure, append([]uint32{domain, bus, slot, function}, more...)); {
	case err != nil:
		return nil, errors.Join(ctx.Err(), err)
	case results[0] == statusDeviceNotFound:
		return nil, errNotPersisted
	case results[0] != 0:
		return nil, fmt.Errorf("it answers with the status %d", results[0])
	default:
		return results[1:], nil
	}
}

func dialPersistenced(ctx context.Context, m host.Machine) (net.Conn, error) {
	for _, socket := range persistencedSockets {
		connection, err := m.Files().Dial(ctx, socket)
		// A daemon that was killed leaves its socket behind.
		if notRunning := errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ECONNREFUSED); !notRunning {
			return connection, err
		}
	}
	return nil, errNotPersisted
}

// callRPC makes one call without credentials, and returns its results, of which there is at least one word.
func callRPC(connection io.ReadWriter, procedure uint32, arguments []uint32) ([]uint32, error) {
	const (
		lastFragment, longestReply = 1 << 31, 512
		id, call, reply, rpc       = 1, 0, 1, 2
	)
	request := append([]uint32{id, call, rpc, persistencedProgram, persistencedVersion, procedure, 0, 0, 0, 0}, arguments...)
	if err := binary.Write(connection, binary.BigEndian, slices.Insert(request, 0, lastFragment|uint32(4*len(request)))); err != nil {
		return nil, err
	}
	var mark uint32
	if err := binary.Read(connection, binary.BigEndian, &mark); err != nil {
		return nil, err
	}
	words := make([]uint32, min(mark&^lastFragment, longestReply)/4)
	if err := binary.Read(connection, binary.BigEndian, words); err != nil {
		return nil, err
	}
	// A reply has its ID, its kind, 0 if it is accepted, a verifier with its kind and length, 0 if the call was made, and the results.
	if len(words) > 4 && slices.Equal(words[:3], []uint32{id, reply, 0}) {
		if rest := words[min(5+(int(words[4])+3)/4, len(words)):]; len(rest) > 1 && rest[0] == 0 {
			return rest[1:], nil
		}
	}
	return nil, fmt.Errorf("it refuses the call, with %x", words)
}
