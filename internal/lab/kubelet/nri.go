package kubelet

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/containerd/ttrpc"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/agent/nri/wire"
	"riser.io/riser/internal/lab/simhost"
)

// These are as in containerd, and the fields' numbers in this file as in NRI's api.proto.
const (
	nriSocket                              = "/var/run/nri/nri.sock"
	registrationTimeout, nriRequestTimeout = 5 * time.Second, 2 * time.Second

	eventRunSandbox, eventStopSandbox, eventRemoveSandbox, eventCreateContainer = 1, 2, 3, 4
)

// nriRuntime is the runtime's side of NRI, and outlasts the kubelet. Like containerd, it drops a plugin that
// is late or gone, and then carries on as if that had agreed.
type nriRuntime struct {
	host *simhost.Host
	log  *slog.Logger

	// mu is held throughout each event, and while a plugin is synchronized.
	mu       sync.Mutex
	disabled bool
	listener net.Listener
	plugins  []*nriPlugin
	// sandboxes are those that run. stopped has the last few others, which are listed without their namespaces.
	sandboxes map[*simhost.Process]wire.Message
	stopped   []wire.Message
}

type nriPlugin struct {
	*wire.Peer
	events uint64
}

func (r *nriRuntime) start() (err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.disabled || r.listener != nil {
		return nil
	}
	if r.listener, err = r.host.Files().Listen(nriSocket); err != nil {
		return err
	}
	go func(listener net.Listener) {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			if err := r.admit(listener, conn); err != nil {
				r.log.Info("An NRI plugin is refused", "error", errors.Join(err, conn.Close()))
			}
		}
	}(r.listener)
	return nil
}

func (r *nriRuntime) stop() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.listener != nil {
		_ = r.listener.Close() // Nothing else closes it.
	}
	for _, plugin := range r.plugins {
		plugin.Close()
	}
	r.listener, r.plugins = nil, nil
}

func (p *nriPlugin) call(method string, request wire.Message) (wire.Message, error) {
	ctx, cancel := context.WithTimeout(context.Background(), nriRequestTimeout)
	defer cancel()
	return p.Call(ctx, method, request)
}

// admit lets a plugin register, configures it, and lists the sandboxes to it in parts, as is done for a large node.
func (r *nriRuntime) admit(listener net.Listener, conn net.Conn) error {
	registered := make(chan struct{})
	markRegistered := sync.OnceFunc(func() { close(registered) })
	peer, err := wire.Connect(context.Background(), conn, wire.Runtime, wire.Plugin, map[string]wire.Method{
		"RegisterPlugin": func(_ context.Context, request wire.Message) (wire.Message, error) {
			if request.Text(1) == "" || len(request.Text(2)) != 2 {
				return nil, errors.New("a plugin needs a name, and an index of two digits")
			}
			markRegistered()
			return nil, nil
		},
	})
	if err != nil {
		return err
	}
	select {
	case <-registered:
	case <-peer.Done():
	case <-time.After(registrationTimeout):
		return errors.New("it has not registered")
	}
	plugin := &nriPlugin{Peer: peer}
	configured, err := plugin.call("Configure", wire.Message{}.WithText(2, "containerd"))
	if err != nil {
		return err
	}
	plugin.events = configured.Number(2)

	r.mu.Lock()
	defer r.mu.Unlock()
	for _, sandbox := range slices.Concat(slices.Collect(maps.Values(r.sandboxes)), r.stopped) {
		if reply, err := plugin.call("Synchronize", wire.Message{}.With(1, sandbox).WithNumber(3, 1)); err != nil || reply.Number(2) != 1 {
			return errors.Join(errors.New("it does not take a list in parts"), err)
		}
	}
	if _, err := plugin.call("Synchronize", nil); err != nil || r.listener != listener {
		return errors.Join(errors.New("it was not synchronized"), err)
	}
	r.plugins = append(r.plugins, plugin)
	return nil
}

// tell calls each plugin that has asked for an event, until one refuses. It needs the lock.
func (r *nriRuntime) tell(event uint64, method string, request wire.Message) error {
	for _, plugin := range r.connected() {
		if plugin.events&(1<<(event-1)) == 0 {
			continue
		}
		_, err := plugin.call(method, request)
		if errors.Is(err, ttrpc.ErrClosed) || errors.Is(err, context.DeadlineExceeded) {
			r.log.Info("An NRI plugin is dropped", "event", event, "error", err)
			plugin.Close()
		} else if err != nil {
			return err
		}
	}
	return nil
}

// connected needs the lock.
func (r *nriRuntime) connected() []*nriPlugin {
	r.plugins = slices.DeleteFunc(r.plugins, func(plugin *nriPlugin) bool {
		select {
		case <-plugin.Done():
			plugin.Close()
			return true
		default:
			return false
		}
	})
	return r.plugins
}

func (r *nriRuntime) announce(event uint64, sandbox wire.Message) error {
	return r.tell(event, "StateChange", wire.Message{}.WithNumber(1, event).With(2, sandbox))
}

func withoutNamespaces(pause *simhost.Process) wire.Message {
	return wire.Message{}.WithText(1, fmt.Sprint(pause.PodUID, "-", pause.PID)).WithText(3, pause.PodUID)
}

func (r *nriRuntime) runSandbox(pod *corev1.Pod, pause *simhost.Process) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	linux := wire.Message{}.With(5, wire.Message{}.WithText(1, "pid"))
	if !pod.Spec.HostNetwork {
		file := filepath.Join(r.host.Dir(), pause.Namespace())
		if err := errors.Join(os.MkdirAll(filepath.Dir(file), 0o755), os.WriteFile(file, nil, 0o644)); err != nil {
			return err
		}
		linux = linux.With(5, wire.Message{}.WithText(1, "network").WithText(2, pause.Namespace()))
	}
	if r.sandboxes == nil {
		r.sandboxes = map[*simhost.Process]wire.Message{}
	}
	r.sandboxes[pause] = withoutNamespaces(pause).With(8, linux)
	return r.announce(eventRunSandbox, r.sandboxes[pause])
}

// stopSandbox tells the plugins while the namespace still exists, though without naming it, and heeds no refusal.
func (r *nriRuntime) stopSandbox(pause *simhost.Process) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	const kept = 8
	sandbox := withoutNamespaces(pause)
	delete(r.sandboxes, pause)
	r.stopped = append(r.stopped[max(0, len(r.stopped)-kept):], sandbox)
	_ = r.announce(eventStopSandbox, sandbox)
	err := errors.Join(os.RemoveAll(filepath.Join(r.host.Dir(), pause.Namespace())), pause.Exit())
	_ = r.announce(eventRemoveSandbox, sandbox)
	return err
}

// createContainer asks the plugins about a container whose CDI devices are resolved.
func (k *Kubelet) createContainer(p *podState, container Container) error {
	var described wire.Message
	for destination, source := range container.Mounts {
		described = described.With(9, wire.Message{}.WithText(1, destination).WithText(3, source))
	}
	r := k.runtime
	r.mu.Lock()
	err := r.tell(eventCreateContainer, "CreateContainer", wire.Message{}.With(1, r.sandboxes[p.sandbox.pause]).With(2, described))
	r.mu.Unlock()
	if err != nil {
		return err
	}
	var observe func(*corev1.Pod)
	if k.edit(func() { observe = k.onStart }); observe != nil {
		observe(p.pod)
	}
	return nil
}

// namesNetwork reports whether a pod has a claim whose interfaces are Riser's to move, and not Multus's.
func (p *podState) namesNetwork() bool {
	for _, c := range p.claims {
		for _, config := range c.Status.Allocation.Devices.Config {
			if config.Opaque != nil && config.Opaque.Driver == v1alpha1.DRADriver {
				return true
			}
		}
	}
	return false
}

// OnStart calls observe just before each container starts. No pod starts or ends during the call.
func (k *Kubelet) OnStart(observe func(*corev1.Pod)) { k.edit(func() { k.onStart = observe }) }

// SetNRI restarts the runtime with NRI on, as it is at first, or off. The pods run on.
func (k *Kubelet) SetNRI(on bool) error {
	k.lifecycle.Lock()
	defer k.lifecycle.Unlock()
	r := k.runtime
	r.stop()
	r.mu.Lock()
	r.disabled = !on
	r.mu.Unlock()
	return r.start()
}

// NRIPlugins returns how many plugins the runtime has.
func (k *Kubelet) NRIPlugins() int {
	k.runtime.mu.Lock()
	defer k.runtime.mu.Unlock()
	return len(k.runtime.connected())
}

// KillSandbox ends a pod's sandbox and containers, as a crash of its first process does. The pod then gets new ones.
func (k *Kubelet) KillSandbox(uid types.UID) error {
	k.work.Lock()
	defer k.work.Unlock()
	defer k.podsChanged.send()
	if p := k.pods[uid]; p != nil {
		return k.stopContainers(p, nil)
	}
	return fmt.Errorf("the kubelet has no pod with the UID %s", uid)
}
