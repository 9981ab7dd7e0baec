package variant

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// Progress is how far a build, a pull or a load has come.
type Progress struct {
	Done bool
	// Failed is true if it needs an admin.
	Failed bool
	// Pullable is true of an image that should exist, though its installer has yet to find it. A node's own pull tells why not.
	Pullable bool
	Message  string
}

// Done is the progress of what has finished.
func Done() Progress { return Progress{Done: true} }

// Waiting is the progress of what will finish by itself.
func Waiting(format string, args ...any) Progress {
	return Progress{Message: fmt.Sprintf(format, args...)}
}

// Failure is the progress of what needs an admin.
func Failure(format string, args ...any) Progress {
	return Progress{Failed: true, Message: fmt.Sprintf(format, args...)}
}

// Presence is a variant that is on a node, or on its way there or away.
type Presence struct {
	Name, Digest string
	// Placed is true while the Node's labels ask for it.
	Placed bool
	Progress
}

// PodFailure returns the failure of a pod that does not come up by itself. The message leaves out the
// kubelet's own words, since they change with each attempt, and each change would cost a write.
func PodFailure(pod *corev1.Pod) (Progress, bool) {
	for _, c := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		var reason string
		if c.State.Waiting != nil {
			reason = c.State.Waiting.Reason
		}
		switch {
		case slices.Contains([]string{"ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull"}, reason):
			return Failure("The image %s cannot be pulled. Check the driver's version, image and imagePullSecrets; `kubectl describe pod -n %s %s` has the registry's answer.",
				c.Image, pod.Namespace, pod.Name), true
		case slices.Contains([]string{"CreateContainerConfigError", "CreateContainerError"}, reason):
			return Failure("A container of the image %s cannot be created. See `kubectl describe pod -n %s %s`.", c.Image, pod.Namespace, pod.Name), true
		case reason == "CrashLoopBackOff" || retrying(c):
			return Failure("The driver does not load: its container %s keeps failing. See `kubectl logs -n %s %s -c %s --previous`, and correct or revert the policy.",
				c.Name, pod.Namespace, pod.Name, c.Name), true
		}
	}
	return Progress{}, false
}

// retrying reports whether a container is between the back-offs of a crash loop.
func retrying(c corev1.ContainerStatus) bool {
	last := c.LastTerminationState.Terminated
	return !c.Ready && c.RestartCount >= 2 && last != nil && slices.Contains([]string{"Error", "OOMKilled"}, last.Reason)
}
