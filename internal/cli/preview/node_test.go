package preview_test

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/agent/report"
	"riser.io/riser/internal/cli/preview"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/family"
	"riser.io/riser/internal/device/gpu"
	"riser.io/riser/internal/device/inventory"
	"riser.io/riser/internal/host"
	"riser.io/riser/internal/lab/simhost"
	"riser.io/riser/internal/operator/checks"
	"riser.io/riser/internal/plan"
)

// node is a simulated host on which the test does the agent's work, with the agent's planner.
type node struct {
	*simhost.Host
	t        *testing.T
	machine  host.Machine
	scanner  *inventory.Scanner
	in       plan.Input
	plan     *plan.Plan
	policies []v1alpha1.DevicePolicy
}

func start(t *testing.T, hardware simhost.Hardware) *node {
	t.Parallel()
	h, machine := simhost.Start(t, hardware)
	n := &node{Host: h, t: t, machine: machine, scanner: inventory.NewScanner(machine, family.Vendors(), inventory.DefaultTimeout, func() {})}
	t.Cleanup(func() { require.NoError(t, n.scanner.Close()) })
	return n
}

func policy(name, spec string) v1alpha1.DevicePolicy {
	p := v1alpha1.DevicePolicy{ObjectMeta: metav1.ObjectMeta{Name: name, Generation: 1}}
	if err := yaml.UnmarshalStrict([]byte(spec), &p.Spec); err != nil {
		panic(err)
	}
	return p
}

// assign gives the node policies, in order of precedence, and goes as far as it can without a slot.
func (n *node) assign(policies ...v1alpha1.DevicePolicy) *node {
	n.policies, n.in.Spec.Policies = policies, nil
	for _, p := range policies {
		n.in.Spec.Policies = append(n.in.Spec.Policies, p.Assignment())
	}
	n.in.Generation++
	return n.settle()
}

// grant gives the node the slot that it asks for, if any.
func (n *node) grant() *node {
	if change := n.plan.Change; change != nil {
		n.in.Spec.Slot = &v1alpha1.Slot{Change: change.Hash, Policies: change.Policies, Approved: true}
	}
	return n.settle()
}

func (n *node) settle() *node {
	n.in.Attempts = map[string]plan.Attempt{}
	for range 10 {
		var err error
		n.in.Inventory, err = n.scanner.Scan(n.t.Context(), inventory.Config{Spec: &n.in.Spec, Serving: plan.Serving(family.Vendors(), &n.in.Spec, n.in.State, n.in.Usage)})
		require.NoError(n.t, err)
		n.plan = plan.Make(n.in)
		if n.in.State = n.plan.State; len(n.plan.Batches) == 0 {
			return n
		}
		for _, batch := range n.plan.Batches {
			for _, step := range batch {
				require.NoError(n.t, n.take(step))
				n.in.Attempts[step.Key()] = plan.Attempt{Done: true}
			}
		}
	}
	n.t.Fatalf("the plans do not come to an end: %v", n.plan.Steps)
	return nil
}

func (n *node) take(step device.Step) error {
	switch {
	case step.Action == device.ActionSwitchDriver:
		return gpu.Allow(n.Files(), v1alpha1.Vendor(step.Device()), step.Value)
	case step.Action == device.ActionCheck:
		return n.scanner.Session(step.Vendor).Check(n.t.Context(), step.Function)
	case step.Spec.DividesGPU():
		return n.scanner.Session(step.Vendor).Apply(n.t.Context(), step)
	default:
		return n.rebind(step)
	}
}

// rebind has the vendor's library let go of a GPU during the step, as the agent does. An unbind waits for all of a GPU's users.
func (n *node) rebind(step device.Step) error {
	if step.Vendor != "" {
		defer n.scanner.Session(step.Vendor).Release(step.Function.Address, step.Function.Ref().Device())()
	}
	return family.All().Apply(n.t.Context(), n.machine, step)
}

// status passes the agent's report through JSON, as the API server does.
func (n *node) status() (status v1alpha1.DeviceNodeStatus) {
	text, err := json.Marshal(report.Status(n.in.Inventory, n.plan))
	require.NoError(n.t, err)
	require.NoError(n.t, json.Unmarshal(text, &status))
	status.ObservedGeneration = n.in.Generation
	return status
}

// offered counts the healthy units of each pool that has any.
func (n *node) offered() map[string]int {
	counts := map[string]int{}
	for _, pool := range n.status().Pools {
		if pool.Count > 0 {
			counts[pool.ResourceName] = int(pool.Count)
		}
	}
	return counts
}

// preview plans an edit for a cluster that has only this node, named "a", and these pods.
func (n *node) preview(edit preview.Edit, pods ...*corev1.Pod) *preview.Node {
	meta := metav1.ObjectMeta{Name: "a", Generation: n.in.Generation, Labels: map[string]string{"pool": "gpu"}}
	state := checks.State{Node: &corev1.Node{ObjectMeta: meta}, DeviceNode: &v1alpha1.DeviceNode{ObjectMeta: meta, Spec: n.in.Spec.DeepCopy(), Status: n.status()}}
	r := preview.Cluster(preview.Snapshot{Nodes: []checks.State{state}, Policies: n.policies}, edit)
	for _, pod := range pods {
		r.AddPod(pod)
	}
	r.JudgePods(preview.Instances{})
	require.Len(n.t, r.Nodes, 1)
	return r.Nodes[0]
}

func apply(policies ...v1alpha1.DevicePolicy) preview.Edit { return preview.Edit{Apply: policies} }

// pod returns a pod of a ReplicaSet that asks for one of a resource.
func pod(name string, wants corev1.ResourceName, edits ...func(*corev1.Pod)) *corev1.Pod {
	p := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name, OwnerReferences: []metav1.OwnerReference{{Kind: "ReplicaSet", Name: name, Controller: new(true)}}},
		Spec: corev1.PodSpec{NodeName: "a", Containers: []corev1.Container{{
			Resources: corev1.ResourceRequirements{Limits: corev1.ResourceList{wants: resource.MustParse("1")}},
		}}},
	}
	for _, edit := range edits {
		edit(p)
	}
	return p
}

func bare(p *corev1.Pod) { p.OwnerReferences = nil }

// counts returns the units of each pool that has any, before a plan and after it.
func counts(n *preview.Node) (before, after map[string]int) {
	before, after = map[string]int{}, map[string]int{}
	for _, pool := range n.Pools {
		if pool.Before > 0 {
			before[pool.ResourceName] = pool.Before
		}
		if pool.Count > 0 {
			after[pool.ResourceName] = pool.Count
		}
	}
	return before, after
}
