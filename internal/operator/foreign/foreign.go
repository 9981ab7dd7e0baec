// Package foreign reaches the kinds of other projects, whose CRDs a cluster may lack, gain or lose.
//
// Their objects are not cached. A watch on their metadata wakes a controller, which then reads
// what it needs from the API server.
package foreign

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/metadata"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	"riser.io/riser/internal/operator/fleet"
)

// Kinds knows which CRDs exist, and keeps a watch on each kind of interest while its CRD does.
type Kinds struct {
	// Client reads from the API server, and refuses to write a field that a schema lacks.
	Client client.Client

	definitions client.Reader
	metadata    metadata.Interface
	// watches is by the name of the CRD. The map is complete before the manager starts.
	watches map[string][]*watch
	// life ends when the manager stops.
	life context.Context
}

// Watch is a controller's interest in a kind.
type Watch struct {
	Kind schema.GroupKind
	// Defined is called when the kind's CRD has come or gone.
	Defined func()
	// Changed, if it is set, is called for each object that is added, changed or deleted.
	Changed func(metav1.Object)
	// Selector narrows those objects by their labels.
	Selector string
	// SpecOnly leaves out the changes that do not raise an object's generation.
	SpecOnly bool
}

type watch struct {
	Watch
	// stop is nil while the kind is missing.
	stop context.CancelFunc
}

// Register adds to the manager the controller that starts and stops the watches.
func Register(ctx context.Context, env fleet.Env) (*Kinds, error) {
	mgr := env.Manager
	live, err := client.New(mgr.GetConfig(), client.Options{
		HTTPClient: mgr.GetHTTPClient(), Scheme: mgr.GetScheme(), FieldValidation: metav1.FieldValidationStrict,
	})
	if err != nil {
		return nil, err
	}
	k := &Kinds{Client: live, definitions: mgr.GetCache(), watches: map[string][]*watch{}, life: ctx}
	if k.metadata, err = metadata.NewForConfigAndClient(mgr.GetConfig(), mgr.GetHTTPClient()); err != nil {
		return nil, err
	}
	watched := predicate.NewPredicateFuncs(func(crd client.Object) bool { return k.watches[crd.GetName()] != nil })
	return k, env.Controller("foreign").For(Definition(), builder.WithPredicates(watched)).Complete(fleet.Reconciler(k.follow))
}

// Definition returns an empty CustomResourceDefinition, of which only the metadata is read.
func Definition() *metav1.PartialObjectMetadata {
	return &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: "apiextensions.k8s.io/v1", Kind: "CustomResourceDefinition"}}
}

// Watch adds a watch, and must be called before the manager starts.
func (k *Kinds) Watch(w Watch) {
	k.watches[crdName(w.Kind)] = append(k.watches[crdName(w.Kind)], &watch{Watch: w})
}

// Served reports whether the cluster has a kind.
func (k *Kinds) Served(ctx context.Context, kind schema.GroupKind) (bool, error) {
	err := k.definitions.Get(ctx, client.ObjectKey{Name: crdName(kind)}, Definition())
	if client.IgnoreNotFound(err) != nil {
		return false, fmt.Errorf("looking for the CRD %s: %w", crdName(kind), err)
	}
	return err == nil, nil
}

// List returns a kind's objects in the version that the cluster prefers, or none if it lacks the kind.
func (k *Kinds) List(ctx context.Context, kind schema.GroupKind, options ...client.ListOption) ([]unstructured.Unstructured, error) {
	if served, err := k.Served(ctx, kind); err != nil || !served {
		return nil, err
	}
	var list unstructured.UnstructuredList
	mapping, err := k.Client.RESTMapper().RESTMapping(kind)
	if err == nil {
		list.SetGroupVersionKind(mapping.GroupVersionKind)
		err = k.Client.List(ctx, &list, options...)
	}
	if err != nil {
		return nil, fmt.Errorf("listing %s: %w", crdName(kind), err)
	}
	return list.Items, nil
}

// Get returns an object, or nil if the cluster lacks it or its kind.
func (k *Kinds) Get(ctx context.Context, kind schema.GroupVersionKind, key client.ObjectKey) (*unstructured.Unstructured, error) {
	object := Object(kind, key)
	switch err := k.Client.Get(ctx, key, object); {
	case apierrors.IsNotFound(err), meta.IsNoMatchError(err):
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf("reading %s %s: %w", kind.Kind, key, err)
	default:
		return object, nil
	}
}

// Object returns an object that has only a kind and a name.
func Object(kind schema.GroupVersionKind, key client.ObjectKey) *unstructured.Unstructured {
	object := &unstructured.Unstructured{}
	object.SetGroupVersionKind(kind)
	object.SetNamespace(key.Namespace)
	object.SetName(key.Name)
	return object
}

// Decode fills a struct with those of an object's fields that it has.
func Decode[T any](object *unstructured.Unstructured) (decoded T, err error) {
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &decoded); err != nil {
		return decoded, fmt.Errorf("reading %s %s: %w", object.GetKind(), object.GetName(), err)
	}
	return decoded, nil
}

func crdName(kind schema.GroupKind) string {
	plural, _ := meta.UnsafeGuessKindToResource(kind.WithVersion(""))
	if kind == AttachmentKind.GroupKind() {
		plural.Resource = "network-attachment-definitions"
	}
	return plural.GroupResource().String()
}
