package preview

import (
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/checks"
	"riser.io/riser/internal/operator/openshift"
)

// MachineConfigs returns the MachineConfigs that Riser creates or deletes after an edit, given a cluster's present configs and pools.
func MachineConfigs(snapshot Snapshot, edit Edit, configs, pools []unstructured.Unstructured) ([]openshift.ConfigChange, error) {
	policies := edit.result(snapshot.Policies)
	snapshot.addFindings(policies)
	for i, policy := range policies {
		policies[i].Released = policy.Deleting()
		if edit.concerns(policy.Name) {
			approve(policy)
		}
	}
	var nodes []checks.State
	for _, state := range snapshot.Nodes {
		// The status is left out, as the node will have given up whatever its spec no longer has.
		nodes = append(nodes, checks.State{Node: state.Node, DeviceNode: &v1alpha1.DeviceNode{Spec: new(specFor(state, policies))}})
	}
	return openshift.Preview(configs, pools, policies, nodes)
}
