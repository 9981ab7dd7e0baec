package kubelet

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	oci "github.com/opencontainers/runtime-spec/specs-go"
	"google.golang.org/protobuf/proto"
	pluginapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
	"tags.cncf.io/container-device-interface/pkg/cdi"
	cdispec "tags.cncf.io/container-device-interface/specs-go"

	"riser.io/riser/internal/host"
	"riser.io/riser/internal/lab/simhost"
)

// Container is what a container received.
type Container struct {
	// Devices are the IDs that it has of each resource, sorted.
	Devices map[string][]string `json:"devices,omitempty"`
	// Env holds the variables that came from device plugins and CDI.
	Env map[string]string `json:"env,omitempty"`
	// DeviceNodes are the paths of its device files, sorted.
	DeviceNodes []string `json:"deviceNodes,omitempty"`
	// ClaimFiles are the files that DRA drivers have mounted, each as the host's path, a colon and the container's.
	ClaimFiles []string `json:"claimFiles,omitempty"`
	// Mounts has the host's path by the container's, for what is mounted of a sandbox, a process or a network namespace.
	Mounts map[string]string `json:"mounts,omitempty"`
}

// configure builds a container from its Allocate responses and its claims. Where two set one variable, the first wins.
func configure(h *simhost.Host, allocations []allocation, claimed []preparedDevice) (Container, error) {
	container := Container{Devices: map[string][]string{}}
	spec := &oci.Spec{Process: &oci.Process{}, Linux: &oci.Linux{}}
	var names []string
	for _, a := range slices.Backward(allocations) {
		response := &pluginapi.ContainerAllocateResponse{}
		if err := proto.Unmarshal(a.AllocResp, response); err != nil {
			return Container{}, fmt.Errorf("reading the saved response for %s: %w", a.ResourceName, err)
		}
		container.Devices[a.ResourceName] = a.ids()
		for name, value := range response.GetEnvs() {
			spec.Process.Env = slices.DeleteFunc(spec.Process.Env, func(set string) bool { return strings.HasPrefix(set, name+"=") })
			spec.Process.Env = append(spec.Process.Env, name+"="+value)
		}
		for _, device := range response.GetDevices() {
			spec.Linux.Devices = append(spec.Linux.Devices, oci.LinuxDevice{Path: device.GetHostPath()})
		}
		for _, device := range response.GetCdiDevices() {
			names = append(names, device.GetName())
		}
	}
	for _, device := range claimed {
		names = append(names, device.GetCdiDeviceIds()...)
		if resource, id, ok := device.unit(); ok {
			container.Devices[resource] = slices.Sorted(slices.Values(append(container.Devices[resource], id)))
		}
	}
	err := container.inject(h, spec, slices.Compact(slices.Sorted(slices.Values(names))))
	return container, err
}

// ResolveCDI returns what a container that asked for these CDI devices would receive.
func ResolveCDI(h *simhost.Host, names ...string) (Container, error) {
	var container Container
	err := container.inject(h, &oci.Spec{Process: &oci.Process{}, Linux: &oci.Linux{}}, names)
	return container, err
}

// CDIDevices returns the sorted names of the host's CDI devices. It fails if the reference library
// finds fault with any file, as it does when two define one name.
func CDIDevices(h *simhost.Host) ([]string, error) {
	cache, err := loadCDI(h)
	if err != nil {
		return nil, err
	}
	return cache.ListDevices(), errors.Join(slices.Concat(slices.Collect(maps.Values(cache.GetErrors()))...)...)
}

func loadCDI(h *simhost.Host) (*cdi.Cache, error) {
	return cdi.NewCache(cdi.WithAutoRefresh(false),
		cdi.WithSpecDirs(filepath.Join(h.Dir(), cdi.DefaultStaticDir), filepath.Join(h.Dir(), cdi.DefaultDynamicDir)))
}

// inject applies CDI devices to spec as containerd does, and takes the outcome into c.
func (c *Container) inject(h *simhost.Host, spec *oci.Spec, names []string) error {
	cache, err := loadCDI(h)
	if err != nil {
		return err
	}
	// The library looks at each node on the host, which must mean the simulated one.
	nodes := map[*cdispec.DeviceNode]bool{}
	for _, name := range names {
		if device := cache.GetDevice(name); device != nil {
			for _, node := range slices.Concat(device.ContainerEdits.DeviceNodes, device.GetSpec().ContainerEdits.DeviceNodes) {
				nodes[node] = true
			}
		}
	}
	for node := range nodes {
		node.HostPath = filepath.Join(h.Dir(), cmp.Or(node.HostPath, node.Path))
	}
	if _, err := cache.InjectDevices(spec, names...); err != nil {
		return err
	}

	c.Env = map[string]string{}
	for _, variable := range spec.Process.Env {
		name, value, _ := strings.Cut(variable, "=")
		c.Env[name] = value
	}
	for _, device := range spec.Linux.Devices {
		c.DeviceNodes = append(c.DeviceNodes, device.Path)
	}
	for _, mount := range spec.Mounts {
		if strings.HasPrefix(mount.Source, host.SandboxesDir+"/") || strings.HasPrefix(mount.Source, "/proc/") || strings.HasPrefix(mount.Source, simhost.NamespaceDir) {
			if !h.Files().Exists(mount.Source) {
				return fmt.Errorf("mounting %s: no such file or directory", mount.Source)
			}
			if c.Mounts == nil {
				c.Mounts = map[string]string{}
			}
			c.Mounts[mount.Destination] = mount.Source
		}
		if strings.HasPrefix(mount.Source, Dir+"/plugins/") {
			c.ClaimFiles = append(c.ClaimFiles, mount.Source+":"+mount.Destination)
		}
	}
	slices.Sort(c.DeviceNodes)
	c.DeviceNodes = slices.Compact(c.DeviceNodes)
	return nil
}
