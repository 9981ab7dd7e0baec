package fleet

import (
	"context"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/cache"
)

// Queue is a controller's work queue.
type Queue = workqueue.TypedRateLimitingInterface[reconcile.Request]

// Controller starts to build a controller.
func (e Env) Controller(name string) *builder.Builder {
	own := e.Manager.GetLogger().WithValues("controller", name)
	return builder.ControllerManagedBy(e.Manager).Named(name).WithOptions(controller.Options{RateLimiter: Retries()}).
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

// Parts are the inputs that only some node controllers read.
type Parts int

const (
	// Agents are the node's agent pods.
	Agents Parts = 1 << iota
	// Resources are the Node's capacity and allocatable, and its ResourceSlices.
	Resources
	// Conditions are the DeviceNode's conditions.
	Conditions
	// PolicyEdits run the controller for every node when any policy is created, edited or deleted.
	PolicyEdits

	// NoParts is for a controller that reads none of these.
	NoParts Parts = 0
)

// NodeController starts to build a controller that is keyed by node name. The controller runs when one of these
// parts changes, or anything else in the node's Node or DeviceNode. Heartbeats are not changes.
func (e Env) NodeController(name string, parts Parts) *builder.Builder {
	b := e.Controller(name).
		Watches(&corev1.Node{}, &handler.EnqueueRequestForObject{}, builder.WithPredicates(predicate.Funcs{UpdateFunc: parts.nodeChanged})).
		Watches(&v1alpha1.DeviceNode{}, &handler.EnqueueRequestForObject{}, builder.WithPredicates(predicate.Funcs{UpdateFunc: parts.deviceNodeChanged}))
	if parts&Agents != 0 {
		b = b.Watches(&corev1.Pod{}, ByNode())
	}
	if parts&Resources != 0 {
		b = b.Watches(&resourcev1.ResourceSlice{}, ByNode())
	}
	if parts&PolicyEdits != 0 {
		b = b.WatchesRawSource(e.EveryNode(&v1alpha1.DevicePolicy{}, predicate.Funcs{UpdateFunc: policyEdited}))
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
func (e Env) OnPolicyChange(changed func()) source.Source {
	return source.Kind[client.Object](e.Manager.GetCache(), &v1alpha1.DevicePolicy{}, Call(changed), predicate.GenerationChangedPredicate{})
}

// Call is a handler that answers every event by calling changed.
func Call(changed func()) handler.EventHandler {
	return handler.EnqueueRequestsFromMapFunc(func(context.Context, client.Object) []reconcile.Request {
		changed()
		return nil
	})
}

// EveryNode is a source that queues every node for each event of a kind, if the filters let it through.
func (e Env) EveryNode(kind client.Object, filters ...predicate.Predicate) source.Source {
	everyNode := handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, _ client.Object) []reconcile.Request {
		return cachedKeys(ctx, e.Manager.GetCache(), &corev1.NodeList{})
	})
	// At a start every node is queued anyway.
	afterStart := predicate.Funcs{CreateFunc: func(created event.CreateEvent) bool { return !created.IsInInitialList }}
	return source.Kind(e.Manager.GetCache(), kind, everyNode, append(filters, afterStart)...)
}

// policyEdited is true for a change to a policy's spec, labels, approval or finalizers, and not for its status.
func policyEdited(e event.UpdateEvent) bool {
	was, is := e.ObjectOld, e.ObjectNew
	return was.GetUID() != is.GetUID() || was.GetGeneration() != is.GetGeneration() ||
		!slices.Equal(was.GetFinalizers(), is.GetFinalizers()) || !maps.Equal(was.GetLabels(), is.GetLabels()) ||
		!maps.Equal(was.GetAnnotations(), is.GetAnnotations())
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
	if was.ResourceVersion == is.ResourceVersion || was.Status.ObservedGeneration != is.Status.ObservedGeneration {
		return true
	}
	// A write of only what the cache trims, such as the holders, changes nothing but the version.
	other := *is
	if other.ResourceVersion = was.ResourceVersion; p&Conditions == 0 {
		other.Status.Conditions = was.Status.Conditions
	}
	return !reflect.DeepEqual(was, &other) || lostCondition(was.Status.Conditions, is.Status.Conditions)
}
