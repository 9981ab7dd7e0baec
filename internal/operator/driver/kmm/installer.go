// Package kmm installs AMD's driver through Kernel Module Management, with a Module for each variant.
//
// A node takes two labels. The Module's selector makes KMM build the image, and KMM's version
// label makes it load that. One Module for all versions would not do: once its version had
// changed, KMM would no longer give the old one to a node that has yet to take its turn.
package kmm

import (
	"context"
	"fmt"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/driver/variant"
	"riser.io/riser/internal/operator/foreign"
)

// Kinds knows which optional kinds the cluster has.
type Kinds interface {
	// Served reports whether a kind can be read.
	Served(context.Context, schema.GroupVersionKind) (bool, error)
}

// Builds knows OpenShift's Builds.
type Builds interface {
	// Interrupted reports whether a Build with these labels has lost its pod before its end.
	Interrupted(ctx context.Context, namespace string, labels map[string]string) (bool, error)
}

// Installer manages the Modules in one namespace.
type Installer struct {
	client    client.Client
	kinds     Kinds
	builds    Builds
	namespace string
	// failed has, by name, the UID of each Module whose Build is known to have failed of itself. Builds are not cached.
	failed sync.Map
}

// NewInstaller returns an installer whose client reads from a cache.
func NewInstaller(c client.Client, kinds Kinds, builds Builds, namespace string) *Installer {
	return &Installer{client: c, kinds: kinds, builds: builds, namespace: namespace}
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
	images, err := i.images(ctx, want.Name)
	if err != nil {
		return variant.Progress{}, fmt.Errorf("reading %s %s: %w", KindImages, want.Name, err)
	}
	if build := want.Mapping().Build; build != nil && images.Name != "" && len(images.Spec.Tolerations) == 0 {
		build.Selector = anyBuildNode()
	}
	switch leaving, err := i.write(ctx, v, want, images); {
	case err != nil:
		return variant.Progress{}, fmt.Errorf("writing Module %s: %w", want.Name, err)
	case leaving:
		return variant.Waiting("The Module %s/%s is being deleted, and will be made anew. If this lasts, see whether KMM runs.", i.namespace, want.Name), nil
	default:
		return imageProgress(v, want, images.State(want.Mapping().ContainerImage)), nil
	}
}

// images returns KMM's record of a Module's image, which is zero if KMM has made none.
func (i *Installer) images(ctx context.Context, module string) (*Images, error) {
	object, err := i.get(ctx, KindImages, module)
	if err != nil {
		return &Images{}, client.IgnoreNotFound(err)
	}
	images, err := foreign.Decode[Images](object)
	return &images, err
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
