package cluster

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"riser.io/riser/internal/operator/driver/kmm"
	"riser.io/riser/internal/operator/foreign"
	"riser.io/riser/internal/operator/openshift"
)

// imageJob stands for the pods with which KMM looks for one Module's image, and then builds or signs it.
// None of them tolerates a taint.
type imageJob struct {
	// hasSecret and precompiled are as the Module was when KMM made its pod to pull the image. It makes no second.
	hasSecret, precompiled bool
	// build is nil until the build has started.
	build *runningBuild
}

type runningBuild struct {
	node   *Node
	bootID string
	// selector is that of OpenShift's Build, which follows no later change of the Module.
	selector map[string]string
}

// syncImage takes a Module's image a step further, and returns its state. A record that is left from an earlier
// Module of that name is taken over, with the state in it.
func (k *kmmStandIn) syncImage(ctx context.Context, module *kmm.Module, nodes []joinedNode) (state string, err error) {
	object := foreign.Object(kmm.GVK(kmm.KindImages), client.ObjectKey{Namespace: Namespace, Name: module.Name})
	_, err = controllerutil.CreateOrUpdate(ctx, k.Client, object, func() error {
		object.SetOwnerReferences([]metav1.OwnerReference{*metav1.NewControllerRef(module, kmm.GVK(kmm.KindModule))})
		if k.isOpenShift() { // Its KMM notes the tolerations, though a Build cannot have any.
			object.Object["spec"] = map[string]any{"tolerations": []any{map[string]any{"operator": "Exists"}}}
		}
		images, err := foreign.Decode[kmm.Images](object)
		image := module.Mapping().ContainerImage
		if state = images.State(image); err == nil && slices.ContainsFunc(nodes, func(n joinedNode) bool { return n.targetOf(module) }) {
			state, err = k.nextState(ctx, module, object, state, nodes)
		}
		if err != nil || state == "" {
			return err
		}
		return unstructured.SetNestedSlice(object.Object, []any{map[string]any{"image": image, "status": state}}, "status", "imagesStates")
	})
	return state, err
}

// nextState never leaves Exists or DoesNotExist, since KMM neither looks nor tries again.
func (k *kmmStandIn) nextState(ctx context.Context, module *kmm.Module, images client.Object, state string, nodes []joinedNode) (string, error) {
	mapping := module.Mapping()
	if k.jobs[module.UID] == nil {
		k.jobs[module.UID] = &imageJob{hasSecret: module.Spec.ImageRepoSecret != nil, precompiled: mapping.Build == nil && mapping.Sign == nil}
	}
	job, schedulable := k.jobs[module.UID], nodeFor(nil, nodes) != nil
	switch {
	case state == "" && schedulable:
		return k.look(job, mapping), nil
	case state == kmm.ImageNeedsBuilding && mapping.Build != nil:
		return k.build(ctx, job, module, images, nodes)
	case state == kmm.ImageNeedsSigning && mapping.Sign != nil && schedulable:
		return k.sign(ctx, mapping)
	default:
		return state, nil
	}
}

// nodeFor returns a node that can take a pod without tolerations, or nil.
func nodeFor(selector map[string]string, nodes []joinedNode) *Node {
	if i := slices.IndexFunc(nodes, func(n joinedNode) bool { return n.admits(selector, nil) }); i >= 0 {
		return nodes[i].Node
	}
	return nil
}

// look returns the outcome of pulling an image. KMM never gives up on one that it cannot make.
func (k *kmmStandIn) look(job *imageJob, mapping kmm.KernelMapping) string {
	obstacle := k.Images.pullObstacle(mapping.ContainerImage, job.hasSecret)
	published := job.precompiled || k.pushed.Has(mapping.ContainerImage)
	switch {
	case published && obstacle == "":
		return kmm.ImageExists
	case job.precompiled:
		return ""
	case mapping.Build != nil:
		return kmm.ImageNeedsBuilding
	default:
		return kmm.ImageNeedsSigning
	}
}

// build pushes to the image's own tag even if a signing is to follow, as the releases after 2.6 do.
func (k *kmmStandIn) build(ctx context.Context, job *imageJob, module *kmm.Module, images client.Object, nodes []joinedNode) (string, error) {
	mapping := module.Mapping()
	if job.build == nil || !k.isOpenShift() {
		job.build = &runningBuild{selector: mapping.Build.Selector}
	}
	b := job.build
	if b.node == nil {
		if b.node = nodeFor(b.selector, nodes); b.node == nil {
			return kmm.ImageNeedsBuilding, nil
		}
		b.bootID = b.node.Host.BootID()
	}
	switch fault := k.Images.fault(mapping.ContainerImage); {
	case b.bootID != b.node.Host.BootID(): // The node was drained. Only plain KMM starts another pod.
		return kmm.ImageDoesNotExist, k.recordBuild(ctx, images, "Error", "BuildPodDeleted")
	case fault == ImageBuilding:
		return kmm.ImageNeedsBuilding, k.recordBuild(ctx, images, "Running", "")
	case fault == ImageUnbuildable:
		return kmm.ImageDoesNotExist, k.recordBuild(ctx, images, "Failed", "DockerBuildFailed")
	}
	k.pushed.Insert(mapping.ContainerImage)
	if mapping.Sign != nil {
		return kmm.ImageNeedsSigning, nil
	}
	return kmm.ImageExists, nil
}

// recordBuild writes the Build of a Module, on OpenShift.
func (k *kmmStandIn) recordBuild(ctx context.Context, images client.Object, phase, reason string) error {
	if !k.isOpenShift() {
		return nil
	}
	build := foreign.Object(openshift.BuildKind, client.ObjectKey{Namespace: Namespace, Name: images.GetName() + "-build"})
	_, err := controllerutil.CreateOrUpdate(ctx, k.Client, build, func() error {
		build.SetLabels(map[string]string{kmm.LabelModule: images.GetName()})
		build.SetOwnerReferences([]metav1.OwnerReference{*metav1.NewControllerRef(images, kmm.GVK(kmm.KindImages))})
		build.Object["status"] = map[string]any{"phase": phase, "reason": reason}
		return nil
	})
	return err
}

// sign does not begin, and says nothing, while a Secret or its key is missing.
func (k *kmmStandIn) sign(ctx context.Context, mapping kmm.KernelMapping) (string, error) {
	for key, name := range map[string]string{"key": mapping.Sign.KeySecret.Name, "cert": mapping.Sign.CertSecret.Name} {
		var secret corev1.Secret
		if err := k.Client.Get(ctx, client.ObjectKey{Namespace: Namespace, Name: name}, &secret); err != nil || secret.Data[key] == nil {
			return kmm.ImageNeedsSigning, client.IgnoreNotFound(err)
		}
	}
	if k.Images.fault(mapping.ContainerImage) == ImageUnsignable {
		return kmm.ImageDoesNotExist, nil
	}
	k.pushed.Insert(mapping.ContainerImage)
	return kmm.ImageExists, nil
}
