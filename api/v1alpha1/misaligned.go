package v1alpha1

import "k8s.io/apimachinery/pkg/types"

// MaxMisalignedPods is how many misaligned pods a status lists.
const MaxMisalignedPods = 64

// MisalignedPod is a pod whose GPUs and NICs do not lie beside each other, although they could on its node.
type MisalignedPod struct {
	// Namespace is the pod's namespace.
	Namespace string `json:"namespace"`
	// Pod is the pod's name.
	Pod string `json:"pod"`
	// PodUID is the pod's UID.
	PodUID types.UID `json:"podUID"`
	// Message says what the pod got.
	Message string `json:"message"`
}
