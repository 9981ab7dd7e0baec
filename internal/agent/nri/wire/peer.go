// Package wire carries NRI's calls between a container runtime and a plugin. It does without NRI's
// generated types, whose package would link a WebAssembly runtime into every agent.
package wire

import (
	"context"
	"errors"
	"net"

	"github.com/containerd/nri/pkg/net/multiplex"
	"github.com/containerd/ttrpc"
	"google.golang.org/protobuf/types/known/emptypb"
)

// Service is one of the two sides of a connection.
type Service struct {
	name    string
	channel multiplex.ConnID
}

// The two sides.
var (
	Plugin  = Service{"nri.pkg.api.v1alpha1.Plugin", multiplex.PluginServiceConn}
	Runtime = Service{"nri.pkg.api.v1alpha1.Runtime", multiplex.RuntimeServiceConn}
)

// Method answers a call. Its context ends when the caller gives up.
type Method func(ctx context.Context, request Message) (Message, error)

// Peer is the other side of a connection.
type Peer struct {
	service string
	client  *ttrpc.Client
	server  *ttrpc.Server
	mux     multiplex.Mux
	done    chan struct{}
}

// Connect takes over conn, and serves the methods of own to the other side.
func Connect(ctx context.Context, conn net.Conn, own, other Service, methods map[string]Method) (*Peer, error) {
	mux := multiplex.Multiplex(conn, multiplex.WithBlockedRead())
	defer mux.Unblock() // What arrives for a channel that is not open yet would be dropped.
	listener, listenErr := mux.Listen(own.channel)
	channel, openErr := mux.Open(other.channel)
	server, serverErr := ttrpc.NewServer()
	if err := errors.Join(listenErr, openErr, serverErr); err != nil {
		return nil, errors.Join(err, mux.Close())
	}
	described := &ttrpc.ServiceDesc{Methods: map[string]ttrpc.Method{}}
	for name, method := range methods {
		described.Methods[name] = func(ctx context.Context, decode func(any) error) (any, error) {
			request := &emptypb.Empty{}
			if err := decode(request); err != nil {
				return nil, err
			}
			reply, err := method(ctx, unwrap(request))
			return wrap(reply), err
		}
	}
	server.RegisterService(own.name, described)
	go server.Serve(ctx, listener) //nolint:errcheck // It ends only when it is closed.
	p := &Peer{service: other.name, server: server, mux: mux, done: make(chan struct{})}
	p.client = ttrpc.NewClient(channel, ttrpc.WithOnClose(func() { close(p.done) }))
	return p, nil
}

// wrap passes a message off as the unknown fields of an empty one, which are encoded as they are.
func wrap(m Message) *emptypb.Empty {
	carrier := &emptypb.Empty{}
	carrier.ProtoReflect().SetUnknown([]byte(m))
	return carrier
}

func unwrap(carrier *emptypb.Empty) Message { return Message(carrier.ProtoReflect().GetUnknown()) }

// Call calls one of the other side's methods.
func (p *Peer) Call(ctx context.Context, method string, request Message) (Message, error) {
	reply := &emptypb.Empty{}
	err := p.client.Call(ctx, p.service, method, wrap(request), reply)
	return unwrap(reply), err
}

// Done is closed once either side has ended the connection.
func (p *Peer) Done() <-chan struct{} { return p.done }

// Close ends the connection.
func (p *Peer) Close() {
	_ = errors.Join(p.mux.Close(), p.client.Close(), p.server.Close()) // Each only says that it was closed before.
}
