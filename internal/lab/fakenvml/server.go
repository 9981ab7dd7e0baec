package fakenvml

import (
	"bytes"
	"encoding/binary"
	"io"
	"net"
	"strings"
)

// socketName is also in library/client.c, as are wireRequest and crash.
const socketName = "nvml.sock"

type wireRequest struct {
	Function [56]byte
	PID      uint64
	Args     [3]uint64
	// Size is that of the bytes that follow.
	Size uint64
}

// result is an nvmlReturn_t.
type result uint32

const (
	success               result = 0
	uninitialized         result = 1
	invalidArgument       result = 2
	notSupported          result = 3
	notFound              result = 6
	driverNotLoaded       result = 9
	timedOut              result = 10
	gpuLost               result = 15
	resetRequired         result = 16
	versionMismatch       result = 18
	inUse                 result = 19
	insufficientResources result = 23
	wrongStructVersion    result = 25
	unknownError          result = 999
	// crash is none of NVML's. It makes the library abort.
	crash result = 1000
)

// call is one call to the library.
type call struct {
	// function has no nvml before it, and no version after it.
	function string
	args     [3]uint64
	text     string
	kernel   Kernel
	session  *session
}

// answer is a result, and the bytes of what the function puts out.
type answer struct {
	result result
	out    []byte
}

func refuse(r result) answer { return answer{result: r} }

// put lays values out as C does, given that none needs padding. A string gets its terminator.
func put(values ...any) answer {
	var out []byte
	for _, value := range values {
		if text, ok := value.(string); ok {
			value = []byte(text + "\x00")
		}
		var err error
		if out, err = binary.Append(out, binary.NativeEndian, value); err != nil {
			panic(err) // It depends only on the value's type.
		}
	}
	return answer{out: out}
}

// session is a process that has the library open.
type session struct {
	// gpus are those that were bound when it began, by index.
	gpus []*gpu
	// watched has the kinds of event that it has asked for.
	watched map[*gpu]uint64
	events  []event
	// cuda is set if the library is libcuda, which has one GPU open.
	cuda *cudaState
}

func (d *Driver) serve() {
	for {
		connection, err := d.listener.Accept()
		if err != nil {
			return
		}
		go d.handle(connection)
	}
}

// handle answers the one call that a connection carries.
func (d *Driver) handle(connection net.Conn) {
	defer connection.Close()
	var request wireRequest
	if binary.Read(connection, binary.NativeEndian, &request) != nil {
		return
	}
	input := make([]byte, request.Size)
	if _, err := io.ReadFull(connection, input); err != nil {
		return
	}
	function, _, _ := strings.Cut(strings.TrimPrefix(cString(request.Function[:]), "nvml"), "_")
	a := d.intercepted(request.PID, call{function: function, args: request.Args, text: string(input)})
	_, _ = connection.Write(put(a.result, uint32(len(a.out)), a.out).out) // The caller may have been killed.
	if opens := function == "Init" || function == "cuInit"; !opens || a.result != success {
		return
	}
	d.update(func() { d.connections[connection] = true })
	_, _ = io.Copy(io.Discard, connection) // However it ends, the session is over.
	var ended func()
	open := d.kernel().InUse
	d.update(func() {
		delete(d.connections, connection)
		delete(d.sessions, request.PID)
		d.forgetIdleLimits(open)
		ended = d.sessionEnded
	})
	ended()
}

func cString(field []byte) string {
	text, _, _ := bytes.Cut(field, []byte{0})
	return string(text)
}

func (d *Driver) answer(pid uint64, c call) answer {
	d.mu.Lock()
	defer d.mu.Unlock()
	if c.function == "Init" {
		d.starting++
		defer func() { d.starting-- }()
	}
	for d.hung && !d.closed {
		d.wake.Wait()
	}
	switch c.session = d.sessions[pid]; {
	case d.closed || c.kernel.Version == "":
		return refuse(driverNotLoaded)
	case d.crashing:
		return refuse(crash)
	case strings.HasPrefix(c.function, "cu"):
		return d.cudaCall(pid, c)
	case c.function == "Init":
		return d.open(pid, c)
	case c.session == nil:
		return refuse(uninitialized)
	default:
		return d.systemCall(c)
	}
}

// open gets the name of the library's file as its text.
func (d *Driver) open(pid uint64, c call) answer {
	if c.text != "libnvidia-ml.so."+c.kernel.Version {
		return refuse(versionMismatch)
	}
	s := &session{watched: map[*gpu]uint64{}}
	for _, g := range d.gpus {
		if _, bound := c.kernel.Minors[g.Address]; bound {
			s.gpus = append(s.gpus, g)
		}
	}
	d.sessions[pid] = s
	return put()
}
