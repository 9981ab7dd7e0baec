package cluster

import (
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"

	"riser.io/riser/internal/operator/driver/kmm"
	"riser.io/riser/internal/operator/driver/variant"
)

// ImageFault is what is wrong with an image.
type ImageFault string

// The faults. Each but the last two is the reason that a kubelet gives.
const (
	// ImageMissing cannot be pulled.
	ImageMissing ImageFault = "ImagePullBackOff"
	// ImageSlow is still being pulled.
	ImageSlow ImageFault = "ContainerCreating"
	// ImageCrashes can be pulled, but holds a driver that does not load.
	ImageCrashes ImageFault = "CrashLoopBackOff"
	// ImageUnbuildable fails in KMM's build.
	ImageUnbuildable ImageFault = "BuildFails"
	// ImageUnsignable fails in KMM's signing.
	ImageUnsignable ImageFault = "SigningFails"
)

// Images stands in for all registries. Every image exists and works, until it is broken.
type Images struct {
	mu     sync.Mutex
	broken []*brokenImages
}

type brokenImages struct {
	part  string
	fault ImageFault
}

// Break gives a fault to the images whose names contain part, until mend is called. Pods that run already run on.
func (i *Images) Break(part string, fault ImageFault) (mend func()) {
	i.mu.Lock()
	defer i.mu.Unlock()
	entry := &brokenImages{part, fault}
	i.broken = append(i.broken, entry)
	return func() {
		i.mu.Lock()
		defer i.mu.Unlock()
		i.broken = slices.DeleteFunc(i.broken, func(other *brokenImages) bool { return other == entry })
	}
}

func (i *Images) fault(image string) ImageFault {
	i.mu.Lock()
	defer i.mu.Unlock()
	for _, entry := range i.broken {
		if strings.Contains(image, entry.part) {
			return entry.fault
		}
	}
	return ""
}

// obstacle returns the reason for which a pod does not start, if it does not.
func (i *Images) obstacle(pod *corev1.Pod) string {
	loads := slices.Contains([]string{variant.Component, kmm.WorkerComponent}, pod.Labels[variant.LabelComponent])
	switch fault := i.fault(pod.Spec.Containers[0].Image); {
	case fault == ImageUnbuildable:
		return string(ImageMissing)
	case fault == ImageUnsignable:
		return ""
	case fault == ImageCrashes && !loads:
		return ""
	default:
		return string(fault)
	}
}
