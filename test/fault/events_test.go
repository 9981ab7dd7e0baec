package fault_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/yaml"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/lab/cluster"
	"riser.io/riser/internal/lab/cluster/clustertest"
	"riser.io/riser/internal/lab/kubelet"
)

// event is one thing that a history does.
type event struct {
	text string
	do   func(context.Context, *run) error
	// rest is how long to wait afterwards.
	rest time.Duration
}

// request returns an event that talks to the API server, and is tried until it succeeds.
func request(text string, do func(context.Context, *run) error) event {
	return event{text: text, do: func(ctx context.Context, r *run) error {
		return r.await(ctx, func() error { return do(ctx, r) })
	}}
}

func pause(length time.Duration) event {
	return event{text: fmt.Sprint("wait ", length), do: func(context.Context, *run) error { return nil }, rest: length}
}

// apply, like deletePolicy, first asks riser plan what will happen.
func apply(p policy) event {
	return request("apply "+p.String(), func(ctx context.Context, r *run) error {
		r.policies[p.name] = p
		object, err := p.object(r.ID)
		if err != nil {
			return err
		}
		if err := r.planApply(ctx, object); err != nil {
			return err
		}
		return write(ctx, object)
	})
}

func (r *run) planApply(ctx context.Context, object *v1alpha1.DevicePolicy) error {
	manifest, err := yaml.Marshal(object)
	if err != nil {
		return err
	}
	return r.plan(ctx, object.Name, manifest, "-f", "-")
}

// write is not held up by the operator's writes, so that the edit follows its plan at once.
func write(ctx context.Context, object *v1alpha1.DevicePolicy) error {
	stored := &v1alpha1.DevicePolicy{ObjectMeta: object.ObjectMeta}
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		_, err := controllerutil.CreateOrUpdate(ctx, lab.Client, stored, func() error {
			stored.Spec = *object.Spec.DeepCopy()
			return nil
		})
		return err
	})
}

func deletePolicy(name string) event {
	return request("delete "+name, func(ctx context.Context, r *run) error { return r.deletePolicy(ctx, name) })
}

func (r *run) deletePolicy(ctx context.Context, name string) error {
	object := &v1alpha1.DevicePolicy{}
	err := lab.Client.Get(ctx, client.ObjectKey{Name: r.ID + "-" + name}, object)
	if err == nil {
		err = r.plan(ctx, object.Name, nil, "--delete", object.Name)
	}
	if err == nil {
		err = lab.Client.Delete(ctx, object)
	}
	if err = client.IgnoreNotFound(err); err == nil {
		delete(r.policies, name)
	}
	return err
}

// unblock does once what a rollout may be waiting for on a node, so that it does not stand still for long.
func unblock(index int) event {
	return request(fmt.Sprintf("on node %d, approve the changes and let those finish that they wait for", index), func(ctx context.Context, r *run) error {
		var devices v1alpha1.DeviceNode
		if err := lab.Client.Get(ctx, client.ObjectKey{Name: r.nodes[index].Name}, &devices); err != nil {
			return err
		}
		if change := devices.Status.Change; change == nil || change.Phase != v1alpha1.ChangeWaiting {
			r.makeWay(r.nodes[index], r.policies.layout(index), &devices.Status)
		}
		return errors.Join(approve(ctx, &devices), r.nurse(ctx, r.nodes[index], &devices))
	})
}

// approve approves each of a node's changes that needs it.
func approve(ctx context.Context, devices *v1alpha1.DeviceNode) error {
	var hashes []string
	for _, change := range devices.Status.Changes() {
		if change.NeedsApproval() {
			hashes = append(hashes, change.Hash)
		}
	}
	if len(hashes) == 0 {
		return nil
	}
	patch := fmt.Appendf(nil, `{"metadata": {"annotations": {%q: %q}}}`, v1alpha1.AnnotationApprove, strings.Join(hashes, ","))
	return lab.Client.Patch(ctx, &v1alpha1.DeviceNode{ObjectMeta: metav1.ObjectMeta{Name: devices.Name}}, client.RawPatch(types.MergePatchType, patch))
}

// fragility is why a pod would not come back whole from an eviction. The first two are also the words of alsoEvict.
type fragility string

const (
	bare          fragility = "BarePods"
	withLocalData fragility = "LocalData"
	doNotDisrupt  fragility = "karpenter.sh/do-not-disrupt"
	unsafeToEvict fragility = "cluster-autoscaler.kubernetes.io/safe-to-evict"
)

// holding says which of a pod's containers has its unit.
type holding string

const (
	inContainer holding = "its container"
	// The PodResources API shows neither of these, and after the first no file is open either.
	inEndedInit   holding = "an init container that ends"
	inRunningInit holding = "an init container that stays"
)

// pod asks for one unit of resource, or for nothing.
type pod struct {
	number, node int
	resource     string
	holding      holding
	// lingers makes it use all of its grace period.
	lingers bool
	fragile fragility
}

func (p pod) String() string {
	text := fmt.Sprintf("pod %d on node %d", p.number, p.node)
	if p.resource != "" {
		text += fmt.Sprintf(", with %s in %s", p.resource, p.holding)
	}
	if p.lingers {
		text += ", slow to stop"
	}
	if p.fragile != "" {
		text += ", fragile: " + string(p.fragile)
	}
	return text
}

func (r *run) podObject(number int) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{
		Namespace: metav1.NamespaceDefault, Name: fmt.Sprintf("%s-pod-%d", r.ID, number),
		Labels: map[string]string{clustertest.Label: r.ID}, Annotations: map[string]string{},
	}}
}

func startPod(p pod) event {
	return request("start "+p.String(), func(ctx context.Context, r *run) error { return r.createPod(ctx, p) })
}

func (r *run) createPod(ctx context.Context, p pod) error {
	object, unit := r.podObject(p.number), clustertest.Limits{p.resource: 1}
	object.Spec = corev1.PodSpec{
		NodeSelector:                  map[string]string{corev1.LabelHostname: r.nodes[p.node].Name},
		Containers:                    []corev1.Container{clustertest.Limits{}.Container("app")},
		TerminationGracePeriodSeconds: new(int64(3)),
	}
	switch p.holding {
	case inContainer:
		object.Spec.Containers[0] = unit.Container("app")
	case inRunningInit:
		object.Annotations[kubelet.AnnotationStayInInit] = ""
		fallthrough
	case inEndedInit:
		object.Spec.InitContainers = []corev1.Container{unit.Container("init")}
	}
	if err := r.claimInstead(ctx, p, object); err != nil {
		return err
	}
	if p.lingers {
		object.Annotations[kubelet.AnnotationIgnoreSIGTERM] = ""
	}
	if err := p.fragile.mark(ctx, object); err != nil {
		return err
	}
	r.observer.expectPod(object.Name, p.fragile)
	return client.IgnoreAlreadyExists(lab.Client.Create(ctx, object))
}

// mark makes a pod fragile in this way, and in no other.
func (f fragility) mark(ctx context.Context, object *corev1.Pod) error {
	scratch := &corev1.EmptyDirVolumeSource{Medium: corev1.StorageMediumMemory}
	object.Spec.Volumes = []corev1.Volume{{Name: "scratch", VolumeSource: corev1.VolumeSource{EmptyDir: scratch}}}
	switch f {
	case bare:
		return nil
	case withLocalData:
		scratch.Medium = corev1.StorageMediumDefault
	case doNotDisrupt:
		object.Annotations[string(f)] = "true"
	case unsafeToEvict:
		object.Annotations[string(f)] = "false"
	}
	return cluster.GiveController(ctx, lab.Client, object)
}

func deletePod(number int) event {
	return request(fmt.Sprint("delete pod ", number), func(ctx context.Context, r *run) error {
		return r.deletePod(ctx, r.podObject(number))
	})
}

func (r *run) deletePod(ctx context.Context, object *corev1.Pod) error {
	r.observer.expectDeletion(object.Name)
	return client.IgnoreNotFound(lab.Client.Delete(ctx, object))
}

// finishHolder makes one of the pods that have a unit exit, whichever they are by then.
func finishHolder(node, choice int) event {
	return event{text: fmt.Sprint("let a holder finish on node ", node), do: func(_ context.Context, r *run) error {
		if holdings := r.nodes[node].Kubelet.Holdings(); len(holdings) > 0 {
			r.finish(r.nodes[node], holdings[choice%len(holdings)])
		}
		return nil
	}}
}

func (r *run) finish(n *node, h kubelet.Holding) {
	// The only error is that the pod has just gone.
	if n.Kubelet.Finish(h.UID) == nil {
		r.trace.note("%s finishes", h.Pod)
	}
}

// awaitHolder waits until a pod has started with its unit.
func awaitHolder(p pod) event {
	return request(fmt.Sprintf("wait until pod %d has its unit", p.number), func(_ context.Context, r *run) error {
		name := r.podObject(p.number).Name
		if !slices.ContainsFunc(r.nodes[p.node].Kubelet.Holdings(), func(h kubelet.Holding) bool { return h.Pod == name && h.Admitted }) {
			return fmt.Errorf("%s has no unit", name)
		}
		return nil
	})
}

// claimInstead has a pod ask through a ResourceClaim, if its node offers the resource in that way.
func (r *run) claimInstead(ctx context.Context, p pod, object *corev1.Pod) error {
	if published, err := r.nodes[p.node].Published(p.resource); len(published) == 0 {
		return err
	}
	for _, containers := range [][]corev1.Container{object.Spec.InitContainers, object.Spec.Containers} {
		for i := range containers {
			if len(containers[i].Resources.Limits) > 0 {
				containers[i].Resources = corev1.ResourceRequirements{Claims: []corev1.ResourceClaim{{Name: "unit"}}}
			}
		}
	}
	object.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "unit", ResourceClaimName: &object.Name}}
	request := resourcev1.DeviceRequest{Name: "unit", Exactly: &resourcev1.ExactDeviceRequest{DeviceClassName: v1alpha1.DeviceClassName(p.resource)}}
	return client.IgnoreAlreadyExists(lab.Client.Create(ctx, &resourcev1.ResourceClaim{
		ObjectMeta: metav1.ObjectMeta{Namespace: object.Namespace, Name: object.Name},
		Spec:       resourcev1.ResourceClaimSpec{Devices: resourcev1.DeviceClaim{Requests: []resourcev1.DeviceRequest{request}}},
	}))
}
