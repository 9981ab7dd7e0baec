package bench

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/lab/cluster"
	"riser.io/riser/internal/lab/simhost"
	"riser.io/riser/internal/operator/driver/variant"
)

// installDrivers brings up a fleet of its own, whose nodes have no driver until Riser installs one.
func (b *bench) installDrivers(ctx context.Context) error {
	b.stop() // Two fleets at once would compete for the machine.
	options := b.Options
	options.Dir = filepath.Join(b.Dir, "drivers")
	bare, ctx := newBench(ctx, options, simhost.BareH100(8))
	defer bare.stop()
	bare.drivers = &v1alpha1.Drivers{NVIDIA: &v1alpha1.NVIDIADriver{Source: v1alpha1.SourceContainer, Version: "580.95.05"}}
	for _, step := range []func(context.Context) error{
		func(context.Context) error { return os.Mkdir(options.Dir, 0o755) },
		bare.install, bare.addFleet, bare.runDriverPods, bare.startOperator,
		func(ctx context.Context) error {
			return bare.awaitEach(ctx, bare.agents, "get its driver", func(node *v1alpha1.DeviceNode) bool {
				return Settled(node) && !slices.ContainsFunc(node.Status.Repairs, func(d v1alpha1.DeviceRepairs) bool { return d.Current != nil })
			})
		},
	} {
		if err := step(ctx); err != nil {
			return errors.Join(context.Cause(ctx), err)
		}
	}
	requests, err := bare.settle(ctx, "drivers")
	usage, usageErr := bare.operator.Usage()
	r, nodes := &b.result, float64(b.Nodes)
	r.Requests["drivers"] = requests
	r.DriversRequestsPerNode, r.DriversCPUMsPerNode, r.DriversPeakRSSMiB = count(requests, notWatch)/nodes, usage.CPU.Seconds()*1000/nodes, usage.PeakMiB
	return errors.Join(err, usageErr)
}

// runDriverPods stands in for the DaemonSet controller and the kubelets, for the pods that pull and load a driver.
func (b *bench) runDriverPods(context.Context) error {
	ctx, api := b.agentsLife, b.plane.Client
	agents := map[string]*standIn{}
	for _, s := range b.agents {
		agents[s.name] = s
	}
	b.follow(api.CoreV1().RESTClient(), "pods", cluster.Namespace, variant.LabelName, &corev1.Pod{}, func(object any, isNew bool) error {
		pod := object.(*corev1.Pod)
		switch {
		case pod.DeletionTimestamp != nil:
			return client.IgnoreNotFound(api.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, *metav1.NewDeleteOptions(0)))
		case isNew:
			return b.startPod(ctx, pod.DeepCopy(), agents[pod.Spec.NodeName])
		default:
			return nil
		}
	})
	b.follow(api.AppsV1().RESTClient(), "daemonsets", cluster.Namespace, variant.LabelName, &appsv1.DaemonSet{}, func(object any, isNew bool) error {
		if isNew {
			b.placePods(ctx, object.(*appsv1.DaemonSet))
		}
		return nil
	})
	return nil
}

// placePods gives a DaemonSet's pod to each Node that comes to match it.
func (b *bench) placePods(ctx context.Context, set *appsv1.DaemonSet) {
	api, template := b.plane.Client.CoreV1(), set.Spec.Template
	b.follow(api.RESTClient(), "nodes", "", labels.FormatLabels(template.Spec.NodeSelector), &corev1.Node{}, func(object any, isNew bool) error {
		if !isNew {
			return nil
		}
		pod := &corev1.Pod{ObjectMeta: *template.ObjectMeta.DeepCopy(), Spec: template.Spec}
		pod.GenerateName, pod.Spec.NodeName = set.Name+"-", object.(*corev1.Node).Name
		pod.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(set, appsv1.SchemeGroupVersion.WithKind("DaemonSet"))}
		_, err := api.Pods(set.Namespace).Create(ctx, pod, metav1.CreateOptions{})
		return err
	})
}

// follow calls handle, in a goroutine of its own, for each object with these labels that comes or changes.
func (b *bench) follow(api cache.Getter, resource, namespace, selector string, kind client.Object, handle func(object any, isNew bool) error) {
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewFilteredListWatchFromClient(api, resource, namespace, func(o *metav1.ListOptions) { o.LabelSelector = selector }),
		ObjectType:    kind,
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc:    func(object any) { b.background(func() error { return handle(object, true) }) },
			UpdateFunc: func(_, object any) { b.background(func() error { return handle(object, false) }) },
		},
	})
	go informer.RunWithContext(b.agentsLife)
}

// startPod takes its time, loads the driver if the pod is the driver's, and reports the pod as a kubelet would.
func (b *bench) startPod(ctx context.Context, pod *corev1.Pod, node *standIn) error {
	if err := sleep(ctx, workTime); err != nil {
		return err
	}
	if pod.Labels[variant.LabelComponent] == variant.Component {
		node.undergo(event{name: "loading the driver", happen: func(ctx context.Context, h *liveHost) error { return cluster.LoadDriverAs(ctx, h.Host, pod) }})
	}
	running, now := pod.DeepCopy(), metav1.NewTime(time.Now())
	running.ResourceVersion, running.Status.Phase, running.Status.StartTime = "", corev1.PodRunning, &now
	for _, kind := range []corev1.PodConditionType{corev1.PodReadyToStartContainers, corev1.PodInitialized, corev1.PodReady, corev1.ContainersReady, corev1.PodScheduled} {
		running.Status.Conditions = append(running.Status.Conditions, corev1.PodCondition{Type: kind, Status: corev1.ConditionTrue, LastTransitionTime: now})
	}
	for _, c := range pod.Spec.Containers {
		status := corev1.ContainerStatus{
			Name: c.Name, Image: c.Image, ImageID: c.Image + "@sha256:" + string(pod.UID), ContainerID: "containerd://" + string(pod.UID),
			Ready: true, Started: new(true), State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: now}},
		}
		for _, mount := range c.VolumeMounts {
			status.VolumeMounts = append(status.VolumeMounts, corev1.VolumeMountStatus{Name: mount.Name, MountPath: mount.MountPath})
		}
		running.Status.ContainerStatuses = append(running.Status.ContainerStatuses, status)
	}
	_, err := b.plane.Client.CoreV1().Pods(pod.Namespace).UpdateStatus(ctx, running, metav1.UpdateOptions{})
	return client.IgnoreNotFound(err)
}
