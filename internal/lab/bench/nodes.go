package bench

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/google/uuid"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/lab/cluster"
)

// inFlight is how many requests the benchmark's own clients make at once.
const inFlight = 16

// each does something for the numbers below n, several at a time.
func each(ctx context.Context, n int, do func(context.Context, int) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(inFlight)
	for i := 0; i < n && ctx.Err() == nil; i++ {
		group.Go(func() error { return do(ctx, i) })
	}
	return group.Wait()
}

// syntheticNode has 40 labels and 50 images, and about 16 kB as JSON, like a GPU node in a cloud.
func syntheticNode(name string) *corev1.Node {
	resources := corev1.ResourceList{
		corev1.ResourceCPU: resource.MustParse("192"), corev1.ResourceMemory: resource.MustParse("2Ti"), corev1.ResourcePods: resource.MustParse("110"),
	}
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{corev1.LabelHostname: name, corev1.LabelOSStable: "linux"}},
		Status:     corev1.NodeStatus{Capacity: resources, Allocatable: resources, NodeInfo: corev1.NodeSystemInfo{BootID: uuid.NewString()}},
	}
	for _, key := range []string{"instance-id", "serial", "rack-slot"} {
		node.Labels["example.com/"+key] = uuid.NewString()
	}
	for i := len(node.Labels); i < 40; i++ {
		node.Labels[fmt.Sprint("feature.node.kubernetes.io/cpu-cpuid.FEATURE", i)] = "true"
	}
	for i := range 50 {
		image := fmt.Sprint("registry.example/team/training-image-", i)
		node.Status.Images = append(node.Status.Images, corev1.ContainerImage{
			Names: []string{fmt.Sprintf("%s@sha256:%064d", image, i), image + ":v1.2.3-cuda12"}, SizeBytes: 1 << 30,
		})
	}
	for kind, status := range map[corev1.NodeConditionType]corev1.ConditionStatus{
		corev1.NodeReady: corev1.ConditionTrue, corev1.NodeMemoryPressure: corev1.ConditionFalse,
		corev1.NodeDiskPressure: corev1.ConditionFalse, corev1.NodePIDPressure: corev1.ConditionFalse,
	} {
		node.Status.Conditions = append(node.Status.Conditions, corev1.NodeCondition{
			Type: kind, Status: status, Reason: "Kubelet", LastHeartbeatTime: metav1.Now(), LastTransitionTime: metav1.Now(),
		})
	}
	return node
}

// addNode does what a kubelet and the DaemonSet controller would, and returns the node's agent, which is yet to run.
func (b *bench) addNode(ctx context.Context, name string) (*standIn, error) {
	api := b.plane.Client.CoreV1()
	node, err := api.Nodes().Create(ctx, syntheticNode(name), metav1.CreateOptions{})
	if err != nil {
		return nil, err
	}
	pod := &corev1.Pod{ObjectMeta: *b.agentPod.ObjectMeta.DeepCopy(), Spec: b.agentPod.Spec}
	pod.Name, pod.Spec.NodeName = "riser-agent-"+name, name
	if pod, err = api.Pods(cluster.Namespace).Create(ctx, pod, metav1.CreateOptions{}); err != nil {
		return nil, err
	}
	pod.Status.Phase, pod.Status.Conditions = corev1.PodRunning, []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
	if _, err := api.Pods(cluster.Namespace).UpdateStatus(ctx, pod, metav1.UpdateOptions{}); err != nil {
		return nil, err
	}
	config, err := b.plane.ServiceAccountConfig(ctx, cluster.Namespace, pod.Spec.ServiceAccountName, pod)
	if err != nil {
		return nil, err
	}
	return newStandIn(b, config, name, pod.UID, node.Status.NodeInfo.BootID)
}

// countsOf returns how many devices of each resource the kubelet has.
func countsOf(pools []v1alpha1.PoolStatus) map[string]int32 {
	counts := map[string]int32{}
	for _, pool := range pools {
		if pool.Count > 0 {
			counts[pool.ResourceName] = pool.Count
		}
	}
	return counts
}

// advertise does what a kubelet does when a device plugin has listed its devices.
func (b *bench) advertise(ctx context.Context, node string, counts map[string]int32) error {
	patch, _ := json.Marshal(map[string]any{"status": map[string]any{"capacity": counts, "allocatable": counts}}) // Plain data always encodes.
	_, err := b.plane.Client.CoreV1().Nodes().PatchStatus(ctx, node, patch)
	return err
}

// makeNoise sends a heartbeat from each Node, and starts pods that have nothing to do with Riser.
func (b *bench) makeNoise(ctx context.Context) error {
	api := b.plane.Client.CoreV1()
	if err := each(ctx, b.Nodes, func(ctx context.Context, i int) error {
		later := time.Now().Add(time.Minute).UTC().Format(time.RFC3339)
		_, err := api.Nodes().PatchStatus(ctx, b.agents[i].name, fmt.Appendf(nil, `{"status": {"conditions": [{"type": "Ready", "lastHeartbeatTime": %q}]}}`, later))
		return err
	}); err != nil {
		return err
	}
	return each(ctx, podsPerNode*b.Nodes, func(ctx context.Context, i int) error {
		_, err := api.Pods("default").Create(ctx, &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("job-", i)},
			Spec:       corev1.PodSpec{NodeName: b.agents[i%b.Nodes].name, Containers: []corev1.Container{{Name: "job", Image: "registry.example/job"}}},
		}, metav1.CreateOptions{})
		return err
	})
}
