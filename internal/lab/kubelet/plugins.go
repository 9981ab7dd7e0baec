package kubelet

import (
	"context"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc"
	"k8s.io/apimachinery/pkg/util/validation"
	pluginapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"riser.io/riser/internal/host"
)

const pluginDir = Dir + "/device-plugins"

// deviceManager talks to device plugins and accounts for their devices, for one run of the kubelet.
type deviceManager struct {
	pluginapi.UnimplementedRegistrationServer

	kubelet *Kubelet
	files   *host.Root
	// lifetime ends with the run.
	lifetime context.Context
	server   *grpc.Server

	mu          sync.Mutex
	resources   map[string]*resource
	allocations []allocation
	// stuck has the sockets that were registered twice. Some kubelets then lose track of the first plugin, and never free its path.
	stuck map[string]bool
}

// resource is an extended resource that some plugin serves, or served within the grace period.
type resource struct {
	// plugins are connected. The last is asked to allocate.
	plugins []*plugin
	// listed is false until a plugin has sent a first list.
	listed    bool
	devices   map[string]*pluginapi.Device
	abandoned time.Time
}

type plugin struct {
	pluginapi.DevicePluginClient
	socket     string
	connection *grpc.ClientConn
	options    *pluginapi.DevicePluginOptions
}

func newDeviceManager(lifetime context.Context, k *Kubelet) *deviceManager {
	return &deviceManager{
		kubelet: k, files: k.host.Files(), lifetime: lifetime, server: grpc.NewServer(), resources: map[string]*resource{}, stuck: map[string]bool{},
	}
}

func (m *deviceManager) start() error {
	if err := m.readCheckpoint(); err != nil {
		return err
	}
	names, err := m.files.ReadDir(pluginDir)
	if host.IgnoreAbsent(err) != nil {
		return err
	}
	for _, name := range names {
		if info, err := m.files.Stat(path.Join(pluginDir, name)); err == nil && info.Mode().Type() == fs.ModeSocket {
			if err := m.files.Remove(path.Join(pluginDir, name)); err != nil {
				return err
			}
		}
	}
	listener, err := m.files.Listen(pluginDir + "/kubelet.sock")
	if err != nil {
		return err
	}
	pluginapi.RegisterRegistrationServer(m.server, m)
	go m.server.Serve(listener) //nolint:errcheck // It ends when the server is stopped.
	return nil
}

// stop returns once the manager will write no more. Its lifetime must have ended.
func (m *deviceManager) stop() {
	m.server.Stop()
	m.mu.Lock()
	defer m.mu.Unlock()
	clear(m.resources)
}

func isExtendedResource(name string) bool {
	return strings.Contains(name, "/") && !strings.Contains(name, "kubernetes.io/") && !strings.HasPrefix(name, "requests.") &&
		len(validation.IsQualifiedName("requests."+name)) == 0
}

// Register dials the plugin back before it answers.
func (m *deviceManager) Register(ctx context.Context, request *pluginapi.RegisterRequest) (*pluginapi.Empty, error) {
	name := request.GetResourceName()
	if request.GetVersion() != pluginapi.Version {
		return nil, fmt.Errorf("the device plugin API version %q is not supported", request.GetVersion())
	}
	if !isExtendedResource(name) {
		return nil, fmt.Errorf("%q is not the name of an extended resource", name)
	}
	p, err := m.greet(ctx, path.Join(pluginDir, request.GetEndpoint()))
	if err != nil {
		return nil, fmt.Errorf("connecting to the plugin for %s: %w", name, err)
	}
	if err := m.connect(name, p); err != nil {
		_ = p.connection.Close() // The first error says more.
		return nil, err
	}
	m.kubelet.count(name, Counts{Registrations: 1})
	m.kubelet.options.Log.Info("Plugin registered", "resource", name, "socket", p.socket)
	go m.listAndWatch(name, p)
	return &pluginapi.Empty{}, nil
}

func (m *deviceManager) greet(ctx context.Context, socket string) (*plugin, error) {
	connection, err := m.files.Connect(socket)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	p := &plugin{DevicePluginClient: pluginapi.NewDevicePluginClient(connection), socket: socket, connection: connection}
	if p.options, err = p.GetDevicePluginOptions(ctx, &pluginapi.Empty{}, grpc.WaitForReady(true)); err != nil {
		_ = connection.Close() // The first error says more.
		return nil, err
	}
	return p, nil
}

func (m *deviceManager) connect(name string, p *plugin) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.resources[name] == nil {
		m.resources[name] = &resource{}
	}
	r := m.resources[name]
	if m.stuck[p.socket] || slices.ContainsFunc(r.plugins, func(other *plugin) bool { return other.socket == p.socket }) {
		m.stuck[p.socket] = true
		return fmt.Errorf("device plugin already connected: %s", p.socket)
	}
	r.plugins = append(r.plugins, p)
	return nil
}

// answerLimit is gRPC's default, which the real kubelet keeps for a plugin's answers. It drops a plugin whose list is longer.
var answerLimit = grpc.MaxCallRecvMsgSize(4 << 20)

func (m *deviceManager) listAndWatch(name string, p *plugin) {
	defer p.connection.Close()
	stream, err := p.ListAndWatch(m.lifetime, &pluginapi.Empty{}, answerLimit)
	for err == nil {
		var list *pluginapi.ListAndWatchResponse
		if list, err = stream.Recv(); err == nil {
			m.kubelet.noteList(name, list.GetDevices())
			m.setDevices(name, p, list.GetDevices())
		}
	}
	m.kubelet.options.Log.Info("Plugin disconnected", "resource", name, "cause", err)
	m.disconnect(name, func(other *plugin) bool { return other == p })
}

func (k *Kubelet) noteList(name string, devices []*pluginapi.Device) {
	var observe func(string, []string)
	if k.edit(func() { observe = k.onList }); observe == nil {
		return
	}
	var healthy []string
	for _, device := range devices {
		if device.GetHealth() == pluginapi.Healthy {
			healthy = append(healthy, device.GetID())
		}
	}
	observe(name, healthy)
}

func (m *deviceManager) setDevices(name string, from *plugin, devices []*pluginapi.Device) {
	m.mu.Lock()
	defer m.mu.Unlock()
	r := m.resources[name]
	if r == nil || !slices.Contains(r.plugins, from) {
		return
	}
	r.listed, r.devices = true, map[string]*pluginapi.Device{}
	for _, device := range devices {
		r.devices[device.GetID()] = device
	}
	m.kubelet.options.Log.Info("Plugin listed its devices", "resource", name, "healthy", r.ids(true), "unhealthy", r.ids(false))
	m.writeCheckpoint()
	m.kubelet.nodeChanged.send()
	m.kubelet.podsChanged.send()
}

func (m *deviceManager) drop(name string) { m.disconnect(name, func(*plugin) bool { return true }) }

// disconnect closes the chosen plugins of a resource. With the last one, its devices turn unhealthy.
func (m *deviceManager) disconnect(name string, chosen func(*plugin) bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	r := m.resources[name]
	if r == nil || !slices.ContainsFunc(r.plugins, chosen) {
		return
	}
	r.plugins = slices.DeleteFunc(r.plugins, func(p *plugin) bool {
		if chosen(p) {
			_ = p.connection.Close() // It fails only if it is closed already.
		}
		return chosen(p)
	})
	if len(r.plugins) == 0 {
		r.abandoned = time.Now()
		for _, device := range r.devices {
			device.Health = pluginapi.Unhealthy
		}
	}
	m.kubelet.nodeChanged.send()
}

// ids returns the sorted IDs of the healthy devices, or of the others.
func (r *resource) ids(healthy bool) []string {
	if r == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Sorted(maps.Keys(r.devices)), func(id string) bool {
		return (r.devices[id].GetHealth() == pluginapi.Healthy) != healthy
	})
}

func (m *deviceManager) list(name string) (healthy, unhealthy []string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.resources[name].ids(true), m.resources[name].ids(false)
}

// amount is how much of a resource a node has.
type amount struct{ capacity, allocatable int }

// amounts returns what the node's status should say. A resource whose grace period is over is
// reported as zero until forget is called, which the caller does once the status says so. If there
// is no such resource, forget is nil.
func (m *deviceManager) amounts() (amounts map[string]amount, forget func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	amounts, now := map[string]amount{}, time.Now()
	expired := func(r *resource) bool {
		return len(r.plugins) == 0 && now.Sub(r.abandoned) > m.kubelet.options.Grace
	}
	for name, r := range m.resources {
		if r.listed && expired(r) {
			amounts[name] = amount{}
		} else if r.listed {
			amounts[name] = amount{len(r.devices), len(r.ids(true))}
		}
	}
	if !slices.ContainsFunc(slices.Collect(maps.Values(m.resources)), expired) {
		return amounts, nil
	}
	return amounts, func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		maps.DeleteFunc(m.resources, func(_ string, r *resource) bool { return expired(r) })
		m.writeCheckpoint()
	}
}
