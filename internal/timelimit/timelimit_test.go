package timelimit_test

import (
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"riser.io/riser/internal/timelimit"
)

func TestAStuckCallHoldsUpOnlyItsOwnKeyUntilItReturns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limit, unblock, calls := timelimit.New(time.Second), make(chan struct{}), 0
		require.EqualError(t, limit.Do("disk", func() error { <-unblock; return nil }), "no answer within 1s")

		count := func() (int, error) { calls++; return calls, nil }
		_, err := timelimit.Call(limit, "disk", count)
		require.Error(t, err)
		require.ErrorIs(t, limit.Do("other", func() error { return io.EOF }), io.EOF)

		close(unblock)
		synctest.Wait()
		got, err := timelimit.Call(limit, "disk", count)
		require.NoError(t, err)
		require.Equal(t, 1, got, "a call was made while an earlier one was stuck")
	})
}
