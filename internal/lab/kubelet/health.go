package kubelet

import (
	"cmp"
	"context"
	"path"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	healthpb "k8s.io/kubelet/pkg/apis/dra-health/v1alpha1"
)

// healthTimeout is how long the kubelet believes a report of a device's health. 1.34 ignores a driver's own timeout.
const healthTimeout = 30 * time.Second

// healthWatch is the kubelet's stream from one DRA driver. The lock mu guards its devices, which are by pool and name.
type healthWatch struct {
	cancel  context.CancelFunc
	devices map[string]deviceHealth
}

type deviceHealth struct {
	status corev1.ResourceHealthStatus
	heard  time.Time
}

// watchHealth follows a driver that has just registered, in the version of the service that every kubelet from 1.34 on speaks.
// Like the real kubelet, it forgets all that it has heard when the stream ends, and asks again after five seconds.
func (k *Kubelet) watchHealth(ctx context.Context, run *instance, driver, socket string) {
	ctx, cancel := context.WithCancel(ctx)
	watch := &healthWatch{cancel: cancel, devices: map[string]deviceHealth{}}
	k.edit(func() {
		if earlier := run.health[driver]; earlier != nil {
			earlier.cancel()
		}
		run.health[driver] = watch
	})
	run.tasks.Go(func() {
		wait.UntilWithContext(ctx, func(ctx context.Context) {
			k.receiveHealth(ctx, watch, socket)
			k.edit(func() { clear(watch.devices) })
		}, 5*time.Second)
	})
}

func (k *Kubelet) receiveHealth(ctx context.Context, watch *healthWatch, socket string) {
	conn, err := k.host.Files().Connect(socket)
	if err != nil {
		return
	}
	defer conn.Close()
	stream, err := healthpb.NewDRAResourceHealthClient(conn).NodeWatchResources(ctx, &healthpb.NodeWatchResourcesRequest{})
	if err != nil {
		return
	}
	statuses := map[healthpb.HealthStatus]corev1.ResourceHealthStatus{
		healthpb.HealthStatus_HEALTHY: corev1.ResourceHealthStatusHealthy, healthpb.HealthStatus_UNHEALTHY: corev1.ResourceHealthStatusUnhealthy,
	}
	for {
		report, err := stream.Recv()
		if err != nil {
			return
		}
		k.edit(func() {
			for _, device := range report.GetDevices() {
				name := path.Join(device.GetDevice().GetPoolName(), device.GetDevice().GetDeviceName())
				status := cmp.Or(statuses[device.GetHealth()], corev1.ResourceHealthStatusUnknown)
				if watch.devices[name].status != status {
					k.podsChanged.send()
				}
				watch.devices[name] = deviceHealth{status, time.Now()}
			}
		})
	}
}

// healthOf needs the lock mu.
func (run *instance) healthOf(device preparedDevice) corev1.ResourceHealthStatus {
	if watch := run.health[device.driver]; watch != nil {
		if known := watch.devices[path.Join(device.GetPoolName(), device.GetDeviceName())]; time.Since(known.heard) <= healthTimeout {
			return known.status
		}
	}
	return corev1.ResourceHealthStatusUnknown
}

// reportHealth adds the health of its claims' devices to each container's status. It needs the lock mu.
func (p *podState) reportHealth(run *instance, pod *corev1.Pod) {
	for i := range pod.Status.ContainerStatuses {
		status := &pod.Status.ContainerStatuses[i]
		status.AllocatedResourcesStatus = nil
		for _, own := range pod.Spec.Containers[i].Resources.Claims {
			resource := corev1.ResourceStatus{Name: corev1.ResourceName("claim:" + path.Join(own.Name, own.Request))}
			for _, c := range p.claims {
				for _, device := range c.devices {
					if c.podName == own.Name && (own.Request == "" || slices.Contains(device.GetRequestNames(), own.Request)) {
						id := cmp.Or(cmp.Or(device.GetCdiDeviceIds()...), path.Join(device.driver, device.GetPoolName(), device.GetDeviceName()))
						resource.Resources = append(resource.Resources, corev1.ResourceHealth{ResourceID: corev1.ResourceID(id), Health: run.healthOf(device)})
					}
				}
			}
			if len(resource.Resources) > 0 {
				status.AllocatedResourcesStatus = append(status.AllocatedResourcesStatus, resource)
			}
		}
	}
}
