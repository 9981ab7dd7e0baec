package kubelet

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	pluginapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
)

// pluginTimeout bounds the calls made for one container. The real kubelet would wait for ever.
const pluginTimeout = time.Minute

// errUnhealthy means that devices which a container had before are not on offer now.
var errUnhealthy = errors.New("the devices that the container had before are not all healthy")

func isSidecar(c corev1.Container) bool {
	return c.RestartPolicy != nil && *c.RestartPolicy == corev1.ContainerRestartPolicyAlways
}

// admit gives each of a pod's containers its devices. Those of an ordinary init container go to
// later containers first.
func (m *deviceManager) admit(ctx context.Context, pod *corev1.Pod) error {
	reusable := map[string]sets.Set[string]{}
	for i, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		aligned, given, before := m.affinity(container, reusable), map[string][]string{}, len(m.allocationsOf(pod.UID, container.Name))
		for _, key := range resourceOrder(pod, container) {
			name, limit := string(key), container.Resources.Limits[key]
			if !m.manages(name) || limit.IsZero() {
				continue
			}
			m.collectGarbage()
			wanted := allocation{PodUID: pod.UID, ContainerName: container.Name, ResourceName: name}
			ids, err := m.allocate(ctx, wanted, int(limit.Value()), reusable[name], aligned[name])
			if err != nil {
				return err
			}
			given[name] = ids
			if i < len(pod.Spec.InitContainers) && !isSidecar(container) {
				reusable[name] = reusable[name].Union(sets.New(ids...))
			} else {
				reusable[name] = reusable[name].Difference(sets.New(ids...))
			}
		}
		// The checkpoint is written once for each container that has got something new.
		if len(m.allocationsOf(pod.UID, container.Name)) > before {
			m.mu.Lock()
			m.writeCheckpoint()
			m.mu.Unlock()
		}
		// What a kubelet allocates as it stops may have missed the checkpoint.
		if err := m.lifetime.Err(); err != nil && len(given) > 0 {
			return err
		}
		for name, ids := range given {
			m.kubelet.noteHoldings(pod, name, false, ids)
		}
	}
	return nil
}

// manages reports whether a resource is a device plugin's.
func (m *deviceManager) manages(name string) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.resources[name] != nil && m.resources[name].listed ||
		slices.ContainsFunc(m.allocations, func(a allocation) bool { return a.ResourceName == name })
}

// collectGarbage frees the devices of pods that have ended. The checkpoint keeps them until it is next written.
func (m *deviceManager) collectGarbage() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if active, known := m.kubelet.activePods(); known {
		m.allocations = slices.DeleteFunc(m.allocations, func(a allocation) bool {
			return !slices.ContainsFunc(active, func(pod *corev1.Pod) bool { return pod.UID == a.PodUID })
		})
	}
}

// allocationsOf returns what a container has.
func (m *deviceManager) allocationsOf(pod types.UID, container string) []allocation {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(m.allocations), func(a allocation) bool { return a.PodUID != pod || a.ContainerName != container })
}

// offer returns a resource's plugin, if it has one, with its healthy devices and those of them that nobody has.
func (m *deviceManager) offer(name string) (p *plugin, healthy, free sets.Set[string]) {
	m.mu.Lock()
	defer m.mu.Unlock()
	r := m.resources[name]
	if r == nil || len(r.plugins) == 0 {
		return nil, nil, nil
	}
	healthy, free = sets.New(r.ids(true)...), sets.New(r.ids(true)...)
	for _, a := range m.allocations {
		if a.ResourceName == name {
			free.Delete(a.ids()...)
		}
	}
	return r.plugins[len(r.plugins)-1], healthy, free
}

// allocate fills in and records an allocation, unless the container has one already.
func (m *deviceManager) allocate(ctx context.Context, a allocation, count int, reusable, aligned sets.Set[string]) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, pluginTimeout)
	defer cancel()
	p, healthy, free := m.offer(a.ResourceName)
	for _, earlier := range m.allocationsOf(a.PodUID, a.ContainerName) {
		if earlier.ResourceName != a.ResourceName {
			continue
		}
		if !healthy.HasAll(earlier.ids()...) {
			return nil, fmt.Errorf("%w: %s", errUnhealthy, a.ResourceName)
		}
		return earlier.ids(), nil
	}
	if healthy.Len() == 0 {
		return nil, fmt.Errorf("%s has no healthy device", a.ResourceName)
	}
	ids, err := p.choose(ctx, count, sets.List(reusable), sets.List(free), sets.List(free.Intersection(aligned)))
	if err != nil {
		return nil, fmt.Errorf("choosing devices of %s: %w", a.ResourceName, err)
	}

	m.kubelet.count(a.ResourceName, Counts{Allocations: 1})
	response, err := p.Allocate(ctx, &pluginapi.AllocateRequest{ContainerRequests: []*pluginapi.ContainerAllocateRequest{{DevicesIds: ids}}}, answerLimit)
	if err != nil {
		return nil, err
	}
	if len(response.GetContainerResponses()) == 0 {
		return nil, fmt.Errorf("the plugin for %s answered for no container", a.ResourceName)
	}
	if a.AllocResp, err = proto.Marshal(response.GetContainerResponses()[0]); err != nil {
		return nil, err
	}
	m.record(a, ids)
	return ids, nil
}

// choose picks count devices: any of the reusable ones, then the free ones on the topology manager's NUMA nodes,
// then the rest. The plugin is not asked if the first two groups settle the choice.
func (p *plugin) choose(ctx context.Context, count int, reusable, free, aligned []string) ([]string, error) {
	if len(reusable) >= count {
		return slices.Sorted(slices.Values(shuffled(reusable)[:count])), nil
	}
	if len(reusable)+len(free) < count {
		return nil, fmt.Errorf("%d are needed, and all but %d are unavailable", count-len(reusable), len(free))
	}
	chosen, offered := slices.Clone(reusable), free
	if len(reusable)+len(aligned) > count {
		offered = aligned
	} else if chosen = append(chosen, aligned...); len(chosen) == count {
		return chosen, nil
	}
	var preferred []string
	if p.options.GetGetPreferredAllocationAvailable() {
		response, err := p.GetPreferredAllocation(ctx, &pluginapi.PreferredAllocationRequest{
			ContainerRequests: []*pluginapi.ContainerPreferredAllocationRequest{{
				AvailableDeviceIDs: shuffled(slices.Concat(offered, reusable)), MustIncludeDeviceIDs: shuffled(chosen), AllocationSize: int32(count),
			}},
		}, answerLimit)
		if err != nil {
			return nil, err
		}
		if answers := response.GetContainerResponses(); len(answers) > 0 {
			preferred = answers[0].GetDeviceIDs()
		}
	}
	left := sets.New(offered...).Delete(chosen...)
	for _, id := range slices.Concat(preferred, offered) {
		if len(chosen) < count && left.Has(id) {
			chosen = append(chosen, id)
			left.Delete(id)
		}
	}
	return chosen, nil
}

func (m *deviceManager) record(a allocation, ids []string) {
	a.DeviceIDs = m.byNUMANode(a.ResourceName, ids)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.allocations = append(m.allocations, a)
}

// preStart tells the plugins that asked for it that a container is about to start.
func (m *deviceManager) preStart(ctx context.Context, allocations []allocation) error {
	ctx, cancel := context.WithTimeout(ctx, pluginapi.KubeletPreStartContainerRPCTimeoutInSecs*time.Second)
	defer cancel()
	for _, a := range allocations {
		if p, _, _ := m.offer(a.ResourceName); p != nil && p.options.GetPreStartRequired() {
			if _, err := p.PreStartContainer(ctx, &pluginapi.PreStartContainerRequest{DevicesIds: a.ids()}); err != nil {
				return fmt.Errorf("preparing %s: %w", a.ResourceName, err)
			}
		}
	}
	return nil
}
