package nvidia

import (
	"context"
	"os"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
)

func TestOnlyAProcessThatOutlivesBeingKilledIsLeftBehind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		runUntil := func(ctx context.Context, exit <-chan struct{}) error {
			_, err := outputUnlessStuck(ctx, func() ([]byte, error) {
				<-exit
				return nil, os.ErrProcessDone
			})
			return err
		}
		ctx, cancel := context.WithTimeout(t.Context(), resetTime)
		defer cancel()
		require.ErrorIs(t, runUntil(ctx, ctx.Done()), os.ErrProcessDone)
		require.ErrorIs(t, runUntil(ctx, t.Context().Done()), errStuck)
	})
}
