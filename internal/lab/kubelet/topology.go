package kubelet

import (
	"maps"
	"math/rand/v2"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
)

// AnnotationAskFirst names resources, with commas between them, that each of a pod's containers gets before its others.
const AnnotationAskFirst = "lab.riser.io/ask-first"

// resourceOrder returns a container's resources in a random order, as the real kubelet takes them from a map.
func resourceOrder(pod *corev1.Pod, container corev1.Container) []corev1.ResourceName {
	names := shuffled(slices.Collect(maps.Keys(container.Resources.Limits)))
	for _, first := range slices.Backward(strings.Split(pod.Annotations[AnnotationAskFirst], ",")) {
		if i := slices.Index(names, corev1.ResourceName(first)); i >= 0 {
			names = slices.Insert(slices.Delete(names, i, i+1), 0, corev1.ResourceName(first))
		}
	}
	return names
}

func shuffled[T any](values []T) []T {
	values = slices.Clone(values)
	rand.Shuffle(len(values), func(i, j int) { values[i], values[j] = values[j], values[i] })
	return values
}

// AlignByNUMA has the kubelet act as if its topology manager had the policy best-effort. A container's devices then
// come from the lowest NUMA node that has enough for all of its resources, if there is one.
func (k *Kubelet) AlignByNUMA() { k.edit(func() { k.alignsByNUMA = true }) }

// affinity returns, for each of a container's resources, the devices that lie on the NUMA nodes which the topology
// manager picks for the container. It is empty under the default policy, and for a resource that names no NUMA nodes.
func (m *deviceManager) affinity(container corev1.Container, reusable map[string]sets.Set[string]) map[string]sets.Set[string] {
	var on bool
	if m.kubelet.edit(func() { on = m.kubelet.alignsByNUMA }); !on {
		return nil
	}
	m.collectGarbage()
	byNode, anywhere := map[int64]map[string]sets.Set[string]{}, map[string]sets.Set[string]{}
	for key := range container.Resources.Limits {
		name := string(key)
		_, _, free := m.offer(name)
		for node, ids := range m.byNUMANode(name, free.Union(reusable[name]).UnsortedList()) {
			if node == noNUMANode {
				continue
			}
			if byNode[node] == nil {
				byNode[node] = map[string]sets.Set[string]{}
			}
			byNode[node][name], anywhere[name] = sets.New(ids...), anywhere[name].Union(sets.New(ids...))
		}
	}
	for _, node := range slices.Sorted(maps.Keys(byNode)) {
		lacks := func(name string) bool {
			limit := container.Resources.Limits[corev1.ResourceName(name)]
			return int64(byNode[node][name].Len()) < limit.Value()
		}
		if !slices.ContainsFunc(slices.Collect(maps.Keys(anywhere)), lacks) {
			return byNode[node]
		}
	}
	return anywhere
}

// byNUMANode sorts some devices of a resource as the checkpoint does.
func (m *deviceManager) byNUMANode(name string, ids []string) map[int64][]string {
	m.mu.Lock()
	defer m.mu.Unlock()
	sorted := map[int64][]string{}
	for _, id := range ids {
		r := m.resources[name]
		if r == nil || len(r.devices[id].GetTopology().GetNodes()) == 0 {
			sorted[noNUMANode] = append(sorted[noNUMANode], id)
			continue
		}
		for _, node := range r.devices[id].GetTopology().GetNodes() {
			sorted[node.GetID()] = append(sorted[node.GetID()], id)
		}
	}
	return sorted
}
