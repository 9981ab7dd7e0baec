package openshift

import (
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/checks"
	"riser.io/riser/internal/operator/fleet"
)

// The actions of a ConfigChange.
const (
	ActionCreate = "Create"
	ActionDelete = "Delete"
)

// ConfigChange is a MachineConfig that comes or goes. The type's JSON is part of the output of riser plan.
type ConfigChange struct {
	Name   string `json:"name"`
	Action string `json:"action"`
	// Pools are the MachineConfigPools that select it, and Nodes are theirs, which OpenShift reboots.
	Pools []string `json:"pools"`
	Nodes []string `json:"nodes"`
}

// Preview returns the reboots that the controller will cause once nothing stands in their way. The arguments are all of
// the cluster's MachineConfigs and pools, and the policies and nodes as they are once every rollout has ended.
func Preview(existing, poolObjects []unstructured.Unstructured, policies fleet.Policies, nodes []checks.State) ([]ConfigChange, error) {
	pools, err := decodePools(poolObjects)
	if err != nil {
		return nil, err
	}
	owned := slices.DeleteFunc(slices.Clone(existing), func(have unstructured.Unstructured) bool {
		return have.GetLabels()[v1alpha1.LabelManagedBy] != fleet.ManagedBy
	})
	configs := configsOf(owned, pools, policies)

	var changes []ConfigChange
	for _, name := range slices.Sorted(maps.Keys(configs)) {
		m := configs[name]
		action, object := ActionCreate, m.want
		if m.want == nil {
			action, object = ActionDelete, m.have
		}
		selecting, members := reach(object, pools, nodes)
		var stays bool
		if m.want == nil {
			_, used := m.users(members, pools)
			stays = used || m.retained()
		} else {
			stays = slices.ContainsFunc(existing, func(have unstructured.Unstructured) bool { return have.GetName() == name && m.metBy(&have) })
		}
		if stays || len(members) == 0 {
			continue
		}
		change := ConfigChange{Name: name, Action: action, Pools: selecting}
		for _, s := range members {
			change.Nodes = append(change.Nodes, s.Node.Name)
		}
		changes = append(changes, change)
	}
	return changes, nil
}

// reach returns the names of the pools that select a MachineConfig, and their nodes by name.
// A custom pool selects the workers' configs too.
func reach(config *unstructured.Unstructured, pools map[string]*machineConfigPool, nodes []checks.State) (names []string, members []checks.State) {
	for _, name := range slices.Sorted(maps.Keys(pools)) {
		if selects(pools[name].Spec.MachineConfigSelector, config.GetLabels()) {
			names = append(names, name)
		}
	}
	members = slices.DeleteFunc(slices.Clone(nodes), func(s checks.State) bool {
		own := poolOf(s.Node, pools)
		return own == nil || !slices.Contains(names, own.Name)
	})
	slices.SortFunc(members, func(a, b checks.State) int { return strings.Compare(a.Node.Name, b.Node.Name) })
	return names, members
}
