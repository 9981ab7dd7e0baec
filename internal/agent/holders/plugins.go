package holders

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	pluginapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/agent/cdi"
	"riser.io/riser/internal/agent/deviceplugin"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/plan"
)

// reregisterTime is how long another plugin is given to register again after the kubelet restarts.
const reregisterTime = 15 * time.Second

// otherPlugin is a device plugin that is not Riser's.
type otherPlugin struct {
	ids  []string
	seen time.Time
	// given holds the functions that the plugin has been seen to give a container for each ID.
	given map[string][]string
}

// foreignGrant is what another plugin has given to a container that still has it.
type foreignGrant struct {
	resource string
	ids      []string
	response *pluginapi.ContainerAllocateResponse
}

// noteGrant keeps a grant unless it is Riser's, whose answers always name its CDI devices.
func (s *kubeletState) noteGrant(grant cdi.Grant, response *pluginapi.ContainerAllocateResponse) {
	own := func(d *pluginapi.CDIDevice) bool {
		return strings.HasPrefix(d.GetName(), v1alpha1.GroupVersion.Group+"/")
	}
	if !slices.ContainsFunc(response.GetCdiDevices(), own) {
		s.foreignGrants = append(s.foreignGrants, foreignGrant{grant.Resource, grant.IDs, response})
	}
}

// addOtherPlugins adds to usage the devices that other plugins offer, and those that their pods hold under
// IDs which are neither addresses nor UUIDs.
func (f *Finder) addOtherPlugins(ctx context.Context, usage *plan.Usage, state *kubeletState, resources []string) {
	plugins := f.findOtherPlugins(ctx, state.allocatable, resources)
	for _, grant := range state.foreignGrants {
		given := f.addressesInResponse(grant.response)
		for _, id := range grant.ids {
			if f.plannerKnows(id) {
				continue
			}
			addresses := f.addressesOfID(id)
			if len(addresses) == 0 {
				addresses = given
			}
			if other, serves := plugins[grant.resource]; serves && len(addresses) > 0 {
				other.given[id] = addresses
			}
			for _, address := range addresses {
				usage.Holders[address] = append(usage.Holders[address], usage.Holders[id]...)
			}
		}
	}

	usage.ForeignResources, usage.ForeignDevices = map[string]bool{}, map[string]string{}
	for _, resource := range slices.Sorted(maps.Keys(plugins)) {
		usage.ForeignResources[resource] = true
		for _, key := range f.devicesOf(resource, plugins[resource]) {
			usage.ForeignDevices[key] = resource
		}
	}
}

// plannerKnows reports whether an ID is an address, or the UUID of a GPU or of a slice.
func (f *Finder) plannerKnows(id string) bool {
	return device.IsAddress(f.gpus.of(id)) || slices.ContainsFunc(f.vendors, func(vendor device.Vendor) bool {
		prefix := vendor.Traits().Software.SliceIDPrefix
		return prefix != "" && strings.HasPrefix(id, prefix)
	})
}

// devicesOf returns what a plugin could give out: addresses, and the IDs that only the planner can place.
func (f *Finder) devicesOf(resource string, other otherPlugin) []string {
	var served, keys []string
	areGroups, opaque := f.areIOMMUGroups(other.ids), false
	for _, id := range other.ids {
		addresses := slices.Concat(f.addressesOfID(id), other.given[id])
		if areGroups {
			addresses = f.addressesOfFile("/dev/vfio/" + id)
		}
		served = append(served, addresses...)
		if f.plannerKnows(id) || len(addresses) == 0 {
			keys, opaque = append(keys, f.gpus.of(id)), opaque || !f.plannerKnows(id)
		}
	}
	if opaque {
		keys = append(keys, f.candidates(resource, served)...)
	}
	return append(keys, served...)
}

// findOtherPlugins returns the resources that other plugins serve. The kubelet does not say who serves
// what, so they are known by devices that Riser did not advertise, or by their sockets.
func (f *Finder) findOtherPlugins(ctx context.Context, allocatable map[string][]string, resources []string) map[string]otherPlugin {
	plugins := map[string]otherPlugin{}
	for resource, ids := range allocatable {
		if len(ids) > 0 && !f.own.Owns(resource, ids) {
			plugins[resource] = otherPlugin{ids: ids, seen: time.Now()}
		}
	}
	for _, resource := range resources {
		if _, found := plugins[resource]; !found && f.hasSocket(ctx, resource) {
			plugins[resource] = otherPlugin{ids: allocatable[resource], seen: time.Now()}
		}
	}
	// A kubelet that has just started knows no plugin, which does not mean that they have stopped.
	if socket, err := f.machine.Files().Stat(pluginapi.KubeletSocket); err == nil && time.Since(socket.ModTime()) < reregisterTime {
		for resource, earlier := range f.otherPlugins {
			if _, found := plugins[resource]; !found && earlier.seen.Before(socket.ModTime()) {
				plugins[resource] = earlier
			}
		}
	}
	for resource, other := range plugins {
		other.given = map[string][]string{}
		maps.Copy(other.given, f.otherPlugins[resource].given)
		plugins[resource] = other
	}
	f.otherPlugins = plugins
	return plugins
}

// SocketDirs returns the directories in which device plugins put their sockets.
func SocketDirs(kubeletDir string) []string {
	return []string{deviceplugin.Dir, kubeletDir + "/plugins_registry"}
}

// hasSocket looks for a live socket under the name that the SR-IOV plugin, KubeVirt or a vendor's plugin
// would give it. The socket reveals a plugin with no healthy device, or with the very IDs that Riser has.
func (f *Finder) hasSocket(ctx context.Context, resource string) bool {
	domain, name, _ := strings.Cut(resource, "/")
	sockets := []string{domain + "_" + name + ".sock", domain + "_" + name, "kubevirt-" + domain + "-" + name + ".sock"}
	for _, vendor := range f.vendors {
		if own := vendor.Traits().Software.Sockets; own != nil {
			sockets = append(sockets, own(resource)...)
		}
	}
	return f.answers(ctx, sockets...)
}

// findGPUDrivers returns the vendors' own DRA drivers that run, or still have pods, by the vendor's ID.
// Their devices' names do not say which GPU each is.
func (f *Finder) findGPUDrivers(ctx context.Context, state *kubeletState) map[string]string {
	found := map[string]string{}
	for _, vendor := range f.vendors {
		driver := vendor.Traits().Software.DRADriver
		if driver == "" {
			continue
		}
		if state.drivers[driver] || f.answers(ctx, driver+"-reg.sock", driver+".sock") {
			found[vendor.Traits().PCIID] = driver
		}
	}
	return found
}

// answers reports whether a plugin listens under one of some names.
func (f *Finder) answers(ctx context.Context, sockets ...string) bool {
	return slices.ContainsFunc(SocketDirs(f.kubeletDir), func(dir string) bool {
		return slices.ContainsFunc(sockets, func(socket string) bool {
			conn, err := f.machine.Files().Dial(ctx, dir+"/"+socket)
			if err == nil {
				_ = conn.Close()
			}
			return err == nil
		})
	})
}
