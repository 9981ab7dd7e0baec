package deviceplugin

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/status"
	pluginapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"riser.io/riser/internal/host"
)

const (
	// registerTimeout bounds the kubelet's answer, and its call back.
	registerTimeout = 10 * time.Second
	// stopTimeout bounds the wait for a last list to reach the kubelet.
	stopTimeout = time.Second
	// maxRequestSize holds a request for a preference that names every replica twice, as available and as required.
	maxRequestSize = 8 << 20
)

// endpoint is one life of a plugin's socket: from registration until the kubelet stops listening.
type endpoint struct {
	pluginapi.UnimplementedDevicePluginServer

	plugin *plugin
	grpc   *grpc.Server
	// socket is the name of its file in Dir.
	socket string

	// listed is closed once the kubelet has its first list, and stopping when the plugin stops.
	listed, stopping chan struct{}
	markListed       func()
	// streams counts the kubelet's open streams.
	streams atomic.Int32
	// dropped is true once the last of those has ended.
	dropped atomic.Bool
}

// connected watches both the stream and the socket: a kubelet can drop either without the other.
func (p *plugin) connected() bool {
	e := p.endpoint
	return e != nil && isClosed(e.listed) && !e.dropped.Load() && p.server.root.Exists(Dir+"/"+e.socket)
}

// register serves a new socket, and returns once the kubelet listens to it.
func (p *plugin) register(ctx context.Context) error {
	if last := p.endpoint; last != nil {
		p.stop()
		_ = p.server.root.Remove(Dir + "/" + last.socket) // Prune tries again, and reports a failure.
	}
	socket := newSocketName(p.resource)
	listener, err := p.server.root.Listen(Dir + "/" + socket)
	if err != nil {
		return fmt.Errorf("listening on a socket in %s: %w", Dir, host.Cause(err))
	}
	server := grpc.NewServer(grpc.MaxRecvMsgSize(maxRequestSize))
	e := &endpoint{plugin: p, socket: socket, grpc: server, listed: make(chan struct{}), stopping: make(chan struct{})}
	e.markListed = sync.OnceFunc(func() { close(e.listed) })
	pluginapi.RegisterDevicePluginServer(e.grpc, e)
	p.endpoint = e
	go func() { _ = e.grpc.Serve(listener) }() // However it ends, the stream's end reports it.

	kubelet, err := p.server.root.Connect(pluginapi.KubeletSocket)
	if err != nil {
		return err
	}
	defer kubelet.Close()
	ctx, cancel := context.WithTimeout(ctx, registerTimeout)
	defer cancel()
	_, err = pluginapi.NewRegistrationClient(kubelet).Register(ctx, &pluginapi.RegisterRequest{
		Version: pluginapi.Version, Endpoint: socket, ResourceName: p.resource, Options: options(),
	})
	if err != nil {
		return fmt.Errorf("registering with the kubelet: %s", status.Convert(err).Message())
	}
	select {
	case <-e.listed:
		return nil
	case <-ctx.Done():
		return errors.New("the kubelet accepted the registration, but did not ask for the devices")
	}
}

// stop closes the plugin's socket, after any list that is still due.
func (p *plugin) stop() {
	e := p.endpoint
	if e == nil {
		return
	}
	p.endpoint = nil
	close(e.stopping)
	defer time.AfterFunc(stopTimeout, e.grpc.Stop).Stop()
	e.grpc.GracefulStop()
}

// ListAndWatch implements pluginapi.DevicePluginServer.
func (e *endpoint) ListAndWatch(_ *pluginapi.Empty, stream grpc.ServerStreamingServer[pluginapi.ListAndWatchResponse]) error {
	e.countStream(+1)
	defer e.countStream(-1)
	for {
		list, changed := e.plugin.list()
		if err := stream.Send(list); err != nil {
			return err
		}
		e.markListed()
		select {
		case <-changed:
		case <-stream.Context().Done():
			return nil
		case <-e.stopping:
			if !isClosed(changed) {
				return nil
			}
		}
	}
}

func (e *endpoint) countStream(delta int) {
	s := e.plugin.server
	s.mu.Lock()
	advertised := s.advertised[e.plugin.resource]
	advertised.streams, advertised.ended = advertised.streams+delta, time.Now()
	s.mu.Unlock()
	if e.streams.Add(int32(delta)) == 0 {
		e.dropped.Store(true)
		s.hooks.Disconnected()
	}
}

func isClosed(signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	default:
		return false
	}
}
