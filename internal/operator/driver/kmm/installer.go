// Package kmm installs AMD's driver through Kernel Module Management, with a Module for each variant.
//
// A node takes two labels. The Module's selector makes KMM build the image, and KMM's version
// label makes it load that. One Module for all versions would not do: once its version had
// changed, KMM would no longer give the old one to a node that has yet to take its turn.
package kmm

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	jsonpatch "github.com/evanphx/json-patch/v5"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/driver/variant"
	"riser.io/riser/internal/operator/foreign"
)

// Kinds knows which optional kinds the cluster has.
type Kinds interface {
	// Served reports whether a kind can be read.
	Served(context.Context, schema.GroupVersionKind) (bool, error)
}

// Installer manages the Modules in one namespace.
type Installer struct {
	client    client.Client
	kinds     Kinds
	namespace string
}

// NewInstaller returns an installer whose client reads from a cache.
func NewInstaller(c client.Client, kinds Kinds, namespace string) *Installer {
	return &Installer{client: c, kinds: kinds, namespace: namespace}
}

// Vendor returns AMD.
func (*Installer) Vendor() v1alpha1.Vendor { return v1alpha1.VendorAMD }

// Ensure writes the variant's Modules, and says how its image stands.
func (i *Installer) Ensure(ctx context.Context, v variant.Variant) (variant.Progress, error) {
	if served, err := i.kinds.Served(ctx, GVK(KindModule)); err != nil || !served {
		return variant.Failure("The amd driver has source: KMM, but Kernel Module Management is not installed. Install KMM 2.4 or later, or use source: Existing."), err
	}
	if served, err := i.kinds.Served(ctx, GVK(KindImages)); err != nil || !served {
		return variant.Failure("This release of Kernel Module Management is too old. If it came with AMD's chart, remove that chart first, " +
			"since its removal deletes every Module. Then install KMM 2.4 or later."), err
	}
	// The Module that signs comes only after the image that it signs, since KMM makes no second try.
	if builder := i.builder(v); builder != nil {
		_, err := i.get(ctx, KindModule, v.Name)
		if apierrors.IsNotFound(err) {
			if progress, err := i.ensure(ctx, v, builder); err != nil || !progress.Done {
				return progress, err
			}
		} else if err != nil {
			return variant.Progress{}, fmt.Errorf("reading Module %s: %w", v.Name, err)
		}
	}
	return i.ensure(ctx, v, i.Module(v))
}

// ensure writes one of a variant's Modules, and says whether KMM has found, built or signed its image.
func (i *Installer) ensure(ctx context.Context, v variant.Variant, want *Module) (variant.Progress, error) {
	mapping := want.Spec.ModuleLoader.Container.KernelMappings[0]
	state, err := i.imageState(ctx, want.Name, mapping.ContainerImage)
	if err != nil {
		return variant.Progress{}, fmt.Errorf("reading %s %s: %w", KindImages, want.Name, err)
	}
	leaving, err := i.write(ctx, want, state)
	if err != nil {
		return variant.Progress{}, fmt.Errorf("writing Module %s: %w", want.Name, err)
	}
	what := fmt.Sprintf("version %s of the amd driver for %s %s and the kernel %s", v.Config.AMD.Version, v.OS.ID, v.OS.Version, v.Kernel)
	pods := fmt.Sprintf("`kubectl logs -n %s -l %s=%s`", i.namespace, labelModule, want.Name)
	switch {
	case leaving:
		return variant.Waiting("The Module %s/%s is being deleted, and will be made anew. If this lasts, see whether KMM runs.", i.namespace, want.Name), nil
	case state == ImageExists:
		return variant.Done(), nil
	case mapping.Build == nil && mapping.Sign == nil:
		// KMM never gives up on an image that it cannot make. The pull on the node tells.
		return variant.Done(), nil
	case state == ImageDoesNotExist && mapping.Build != nil:
		return variant.Failure("KMM could not build %s. See %s. Choose a version that supports them, correct drivers.amd.build, or delete the Module %s/%s to try again.",
			what, pods, i.namespace, want.Name), nil
	case state == ImageDoesNotExist:
		return variant.Failure("KMM could not sign %s. See %s. Correct the Secrets of drivers.amd.sign, and delete the Module %s/%s to try again.",
			what, pods, i.namespace, want.Name), nil
	default:
		return variant.Waiting("KMM is making the image of %s. If this lasts, see %s, and whether KMM runs.", what, pods), nil
	}
}

// write creates a Module or renews how its image is had, and reports whether the Module is being deleted.
// state is that of its image.
func (i *Installer) write(ctx context.Context, want *Module, state string) (leaving bool, err error) {
	have, err := i.get(ctx, KindModule, want.Name)
	switch {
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
	case variant.Current(have, want):
		return false, nil
	}
	loaded, _, _ := unstructured.NestedInt64(have.Object, "status", "moduleLoader", "availableNumber") // KMM leaves out a zero.
	if unmade := slices.Contains([]string{ImageNeedsBuilding, ImageNeedsSigning, ImageDoesNotExist}, state); !unmade || loaded > 0 {
		return false, i.renew(ctx, have, want)
	}
	// OpenShift's KMM starts no new build for other arguments. The deletion is in the foreground, or
	// the next Module would inherit the record of the failure.
	log.FromContext(ctx).Info("Deleting a driver's Module, to make its image from other inputs", "name", want.Name)
	err = i.client.Delete(ctx, have, client.PropagationPolicy(metav1.DeletePropagationForeground), client.Preconditions{UID: new(have.GetUID())})
	return true, client.IgnoreNotFound(err)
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

// imageState returns what KMM says of a Module's image, or "".
func (i *Installer) imageState(ctx context.Context, module, image string) (string, error) {
	object, err := i.get(ctx, KindImages, module)
	if err != nil {
		return "", client.IgnoreNotFound(err)
	}
	images, err := foreign.Decode[Images](object)
	for _, state := range images.Status.ImagesStates {
		if state.Image == image {
			return state.Status, err
		}
	}
	return "", err
}

// get returns an object that has only its kind and name if there is an error.
func (i *Installer) get(ctx context.Context, kind, name string) (*unstructured.Unstructured, error) {
	object := foreign.Object(GVK(kind), client.ObjectKey{Namespace: i.namespace, Name: name})
	return object, i.client.Get(ctx, client.ObjectKeyFromObject(object), object)
}

// Objects returns Riser's Modules.
func (i *Installer) Objects(ctx context.Context) ([]client.Object, error) {
	if served, err := i.kinds.Served(ctx, GVK(KindModule)); err != nil || !served {
		return nil, err
	}
	var list unstructured.UnstructuredList
	list.SetGroupVersionKind(GVK(KindModule + "List"))
	return variant.Objects(ctx, i.client, i.namespace, &list)
}
