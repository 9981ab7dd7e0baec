package cli

import (
	"cmp"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/api/v1alpha1"
)

// reasonOperatorPending is shown for an object on which the operator has yet to report.
const reasonOperatorPending = "OperatorPending"

// fleetStatus is the output of riser status.
type fleetStatus struct {
	Policies    []policyStatus `json:"policies"`
	Pools       []poolTotal    `json:"pools"`
	Drivers     []driverTotal  `json:"drivers"`
	Faults      []nodeFault    `json:"faults"`
	Repairs     []nodeRepair   `json:"repairs"`
	Quarantines []quarantine   `json:"quarantines"`
	Nodes       []nodeGroup    `json:"nodes"`
	GPUsExposed *exposure      `json:"gpusExposed,omitempty"`

	// unmanaged are the nodes that no policy selects and no agent has reported on, such as those with Windows.
	unmanaged sets.Set[string]
}

type policyStatus struct {
	Name          string `json:"name"`
	Ready         bool   `json:"ready"`
	Reason        string `json:"reason"`
	Message       string `json:"message"`
	Nodes         int32  `json:"nodes"`
	ReadyNodes    int32  `json:"readyNodes"`
	ChangingNodes int32  `json:"changingNodes"`
	WaitingNodes  int32  `json:"waitingNodes"`
	// Warnings are the messages of the RepairsHalted, Degraded, Overridden and ClaimsOnly conditions.
	Warnings []string `json:"warnings"`
}

type poolTotal struct {
	ResourceName string `json:"resourceName"`
	// Nodes counts the nodes that have a unit of the pool.
	Nodes     int `json:"nodes"`
	Count     int `json:"count"`
	Unhealthy int `json:"unhealthy"`
}

// nodeGroup is the nodes whose Ready condition has one reason.
type nodeGroup struct {
	Reason string   `json:"reason"`
	Names  []string `json:"names"`
	// Message is the first node's.
	Message string `json:"message"`
}

func fleetView() view {
	return view{queries: []query{queryPolicies(), queryDeviceNodes()}, summarise: func(objects []client.Object) (result, error) {
		policies, nodes := ofType[*v1alpha1.DevicePolicy](objects), ofType[*v1alpha1.DeviceNode](objects)
		slices.SortFunc(policies, v1alpha1.ComparePrecedence)
		status := fleetStatus{
			Policies: []policyStatus{}, Pools: totalPools(nodes), Drivers: totalDrivers(nodes), Faults: listFaults(nodes), Nodes: groupByReason(nodes),
			Repairs: listRepairs(nodes...), Quarantines: listQuarantines(nodes...), GPUsExposed: findExposure(nodes), unmanaged: unmanaged(nodes),
		}
		for _, policy := range policies {
			status.Policies = append(status.Policies, summarisePolicy(policy))
		}
		return result{data: status, draw: status.draw}, nil
	}}
}

// ofType returns the objects of one type, sorted by name.
func ofType[T client.Object](objects []client.Object) []T {
	var found []T
	for _, object := range objects {
		if typed, ok := object.(T); ok {
			found = append(found, typed)
		}
	}
	slices.SortFunc(found, func(a, b T) int { return cmp.Compare(a.GetName(), b.GetName()) })
	return found
}

func operatorPending() *metav1.Condition {
	return &metav1.Condition{Reason: reasonOperatorPending, Message: "The operator has not seen this version yet. If this lasts, see the log of riser-operator."}
}

func summarisePolicy(policy *v1alpha1.DevicePolicy) policyStatus {
	s := policy.Status
	ready := meta.FindStatusCondition(s.Conditions, v1alpha1.ConditionReady)
	if ready == nil || s.ObservedGeneration != policy.Generation {
		ready, s.ReadyNodes = operatorPending(), 0
	}
	status := policyStatus{
		Name: policy.Name, Ready: ready.Status == metav1.ConditionTrue, Reason: ready.Reason, Message: ready.Message,
		Nodes: s.Nodes, ReadyNodes: s.ReadyNodes, ChangingNodes: s.ChangingNodes, WaitingNodes: s.WaitingNodes, Warnings: []string{},
	}
	warnings := []string{v1alpha1.ConditionRepairsHalted, v1alpha1.ConditionDegraded, v1alpha1.ConditionOverridden, v1alpha1.ConditionClaimsOnly}
	for _, c := range s.Conditions {
		if c.Status == metav1.ConditionTrue && slices.Contains(warnings, c.Type) {
			status.Warnings = append(status.Warnings, c.Type+": "+c.Message)
		}
	}
	return status
}

func totalPools(nodes []*v1alpha1.DeviceNode) []poolTotal {
	totals := map[string]poolTotal{}
	for _, node := range nodes {
		for _, pool := range node.Status.Pools {
			total := totals[pool.ResourceName]
			total.ResourceName = pool.ResourceName
			total.Count += int(pool.Count)
			total.Unhealthy += int(pool.Unhealthy)
			if pool.Count+pool.Unhealthy > 0 {
				total.Nodes++
			}
			totals[pool.ResourceName] = total
		}
	}
	sorted := slices.AppendSeq([]poolTotal{}, maps.Values(totals))
	slices.SortFunc(sorted, func(a, b poolTotal) int { return cmp.Compare(a.ResourceName, b.ResourceName) })
	return sorted
}

// groupByReason puts the Ready nodes first, then those that are on their way, and last, where the
// eye ends up, those that need an admin.
func groupByReason(nodes []*v1alpha1.DeviceNode) []nodeGroup {
	groups := []nodeGroup{}
	for _, node := range nodes {
		ready := cmp.Or(meta.FindStatusCondition(node.Status.Conditions, v1alpha1.ConditionReady), operatorPending())
		i := slices.IndexFunc(groups, func(g nodeGroup) bool { return g.Reason == ready.Reason })
		if i < 0 {
			i, groups = len(groups), append(groups, nodeGroup{Reason: ready.Reason, Message: ready.Message})
		}
		groups[i].Names = append(groups[i].Names, node.Name)
	}
	urgency := func(g nodeGroup) int {
		switch reason := v1alpha1.Reason(g.Reason); {
		case reason == v1alpha1.ReasonReady:
			return 0
		case reason.Progressing(), reason == reasonOperatorPending:
			return 1
		default:
			return 2
		}
	}
	slices.SortFunc(groups, func(a, b nodeGroup) int {
		return cmp.Or(cmp.Compare(urgency(a), urgency(b)), cmp.Compare(a.Reason, b.Reason))
	})
	return groups
}
