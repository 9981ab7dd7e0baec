package inject

import (
	"fmt"
	"slices"
	"strings"

	"gomodules.xyz/jsonpatch/v2"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
)

// These names are the network resources injector's, which definitions and applications rely on.
const (
	// annotationNodeSelector on a definition is a label that its pods' nodes must have: KEY=VALUE, or KEY for an empty value.
	annotationNodeSelector = "k8s.v1.cni.cncf.io/nodeSelector"

	netInfoVolume, netInfoPath = "podnetinfo", "/etc/podnetinfo"
)

// addNodeLabel adds to a pod's node selector the label, if any, that one of its networks asks for.
func addNodeLabel(selector map[string]string, label string) error {
	if label == "" {
		return nil
	}
	key, value, _ := strings.Cut(label, "=")
	key, value = strings.TrimSpace(key), strings.TrimSpace(value)
	if len(validation.IsQualifiedName(key))+len(validation.IsValidLabelValue(value)) > 0 {
		return fmt.Errorf("%.80q is not one label, such as example.com/rack=a", label)
	}
	if other, set := selector[key]; set && other != value {
		return fmt.Errorf("it asks for a node with %s=%s, and the pod or another of its networks for %s=%s", key, value, key, other)
	}
	selector[key] = value
	return nil
}

// netInfoPatches shows each container the pod's labels and annotations, among which Multus describes the pod's
// interfaces. A volume or a mount that the pod has already is left as it is.
func netInfoPatches(pod *corev1.Pod) (edits []jsonpatch.Operation) {
	if !slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == netInfoVolume }) {
		files := &corev1.DownwardAPIVolumeSource{}
		for _, field := range []string{"labels", "annotations"} {
			files.Items = append(files.Items, corev1.DownwardAPIVolumeFile{Path: field, FieldRef: &corev1.ObjectFieldSelector{FieldPath: "metadata." + field}})
		}
		edits = append(edits, appendTo("/spec/volumes", pod.Spec.Volumes, corev1.Volume{Name: netInfoVolume, VolumeSource: corev1.VolumeSource{DownwardAPI: files}}))
	}
	// A runtime cannot make a mount point below a read-only mount.
	inTheWay := func(m corev1.VolumeMount) bool {
		return m.Name == netInfoVolume || strings.HasPrefix(m.MountPath+"/", netInfoPath+"/")
	}
	for i, container := range pod.Spec.Containers {
		if !slices.ContainsFunc(container.VolumeMounts, inTheWay) {
			mount := corev1.VolumeMount{Name: netInfoVolume, MountPath: netInfoPath, ReadOnly: true}
			edits = append(edits, appendTo(fmt.Sprintf("/spec/containers/%d/volumeMounts", i), container.VolumeMounts, mount))
		}
	}
	return edits
}

// appendTo does not write the whole list back, which would drop the fields that a newer API server has and Riser does not know.
func appendTo[T any](path string, list []T, item T) jsonpatch.Operation {
	if len(list) == 0 {
		return jsonpatch.NewOperation("add", path, []T{item})
	}
	return jsonpatch.NewOperation("add", path+"/-", item)
}
