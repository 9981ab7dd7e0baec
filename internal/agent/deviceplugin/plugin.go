package deviceplugin

import (
	"context"
	"maps"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	pluginapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
	"k8s.io/utils/ptr"

	"riser.io/riser/internal/agent/cdi"
	"riser.io/riser/internal/device"
)

// plugin is one pool's side of the kubelet's device plugin API.
type plugin struct {
	server   *Server
	resource string
	// endpoint is the socket that was last registered, if any.
	endpoint *endpoint

	// The rest is guarded by the server's lock.
	units []device.Unit
	byID  map[string]device.Unit
	// changed is closed, and replaced, when the kubelet needs a new list.
	changed chan struct{}
	// silent is true while another plugin has the name.
	silent bool
}

// setUnits needs the server's lock.
func (p *plugin) setUnits(units []device.Unit) {
	same := slices.EqualFunc(p.units, units, func(a, b device.Unit) bool {
		return a.ID == b.ID && (a.Unhealthy == "") == (b.Unhealthy == "") && numaNode(a) == numaNode(b)
	})
	p.units, p.byID = units, make(map[string]device.Unit, len(units))
	for _, unit := range units {
		p.byID[unit.ID] = unit
		p.server.advertised[p.resource].ids[unit.ID] = true
	}
	if !same && !p.silent {
		close(p.changed)
		p.changed = make(chan struct{})
	}
}

// numaNode returns -1 for a unit that has none.
func numaNode(unit device.Unit) int32 { return ptr.Deref(unit.NUMANode, -1) }

// list returns the units in the kubelet's terms, and a channel that is closed when they change.
func (p *plugin) list() (*pluginapi.ListAndWatchResponse, <-chan struct{}) {
	p.server.mu.Lock()
	defer p.server.mu.Unlock()
	response := &pluginapi.ListAndWatchResponse{}
	for _, unit := range p.units {
		listed := &pluginapi.Device{ID: unit.ID, Health: pluginapi.Healthy}
		if unit.Unhealthy != "" {
			listed.Health = pluginapi.Unhealthy
		}
		if unit.NUMANode != nil {
			listed.Topology = &pluginapi.TopologyInfo{Nodes: []*pluginapi.NUMANode{{ID: int64(*unit.NUMANode)}}}
		}
		response.Devices = append(response.Devices, listed)
	}
	return response, p.changed
}

func options() *pluginapi.DevicePluginOptions {
	return &pluginapi.DevicePluginOptions{GetPreferredAllocationAvailable: true}
}

// GetDevicePluginOptions implements pluginapi.DevicePluginServer.
func (*endpoint) GetDevicePluginOptions(context.Context, *pluginapi.Empty) (*pluginapi.DevicePluginOptions, error) {
	return options(), nil
}

// GetPreferredAllocation implements pluginapi.DevicePluginServer. It never fails, as that would fail the pod.
func (e *endpoint) GetPreferredAllocation(ctx context.Context, request *pluginapi.PreferredAllocationRequest) (*pluginapi.PreferredAllocationResponse, error) {
	e.plugin.server.mu.Lock()
	byID := e.plugin.byID
	e.plugin.server.mu.Unlock()

	response := &pluginapi.PreferredAllocationResponse{}
	for _, container := range request.GetContainerRequests() {
		required := container.GetMustIncludeDeviceIDs()
		around := e.plugin.server.surroundings(ctx, e.plugin.resource, len(required) > 0)
		ids := around.prefer(byID, container.GetAvailableDeviceIDs(), required, int(container.GetAllocationSize()))
		response.ContainerResponses = append(response.ContainerResponses, &pluginapi.ContainerPreferredAllocationResponse{DeviceIDs: ids})
	}
	return response, nil
}

// Allocate implements pluginapi.DevicePluginServer.
func (e *endpoint) Allocate(_ context.Context, request *pluginapi.AllocateRequest) (*pluginapi.AllocateResponse, error) {
	response := &pluginapi.AllocateResponse{}
	for _, container := range request.GetContainerRequests() {
		allocated, err := e.plugin.allocate(container.GetDevicesIds())
		if err != nil {
			e.plugin.server.noteRefused()
			return nil, err
		}
		response.ContainerResponses = append(response.ContainerResponses, allocated)
	}
	return response, nil
}

// allocate names device nodes only through CDI, because the kubelet replays the response after a
// reboot that may have renumbered them.
func (p *plugin) allocate(ids []string) (*pluginapi.ContainerAllocateResponse, error) {
	units, err := p.take(ids)
	if err != nil {
		return nil, err
	}
	if err := p.server.hooks.Allocating(p.resource, ids); err != nil {
		return nil, status.Error(codes.Internal, err.Error())
	}
	p.server.noteGiven(p.resource, units)
	response := &pluginapi.ContainerAllocateResponse{Envs: device.Environment(p.resource, units)}
	named := map[string]bool{} // Two replicas of a shared unit are one device.
	for _, unit := range units {
		if !named[unit.Device] {
			response.CdiDevices = append(response.CdiDevices, &pluginapi.CDIDevice{Name: cdi.Name(p.resource, unit.Device)})
		}
		named[unit.Device] = true
		maps.Copy(response.Envs, unit.Access.Env)
	}
	return response, nil
}

// take records units as allocated, unless one of them has been withdrawn.
func (p *plugin) take(ids []string) ([]device.Unit, error) {
	p.server.mu.Lock()
	defer p.server.mu.Unlock()
	units := make([]device.Unit, len(ids))
	for i, id := range ids {
		unit, offered := p.byID[id]
		if !offered || unit.Unhealthy != "" {
			return nil, status.Errorf(codes.FailedPrecondition, "%s is no longer offered as %s; `riser status` says why", id, p.resource)
		}
		if why := unit.Access.OnlyOne; why != "" && len(ids) > 1 {
			return nil, status.Errorf(codes.InvalidArgument, "a container can have only 1 of %s, since %s. Ask for 1, or use a pool with fewer replicas", p.resource, why)
		}
		units[i] = unit
	}
	for _, id := range ids {
		p.server.allocations = append(p.server.allocations, Allocation{Resource: p.resource, ID: id, At: time.Now()})
	}
	return units, nil
}
