package kubelet

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// runPods runs the pods that are bound to the Node, and reports on them.
func (k *Kubelet) runPods(ctx context.Context, run *instance) {
	store := k.watch(ctx, "pods", "spec.nodeName", &corev1.Pod{}, k.podsChanged.send)
	k.podsChanged.loop(ctx, resyncInterval, func() {
		var pods []*corev1.Pod
		for _, object := range store.List() {
			pods = append(pods, object.(*corev1.Pod))
		}
		var known []types.UID
		k.edit(func() { run.knowsPods, known = true, slices.Collect(maps.Keys(k.pods)) })
		for _, uid := range known {
			if !slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return pod.UID == uid }) {
				k.logged("remove a pod", k.Remove(uid))
			}
		}
		// Pods that stop go first, since they free devices. The others are admitted in the order of their creation.
		slices.SortFunc(pods, func(a, b *corev1.Pod) int {
			return cmp.Or(cmp.Compare(turn(a), turn(b)), a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
		})
		for _, pod := range pods {
			if err := k.syncPod(ctx, run, pod); !apierrors.IsNotFound(err) && ctx.Err() == nil {
				k.logged("update pod "+pod.Name, err)
			}
		}
	})
}

func turn(pod *corev1.Pod) int {
	if pod.DeletionTimestamp != nil {
		return 0
	}
	return 1
}

func (k *Kubelet) syncPod(ctx context.Context, run *instance, pod *corev1.Pod) error {
	k.work.Lock()
	p := k.track(pod)
	_, stubborn := pod.Annotations[AnnotationIgnoreSIGTERM]
	terminal := pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
	var err error
	if terminal || pod.DeletionTimestamp != nil && (!stubborn || p.sandbox == nil || time.Now().After(pod.DeletionTimestamp.Time)) {
		err = k.finish(p)
	}
	// A pod's status does not say that it has ended until its claims are released.
	if err == nil && p.ended() {
		err = k.releaseClaims(ctx, p)
	}
	k.work.Unlock()
	if err != nil {
		return err
	}
	if pod.DeletionTimestamp == nil {
		_ = k.Run(ctx, pod) // The pod's status tells the outcome.
	}

	pods := k.options.Node.Client.CoreV1().Pods(pod.Namespace)
	// A deletion that was cut off can leave the grace period at zero, and the pod in place.
	if terminal && pod.DeletionTimestamp != nil && (*pod.DeletionGracePeriodSeconds > 0 || len(pod.Finalizers) == 0) {
		return pods.Delete(ctx, pod.Name, metav1.DeleteOptions{GracePeriodSeconds: new(int64(0)), Preconditions: &metav1.Preconditions{UID: &pod.UID}})
	}
	if terminal {
		return nil
	}
	updated, held := pod.DeepCopy(), k.containerObstacles(pod)
	k.edit(func() {
		err = p.report(updated, held)
		p.reportHealth(run, updated)
	})
	if err != nil || equality.Semantic.DeepEqual(updated, pod) {
		return err
	}
	_, err = pods.UpdateStatus(ctx, updated, metav1.UpdateOptions{})
	return err
}

// containerObstacles returns, by name, why some of a pod's containers are not up while the others are.
func (k *Kubelet) containerObstacles(pod *corev1.Pod) map[string]string {
	reasons := map[string]string{}
	if k.options.ContainerObstacle == nil {
		return reasons
	}
	for _, container := range pod.Spec.Containers {
		if reason := k.options.ContainerObstacle(pod, container); reason != "" {
			reasons[container.Name] = reason
		}
	}
	return reasons
}

// report writes the pod's state into its API object. held are the containerObstacles.
func (p *podState) report(pod *corev1.Pod, held map[string]string) error {
	status := &pod.Status
	status.Phase = p.phase
	status.StartTime = cmp.Or(status.StartTime, new(metav1.Now().Rfc3339Copy()))
	if p.phase == corev1.PodFailed {
		status.Reason, status.Message = p.reason, p.message
		return nil
	}
	ready := p.sandbox != nil && p.sandbox.complete && !p.sandbox.programDown.Load()
	setCondition(status, corev1.PodInitialized, p.phase != corev1.PodPending || len(pod.Spec.InitContainers) == 0)
	setCondition(status, corev1.ContainersReady, ready && len(held) == 0)
	setCondition(status, corev1.PodReady, ready && len(held) == 0)

	status.InitContainerStatuses, status.ContainerStatuses = nil, nil
	for _, container := range pod.Spec.InitContainers {
		if p.sandbox != nil && p.sandbox.waitingFor == container.Name {
			running := corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: *status.StartTime}}
			status.InitContainerStatuses = []corev1.ContainerStatus{{Name: container.Name, Image: container.Image, State: running}}
		}
	}
	for _, container := range pod.Spec.Containers {
		var state corev1.ContainerState
		ready := ready && held[container.Name] == ""
		switch {
		case ready:
			state.Running = &corev1.ContainerStateRunning{StartedAt: *status.StartTime}
		case p.ended():
			state.Terminated = &corev1.ContainerStateTerminated{Reason: "Completed"}
		default:
			state.Waiting = &corev1.ContainerStateWaiting{Reason: cmp.Or(p.reason, held[container.Name], "ContainerCreating"), Message: p.message}
		}
		status.ContainerStatuses = append(status.ContainerStatuses,
			corev1.ContainerStatus{Name: container.Name, Image: container.Image, Ready: ready, Started: &ready, State: state})
	}

	received := maps.Clone(p.received)
	maps.DeleteFunc(received, func(_ string, c Container) bool { return len(c.Devices) == 0 })
	if len(received) == 0 {
		return nil
	}
	text, err := json.Marshal(received)
	metav1.SetMetaDataAnnotation(&pod.ObjectMeta, AnnotationReceived, string(text))
	return err
}

func setCondition(status *corev1.PodStatus, kind corev1.PodConditionType, holds bool) {
	condition := corev1.PodCondition{Type: kind, Status: corev1.ConditionFalse, LastTransitionTime: metav1.Now()}
	if holds {
		condition.Status = corev1.ConditionTrue
	}
	switch i := slices.IndexFunc(status.Conditions, func(c corev1.PodCondition) bool { return c.Type == kind }); {
	case i < 0:
		status.Conditions = append(status.Conditions, condition)
	case status.Conditions[i].Status != condition.Status:
		status.Conditions[i] = condition
	}
}
