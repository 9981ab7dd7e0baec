package fleet

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

func TestOnlyALostRaceIsRetriedQuietly(t *testing.T) {
	secrets := corev1.Resource("secrets")
	conflict := fmt.Errorf("writing: %w", apierrors.NewConflict(secrets, "a", errors.New("it has changed")))
	for _, quiet := range []error{conflict, errors.Join(conflict, conflict)} {
		result, err := failWith(t, quiet)
		require.NoError(t, err)
		require.Positive(t, result.RequeueAfter)
	}
	for _, loud := range []error{
		apierrors.NewNotFound(secrets, "a"), apierrors.NewAlreadyExists(secrets, "a"),
		errors.Join(conflict, errors.New("another")), fmt.Errorf("wrapped: %w", errors.Join(conflict, errors.New("another"))),
	} {
		_, err := failWith(t, loud)
		require.Equal(t, loud, err)
	}
}

func failWith(t *testing.T, err error) (reconcile.Result, error) {
	return Reconciler(func(context.Context, client.ObjectKey) (time.Duration, error) { return 0, err }).Reconcile(t.Context(), reconcile.Request{})
}
