package kmm

import (
	"context"
	"encoding/json"
	"maps"

	jsonpatch "github.com/evanphx/json-patch/v5"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"riser.io/riser/internal/operator/driver/variant"
	"riser.io/riser/internal/operator/foreign"
)

// write creates a Module or renews how its image is had, and reports whether an earlier one has yet to go.
func (i *Installer) write(ctx context.Context, v variant.Variant, want *Module, images *Images) (leaving bool, err error) {
	have, err := i.get(ctx, KindModule, want.Name)
	switch {
	case apierrors.IsNotFound(err) && metav1.GetControllerOf(images) != nil:
		return true, nil // KMM would give a new Module the old one's record, with the failure in it.
	case apierrors.IsNotFound(err):
		if have.Object, err = runtime.DefaultUnstructuredConverter.ToUnstructured(want); err != nil {
			return false, err
		}
		log.FromContext(ctx).Info("Creating a driver's Module", "name", want.Name)
		return false, client.IgnoreAlreadyExists(i.client.Create(ctx, have))
	case err != nil:
		return false, err
	case have.GetDeletionTimestamp() != nil:
		return true, nil
	}

	state, current := images.State(want.Mapping().ContainerImage), variant.Current(have, want)
	nodes, _, _ := unstructured.NestedInt64(have.Object, "status", "moduleLoader", "desiredNumber") // KMM leaves out a zero.
	switch unmade := images.Name != "" && state != ImageExists && nodes == 0; {
	case !current && unmade:
		// KMM keeps the pod that pulls with the old secret, and on OpenShift the Build with the old arguments.
		return true, i.delete(ctx, have, state)
	case !current:
		return false, i.renew(ctx, have, want)
	case unmade && state == ImageDoesNotExist && v.CoreOS():
		return i.retryInterrupted(ctx, have)
	case unmade:
		return false, i.releaseBuild(ctx, have, want)
	default:
		return false, nil
	}
}

// delete removes a Module that no node has loaded. After a failure, KMM's records of that go first. Otherwise they go
// last, since KMM lets go of a build that has not ended only once its owner has gone.
func (i *Installer) delete(ctx context.Context, module client.Object, state string) error {
	order := metav1.DeletePropagationBackground
	if state == ImageDoesNotExist {
		order = metav1.DeletePropagationForeground
	}
	log.FromContext(ctx).Info("Deleting a driver's Module, so that KMM starts afresh on its image", "name", module.GetName())
	return client.IgnoreNotFound(i.client.Delete(ctx, module, client.PropagationPolicy(order), client.Preconditions{UID: new(module.GetUID())}))
}

// retryInterrupted deletes a Module whose Build has lost its pod, which KMM takes for a failure like any other.
// The drains for a policy's own MachineConfig come just while its driver is being built.
func (i *Installer) retryInterrupted(ctx context.Context, module client.Object) (leaving bool, err error) {
	if uid, _ := i.failed.Load(module.GetName()); uid == module.GetUID() {
		return false, nil
	}
	switch interrupted, err := i.builds.Interrupted(ctx, i.namespace, map[string]string{LabelModule: module.GetName()}); {
	case err != nil:
		return false, err
	case interrupted:
		return true, i.delete(ctx, module, ImageDoesNotExist)
	default:
		i.failed.Store(module.GetName(), module.GetUID())
		return false, nil
	}
}

// releaseBuild lets a build leave the Module's own nodes, once KMM has shown that it gives a build no tolerations.
func (i *Installer) releaseBuild(ctx context.Context, have *unstructured.Unstructured, want *Module) error {
	if build := want.Mapping().Build; build == nil || maps.Equal(build.Selector, want.Spec.Selector) {
		return nil
	}
	read, err := foreign.Decode[Module](have)
	if err != nil {
		return err
	}
	for _, mapping := range read.Spec.ModuleLoader.Container.KernelMappings {
		if mapping.Build != nil && maps.Equal(mapping.Build.Selector, want.Spec.Selector) {
			return i.renew(ctx, have, want)
		}
	}
	return nil
}

// renew changes only how a Module's image is had, since KMM would answer any other change by
// reloading the driver on all nodes at once.
func (i *Installer) renew(ctx context.Context, have *unstructured.Unstructured, want *Module) error {
	read, err := foreign.Decode[Module](have)
	if err != nil {
		return err
	}
	renewed := read
	renewed.Annotations, renewed.Spec.ImageRepoSecret = labels.Merge(read.Annotations, want.Annotations), want.Spec.ImageRepoSecret
	renewed.Spec.ModuleLoader.Container.KernelMappings = want.Spec.ModuleLoader.Container.KernelMappings
	before, _ := json.Marshal(read) // Plain data always encodes.
	after, _ := json.Marshal(renewed)
	patch, err := jsonpatch.CreateMergePatch(before, after)
	if err != nil {
		return err
	}
	log.FromContext(ctx).Info("Updating a driver's Module", "name", want.Name)
	return i.client.Patch(ctx, have, client.RawPatch(types.MergePatchType, patch))
}
