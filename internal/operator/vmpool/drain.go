package vmpool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"riser.io/riser/internal/operator/checks"
	"riser.io/riser/internal/operator/fleet"
)

// annotationCordoned is on a tenant's Node that Riser has cordoned. An admin's cordon has none, and stays.
const annotationCordoned = "riser.io/cordoned"

// drained has a stopping machine's Node drained, and deleted if the VM is leaving. The result is whether the VM may stop.
func (p *pass) drained(m *machine) bool {
	if p.pool.Spec.Tenant == nil {
		return true
	}
	started := m.instance != nil && !m.instance.IsUnprocessed() && !m.instance.IsScheduling() && !m.instance.IsFinal()
	timeout := ptr.Deref(p.pool.Spec.Rollout.DrainTimeout, metav1.Duration{}).Duration
	left := timeout - p.Clock.Since(m.stop.Since.Time)
	timedOut := timeout > 0 && left <= 0
	if timeout > 0 && left > 0 {
		p.lookAgain(left)
	}

	want := task{instance: m.stop.Instance, drain: started && !timedOut, remove: m.leaving(), unlessReady: m.repairing() && !p.deleting()}
	now := progress{done: !want.drain}
	if p.tenant != nil {
		now = p.request(m, want)
	}
	if now.done && started && timedOut {
		p.Events.Eventf(p.pool, m.vm, corev1.EventTypeWarning, "DrainTimedOut", "Drain", "The Node %s was not drained within %s, and its VM stops anyway.", m.vm.Name, timeout)
	}
	m.blocker = now.blocker
	return now.done
}

// step makes one attempt at a task.
func (t *tenant) step(ctx context.Context, name string, want task) progress {
	logged := func(err error, doing string) bool {
		if err != nil && ctx.Err() == nil {
			log.FromContext(ctx).Error(errors.New(checks.Clip(err.Error())), doing, "node", name)
		}
		return err != nil
	}
	if want.uncordon {
		// The task is never done, and ends when a pass sees that the cordon has gone.
		logged(t.uncordon(ctx, name), "Uncordoning a tenant's Node")
		return progress{}
	}
	if want.unlessReady {
		node, err := t.readNode(ctx, name)
		if logged(err, "Reading a tenant's Node") {
			return progress{blocker: "a request that fails (" + causeOf(err) + ")"}
		}
		if node != nil && node.state().ready {
			return progress{}
		}
	}
	if want.drain {
		blocker, err := t.drain(ctx, name)
		if logged(err, "Draining a tenant's Node") {
			blocker = cmp.Or(blocker, "a request that fails ("+causeOf(err)+")")
		}
		if blocker != "" {
			return progress{blocker: checks.Clip(blocker)}
		}
	}
	if want.remove {
		// A Node that stays behind is dead, and gives way to the next VM of its name, so a failure holds up nothing.
		logged(t.deleteNode(ctx, name), "Deleting a tenant's Node")
	}
	return progress{done: true}
}

// podObject is what Riser reads of a tenant's pod.
type podObject struct {
	Metadata metav1.ObjectMeta
	Spec     struct {
		Volumes []struct {
			EmptyDir *struct{ Medium corev1.StorageMedium }
		}
	}
	Status struct{ Phase corev1.PodPhase }
}

// pod has one volume at most, as a tenant chooses how many there are, and only an emptyDir on disk counts.
func (o *podObject) pod() *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: o.Metadata, Status: corev1.PodStatus{Phase: o.Status.Phase}}
	for _, volume := range o.Spec.Volumes {
		if volume.EmptyDir != nil && volume.EmptyDir.Medium == corev1.StorageMediumDefault {
			pod.Spec.Volumes = []corev1.Volume{{VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}}}
			break
		}
	}
	return pod
}

// drain cordons a Node and evicts its pods. blocker names the pods that may not be evicted, or else a pod that has yet to go.
func (t *tenant) drain(ctx context.Context, name string) (blocker string, err error) {
	node, err := t.readNode(ctx, name)
	if err != nil || node == nil || !node.state().alive {
		return "", err
	}
	if !node.Spec.Unschedulable {
		if err := t.cordon(ctx, node, true); err != nil {
			return "", err
		}
	}
	var (
		refusal    error
		protected  []string
		firstGuard *checks.Guard
	)
	_, err = list(ctx, t, "pods", fleet.NodeNameField+"="+name, func(found *podObject) {
		pod := found.pod()
		// A kubelet that is not ready may never confirm that a pod has ended.
		stuck := pod.DeletionTimestamp != nil && !node.state().ready
		if stuck || !checks.Evictable(pod) || checks.PodEnded(pod) {
			return
		}
		podName := checks.Clip(pod.Namespace + "/" + pod.Name)
		switch guard := checks.GuardOf(pod, nil, t.alsoEvict); {
		case pod.DeletionTimestamp != nil:
		case guard != nil:
			protected, firstGuard = append(protected, podName), cmp.Or(firstGuard, guard)
		default:
			refusal = cmp.Or(refusal, t.evict(ctx, name, pod))
		}
		blocker = cmp.Or(blocker, "pod "+podName)
	})
	if len(protected) > 0 {
		blocker = fmt.Sprintf("pod %s, %s. %s", protected[0], firstGuard.Protects, strings.TrimSuffix(firstGuard.WayOut, "."))
	}
	if len(protected) > 1 {
		blocker += ". Riser does not evict " + checks.List(protected[1:]) + " either"
	}
	return blocker, errors.Join(err, refusal)
}

// evict does not count a PodDisruptionBudget's refusal as an error.
func (t *tenant) evict(ctx context.Context, node string, pod *corev1.Pod) error {
	ctx, cancel := context.WithTimeout(ctx, tenantTimeout)
	defer cancel()
	if err := fleet.Evict(ctx, t.api, pod); err == nil {
		log.FromContext(ctx).Info("Evicted a tenant's pod", "node", node, "pod", checks.Clip(pod.Namespace+"/"+pod.Name))
	} else if !apierrors.IsNotFound(err) && !apierrors.IsTooManyRequests(err) {
		return fmt.Errorf("evicting pod %s/%s: %w", pod.Namespace, pod.Name, err)
	}
	return nil
}

func (t *tenant) deleteNode(ctx context.Context, name string) error {
	ctx, cancel := context.WithTimeout(ctx, tenantTimeout)
	defer cancel()
	return client.IgnoreNotFound(t.api.CoreV1().RESTClient().Delete().Resource("nodes").Name(name).Do(ctx).Error())
}

func (t *tenant) uncordon(ctx context.Context, name string) error {
	node, err := t.readNode(ctx, name)
	if err != nil || node == nil || !node.state().cordoned {
		return err
	}
	return t.cordon(ctx, node, false)
}

// cordon sets or lifts Riser's cordon. The write fails if the Node has changed, as when an admin has just set one.
func (t *tenant) cordon(ctx context.Context, node *nodeObject, set bool) error {
	ctx, cancel := context.WithTimeout(ctx, tenantTimeout)
	defer cancel()
	read := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{ResourceVersion: node.Metadata.ResourceVersion, Annotations: node.Metadata.Annotations},
		Spec:       corev1.NodeSpec{Unschedulable: node.Spec.Unschedulable},
	}
	patch, err := fleet.Difference(read, func(n *corev1.Node) {
		if n.Spec.Unschedulable, n.Annotations[annotationCordoned] = set, "true"; !set {
			delete(n.Annotations, annotationCordoned)
		}
	})
	if err == nil {
		err = t.api.CoreV1().RESTClient().Patch(types.MergePatchType).Resource("nodes").Name(node.Metadata.Name).Body(patch).Do(ctx).Error()
	}
	if err != nil {
		return fmt.Errorf("changing its cordon: %w", err)
	}
	log.FromContext(ctx).Info("Changed the cordon of a tenant's Node", "node", node.Metadata.Name, "cordoned", set)
	return nil
}
