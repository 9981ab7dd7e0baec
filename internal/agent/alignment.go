package agent

import (
	"cmp"
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"

	"riser.io/riser/api/v1alpha1"
)

// The kubelet admits no pod while it waits for a plugin, so a plugin's own questions get little time.
const (
	heldTimeout     = time.Second
	admittedTimeout = 500 * time.Millisecond
)

// heldIDs asks the kubelet which devices pods have.
func (a *agent) heldIDs(ctx context.Context) (sets.Set[string], error) {
	ctx, cancel := context.WithTimeout(ctx, heldTimeout)
	defer cancel()
	pods, err := a.finder.Pods(ctx, nil)
	return sets.KeySet(pods), err
}

// admitted reports whether the kubelet has done with admitting a pod. It makes the pod's directory
// just afterwards, while it may already be admitting the next pod.
func (a *agent) admitted(ctx context.Context, pod types.UID) bool {
	return wait.PollUntilContextTimeout(ctx, admittedTimeout/50, admittedTimeout, true, func(context.Context) (bool, error) {
		return a.disk.Exists(a.KubeletDir + "/pods/" + string(pod)), nil
	}) == nil
}

// misalignedPods judges the pods by what the kubelet has recorded for them, and returns those that fall short in a fixed order.
func (a *agent) misalignedPods() (pods []v1alpha1.MisalignedPod) {
	messages := a.plugins.Misaligned(a.checkpointed)
	for _, found := range a.usage.Holders {
		for _, holder := range found {
			if message := messages[holder.PodUID]; message != "" && holder.Pod != "" {
				delete(messages, holder.PodUID)
				pods = append(pods, v1alpha1.MisalignedPod{Namespace: holder.Namespace, Pod: holder.Pod, PodUID: holder.PodUID, Message: message})
			}
		}
	}
	slices.SortFunc(pods, func(a, b v1alpha1.MisalignedPod) int { return cmp.Compare(a.PodUID, b.PodUID) })
	return pods[:min(len(pods), v1alpha1.MaxMisalignedPods)]
}
