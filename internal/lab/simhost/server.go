package simhost

import (
	"errors"
	"net/rpc"
	"syscall"

	"riser.io/riser/internal/host"
)

const socketPath = privateDir + "/kernel.sock"

// Request is a system call on its way to the Host. It is exported only because net/rpc demands it.
type Request struct {
	Op          Op
	Name, Value string
	// BootID keeps a write that was under way when the machine went down from reaching the next kernel.
	BootID string
	// Events is how many announcements the caller has heard.
	Events uint64
}

// Reply is the Host's answer to a Request.
type Reply struct {
	Errno   syscall.Errno
	Message string

	Output  string
	Claimed bool
	Number  host.DeviceNumber
	Routed  map[string]string
	Links   map[string]host.Link
	Traffic map[int]host.Traffic
	Events  uint64

	Interfaces []host.Interface

	Uppers     map[string]string
	VFSettings []host.VFSettings
}

func (r *Reply) fail(err error) {
	if err != nil {
		r.Message = err.Error()
		errors.As(err, &r.Errno)
	}
}

func (r *Reply) err() error {
	if r.Message == "" {
		return nil
	}
	return &callError{r.Message, r.Errno}
}

// callError is an error that has crossed the socket.
type callError struct {
	message string
	errno   syscall.Errno
}

func (e *callError) Error() string { return e.message }
func (e *callError) Unwrap() error { return e.errno }

func (h *Host) serve() {
	server := rpc.NewServer()
	if err := server.RegisterName("Kernel", systemCalls{h}); err != nil {
		panic(err) // It depends only on the methods below.
	}
	for {
		connection, err := h.listener.Accept()
		if err != nil {
			return
		}
		h.mu.Lock()
		h.connections[connection] = true
		h.mu.Unlock()
		go func() {
			server.ServeConn(connection)
			h.mu.Lock()
			defer h.mu.Unlock()
			delete(h.connections, connection)
		}()
	}
}

// systemCalls is what the Host serves on its socket.
type systemCalls struct{ host *Host }

func (s systemCalls) WriteAttribute(request Request, reply *Reply) error {
	w, err := s.host.attributeWrite(request.Name, request.Value)
	if err == nil {
		err = s.host.write(w, request.BootID)
	}
	reply.fail(err)
	return nil
}

func (s systemCalls) Write(request Request, reply *Reply) error {
	reply.fail(s.host.write(Write{Op: request.Op, Target: request.Name, Value: request.Value}, request.BootID))
	return nil
}

func (s systemCalls) AwaitRead(request Request, _ *Reply) error {
	s.host.awaitRead(request.Name)
	return nil
}

func (s systemCalls) RoutedInterfaces(_ Request, reply *Reply) error {
	s.host.mu.Lock()
	defer s.host.mu.Unlock()
	reply.Routed = s.host.kernel.routedInterfaces()
	return nil
}

func (s systemCalls) Links(_ Request, reply *Reply) error {
	s.host.mu.Lock()
	defer s.host.mu.Unlock()
	reply.Links = map[string]host.Link{}
	for _, f := range s.host.kernel.functions {
		if f.visible() {
			limit, _ := f.Interface.maxMTU()
			reply.Links[f.Interface.Name] = host.Link{AltNames: f.Interface.AltNames, MaxMTU: limit, PermanentAddress: s.host.permanentAddress(f)}
		}
	}
	return nil
}

func (s systemCalls) VFTraffic(request Request, reply *Reply) error {
	s.host.mu.Lock()
	defer s.host.mu.Unlock()
	reply.Traffic = map[int]host.Traffic{}
	if f := s.host.kernel.byInterface(request.Name); f != nil {
		for index, vf := range f.vfs {
			reply.Traffic[index] = vf.traffic
		}
	}
	return nil
}

func (s systemCalls) DiskClaimed(request Request, reply *Reply) error {
	s.host.mu.Lock()
	defer s.host.mu.Unlock()
	claimed, err := s.host.kernel.diskClaimed(request.Name)
	reply.Claimed = claimed
	reply.fail(err)
	return nil
}

func (s systemCalls) AwaitEvent(request Request, reply *Reply) error {
	s.host.mu.Lock()
	defer s.host.mu.Unlock()
	for s.host.events == request.Events && !s.host.closed {
		s.host.wake.Wait()
	}
	reply.Events = s.host.events
	return nil
}
