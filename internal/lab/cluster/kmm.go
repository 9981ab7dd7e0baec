package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"riser.io/riser/internal/lab/simhost"
	"riser.io/riser/internal/operator/driver/kmm"
)

func (c *Cluster) installKMM(ctx context.Context) (standIn, error) {
	k := &kmmStandIn{Cluster: c, loaded: map[*Node]loadedModule{}, working: map[*Node]string{}, failed: map[types.UID]bool{}, pushed: map[string]bool{}}
	return k.pass, c.define(ctx,
		kind{kmm.GVK(kmm.KindImages), "moduleimagesconfigs", namespaced, ""}, kind{kmm.GVK(kmm.KindModule), "modules", namespaced, "kmm-modules.yaml"})
}

// Modules returns KMM's Modules in Riser's namespace.
func (c *Cluster) Modules(ctx context.Context) ([]kmm.Module, error) {
	return listAs[kmm.Module](ctx, c, kmm.GVK(kmm.KindModule), client.InNamespace(Namespace))
}

// kmmStandIn does for amdgpu and gim what KMM does. It builds a Module's image if the Module selects a node,
// and keeps the module loaded on those nodes whose version label matches, by way of a worker pod.
type kmmStandIn struct {
	*Cluster
	loaded map[*Node]loadedModule
	// working names the Module that each node has a worker for.
	working map[*Node]string
	// failed has the Modules whose image could not be made, and pushed the images that a build has left in the registry.
	failed map[types.UID]bool
	pushed map[string]bool
}

type loadedModule struct {
	name, bootID string
	// firmware is true if the module came with firmware.
	firmware bool
}

// firmwareDir is the default of KMM's worker.firmwareHostPath, which OpenShift's KMM has changed.
func (k *kmmStandIn) firmwareDir() string {
	if k.isOpenShift() {
		return "/var/lib/firmware"
	}
	return "/lib/firmware"
}

func (k *kmmStandIn) pass(ctx context.Context) error {
	modules, err := k.Modules(ctx)
	if err != nil || len(modules)+len(k.loaded)+len(k.working) == 0 {
		return err
	}
	var objects corev1.NodeList
	if err := k.Client.List(ctx, &objects); err != nil {
		return err
	}
	nodes := k.Nodes()
	maps.DeleteFunc(k.loaded, func(n *Node, _ loadedModule) bool { return !slices.Contains(nodes, n) })
	maps.DeleteFunc(k.working, func(n *Node, _ string) bool { return !slices.Contains(nodes, n) })
	var errs []error
	for _, object := range objects.Items {
		if i := slices.IndexFunc(nodes, func(n *Node) bool { return n.Name == object.Name }); i >= 0 {
			errs = append(errs, k.syncNode(ctx, nodes[i], object.Labels, modules))
		}
	}
	return errors.Join(errs...)
}

func (k *kmmStandIn) syncNode(ctx context.Context, n *Node, has labels.Set, modules []kmm.Module) error {
	var wanted *kmm.Module
	for _, module := range modules {
		container := module.Spec.ModuleLoader.Container
		if module.DeletionTimestamp != nil || !labels.SelectorFromSet(module.Spec.Selector).Matches(has) || container.KernelMappings[0].Literal != n.Host.KernelRelease() {
			continue
		}
		exists, err := k.build(ctx, &module)
		if err != nil {
			return err
		}
		if exists && has[kmm.VersionLabel(Namespace, module.Name)] == container.Version {
			wanted = &module
		}
	}
	switch loaded, isLoaded := k.loaded[n]; {
	case k.working[n] != "" && (wanted == nil || wanted.Name != k.working[n]):
		return k.dismiss(ctx, n)
	case isLoaded && (wanted == nil || wanted.Name != loaded.name):
		return k.unload(ctx, n, loaded)
	case wanted != nil && loaded.bootID != n.Host.BootID():
		return k.load(ctx, n, wanted)
	default:
		return nil
	}
}

// build records how a Module's image stands, and reports whether it exists.
func (k *kmmStandIn) build(ctx context.Context, module *kmm.Module) (bool, error) {
	mapping := module.Spec.ModuleLoader.Container.KernelMappings[0]
	image, state := mapping.ContainerImage, kmm.ImageExists
	// OpenShift's KMM makes no second try for the same Module, whichever of its arguments change.
	if keepsFailure := k.failed[module.UID] && k.isOpenShift(); keepsFailure || !k.make(mapping, k.failed[module.UID]) {
		state = kmm.ImageDoesNotExist
	}
	k.failed[module.UID] = state == kmm.ImageDoesNotExist
	images := &unstructured.Unstructured{}
	images.SetGroupVersionKind(kmm.GVK(kmm.KindImages))
	images.SetNamespace(Namespace)
	images.SetName(module.Name)
	_, err := controllerutil.CreateOrUpdate(ctx, k.Client, images, func() error {
		images.SetOwnerReferences([]metav1.OwnerReference{*metav1.NewControllerRef(module, kmm.GVK(kmm.KindModule))})
		return unstructured.SetNestedSlice(images.Object, []any{map[string]any{"image": image, "status": state}}, "status", "imagesStates")
	})
	return state == kmm.ImageExists, err
}

// make reports whether an image can be had. A first try takes any image that is in the registry. As in the
// releases after 2.6, a build is pushed to the image's own tag before it is signed.
func (k *kmmStandIn) make(mapping kmm.KernelMapping, again bool) bool {
	image := mapping.ContainerImage
	fault := k.Images.fault(image)
	if fault == ImageUnbuildable {
		return false
	}
	if fault != ImageUnsignable || mapping.Sign == nil {
		return true
	}
	found := k.pushed[image] && !again
	k.pushed[image] = k.pushed[image] || mapping.Build != nil
	return found
}

func worker(n *Node) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: Namespace, Name: "kmm-worker-" + n.Name}}
}

func (k *kmmStandIn) dismiss(ctx context.Context, n *Node) error {
	err := client.IgnoreNotFound(k.Client.Delete(ctx, worker(n)))
	if err == nil {
		delete(k.working, n)
	}
	return err
}

// load starts a worker and, once that runs, does its work. The version is what follows the kernel in the image's tag.
func (k *kmmStandIn) load(ctx context.Context, n *Node, module *kmm.Module) error {
	container, pod := module.Spec.ModuleLoader.Container, worker(n)
	mapping := container.KernelMappings[0]
	if err := k.Client.Get(ctx, client.ObjectKeyFromObject(pod), pod); err != nil {
		pod.Labels = map[string]string{"app.kubernetes.io/component": kmm.WorkerComponent, "kmm.node.kubernetes.io/module.name": module.Name}
		pod.Spec = corev1.PodSpec{NodeName: n.Name, Tolerations: module.Spec.Tolerations, Containers: []corev1.Container{{Name: "worker", Image: mapping.ContainerImage}}}
		k.working[n] = module.Name
		return k.Client.Create(ctx, pod)
	}
	if pod.Status.Phase != corev1.PodRunning || pod.DeletionTimestamp != nil {
		return nil
	}
	if slices.Contains(container.InTreeModulesToRemove, "amdgpu") {
		if err := n.Host.UnloadAMDGPU(); err != nil {
			return err
		}
	}
	_, version, _ := strings.Cut(mapping.ContainerImage, mapping.Literal+"-")
	version, _, _ = strings.Cut(strings.TrimPrefix(version, "vf-passthrough-"), "-")
	bootID, firmware := n.Host.BootID(), container.Modprobe.FirmwarePath != ""
	if firmware {
		if err := n.Host.CopyAMDFirmware(k.firmwareDir(), version); err != nil {
			return err
		}
	}
	if err := modprobe(n.Host, container.Modprobe, version); err != nil {
		return err
	}
	if err := errors.Join(k.label(ctx, n, module.Name, new("")), k.dismiss(ctx, n)); err != nil {
		return err
	}
	k.loaded[n] = loadedModule{module.Name, bootID, firmware}
	return nil
}

func modprobe(h *simhost.Host, module kmm.Modprobe, version string) error {
	if module.ModuleName != "gim" {
		return h.LoadAMDGPU(version)
	}
	var vfs int
	for _, parameter := range module.Parameters {
		_, _ = fmt.Sscanf(parameter, "vf_num=%d", &vfs) // Other parameters leave it as it is.
	}
	return h.LoadGIM(version, vfs)
}

func (k *kmmStandIn) unload(ctx context.Context, n *Node, loaded loadedModule) error {
	if loaded.bootID == n.Host.BootID() {
		if err := errors.Join(n.Host.UnloadAMDGPU(), n.Host.UnloadGIM()); err != nil {
			return err
		}
		if loaded.firmware {
			if err := n.Host.DeleteAMDFirmware(k.firmwareDir()); err != nil {
				return err
			}
		}
	}
	if err := k.label(ctx, n, loaded.name, nil); err != nil {
		return err
	}
	delete(k.loaded, n)
	return nil
}

// label says on the Node that a Module is loaded, or with nil that it is not.
func (k *kmmStandIn) label(ctx context.Context, n *Node, module string, value *string) error {
	patch, err := json.Marshal(map[string]any{"metadata": map[string]any{"labels": map[string]*string{kmm.LoadedLabel(Namespace, module): value}}})
	if err != nil {
		return err
	}
	return k.Client.Patch(ctx, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: n.Name}}, client.RawPatch(types.MergePatchType, patch))
}
