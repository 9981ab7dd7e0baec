package kubelet

import (
	"context"
	"maps"
	"runtime"
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	quantity "k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	kruntime "k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/retry"
)

// NodeOptions describes the Node that a kubelet registers.
type NodeOptions struct {
	// Client needs the rights of that node's kubelet.
	Client kubernetes.Interface
	Name   string
	// Labels and Taints are set when the Node is created.
	Labels map[string]string
	Taints []corev1.Taint
}

const (
	// resyncInterval is how soon a failure is retried, and how soon a resource that someone took out
	// of the Node's status is put back. The real kubelet takes ten seconds.
	resyncInterval = time.Second
	leaseInterval  = 10 * time.Second
)

// SetReady makes the Node's Ready condition true or false. Pods run on regardless.
func (k *Kubelet) SetReady(ready bool) {
	k.edit(func() { k.notReady = !ready })
	k.nodeChanged.send()
}

// FreezeStatus stops or resumes updates of the Node's status, which in reality lag behind the plugins.
func (k *Kubelet) FreezeStatus(frozen bool) {
	k.edit(func() { k.statusFrozen = frozen })
	k.nodeChanged.send()
}

// watch keeps a store of the objects that have a field's value. It returns nil if ctx ends before the first list.
func (k *Kubelet) watch(ctx context.Context, plural, field string, kind kruntime.Object, changed func()) cache.Store {
	node := k.options.Node
	store, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(node.Client.CoreV1().RESTClient(), plural, metav1.NamespaceAll, fields.OneTermEqualSelector(field, node.Name)),
		ObjectType:    kind,
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc: func(any) { changed() }, UpdateFunc: func(_, _ any) { changed() }, DeleteFunc: func(any) { changed() },
		},
	})
	// It is not waited for: it may sleep through a long back-off after ctx has ended.
	go informer.RunWithContext(ctx)
	if !cache.WaitForCacheSync(ctx.Done(), informer.HasSynced) {
		return nil
	}
	return store
}

// runNode registers the Node and keeps its lease and status current.
func (k *Kubelet) runNode(ctx context.Context, run *instance) {
	err := wait.PollUntilContextCancel(ctx, resyncInterval, true, func(ctx context.Context) (bool, error) {
		return k.logged("register the Node", k.register(ctx)), nil
	})
	if err != nil {
		return
	}
	run.tasks.Go(func() {
		wait.UntilWithContext(ctx, func(ctx context.Context) { k.logged("renew the lease", k.renewLease(ctx)) }, leaseInterval)
	})
	store := k.watch(ctx, "nodes", "metadata.name", &corev1.Node{}, func() {})
	k.nodeChanged.loop(ctx, resyncInterval, func() {
		for _, object := range store.List() {
			k.logged("update the Node's status", k.updateNode(ctx, run, object.(*corev1.Node)))
		}
	})
}

// logged reports whether a call to the API server succeeded, and logs it if not.
func (k *Kubelet) logged(what string, err error) bool {
	if err != nil && !apierrors.IsConflict(err) {
		k.options.Log.Error("Cannot "+what, "error", err)
	}
	return err == nil
}

func (k *Kubelet) register(ctx context.Context) error {
	options := k.options.Node
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: options.Name, Labels: map[string]string{
			corev1.LabelHostname: options.Name, corev1.LabelOSStable: "linux", corev1.LabelArchStable: runtime.GOARCH,
		}},
		Spec: corev1.NodeSpec{Taints: options.Taints},
		Status: corev1.NodeStatus{
			Capacity: corev1.ResourceList{
				corev1.ResourceCPU: quantity.MustParse("64"), corev1.ResourceMemory: quantity.MustParse("512Gi"),
				corev1.ResourceEphemeralStorage: quantity.MustParse("1Ti"), corev1.ResourcePods: quantity.MustParse("110"),
			},
			NodeInfo: corev1.NodeSystemInfo{OperatingSystem: "linux", Architecture: runtime.GOARCH, OSImage: "Simulated host", KubeletVersion: "stand-in"},
		},
	}
	maps.Copy(node.Labels, options.Labels)
	k.setStatus(&node.Status, nil)
	_, err := options.Client.CoreV1().Nodes().Create(ctx, node, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	return err
}

func (k *Kubelet) renewLease(ctx context.Context) error {
	name := k.options.Node.Name
	leases := k.options.Node.Client.CoordinationV1().Leases(corev1.NamespaceNodeLease)
	spec := coordinationv1.LeaseSpec{HolderIdentity: &name, LeaseDurationSeconds: new(int32(40)), RenewTime: new(metav1.NowMicro())}
	lease, err := leases.Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		_, err = leases.Create(ctx, &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: spec}, metav1.CreateOptions{})
	} else if err == nil {
		lease.Spec = spec
		_, err = leases.Update(ctx, lease, metav1.UpdateOptions{})
	}
	return err
}

// updateNode brings the Node's status up to date. The cached Node, which may be older than the
// kubelet's own last write, only spares a request where the next pass can make up for a mistake.
func (k *Kubelet) updateNode(ctx context.Context, run *instance, cached *corev1.Node) error {
	var frozen bool
	k.edit(func() { k.allocatable, frozen = cached.Status.Allocatable, k.statusFrozen })
	if frozen {
		return nil
	}
	amounts, forgetExpired := run.devices.amounts()
	if forgetExpired == nil && !k.amend(cached.DeepCopy(), amounts) {
		return nil
	}
	nodes := k.options.Node.Client.CoreV1().Nodes()
	err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
		node, err := nodes.Get(ctx, cached.Name, metav1.GetOptions{})
		if err == nil && k.amend(node, amounts) {
			node, err = nodes.UpdateStatus(ctx, node, metav1.UpdateOptions{})
		}
		if err == nil {
			k.edit(func() { k.allocatable = node.Status.Allocatable })
		}
		return err
	})
	if err == nil && forgetExpired != nil {
		forgetExpired()
	}
	return err
}

// amend sets a Node's status, and reports whether that changed it.
func (k *Kubelet) amend(node *corev1.Node, amounts map[string]amount) bool {
	before := node.Status.DeepCopy()
	k.setStatus(&node.Status, amounts)
	return !equality.Semantic.DeepEqual(&node.Status, before)
}

// setStatus follows the real kubelet: it never takes a key out of capacity, and derives allocatable from it.
func (k *Kubelet) setStatus(status *corev1.NodeStatus, amounts map[string]amount) {
	status.NodeInfo.BootID, status.NodeInfo.KernelVersion = k.host.BootID(), k.host.KernelRelease()
	status.Allocatable = status.Capacity.DeepCopy()
	for name, amount := range amounts {
		status.Capacity[corev1.ResourceName(name)] = *quantity.NewQuantity(int64(amount.capacity), quantity.DecimalSI)
		status.Allocatable[corev1.ResourceName(name)] = *quantity.NewQuantity(int64(amount.allocatable), quantity.DecimalSI)
	}

	ready := corev1.NodeCondition{Type: corev1.NodeReady, Status: corev1.ConditionTrue, Reason: "KubeletReady"}
	k.edit(func() {
		if k.notReady {
			ready.Status, ready.Reason = corev1.ConditionFalse, "KubeletNotReady"
		}
	})
	if !slices.ContainsFunc(status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == ready.Type && c.Status == ready.Status }) {
		ready.LastHeartbeatTime, ready.LastTransitionTime = metav1.Now(), metav1.Now()
		status.Conditions = append(slices.DeleteFunc(status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == ready.Type }), ready)
	}
}
