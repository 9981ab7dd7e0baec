package kubelet

import (
	"context"
	"fmt"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/flowcontrol"
	podresourcesapi "k8s.io/kubelet/pkg/apis/podresources/v1"
)

// podResources serves the PodResources API. Like the real one it lists each device on its own.
type podResources struct {
	podresourcesapi.UnimplementedPodResourcesListerServer

	kubelet *Kubelet
	devices *deviceManager
}

func (k *Kubelet) servePodResources(ctx context.Context, run *instance) error {
	listener, err := k.host.Files().Listen(Dir + "/pod-resources/kubelet.sock")
	if err != nil {
		return err
	}
	server := grpc.NewServer(grpc.UnaryInterceptor(rateLimit()))
	podresourcesapi.RegisterPodResourcesListerServer(server, &podResources{kubelet: k, devices: run.devices})
	go server.Serve(listener) //nolint:errcheck // It ends when the server is stopped.
	run.tasks.Go(func() {
		<-ctx.Done()
		server.Stop()
	})
	return nil
}

// rateLimit refuses the calls that the kubelet does. All of a node's clients share the one allowance.
func rateLimit() grpc.UnaryServerInterceptor {
	const perSecond, burst = 100, 10
	allowance := flowcontrol.NewTokenBucketRateLimiter(perSecond, burst)
	return func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
		if !allowance.TryAccept() {
			return nil, status.Error(codes.ResourceExhausted, "rejected by rate limit")
		}
		return handle(ctx, request)
	}
}

// List gives no pods, and no error, between a start and the API server's first answer.
func (s *podResources) List(context.Context, *podresourcesapi.ListPodResourcesRequest) (*podresourcesapi.ListPodResourcesResponse, error) {
	s.devices.collectGarbage()
	response := &podresourcesapi.ListPodResourcesResponse{}
	pods, _ := s.kubelet.activePods()
	for _, pod := range pods {
		response.PodResources = append(response.PodResources, s.describe(pod))
	}
	return response, nil
}

func (s *podResources) Get(_ context.Context, request *podresourcesapi.GetPodResourcesRequest) (*podresourcesapi.GetPodResourcesResponse, error) {
	pods, _ := s.kubelet.activePods()
	for _, pod := range pods {
		if pod.Namespace == request.GetPodNamespace() && pod.Name == request.GetPodName() {
			return &podresourcesapi.GetPodResourcesResponse{PodResources: s.describe(pod)}, nil
		}
	}
	return nil, fmt.Errorf("there is no pod %s/%s", request.GetPodNamespace(), request.GetPodName())
}

// describe leaves out ordinary init containers.
func (s *podResources) describe(pod *corev1.Pod) *podresourcesapi.PodResources {
	described := &podresourcesapi.PodResources{Name: pod.Name, Namespace: pod.Namespace}
	sidecars := slices.DeleteFunc(slices.Clone(pod.Spec.InitContainers), func(c corev1.Container) bool { return !isSidecar(c) })
	for _, container := range slices.Concat(sidecars, pod.Spec.Containers) {
		resources := &podresourcesapi.ContainerResources{Name: container.Name}
		for _, a := range s.devices.allocationsOf(pod.UID, container.Name) {
			for node, ids := range a.DeviceIDs {
				for _, id := range ids {
					resources.Devices = append(resources.Devices, describeDevice(a.ResourceName, id, node))
				}
			}
		}
		resources.DynamicResources = s.describeClaims(pod, container)
		described.Containers = append(described.Containers, resources)
	}
	return described
}

func (s *podResources) describeClaims(pod *corev1.Pod, container corev1.Container) (described []*podresourcesapi.DynamicResource) {
	s.kubelet.edit(func() {
		p := s.kubelet.pods[pod.UID]
		if p == nil {
			return
		}
		for c, devices := range p.claimed(container) {
			resource := &podresourcesapi.DynamicResource{ClaimName: c.Name, ClaimNamespace: c.Namespace}
			for _, d := range devices {
				resource.ClaimResources = append(resource.ClaimResources,
					&podresourcesapi.ClaimResource{DriverName: d.driver, PoolName: d.GetPoolName(), DeviceName: d.GetDeviceName()})
			}
			described = append(described, resource)
		}
	})
	return described
}

func describeDevice(resource, id string, numaNode int64) *podresourcesapi.ContainerDevices {
	device := &podresourcesapi.ContainerDevices{ResourceName: resource, DeviceIds: []string{id}}
	if numaNode != noNUMANode {
		device.Topology = &podresourcesapi.TopologyInfo{Nodes: []*podresourcesapi.NUMANode{{ID: numaNode}}}
	}
	return device
}

// GetAllocatableResources gives the healthy devices, whether or not a pod has them.
func (s *podResources) GetAllocatableResources(context.Context, *podresourcesapi.AllocatableResourcesRequest) (*podresourcesapi.AllocatableResourcesResponse, error) {
	s.devices.mu.Lock()
	defer s.devices.mu.Unlock()
	response := &podresourcesapi.AllocatableResourcesResponse{}
	for name, r := range s.devices.resources {
		for _, id := range r.ids(true) {
			nodes := r.devices[id].GetTopology().GetNodes()
			if len(nodes) == 0 {
				response.Devices = append(response.Devices, describeDevice(name, id, noNUMANode))
			}
			for _, node := range nodes {
				response.Devices = append(response.Devices, describeDevice(name, id, node.GetID()))
			}
		}
	}
	return response, nil
}
