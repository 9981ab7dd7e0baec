package holders

import (
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/types"
	pluginapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/agent/cdi"
	"riser.io/riser/internal/agent/deviceplugin"
	"riser.io/riser/internal/host"
	"riser.io/riser/internal/plan"
)

// addCheckpoint adds what the PodResources API leaves out: each holder's UID, and the devices of
// init containers, which stay with their pod for all of its life.
func (f *Finder) addCheckpoint(state *kubeletState) ([]cdi.Grant, error) {
	data, err := f.machine.ReadFile(deviceplugin.CheckpointPath)
	if err != nil {
		return nil, host.IgnoreAbsent(err)
	}
	entries, err := deviceplugin.ParseCheckpoint(data)
	if err != nil {
		return nil, err
	}

	names := podNames(f.machine)
	// A kubelet that has restarted knows no pods until it hears from the API server. Its list
	// can be trusted once the agent's own pod is on it.
	listTrusted := state.active[names[f.ownPod]]
	var grants []cdi.Grant
	for _, entry := range entries {
		// The kubelet drops the entries of a pod that has gone only when it next allocates.
		name, named := names[entry.PodUID]
		if ended := listTrusted && named && !state.active[name]; ended || !f.machine.Exists(f.kubeletDir+"/pods/"+string(entry.PodUID)) {
			continue
		}
		state.entries = append(state.entries, entry)
		grant := cdi.Grant{Resource: entry.ResourceName, IDs: entry.IDs()}
		for _, id := range grant.IDs {
			state.identify(id, entry.ResourceName, v1alpha1.Holder{Namespace: name.Namespace, Pod: name.Name, PodUID: entry.PodUID})
		}
		var response pluginapi.ContainerAllocateResponse
		if proto.Unmarshal(entry.AllocResp, &response) == nil {
			grant.Env = response.GetEnvs()
			grants = append(grants, grant)
			state.noteGrant(grant, &response)
		}
	}
	return grants, nil
}

// identify gives a holder that is known by name its UID, or adds a holder that was not known.
func (s *kubeletState) identify(id, resource string, pod v1alpha1.Holder) {
	i := slices.IndexFunc(s.holders[id], func(h plan.Holder) bool {
		sameName := h.Namespace == pod.Namespace && h.Pod == pod.Pod
		uidFits, nameFits := h.PodUID == "" || h.PodUID == pod.PodUID, pod.Pod == "" || sameName
		return h.Resource == resource && uidFits && nameFits
	})
	if i < 0 {
		s.hold(id, resource, pod)
		return
	}
	s.holders[id][i].PodUID = pod.PodUID
}

// podNames reads the pods' names off their log directories, which are called NAMESPACE_NAME_UID.
// A pod that is missing there is still known by its UID.
func podNames(r host.Reader) map[types.UID]types.NamespacedName {
	dirs, _ := host.List(r, "/var/log/pods")
	names := map[types.UID]types.NamespacedName{}
	for _, dir := range dirs {
		if parts := strings.Split(dir, "_"); len(parts) == 3 {
			names[types.UID(parts[2])] = types.NamespacedName{Namespace: parts[0], Name: parts[1]}
		}
	}
	return names
}
