package clustertest

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/internal/lab/cluster"
	"riser.io/riser/internal/lab/kubelet"
)

// Limits says how many units of each resource a container asks for.
type Limits map[string]int64

// Container returns a container that asks for these units.
func (l Limits) Container(name string) corev1.Container {
	limits := corev1.ResourceList{}
	for key, count := range l {
		limits[corev1.ResourceName(key)] = *resource.NewQuantity(count, resource.DecimalSI)
	}
	return corev1.Container{Name: name, Image: "example.com/app", Resources: corev1.ResourceRequirements{Limits: limits}}
}

// Pod is one of a scenario's pods, in the namespace default.
type Pod struct {
	Name string
	UID  types.UID

	node *Node
}

// Pod creates a pod with one container, "app", that the scheduler can place only on this node. It has a
// controller, so that a drain may evict it, but nothing replaces it. Each of edits may change it first.
func (n *Node) Pod(limits Limits, edits ...func(*corev1.Pod)) *Pod {
	s := n.scenario
	s.t.Helper()
	s.pods++
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: fmt.Sprintf("%s-pod-%d", s.ID, s.pods), Labels: map[string]string{Label: s.ID}},
		Spec:       corev1.PodSpec{NodeSelector: map[string]string{corev1.LabelHostname: n.Name}, Containers: []corev1.Container{limits.Container("app")}},
	}
	s.Check(cluster.GiveController(s.t.Context(), s.Cluster.Client, pod))
	for _, edit := range edits {
		edit(pod)
	}
	s.Check(s.Cluster.Client.Create(s.t.Context(), pod))
	return &Pod{Name: pod.Name, UID: pod.UID, node: n}
}

// Bare is an edit that leaves a pod without a controller.
func Bare(pod *corev1.Pod) { pod.OwnerReferences = nil }

// Get returns the pod as it is now.
func (p *Pod) Get() (*corev1.Pod, error) {
	s, pod := p.node.scenario, &corev1.Pod{}
	return pod, s.Cluster.Client.Get(s.t.Context(), client.ObjectKey{Namespace: metav1.NamespaceDefault, Name: p.Name}, pod)
}

// CheckRunning returns nil if the pod is Ready, and nobody has deleted or evicted it.
func (p *Pod) CheckRunning() error {
	pod, err := p.Get()
	if err != nil {
		return err
	}
	if pod.DeletionTimestamp != nil {
		return fmt.Errorf("pod %s is being deleted", p.Name)
	}
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodReady && condition.Status == corev1.ConditionTrue {
			return nil
		}
	}
	return fmt.Errorf("pod %s is not Ready: %v", p.Name, &pod.Status)
}

// AwaitRunning waits until the pod is Ready, and returns what its container received.
func (p *Pod) AwaitRunning() kubelet.Container {
	p.node.scenario.t.Helper()
	p.node.scenario.Await(p.CheckRunning)
	return p.Received()
}

// Received returns what the container "app" received when it last started.
func (p *Pod) Received() kubelet.Container { return p.node.Kubelet.Containers(p.UID)["app"] }

// Finish makes the pod exit with success.
func (p *Pod) Finish() {
	p.node.scenario.t.Helper()
	p.node.scenario.Check(p.node.Kubelet.Finish(p.UID))
}

// Delete deletes the pod, without waiting for it to stop.
func (p *Pod) Delete() {
	s := p.node.scenario
	s.t.Helper()
	s.Check(s.Cluster.Client.Delete(s.t.Context(), &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: p.Name}}))
}

// AwaitGone waits until the pod no longer exists.
func (p *Pod) AwaitGone() {
	p.node.scenario.t.Helper()
	p.node.scenario.Await(func() error {
		if _, err := p.Get(); err != nil {
			return client.IgnoreNotFound(err)
		}
		return fmt.Errorf("pod %s still exists", p.Name)
	})
}
