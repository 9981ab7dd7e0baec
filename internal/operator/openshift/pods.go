package openshift

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/checks"
	"riser.io/riser/internal/operator/fleet"
)

// guardedPod names the first pod that Riser would not evict from the nodes. The Machine Config
// Operator's drain would, as it minds only PodDisruptionBudgets.
func (c *controller) guardedPod(ctx context.Context, r reboot, asking, all fleet.Policies) (*v1alpha1.Problem, error) {
	// To begin where the last look ended makes a long wait cost one list of pods each time.
	first := max(0, slices.IndexFunc(r.nodes, func(s checks.State) bool { return s.Node.Name == c.guardedNode }))
	for _, s := range slices.Concat(r.nodes[first:], r.nodes[:first]) {
		var pods corev1.PodList
		if err := c.kinds.Client.List(ctx, &pods, client.MatchingFields{fleet.NodeNameField: s.Node.Name}); err != nil {
			return nil, fmt.Errorf("listing the pods of node %s: %w", s.Node.Name, err)
		}
		for i := range pods.Items {
			pod := &pods.Items[i]
			guard, err := c.guardOf(ctx, pod, asking, heldFrom(pod, s, all))
			if err != nil {
				return nil, err
			}
			if guard != nil {
				c.guardedNode = s.Node.Name
				return r.problem(v1alpha1.ReasonDrainBlocked, "and Riser does not evict %s: %s/%s on %s. %s",
					guard.Protects, pod.Namespace, pod.Name, s.Node.Name, guard.WayOut), nil
			}
		}
	}
	return nil, nil
}

// guardOf says why a reboot for the asking policies must wait for a pod, which has units from the pools of poolPolicies.
func (c *controller) guardOf(ctx context.Context, pod *corev1.Pod, asking, poolPolicies fleet.Policies) (*checks.Guard, error) {
	// OpenShift's own pods and Riser's are made to be drained, and some would never go by themselves.
	platform := strings.HasPrefix(pod.Namespace, "openshift-") || pod.Namespace == c.env.Namespace
	// KubeVirt removes the pod that attaches a VM's disk together with the VM.
	expendable := platform || !checks.Evictable(pod) || pod.Labels[virtv1.AppLabel] == "hotplug-disk"
	holds := len(poolPolicies) > 0
	if harmless := expendable && !holds; harmless || checks.PodEnded(pod) {
		return nil, nil
	}
	deciding := slices.Concat(asking, poolPolicies)
	for _, policy := range deciding {
		if drain := policy.Assignment().Drain; holds && drain != v1alpha1.DrainEvict {
			return &checks.Guard{
				Protects: fmt.Sprintf("a pod that holds a device, as policy %s has drain: %s", policy.Name, drain), WayOut: "Let it finish, or delete it.",
			}, nil
		}
	}
	instance, err := c.kinds.InstanceOf(ctx, pod)
	if err != nil {
		return nil, err
	}
	return checks.GuardOf(pod, instance, deciding.AlsoEvict(deciding.Names())), nil
}

// heldFrom returns the policies of the node's pools that a pod asks for.
func heldFrom(pod *corev1.Pod, s checks.State, all fleet.Policies) fleet.Policies {
	if s.DeviceNode == nil {
		return nil
	}
	var names []string
	for _, pool := range s.DeviceNode.Status.Pools {
		if checks.MayHold(pod, pool.ResourceName, pool.API) {
			names = append(names, pool.Policies...)
		}
	}
	return all.Only(names...)
}
