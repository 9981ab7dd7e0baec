package fleet

import (
	"context"
	"errors"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/cache"
)

// Queue is a controller's work queue.
type Queue = workqueue.TypedRateLimitingInterface[reconcile.Request]

// Controller starts to build a controller.
func Controller(mgr manager.Manager, name string) *builder.Builder {
	own := mgr.GetLogger().WithValues("controller", name)
	return builder.ControllerManagedBy(mgr).Named(name).WithOptions(controller.Options{RateLimiter: Retries()}).
		// The default formats three more values for each reconcile, whether or not that logs anything.
		WithLogConstructor(func(req *reconcile.Request) logr.Logger {
			if req == nil {
				return own
			}
			return own.WithName(req.Name)
		})
}

// Retries keeps a controller's retries at most half a minute apart.
func Retries() workqueue.TypedRateLimiter[reconcile.Request] {
	return workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](50*time.Millisecond, 30*time.Second)
}

// Parts are those of a node's State that change often, and that only some controllers read.
type Parts int

const (
	// Agents are the node's agent pods.
	Agents Parts = 1 << iota
	// Resources are the Node's capacity and allocatable, and its ResourceSlices.
	Resources
	// Conditions are the DeviceNode's.
	Conditions

	// NoParts is none of them.
	NoParts Parts = 0
	// Everything is all of them.
	Everything = Agents | Resources | Conditions
)

// NodeController starts to build a controller that is keyed by node name. It runs when one of these
// parts changes, or anything else in the node's Node or DeviceNode. Heartbeats are not changes.
func NodeController(mgr manager.Manager, name string, parts Parts) *builder.Builder {
	b := Controller(mgr, name).
		Watches(&corev1.Node{}, &handler.EnqueueRequestForObject{}, builder.WithPredicates(predicate.Funcs{UpdateFunc: parts.nodeChanged})).
		Watches(&v1alpha1.DeviceNode{}, &handler.EnqueueRequestForObject{}, builder.WithPredicates(predicate.Funcs{UpdateFunc: parts.deviceNodeChanged}))
	if parts&Agents != 0 {
		b = b.Watches(&corev1.Pod{}, ByNode())
	}
	if parts&Resources != 0 {
		b = b.Watches(&resourcev1.ResourceSlice{}, ByNode())
	}
	return b
}

// ByNode queues the node of a pod or a ResourceSlice.
func ByNode() handler.EventHandler {
	return handler.EnqueueRequestsFromMapFunc(func(_ context.Context, object client.Object) []reconcile.Request {
		if node := cache.NodeOf(object); node != "" {
			return []reconcile.Request{{NamespacedName: client.ObjectKey{Name: node}}}
		}
		return nil
	})
}

// OnPolicyChange is a source that calls changed when a policy comes or goes, or its spec changes.
func OnPolicyChange(mgr manager.Manager, changed func()) source.Source {
	return source.Kind[client.Object](mgr.GetCache(), &v1alpha1.DevicePolicy{}, Call(changed), predicate.GenerationChangedPredicate{})
}

// Call is a handler that answers every event by calling changed.
func Call(changed func()) handler.EventHandler {
	return handler.EnqueueRequestsFromMapFunc(func(context.Context, client.Object) []reconcile.Request {
		changed()
		return nil
	})
}

// EveryNode is a source that queues every node for each event of a kind, if the filters let it through.
func EveryNode(mgr manager.Manager, kind client.Object, filters ...predicate.Predicate) source.Source {
	everyNode := handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, _ client.Object) []reconcile.Request {
		return cachedKeys(ctx, mgr.GetCache(), &corev1.NodeList{})
	})
	// At a start every node is queued anyway.
	afterStart := predicate.Funcs{CreateFunc: func(e event.CreateEvent) bool { return !e.IsInInitialList }}
	return source.Kind(mgr.GetCache(), kind, everyNode, append(filters, afterStart)...)
}

// WatchPolicies makes a node controller run for every node when a policy's spec, labels,
// approval, finalizers or existence change.
func WatchPolicies(mgr manager.Manager, b *builder.Builder) *builder.Builder {
	return b.WatchesRawSource(EveryNode(mgr, &v1alpha1.DevicePolicy{}, predicate.Funcs{
		UpdateFunc: func(e event.UpdateEvent) bool {
			was, is := e.ObjectOld, e.ObjectNew
			return was.GetUID() != is.GetUID() || was.GetGeneration() != is.GetGeneration() ||
				!slices.Equal(was.GetFinalizers(), is.GetFinalizers()) || !maps.Equal(was.GetLabels(), is.GetLabels()) ||
				!maps.Equal(was.GetAnnotations(), is.GetAnnotations())
		},
	}))
}

func (p Parts) nodeChanged(e event.UpdateEvent) bool {
	was, is := e.ObjectOld.(*corev1.Node), e.ObjectNew.(*corev1.Node)
	resync := was.ResourceVersion == is.ResourceVersion
	resourcesChanged := p&Resources != 0 && !reflect.DeepEqual(&was.Status, &is.Status)
	return resync || resourcesChanged || was.UID != is.UID || !maps.Equal(was.Labels, is.Labels) || !maps.Equal(was.Annotations, is.Annotations) ||
		was.Status.NodeInfo != is.Status.NodeInfo || !slices.Equal(was.Status.Conditions, is.Status.Conditions) || !reflect.DeepEqual(&was.Spec, &is.Spec)
}

func (p Parts) deviceNodeChanged(e event.UpdateEvent) bool {
	was, is := e.ObjectOld.(*v1alpha1.DeviceNode), e.ObjectNew.(*v1alpha1.DeviceNode)
	if p&Conditions != 0 || was.ResourceVersion == is.ResourceVersion || was.Status.ObservedGeneration != is.Status.ObservedGeneration {
		return true
	}
	other := *is
	other.ResourceVersion, other.Status.Conditions = was.ResourceVersion, was.Status.Conditions
	return !reflect.DeepEqual(was, &other) || lostCondition(was.Status.Conditions, is.Status.Conditions)
}

// Result turns the outcome of a reconcile into its result. To lose a race with another writer is
// routine, so it is tried again without an error in the log. Any other error is logged, and
// tried again with back-off. Zero means no timer.
func Result(again time.Duration, err error) (reconcile.Result, error) {
	switch {
	case onlyConflicts(err):
		return reconcile.Result{RequeueAfter: 250 * time.Millisecond}, nil
	case err != nil:
		return reconcile.Result{}, err
	default:
		return reconcile.Result{RequeueAfter: again}, nil
	}
}

// onlyConflicts looks at each of joined errors, so that a conflict hides no other.
func onlyConflicts(err error) bool {
	var joined interface{ Unwrap() []error }
	if errors.As(err, &joined) {
		return !slices.ContainsFunc(joined.Unwrap(), func(err error) bool { return !onlyConflicts(err) })
	}
	return apierrors.IsConflict(err)
}
