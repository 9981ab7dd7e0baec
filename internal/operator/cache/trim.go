package cache

import (
	"maps"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/checks"
)

// Trim drops from an object what no controller reads.
func Trim(object any) (any, error) {
	switch o := object.(type) {
	case *corev1.Node:
		return trimNode(o), nil
	case *corev1.Pod:
		return trimPod(o), nil
	case *v1alpha1.DeviceNode:
		o.ManagedFields, o.Status.Devices, o.Status.Holders = nil, nil, nil
		o.Status.Repairs = trimRepairs(o.Status.Repairs)
	case *resourcev1.ResourceSlice:
		trimSlice(o)
	case *v1alpha1.DevicePolicy:
		o.ManagedFields = nil
		maps.DeleteFunc(o.Annotations, func(key, _ string) bool {
			return key != v1alpha1.AnnotationApprove && key != v1alpha1.AnnotationWriteOff && key != v1alpha1.AnnotationApproveRepairs
		})
	case *v1alpha1.VMNodePool:
		o.ManagedFields = nil
		maps.DeleteFunc(o.Annotations, func(key, _ string) bool { return !strings.HasPrefix(key, "riser.io/") })
	case *v1alpha1.DeviceNetwork, *metav1.PartialObjectMetadata:
		o.(metav1.Object).SetManagedFields(nil)
		o.(metav1.Object).SetAnnotations(nil)
	}
	return object, nil
}

// PreparePatchBase readies a shallow copy of an object for a merge patch to be computed against. A map or a
// status that an edit leaves empty would be patched as null, which also erases what was trimmed from it.
// So each gets a placeholder, which is on both sides of the comparison and never reaches the patch.
func PreparePatchBase(object metav1.Object) {
	const placeholder = "(trimmed)"
	object.SetAnnotations(labels.Merge(object.GetAnnotations(), labels.Set{placeholder: ""}))
	switch o := object.(type) {
	case *corev1.Node:
		for _, resources := range []*corev1.ResourceList{&o.Status.Capacity, &o.Status.Allocatable} {
			padded := corev1.ResourceList{placeholder: {}}
			maps.Copy(padded, *resources)
			*resources = padded
		}
	case *v1alpha1.DeviceNode:
		// The agent's report is costly to compare, and the operator never writes it.
		o.Status = v1alpha1.DeviceNodeStatus{Summary: placeholder, Conditions: o.Status.Conditions}
	}
}

// trimRepairs drops the checks that found nothing, which every GPU of a healthy fleet has after a change of driver.
func trimRepairs(devices []v1alpha1.DeviceRepairs) (kept []v1alpha1.DeviceRepairs) {
	for _, device := range devices {
		history := device.History
		device.History = nil
		for _, past := range history {
			if past.Cause == v1alpha1.CauseFault || past.Outcome == v1alpha1.OutcomeRepaired {
				device.History = append(device.History, past)
			}
		}
		if device.Current != nil || device.History != nil {
			kept = append(kept, device)
		}
	}
	return kept
}

// trimSlice leaves each device its pool's name, its taints and the name of its counter set.
func trimSlice(slice *resourcev1.ResourceSlice) {
	slice.ObjectMeta = identity(&slice.ObjectMeta)
	attributes := map[string]map[resourcev1.QualifiedName]resourcev1.DeviceAttribute{}
	for i, device := range slice.Spec.Devices {
		pool := checks.PoolOf(device)
		if attributes[pool] == nil {
			attributes[pool] = map[resourcev1.QualifiedName]resourcev1.DeviceAttribute{v1alpha1.AttributeResourceName: {StringValue: &pool}}
		}
		for j := range device.ConsumesCounters {
			device.ConsumesCounters[j].Counters = nil
		}
		slice.Spec.Devices[i] = resourcev1.Device{Attributes: attributes[pool], Taints: device.Taints, ConsumesCounters: device.ConsumesCounters}
	}
	slice.Spec.SharedCounters = nil
}

// trimNode also drops the timestamps, so that a heartbeat changes nothing but the resource version.
func trimNode(node *corev1.Node) *corev1.Node {
	trimmed := &corev1.Node{
		ObjectMeta: identity(&node.ObjectMeta),
		Spec:       corev1.NodeSpec{Taints: node.Spec.Taints, Unschedulable: node.Spec.Unschedulable},
		Status: corev1.NodeStatus{
			Capacity:    extended(node.Status.Capacity),
			Allocatable: extended(node.Status.Allocatable),
			NodeInfo:    corev1.NodeSystemInfo{BootID: node.Status.NodeInfo.BootID, ContainerRuntimeVersion: node.Status.NodeInfo.ContainerRuntimeVersion},
		},
	}
	for _, key := range []string{v1alpha1.AnnotationLabels, v1alpha1.AnnotationUnhealthy, v1alpha1.AnnotationDegraded, checks.AnnotationCurrentConfig, checks.AnnotationDesiredConfig} {
		if value, ok := node.Annotations[key]; ok {
			metav1.SetMetaDataAnnotation(&trimmed.ObjectMeta, key, value)
		}
	}
	for _, c := range node.Status.Conditions {
		switch c.Type {
		case corev1.NodeReady:
			trimmed.Status.Conditions = append(trimmed.Status.Conditions, corev1.NodeCondition{Type: c.Type, Status: c.Status})
		case v1alpha1.NodeConditionUnhealthy:
			trimmed.Status.Conditions = append(trimmed.Status.Conditions, c)
		}
	}
	return trimmed
}

func trimPod(pod *corev1.Pod) *corev1.Pod {
	trimmed := &corev1.Pod{ObjectMeta: identity(&pod.ObjectMeta), Spec: corev1.PodSpec{NodeName: pod.Spec.NodeName}}
	trimmed.Labels = nil
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.PodReady {
			trimmed.Status.Conditions = []corev1.PodCondition{{Type: c.Type, Status: c.Status}}
		}
	}
	return trimmed
}

func identity(m *metav1.ObjectMeta) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Name:              m.Name,
		Namespace:         m.Namespace,
		UID:               m.UID,
		ResourceVersion:   m.ResourceVersion,
		DeletionTimestamp: m.DeletionTimestamp,
		Labels:            m.Labels,
	}
}

// extended keeps the resources whose names have a domain, as those of all pools do.
func extended(resources corev1.ResourceList) corev1.ResourceList {
	maps.DeleteFunc(resources, func(name corev1.ResourceName, _ resource.Quantity) bool { return !strings.Contains(string(name), "/") })
	return resources
}
