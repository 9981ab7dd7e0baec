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

// Ensure writes the variant's Module, and says how its image stands.
func (i *Installer) Ensure(ctx context.Context, v variant.Variant) (variant.Progress, error) {
	if served, err := i.kinds.Served(ctx, GVK(KindModule)); err != nil || !served {
		return variant.Failure("The amd driver has source: KMM, but Kernel Module Management is not installed. Install KMM 2.4 or later, or use source: Existing."), err
	}
	if err := i.write(ctx, i.Module(v)); err != nil {
		return variant.Progress{}, fmt.Errorf("writing Module %s: %w", v.Name, err)
	}
	if config := v.Config.AMD; config.Precompiled && config.Sign == nil {
		// KMM never gives up on an image that it cannot make. The pull on the node tells.
		return variant.Done(), nil
	}
	if served, err := i.kinds.Served(ctx, GVK(KindImages)); err != nil || !served {
		return variant.Failure("This release of Kernel Module Management does not report on its builds. Upgrade to KMM 2.4 or later."), err
	}
	return i.made(ctx, v)
}

// write creates a Module or renews how its image is had. Nothing else is changed, since KMM would
// answer that by reloading the driver on all nodes at once.
func (i *Installer) write(ctx context.Context, want *Module) error {
	have, err := i.get(ctx, KindModule, want.Name)
	switch {
	case apierrors.IsNotFound(err):
		if have.Object, err = runtime.DefaultUnstructuredConverter.ToUnstructured(want); err != nil {
			return err
		}
		log.FromContext(ctx).Info("Creating a driver's Module", "name", want.Name)
		return client.IgnoreAlreadyExists(i.client.Create(ctx, have))
	case err != nil || variant.Current(have, want):
		return err
	}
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

// made says whether KMM has found, built or signed the variant's image.
func (i *Installer) made(ctx context.Context, v variant.Variant) (variant.Progress, error) {
	var images Images
	object, err := i.get(ctx, KindImages, v.Name)
	if err == nil {
		err = runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &images)
	}
	if client.IgnoreNotFound(err) != nil {
		return variant.Progress{}, fmt.Errorf("reading %s %s: %w", KindImages, v.Name, err)
	}
	what := fmt.Sprintf("version %s of the amd driver for %s %s and the kernel %s", v.Config.AMD.Version, v.OS.ID, v.OS.Version, v.Kernel)
	pods := fmt.Sprintf("`kubectl logs -n %s -l %s=%s`", i.namespace, labelModule, v.Name)
	switch states := images.Status.ImagesStates; {
	case slices.Contains(states, ImageState{v.Image, ImageExists}):
		return variant.Done(), nil
	case slices.Contains(states, ImageState{v.Image, ImageDoesNotExist}):
		return variant.Failure("KMM could not build or sign %s. See %s. Choose a version that supports them, or delete the Module %s/%s to try again.",
			what, pods, i.namespace, v.Name), nil
	default:
		return variant.Waiting("KMM is making the image of %s. If this lasts, see %s, and whether KMM runs.", what, pods), nil
	}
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
