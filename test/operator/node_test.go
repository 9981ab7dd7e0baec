package operator_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/api/v1alpha1"
)

// unitsPerPool is what a scripted agent finds for every pool.
const unitsPerPool = 4

// node is a Node with a scripted agent and kubelet, which follow the DeviceNode's spec.
type node struct {
	t    *testing.T
	name string
	pod  *corev1.Pod

	mu     sync.Mutex
	script script
	// advertised is what the kubelet last put in the Node's status.
	advertised map[string]int32
}

// script is how a node's agent and kubelet behave. With the zero value all goes well.
type script struct {
	// silent stops the agent, and slowKubelet keeps its pools from the Node's status.
	silent, slowKubelet bool
	// restoring are policies that the agent has yet to clean up after.
	restoring []string
	// change is reported in the phase Waiting until it has a slot, and then in its own.
	change *v1alpha1.Change
	// queued are reported behind it.
	queued []v1alpha1.Change
	// withdrawn is how many units of each pool are not offered while the change has its slot.
	withdrawn int32
	// amend changes the finished report.
	amend func(*v1alpha1.DeviceNodeStatus)
}

func newNodes(t *testing.T, names ...string) []*node {
	var nodes []*node
	for _, name := range names {
		nodes = append(nodes, newNode(t, name, script{}))
	}
	return nodes
}

// newNode adds a Ready Node with the label name=NAME, and starts its agent.
func newNode(t *testing.T, name string, s script, taints ...corev1.Taint) *node {
	t.Helper()
	n := &node{t: t, name: name, script: s, advertised: map[string]int32{}}
	must(t, admin.Create(t.Context(), &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"name": name}},
		Spec:       corev1.NodeSpec{Taints: taints},
		Status: corev1.NodeStatus{
			NodeInfo:   corev1.NodeSystemInfo{BootID: "boot"},
			Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
		},
	}))
	n.pod = &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "agent-" + name, Labels: map[string]string{
			"app.kubernetes.io/name": "riser", "app.kubernetes.io/component": "agent",
		}},
		Spec: corev1.PodSpec{ServiceAccountName: "riser-agent", Containers: []corev1.Container{{Name: "agent", Image: "riser"}}},
	}
	ownedBy("DaemonSet", "riser-agent")(n.pod)
	n.run(n.pod)

	own := &client.ListOptions{FieldSelector: fields.OneTermEqualSelector("metadata.name", name), Raw: &metav1.ListOptions{ResourceVersion: "0"}}
	changes, err := admin.Watch(t.Context(), &v1alpha1.DeviceNodeList{}, own)
	must(t, err)
	agents.Store(n, nil)
	t.Cleanup(func() { agents.Delete(n) })
	var agent sync.WaitGroup
	t.Cleanup(agent.Wait)
	agent.Go(func() {
		defer changes.Stop()
		for event := range changes.ResultChan() {
			if seen, ok := event.Object.(*v1alpha1.DeviceNode); ok && event.Type != watch.Deleted && seen.Status.ObservedGeneration != seen.Generation {
				n.play(func(*script) {})
			}
		}
	})
	return n
}

// run binds a pod to the node, and makes it Running and Ready.
func (n *node) run(pod *corev1.Pod) *corev1.Pod {
	n.t.Helper()
	pod.Spec.NodeName = n.name
	must(n.t, admin.Create(n.t.Context(), pod))
	must(n.t, admin.Status().Patch(n.t.Context(), pod, mergePatch(`{"status":{"phase":"Running","conditions":[{"type":"Ready","status":"True"}]}}`)))
	return pod
}

// play changes the script, and has the agent report.
func (n *node) play(change func(*script)) {
	n.mu.Lock()
	defer n.mu.Unlock()
	change(&n.script)
	err := retry.RetryOnConflict(patiently, func() error { return n.report(n.t.Context()) })
	if client.IgnoreNotFound(err) != nil && n.t.Context().Err() == nil {
		n.t.Errorf("reporting for %s: %v", n.name, err)
	}
}

func (n *node) report(ctx context.Context) error {
	var own v1alpha1.DeviceNode
	if err := admin.Get(ctx, client.ObjectKey{Name: n.name}, &own); err != nil || own.Spec == nil || n.script.silent {
		return err
	}
	status := n.status(&own)
	before := own.DeepCopy()
	status.ObservedGeneration, status.Conditions = own.Generation, own.Status.Conditions
	own.Status = status
	if err := admin.Status().Patch(ctx, &own, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{})); err != nil || n.script.slowKubelet {
		return err
	}

	for name := range n.advertised {
		if !slices.ContainsFunc(status.Pools, func(p v1alpha1.PoolStatus) bool { return p.ResourceName == name }) {
			delete(n.advertised, name)
			if err := n.advertise(name, 0); err != nil {
				return err
			}
		}
	}
	for _, pool := range status.Pools {
		if count, ok := n.advertised[pool.ResourceName]; !ok || count != pool.Count {
			n.advertised[pool.ResourceName] = pool.Count
			if err := n.advertise(pool.ResourceName, pool.Count); err != nil {
				return err
			}
		}
	}
	return nil
}

func (n *node) status(own *v1alpha1.DeviceNode) v1alpha1.DeviceNodeStatus {
	status := v1alpha1.DeviceNodeStatus{
		Agent:    v1alpha1.AgentStatus{PodUID: n.pod.UID, BootID: "boot"},
		Policies: slices.Clone(n.script.restoring),
	}
	for _, policy := range own.Spec.Policies {
		status.Policies = append(status.Policies, policy.Name)
		for _, pool := range policy.Pools {
			status.Pools = append(status.Pools, v1alpha1.PoolStatus{ResourceName: pool.ResourceName, Count: unitsPerPool, Policies: []string{policy.Name}})
		}
	}
	if status.Change = n.script.change.DeepCopy(); status.Change != nil {
		if slot := own.Spec.Slot; slot == nil || slot.Change != status.Change.Hash {
			status.Change.Phase = v1alpha1.ChangeWaiting
		} else {
			for i := range status.Pools {
				status.Pools[i].Count -= n.script.withdrawn
			}
		}
		status.QueuedChanges = slices.Clone(n.script.queued)
	}
	if n.script.amend != nil {
		n.script.amend(&status)
	}
	return status
}

func (n *node) patchStatus(status string) error {
	return admin.Status().Patch(n.t.Context(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: n.name}}, mergePatch(`{"status":`+status+`}`))
}

func (n *node) advertise(resource string, count int32) error {
	return n.patchStatus(fmt.Sprintf(`{"capacity":{%[1]q:"%[2]d"},"allocatable":{%[1]q:"%[2]d"}}`, resource, count))
}

func (n *node) setReady(status corev1.ConditionStatus) {
	n.t.Helper()
	must(n.t, n.patchStatus(fmt.Sprintf(`{"conditions":[{"type":"Ready","status":%q}]}`, status)))
}

// ask has the agent ask for a change that, once granted, evicts these holders.
func (n *node) ask(hash string, policies []string, holders ...v1alpha1.Holder) {
	n.play(func(s *script) {
		s.change = &v1alpha1.Change{Hash: hash, Phase: v1alpha1.ChangeDraining, Policies: policies, Drain: v1alpha1.DrainEvict, Holders: holders}
	})
}

func (n *node) finish() { n.play(func(s *script) { s.change = nil }) }

func (n *node) amend(amend func(*v1alpha1.DeviceNodeStatus)) {
	n.play(func(s *script) { s.amend = amend })
}
