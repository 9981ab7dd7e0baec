package driver

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/driver/variant"
	"riser.io/riser/internal/operator/fleet"
)

const (
	// pullerComponent is the component label of the pods that fetch a driver's image. Each pod then sleeps, which keeps
	// the kubelet from discarding the image while the node waits for its turn.
	pullerComponent = "driver-image"
	// retryAfter is how long a puller that the kubelet has refused or evicted is left for an admin to see.
	retryAfter = time.Minute
	// recheckAfter is when a driver that has failed is looked at again, for causes that are not watched.
	recheckAfter = 15 * time.Second
)

// fetch pulls an image as soon as it should exist, and returns what the pull or else the installer still waits for.
func (t *task) fetch(ctx context.Context, v variant.Variant, image variant.Progress) (variant.Progress, error) {
	if !image.Done && !image.Pullable {
		return image, nil
	}
	if pull, err := t.pull(ctx, v); !pull.Done {
		return pull, err
	}
	return image, nil
}

// pull has the node fetch the variant's image.
func (t *task) pull(ctx context.Context, v variant.Variant) (variant.Progress, error) {
	want := puller(t.Namespace, t.DeviceNode, v)
	t.pullers.Insert(want.Name)
	pulling := variant.Waiting("The node is pulling the %s driver's image %s.", t.Vendor(), v.Image)
	if len(v.Inputs) > 0 {
		pulling.Message += fmt.Sprintf(" If this lasts, check that the namespace %s has the ConfigMaps and Secrets that the policy names, with their keys.", t.Namespace)
	}
	i := slices.IndexFunc(t.pods, func(pod corev1.Pod) bool { return pod.Name == want.Name })
	if i < 0 {
		if err := client.IgnoreAlreadyExists(t.local.Create(ctx, want)); err != nil {
			return pulling, fmt.Errorf("creating pod %s to pull %s: %w", want.Name, v.Image, err)
		}
		log.FromContext(ctx).Info("Created a pod that pulls a driver", "node", t.Node.Name, "pod", want.Name, "image", v.Image)
		return pulling, nil
	}
	pod := &t.pods[i]
	switch failure, failed := variant.PodFailure(pod); {
	case pod.Status.Phase == corev1.PodFailed || pod.Status.Phase == corev1.PodSucceeded:
		if t.Clock.Since(pod.CreationTimestamp.Time) >= retryAfter {
			t.pullers.Delete(want.Name)
		}
		return variant.Failure("The kubelet has ended the pod that pulls %s. See `kubectl describe pod -n %s %s`.", v.Image, pod.Namespace, pod.Name), nil
	case len(pod.Status.ContainerStatuses) > 0 && !slices.ContainsFunc(pod.Status.ContainerStatuses, unpulled):
		return variant.Done(), nil
	case failed:
		return failure, nil
	default:
		return pulling, nil
	}
}

// unpulled is false even of an image that has no sleep to run.
func unpulled(c corev1.ContainerStatus) bool { return c.ImageID == "" && c.State.Running == nil }

// deletePullers deletes the vendor's pullers that have done their job, or whose image is no longer wanted.
func (t *task) deletePullers(ctx context.Context) error {
	for _, pod := range t.pods {
		if pod.Labels[variant.LabelComponent] != pullerComponent || !variant.Of(t.Vendor(), pod.Name) || t.pullers.Has(pod.Name) || pod.DeletionTimestamp != nil {
			continue
		}
		if err := client.IgnoreNotFound(t.local.Delete(ctx, &pod)); err != nil {
			return fmt.Errorf("deleting pod %s: %w", pod.Name, err)
		}
		log.FromContext(ctx).Info("Deleted a pod that pulled a driver", "node", t.Node.Name, "pod", pod.Name)
	}
	return nil
}

func puller(namespace string, node *v1alpha1.DeviceNode, v variant.Variant) *corev1.Pod {
	var user *int64 // OpenShift picks one by itself, and refuses any other.
	if !v.CoreOS() {
		user = new(int64(65534))
	}
	// The kubelet starts no pod that lacks a volume, so a missing ConfigMap or Secret shows before the node is drained.
	var mounts []corev1.VolumeMount
	for _, volume := range v.Inputs {
		mounts = append(mounts, corev1.VolumeMount{Name: volume.Name, MountPath: "/mnt/" + volume.Name, ReadOnly: true})
	}
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: namespace,
			// A pod's secrets cannot change, so others make another pod.
			Name:   v.Name + "-pull-" + variant.Hash(node.Name, fmt.Sprint(v.PullSecrets)),
			Labels: v.Labels(pullerComponent),
			// Without a controller it would stop `kubectl drain`.
			OwnerReferences: fleet.OwnedBy(node, "DeviceNode"),
		},
		Spec: corev1.PodSpec{
			NodeName:                      node.Name,
			Tolerations:                   []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
			ImagePullSecrets:              v.PullSecrets,
			AutomountServiceAccountToken:  new(false),
			TerminationGracePeriodSeconds: new(int64(1)),
			Volumes:                       v.Inputs,
			Containers: []corev1.Container{{
				Name: "image", Image: v.Image, ImagePullPolicy: corev1.PullIfNotPresent, Command: []string{"sleep", "infinity"}, VolumeMounts: mounts,
				// NVIDIA's images ask a runtime that has its hook for every GPU.
				Env: []corev1.EnvVar{{Name: "NVIDIA_VISIBLE_DEVICES", Value: "void"}},
				SecurityContext: &corev1.SecurityContext{
					RunAsUser: user, RunAsNonRoot: new(true), AllowPrivilegeEscalation: new(false), ReadOnlyRootFilesystem: new(true),
					Capabilities:   &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
					SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
				},
			}},
		},
	}
	for _, sidecar := range v.Sidecars {
		c := pod.Spec.Containers[0]
		c.Name, c.Image = sidecar.Name, sidecar.Image
		pod.Spec.Containers = append(pod.Spec.Containers, c)
	}
	return pod
}
