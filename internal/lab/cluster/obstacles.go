package cluster

import (
	"cmp"
	"context"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/internal/operator/driver/variant"
)

// obstacle returns the reason for which the kubelet does not start a pod yet, or "".
func (n *Node) obstacle(pod *corev1.Pod) string {
	if pod.Labels[variant.LabelName] == "" {
		return n.cluster.Images.obstacle(pod)
	}
	return cmp.Or(n.missingVolume(pod), n.cluster.Images.obstacle(pod), n.missingEnv(pod))
}

// missingVolume looks for a ConfigMap, a Secret or a Secret's key that a pod mounts and that is not there.
func (n *Node) missingVolume(pod *corev1.Pod) string {
	for _, volume := range pod.Spec.Volumes {
		lacksConfigMap := volume.ConfigMap != nil && n.get(pod, volume.ConfigMap.Name, &corev1.ConfigMap{}) != nil
		lacksSecret := volume.Secret != nil && !n.hasSecret(pod, volume.Secret.SecretName, volume.Secret.Items)
		if lacksConfigMap || lacksSecret {
			return "ContainerCreating"
		}
	}
	return ""
}

func (n *Node) missingEnv(pod *corev1.Pod) string {
	for _, source := range pod.Spec.Containers[0].EnvFrom {
		if source.SecretRef != nil && !n.hasSecret(pod, source.SecretRef.Name, nil) {
			return "CreateContainerConfigError"
		}
	}
	return ""
}

func (n *Node) hasSecret(pod *corev1.Pod, name string, items []corev1.KeyToPath) bool {
	var secret corev1.Secret
	lacks := func(item corev1.KeyToPath) bool {
		_, has := secret.Data[item.Key]
		return !has
	}
	return n.get(pod, name, &secret) == nil && !slices.ContainsFunc(items, lacks)
}

func (n *Node) get(pod *corev1.Pod, name string, object client.Object) error {
	return n.cluster.Client.Get(context.Background(), client.ObjectKey{Namespace: pod.Namespace, Name: name}, object)
}

var awaitedFile = regexp.MustCompile(`until test -e ([^;]+);`)

// awaitsMOFED reports whether the driver pod's init container waits, which it does on a machine with a Mellanox device.
func (n *Node) awaitsMOFED(pod *corev1.Pod) bool {
	if !isNVIDIADriver(pod) {
		return false
	}
	files := n.Host.Files()
	addresses, _ := files.ReadDir("/sys/bus/pci/devices")
	mellanox := slices.ContainsFunc(addresses, func(address string) bool {
		return textOf(n.Host, "/sys/bus/pci/devices/"+address+"/vendor") == "0x15b3"
	})
	awaited := awaitedFile.FindStringSubmatch(strings.Join(pod.Spec.InitContainers[0].Args, " "))
	return mellanox && awaited != nil && !files.Exists(awaited[1])
}
