package checks

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"riser.io/riser/api/v1alpha1"
)

// AgentLabels are the labels that select the agents' pods.
func AgentLabels() labels.Set {
	return labels.Set{"app.kubernetes.io/name": "riser", "app.kubernetes.io/component": "agent"}
}

// State is what the cluster knows about one node.
type State struct {
	Node *corev1.Node
	// DeviceNode is nil if the node has none.
	DeviceNode *v1alpha1.DeviceNode
	// Agents are the agent pods that are bound to the node.
	Agents []corev1.Pod
	// Slices are the node's ResourceSlices of Riser's driver.
	Slices []resourcev1.ResourceSlice

	// policy is set by For.
	policy string
}

// For returns the state without the changes, problems and pools that are only other policies' business,
// so that one policy's trouble leaves its neighbours Ready.
func (s State) For(policy string) State {
	if s.DeviceNode == nil {
		return s
	}
	node := *s.DeviceNode
	status := &node.Status
	status.Problems = slices.DeleteFunc(slices.Clone(status.Problems), func(p v1alpha1.Problem) bool { return !p.Concerns(policy) })
	if len(s.Spec().Policies) > 1 {
		status.Pools = slices.DeleteFunc(slices.Clone(status.Pools), func(pool v1alpha1.PoolStatus) bool {
			return !slices.ContainsFunc(s.Spec().Policies, func(p v1alpha1.AssignedPolicy) bool { return p.Name == policy && p.HasPool(pool.ResourceName) })
		})
	}
	s.DeviceNode, s.policy = &node, policy
	return s
}

// NodeReady reports whether the Node's Ready condition is true.
func (s State) NodeReady() bool {
	return slices.ContainsFunc(s.Node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
}

// Live reports whether the Node and an agent pod on it are Ready, so that a report can be expected.
func (s State) Live() bool { return s.NodeReady() && slices.ContainsFunc(s.Agents, PodReady) }

// HasSpec reports whether the node has a DeviceNode, and the operator has written its spec.
func (s State) HasSpec() bool { return s.DeviceNode != nil && s.DeviceNode.Spec != nil }

// HasProblem reports whether the agent's report has a problem with one of the reasons.
func (s State) HasProblem(reasons ...v1alpha1.Reason) bool {
	return slices.ContainsFunc(s.DeviceNode.Status.Problems, func(p v1alpha1.Problem) bool { return slices.Contains(reasons, p.Reason) })
}

// Reported reports whether an agent has ever written to this DeviceNode.
func (s State) Reported() bool {
	return s.DeviceNode != nil && s.DeviceNode.Status.ObservedGeneration > 0
}

// StatusTrusted reports whether the DeviceNode's status can decide what the Node should show:
// the spec has no policy, or an agent has reported. A DeviceNode that was just recreated cannot be trusted.
func (s State) StatusTrusted() bool {
	known := len(s.Spec().Policies) == 0 || s.Reported()
	return s.HasSpec() && known
}

// Current reports whether the Node is Ready, and its running agent has reported on the current
// spec in the current boot.
func (s State) Current() bool { return s.NodeReady() && s.agentPending() == "" }

// Advertised reports whether the Node's allocatable resources and ResourceSlices match the pools in the report.
func (s State) Advertised() bool {
	_, behind := s.unadvertised()
	return !behind
}

// Change returns the first change in the latest report, if any.
func (s State) Change() *v1alpha1.Change {
	if s.DeviceNode == nil {
		return nil
	}
	if s.policy == "" {
		return s.DeviceNode.Status.Change
	}
	for _, change := range s.DeviceNode.Status.Changes() {
		if slices.Contains(change.Policies, s.policy) {
			return &change
		}
	}
	return nil
}

// Spec returns the DeviceNode's spec, which is empty if there is none.
func (s State) Spec() v1alpha1.DeviceNodeSpec {
	if !s.HasSpec() {
		return v1alpha1.DeviceNodeSpec{}
	}
	return *s.DeviceNode.Spec
}

// Condition returns the reason and message of one of the DeviceNode's conditions, or nil if it has no such condition.
func (s State) Condition(kind string) *v1alpha1.Problem {
	if c := meta.FindStatusCondition(s.DeviceNode.Status.Conditions, kind); c != nil {
		return &v1alpha1.Problem{Reason: v1alpha1.Reason(c.Reason), Message: c.Message}
	}
	return nil
}

// Tainted reports whether the Node has a taint with that key.
func (s State) Tainted(key string) bool {
	return slices.ContainsFunc(s.Node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == key })
}

// SpecIsNew is the message of AgentPending for an agent that runs, and has only yet to report on the latest spec.
const SpecIsNew = "The agent has not reported on the current spec yet. If this lasts, see its log."

// agentPending says why the report is not current, or returns "".
func (s State) agentPending() string {
	switch {
	case !s.HasSpec():
		return "The operator has not written the node's DeviceNode yet. If this lasts, see the log of riser-operator."
	case len(s.Agents) == 0:
		return "No agent pod is on the node. If this lasts, see whether the DaemonSet riser-agent selects it."
	case !slices.ContainsFunc(s.Agents, PodReady):
		return "The agent pod " + s.Agents[0].Namespace + "/" + s.Agents[0].Name + " is not Ready. If this lasts, see its events and its log."
	}
	status := &s.DeviceNode.Status
	author := func(pod corev1.Pod) bool { return PodReady(pod) && pod.UID == status.Agent.PodUID }
	switch {
	case !slices.ContainsFunc(s.Agents, author):
		return "The node's current agent pod has not reported yet. If this lasts, see its log."
	case status.Agent.BootID != s.Node.Status.NodeInfo.BootID:
		return "The agent has not reported in the node's current boot yet. If this lasts, see its log."
	case status.ObservedGeneration != s.DeviceNode.Generation:
		return SpecIsNew
	}
	return ""
}

func (s State) unadvertised() (v1alpha1.PoolStatus, bool) {
	for _, pool := range s.DeviceNode.Status.Pools {
		if IsTestResource(pool.ResourceName) {
			continue // Only the test waits for it.
		}
		shown, elsewhere := s.allocatable(pool.ResourceName), s.published(pool.ResourceName)
		if pool.API == v1alpha1.APIDRA {
			shown, elsewhere = elsewhere, shown
		}
		if differs := shown != int64(pool.Count) || elsewhere != 0; differs && !s.mayBeAnothers(pool) {
			return pool, true
		}
	}
	return v1alpha1.PoolStatus{}, false
}

// published counts the units of a resource that the scheduler can give to a claim. A GPU and its placements are one unit.
func (s State) published(resource string) (count int64) {
	var newest int64
	for i := range s.Slices {
		newest = max(newest, s.Slices[i].Spec.Pool.Generation)
	}
	var counterSets []string
	for i := range s.Slices {
		for _, device := range s.Slices[i].Spec.Devices {
			switch {
			case s.Slices[i].Spec.Pool.Generation != newest || len(device.Taints) > 0 || PoolOf(device) != resource:
			case len(device.ConsumesCounters) == 0:
				count++
			case !slices.Contains(counterSets, device.ConsumesCounters[0].CounterSet):
				counterSets = append(counterSets, device.ConsumesCounters[0].CounterSet)
			}
		}
	}
	return count + int64(len(counterSets))
}

// PoolOf returns the resource name of one of Riser's DRA devices.
func PoolOf(device resourcev1.Device) string {
	return ptr.Deref(device.Attributes[v1alpha1.AttributeResourceName].StringValue, "")
}

// mayBeAnothers reports whether what the Node shows of a pool can be another plugin's: the agent
// offers none of it, and has either met such a plugin or only waits for the pool's last holders.
func (s State) mayBeAnothers(pool v1alpha1.PoolStatus) bool {
	wanted := slices.ContainsFunc(s.Spec().Policies, func(policy v1alpha1.AssignedPolicy) bool { return policy.HasPool(pool.ResourceName) })
	yielded := !wanted || s.HasProblem(v1alpha1.ReasonForeignOwner)
	return pool.Count == 0 && yielded
}
