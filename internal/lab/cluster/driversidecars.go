package cluster

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"riser.io/riser/internal/lab/kubelet"
	"riser.io/riser/internal/lab/simhost"
)

// This file stands in for NVIDIA's images nvidia-fs and gdrdrv, each of which loads one module beside the driver's container.

// sidecarModule returns the module that a container loads, or "".
func sidecarModule(c corev1.Container) string {
	switch words := slices.Concat(c.Command, c.Args); {
	case slices.Contains(words, "nvidia-gds-driver"), slices.Contains(words, "nv-fs-ctr-run-with-dtk"):
		return simhost.ModuleGDS
	case slices.Contains(words, "nvidia-gdrcopy-driver"), slices.Contains(words, "gdrcopy-ctr-run-with-dtk"):
		return simhost.ModuleGDRCopy
	default:
		return ""
	}
}

// sidecarFault returns what keeps a sidecar's image from loading its module, or "".
func (n *Node) sidecarFault(pod *corev1.Pod, c corev1.Container) ImageFault {
	if n.cluster.Images.fault(c.Image) == ImageCrashes {
		return ImageCrashes
	}
	return n.cluster.Images.pullObstacle(c.Image, len(pod.Spec.ImagePullSecrets) > 0)
}

// sidecarObstacle returns the reason for which a sidecar is not ready, or "".
func (n *Node) sidecarObstacle(pod *corev1.Pod, c corev1.Container) string {
	if module := sidecarModule(c); module == "" || n.Host.Files().Exists("/sys/module/"+module) {
		return ""
	}
	return cmp.Or(string(n.sidecarFault(pod, c)), "ContainerCreating")
}

// startSidecars runs a driver pod's sidecars until ctx ends. The kubelet stops all containers at once, and these unload
// their modules only in stop, after the driver's container has tried: of the two orders, that one leaves the driver loaded.
func (n *Node) startSidecars(ctx context.Context, pod *corev1.Pod) (stop func()) {
	var running sync.WaitGroup
	var modules []string
	for _, c := range pod.Spec.Containers {
		module := sidecarModule(c)
		if module == "" {
			continue
		}
		modules = append(modules, module)
		running.Go(func() {
			// The poll ends with the pod. A module that has gone fails the probe, and the restarted container loads it again.
			_ = wait.PollUntilContextCancel(ctx, driverDelay, true, func(context.Context) (bool, error) {
				files := n.Host.Files()
				if files.Exists(driverReadyFile) && !files.Exists("/sys/module/"+module) && n.sidecarFault(pod, c) == "" {
					_ = n.Host.LoadGPUDirect(module) // The container is restarted.
				}
				return false, nil
			})
		})
	}
	return func() {
		running.Wait()
		if errors.Is(context.Cause(ctx), kubelet.ErrPowerOff) {
			return
		}
		for _, module := range modules {
			_ = n.Host.UnloadGPUDirect(module) // The image leaves a module that is in use.
		}
	}
}
