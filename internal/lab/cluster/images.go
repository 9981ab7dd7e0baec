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

// The faults. Each of the first three is the reason that a kubelet gives.
const (
	// ImageMissing cannot be pulled.
	ImageMissing ImageFault = "ImagePullBackOff"
	// ImageSlow is still being pulled.
	ImageSlow ImageFault = "ContainerCreating"
	// ImageCrashes can be pulled, but holds a driver that does not load.
	ImageCrashes ImageFault = "CrashLoopBackOff"
	// ImagePrivate can be pulled only with a secret.
	ImagePrivate ImageFault = "Private"
	// ImageBuilding is still being built by KMM.
	ImageBuilding ImageFault = "BuildRuns"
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

// pullObstacle returns the reason for which a kubelet does not have an image, or "".
func (i *Images) pullObstacle(image string, hasSecret bool) ImageFault {
	switch fault := i.fault(image); {
	case fault == ImageMissing, fault == ImageSlow:
		return fault
	case fault == ImageUnbuildable, fault == ImageBuilding, fault == ImagePrivate && !hasSecret:
		return ImageMissing
	default:
		return ""
	}
}

// obstacle returns the reason for which a pod does not start, if it does not.
func (i *Images) obstacle(pod *corev1.Pod) string {
	image, component := pod.Spec.Containers[0].Image, pod.Labels[variant.LabelComponent]
	isWorker := component == kmm.WorkerComponent && pod.Labels[kmm.LabelAction] != ""
	if isWorker {
		image = pod.Spec.InitContainers[0].Image
	}
	for _, c := range pod.Spec.Containers[1:] { // A driver's pod starts without its sidecars.
		if unpulled := i.pullObstacle(c.Image, len(pod.Spec.ImagePullSecrets) > 0); unpulled != "" && component != variant.Component {
			return string(unpulled)
		}
	}
	loads := component == variant.Component || pod.Labels[kmm.LabelAction] == actionLoad
	switch unpulled := i.pullObstacle(image, len(pod.Spec.ImagePullSecrets) > 0); {
	case unpulled != "":
		return string(unpulled)
	case loads && i.fault(image) == ImageCrashes, pod.Annotations[annotationWorkerFailed] != "":
		return string(ImageCrashes)
	case isWorker:
		return workerStarting
	default:
		return ""
	}
}
