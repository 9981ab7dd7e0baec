package fleet

import (
	"context"
	"errors"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/events"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"riser.io/riser/internal/operator/checks"
)

// Env is what every controller is built from.
type Env struct {
	Manager manager.Manager
	// View reads nodes and policies. Client reads the other cached kinds, and writes.
	View   *View
	Client client.Client
	Events events.EventRecorder
	Clock  clock.PassiveClock
	// Namespace is the operator's own.
	Namespace string
}

// Reconciler works on the object that a key names. The duration is when to run again, or zero for no timer.
type Reconciler func(context.Context, client.ObjectKey) (time.Duration, error)

// Reconcile implements reconcile.Reconciler. To lose a race with another writer is routine, so a conflict is
// retried without an error in the log. Any other error is logged, and retried with back-off.
func (r Reconciler) Reconcile(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
	switch again, err := r(ctx, req.NamespacedName); {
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

// PerNode returns a Reconciler that calls work with a node's state, if the node has both a Node and a DeviceNode.
func (e Env) PerNode(work func(context.Context, checks.State) (time.Duration, error)) Reconciler {
	return func(ctx context.Context, key client.ObjectKey) (time.Duration, error) {
		s, err := e.View.State(ctx, key.Name)
		if err != nil || s.Node == nil || s.DeviceNode == nil {
			return 0, err
		}
		return work(ctx, s)
	}
}
