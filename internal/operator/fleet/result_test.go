package fleet

import (
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

func TestOnlyALostRaceIsRetriedQuietly(t *testing.T) {
	secrets := corev1.Resource("secrets")
	conflict := fmt.Errorf("writing: %w", apierrors.NewConflict(secrets, "a", errors.New("it has changed")))
	for _, quiet := range []error{conflict, errors.Join(conflict, conflict)} {
		result, err := Result(0, quiet)
		require.NoError(t, err)
		require.Positive(t, result.RequeueAfter)
	}
	for _, loud := range []error{
		apierrors.NewNotFound(secrets, "a"), apierrors.NewAlreadyExists(secrets, "a"),
		errors.Join(conflict, errors.New("another")), fmt.Errorf("wrapped: %w", errors.Join(conflict, errors.New("another"))),
	} {
		_, err := Result(0, loud)
		require.Equal(t, loud, err)
	}
}
