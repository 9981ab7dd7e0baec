// Package nri is a plugin of the container runtime's Node Resource Interface that hears of pods'
// sandboxes and containers. The fields' numbers are those of pkg/api/api.proto in containerd/nri.
package nri

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"riser.io/riser/internal/agent/nri/wire"
)

// Socket is where containerd and CRI-O listen for plugins.
const Socket = "/var/run/nri/nri.sock"

// The runtime calls plugins in the order of their indexes.
const pluginName, pluginIndex = "riser", "10"

// The runtime's own defaults.
const registrationTimeout, requestTimeout = 5 * time.Second, 2 * time.Second

// The events that the plugin asks for.
const runSandbox, stopSandbox, removeSandbox, createContainer = 1, 2, 3, 4

// Sandbox holds a pod's namespaces. A pod gets a new one whenever its last has died.
type Sandbox struct {
	ID  string
	Pod types.UID
	// Namespace is the path of its network namespace. It is empty for a pod on the host's network, and may be for a sandbox that has stopped.
	Namespace string
}

// Handler hears the runtime's events. A runtime drops a plugin that answers late, and goes on
// as if that had agreed, so each method must return when its context ends.
type Handler interface {
	// Synchronize comes first, with all sandboxes, stopped ones included.
	Synchronize(all []Sandbox)
	// RunSandbox comes once a sandbox has its first network. An error fails the sandbox.
	RunSandbox(ctx context.Context, sandbox Sandbox) error
	// StopSandbox comes before a sandbox loses its network namespace, and may come again.
	StopSandbox(ctx context.Context, sandbox Sandbox)
	// CreateContainer gets the destinations of a new container's mounts. An error keeps the container from being made.
	CreateContainer(ctx context.Context, sandbox Sandbox, mounts []string) error
}

// Serve is a plugin on conn until either the runtime or ctx ends that, and returns why it has ended.
func Serve(ctx context.Context, conn net.Conn, handler Handler) error {
	p := &plugin{handler: handler}
	runtime, err := wire.Connect(ctx, conn, wire.Plugin, wire.Runtime, map[string]wire.Method{
		"Configure": configure, "Synchronize": p.synchronize, "StateChange": p.stateChange, "CreateContainer": p.createContainer,
		"RunPodSandbox": p.methodFor(runSandbox), "StopPodSandbox": p.methodFor(stopSandbox), "RemovePodSandbox": p.methodFor(removeSandbox),
	})
	if err != nil {
		return err
	}
	defer runtime.Close()
	const name, index = 1, 2 // RegisterPluginRequest
	registering, cancel := context.WithTimeout(ctx, registrationTimeout)
	defer cancel()
	if _, err := runtime.Call(registering, "RegisterPlugin", wire.Message{}.WithText(name, pluginName).WithText(index, pluginIndex)); err != nil {
		return fmt.Errorf("registering: %w", err)
	}
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-runtime.Done():
		return errors.New("the runtime has closed the connection")
	}
}

type plugin struct {
	handler Handler

	mu sync.Mutex
	// listed are the sandboxes so far of a list that comes in parts.
	listed []Sandbox
}

func configure(context.Context, wire.Message) (wire.Message, error) {
	const events = 2 // ConfigureResponse
	var mask uint64
	for _, event := range []int{runSandbox, stopSandbox, removeSandbox, createContainer} {
		mask |= 1 << (event - 1)
	}
	return wire.Message{}.WithNumber(events, mask), nil
}

func (p *plugin) synchronize(_ context.Context, request wire.Message) (wire.Message, error) {
	const pods, more, moreExpected = 1, 3, 2 // SynchronizeRequest, and SynchronizeResponse
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, pod := range request.List(pods) {
		p.listed = append(p.listed, sandboxOf(pod))
	}
	if request.Number(more) != 0 {
		return wire.Message{}.WithNumber(moreExpected, 1), nil
	}
	p.handler.Synchronize(p.listed)
	p.listed = nil
	return nil, nil
}

// stateChange is for older runtimes. Newer ones call a method for each event.
func (p *plugin) stateChange(ctx context.Context, request wire.Message) (wire.Message, error) {
	const event, pod = 1, 2 // StateChangeEvent
	return nil, p.hear(ctx, request.Number(event), sandboxOf(request.Get(pod)))
}

func (p *plugin) methodFor(event uint64) wire.Method {
	const pod = 1 // RunPodSandboxRequest, StopPodSandboxRequest and RemovePodSandboxRequest
	return func(ctx context.Context, request wire.Message) (wire.Message, error) {
		return nil, p.hear(ctx, event, sandboxOf(request.Get(pod)))
	}
}

func (p *plugin) hear(ctx context.Context, event uint64, sandbox Sandbox) error {
	ctx, cancel := inGoodTime(ctx)
	defer cancel()
	switch event {
	case runSandbox:
		return p.handler.RunSandbox(ctx, sandbox)
	case stopSandbox, removeSandbox:
		p.handler.StopSandbox(ctx, sandbox)
	}
	return nil
}

func (p *plugin) createContainer(ctx context.Context, request wire.Message) (wire.Message, error) {
	const pod, container, mounts, destination = 1, 2, 9, 1 // CreateContainerRequest, Container and Mount
	ctx, cancel := inGoodTime(ctx)
	defer cancel()
	var destinations []string
	for _, mount := range request.Get(container).List(mounts) {
		destinations = append(destinations, mount.Text(destination))
	}
	return nil, p.handler.CreateContainer(ctx, sandboxOf(request.Get(pod)), destinations)
}

// inGoodTime ends when half of the time for an answer has passed.
func inGoodTime(ctx context.Context) (context.Context, context.CancelFunc) {
	left := requestTimeout
	if deadline, limited := ctx.Deadline(); limited {
		left = time.Until(deadline)
	}
	return context.WithTimeout(ctx, left/2)
}

func sandboxOf(pod wire.Message) Sandbox {
	const id, uid, linux, namespaces, kind, path = 1, 3, 8, 5, 1, 2 // PodSandbox, LinuxPodSandbox and LinuxNamespace
	sandbox := Sandbox{ID: pod.Text(id), Pod: types.UID(pod.Text(uid))}
	for _, namespace := range pod.Get(linux).List(namespaces) {
		if namespace.Text(kind) == "network" {
			sandbox.Namespace = namespace.Text(path)
		}
	}
	return sandbox
}
