package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// HyperConvergedKind is what holds KubeVirt's settings on OpenShift.
var HyperConvergedKind = schema.GroupVersionKind{Group: "hco.kubevirt.io", Version: "v1", Kind: "HyperConverged"}

// KubeVirtKey names the KubeVirt.
var KubeVirtKey = client.ObjectKey{Namespace: "kubevirt", Name: "kubevirt"}

func (c *Cluster) installKubeVirt(ctx context.Context) (standIn, error) {
	kinds := []kind{
		{virtv1.VirtualMachineInstanceGroupVersionKind, "virtualmachineinstances", namespaced, ""},
		{virtv1.VirtualMachineGroupVersionKind, "virtualmachines", namespaced, ""},
		{virtv1.KubeVirtGroupVersionKind, "kubevirts", namespaced, "kubevirt.yaml"},
	}
	objects := []string{
		"{apiVersion: v1, kind: Namespace, metadata: {name: kubevirt}}",
		`{apiVersion: kubevirt.io/v1, kind: KubeVirt, metadata: {namespace: kubevirt, name: kubevirt},
		  spec: {configuration: {developerConfiguration: {featureGates: [HostDevices]}}}}`,
	}
	if c.isOpenShift() {
		kinds = append(kinds, kind{HyperConvergedKind, "hyperconvergeds", namespaced, "hyperconverged.yaml"})
		objects = append(objects, "{apiVersion: hco.kubevirt.io/v1, kind: HyperConverged, metadata: {namespace: kubevirt, name: kubevirt-hyperconverged}, spec: {}}")
	}
	if err := c.define(ctx, kinds...); err != nil {
		return nil, err
	}
	return c.runVMs, errors.Join(c.create(ctx, objects...), c.serveEvictions(ctx))
}

// runVMs gives each VM an instance, and each instance a launcher pod that asks for its host
// devices. Like KubeVirt 1.9, it leaves the requests of Multus networks to a webhook.
func (c *Cluster) runVMs(ctx context.Context) error {
	var (
		vms       virtv1.VirtualMachineList
		instances virtv1.VirtualMachineInstanceList
	)
	errs := []error{c.Client.List(ctx, &vms), c.Client.List(ctx, &instances)}
	for _, vm := range vms.Items {
		runs := slices.ContainsFunc(instances.Items, func(i virtv1.VirtualMachineInstance) bool { return i.Namespace == vm.Namespace && i.Name == vm.Name })
		if runs || vm.DeletionTimestamp != nil || ptr.Deref(vm.Spec.RunStrategy, "") != virtv1.RunStrategyAlways {
			continue
		}
		instance := &virtv1.VirtualMachineInstance{ObjectMeta: vm.Spec.Template.ObjectMeta, Spec: vm.Spec.Template.Spec}
		instance.Namespace, instance.Name = vm.Namespace, vm.Name
		instance.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(&vm, virtv1.VirtualMachineGroupVersionKind)}
		errs = append(errs, c.Client.Create(ctx, instance))
	}
	for _, instance := range instances.Items {
		if instance.DeletionTimestamp == nil {
			errs = append(errs, c.launch(ctx, &instance))
		}
	}
	return errors.Join(errs...)
}

// LauncherKey names an instance's pod.
func LauncherKey(instance *virtv1.VirtualMachineInstance) client.ObjectKey {
	return client.ObjectKey{Namespace: instance.Namespace, Name: "virt-launcher-" + instance.Name + "-" + string(instance.UID[:5])}
}

func (c *Cluster) launch(ctx context.Context, instance *virtv1.VirtualMachineInstance) error {
	var pod corev1.Pod
	switch err := c.Client.Get(ctx, LauncherKey(instance), &pod); {
	case apierrors.IsNotFound(err) && instance.Status.Phase == virtv1.Running:
		return c.Client.Delete(ctx, instance)
	case apierrors.IsNotFound(err):
		if err := c.checkPermitted(ctx, instance); err != nil {
			return err
		}
		return c.Client.Create(ctx, launcher(instance))
	case err != nil || pod.Status.Phase != corev1.PodRunning || instance.Status.Phase == virtv1.Running:
		return err
	}
	instance.Status.Phase, instance.Status.NodeName = virtv1.Running, pod.Spec.NodeName
	instance.Status.Conditions = []virtv1.VirtualMachineInstanceCondition{{Type: virtv1.VirtualMachineInstanceReady, Status: corev1.ConditionTrue}, migratable(instance)}
	return c.Client.Update(ctx, instance)
}

// migratable is virt-handler's verdict, as far as it rests on devices. An SR-IOV interface is unplugged for a migration.
func migratable(instance *virtv1.VirtualMachineInstance) virtv1.VirtualMachineInstanceCondition {
	verdict := virtv1.VirtualMachineInstanceCondition{Type: virtv1.VirtualMachineInstanceIsMigratable, Status: corev1.ConditionTrue}
	if devices := instance.Spec.Domain.Devices; len(devices.HostDevices)+len(devices.GPUs) > 0 {
		verdict.Status, verdict.Reason = corev1.ConditionFalse, virtv1.VirtualMachineInstanceReasonHostDeviceNotMigratable
		verdict.Message = "The instance has a host device."
	}
	return verdict
}

// checkPermitted is virt-controller's check, which permits everything while there is no list.
func (c *Cluster) checkPermitted(ctx context.Context, instance *virtv1.VirtualMachineInstance) error {
	permitted, err := c.PermittedDevices(ctx)
	for _, device := range instance.Spec.Domain.Devices.HostDevices {
		listed := func(entry string) bool { return strings.HasPrefix(entry, device.DeviceName+" ") }
		if err == nil && permitted != nil && !slices.ContainsFunc(permitted, listed) {
			return fmt.Errorf("%s is not permitted", device.DeviceName)
		}
	}
	return err
}

// PermittedDevices returns each entry of the allow-list as its resource name, its selector and whether
// it is external, with spaces between. It is nil if there is no list.
func (c *Cluster) PermittedDevices(ctx context.Context) ([]string, error) {
	kind, parent := virtv1.KubeVirtGroupVersionKind, "configuration"
	if c.isOpenShift() {
		kind, parent = HyperConvergedKind, "virtualization"
	}
	objects, err := c.List(ctx, kind)
	if len(objects) == 0 {
		return nil, err
	}
	lists, exists, err := unstructured.NestedMap(objects[0].Object, "spec", parent, "permittedHostDevices")
	if !exists {
		return nil, err
	}
	entries := []string{}
	for _, name := range []string{"pciHostDevices", "mediatedDevices"} {
		list, _ := lists[name].([]any)
		for _, value := range list {
			e := value.(map[string]any)
			selector := cmp.Or(e["pciVendorSelector"], e["pciDeviceSelector"], e["mdevNameSelector"])
			entries = append(entries, fmt.Sprintf("%s %s %t", e["resourceName"], selector, e["externalResourceProvider"] == true))
		}
	}
	return entries, nil
}

func launcher(instance *virtv1.VirtualMachineInstance) *corev1.Pod {
	limits := corev1.ResourceList{}
	for _, device := range instance.Spec.Domain.Devices.HostDevices {
		count := limits[corev1.ResourceName(device.DeviceName)]
		limits[corev1.ResourceName(device.DeviceName)] = *resource.NewQuantity(count.Value()+1, resource.DecimalSI)
	}
	var networks []string
	for _, network := range instance.Spec.Networks {
		if network.Multus != nil {
			networks = append(networks, network.Multus.NetworkName)
		}
	}
	key := LauncherKey(instance)
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: key.Namespace, Name: key.Name,
			Labels:          labels.Merge(instance.Labels, labels.Set{virtv1.AppLabel: "virt-launcher", "vm.kubevirt.io/name": instance.Name}),
			Annotations:     map[string]string{"k8s.v1.cni.cncf.io/networks": strings.Join(networks, ","), virtv1.DomainAnnotation: instance.Name},
			OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(instance, virtv1.VirtualMachineInstanceGroupVersionKind)},
		},
		Spec: corev1.PodSpec{
			NodeSelector: instance.Spec.NodeSelector,
			Volumes:      []corev1.Volume{{Name: "private", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}}},
			Containers:   []corev1.Container{{Name: "compute", Image: "example.com/virt-launcher", Resources: corev1.ResourceRequirements{Limits: limits}}},
		},
	}
}

// Heartbeat is one of virt-handler's on a node. It removes the mediated devices whose types the allow-list does
// not have as external, and returns how many those were.
func (c *Cluster) Heartbeat(ctx context.Context, n *Node) (removed int, err error) {
	permitted, err := c.PermittedDevices(ctx)
	if err != nil {
		return 0, err
	}
	var types []string
	for _, entry := range permitted {
		_, rest, _ := strings.Cut(entry, " ")
		if selector, external := strings.CutSuffix(rest, " true"); external {
			types = append(types, selector)
		}
	}
	return n.Host.KeepMediated(types...)
}
