package agent

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"riser.io/riser/internal/host"
)

func TestTheProbeFailsOnlyWhileAPassIsStuck(t *testing.T) {
	socket := filepath.Join(t.TempDir(), "health.sock")
	require.ErrorContains(t, Probe(t.Context(), socket), "does not listen")
	listener, err := host.NewRoot("/").Listen(socket)
	require.NoError(t, err)
	var l liveness
	go l.serve(t.Context(), listener)

	require.NoError(t, Probe(t.Context(), socket))
	l.beginPass()
	require.NoError(t, Probe(t.Context(), socket))
	l.began.Store(new(time.Now().Add(-2 * stuckAfter)))
	require.ErrorContains(t, Probe(t.Context(), socket), "has been stuck for")
	l.endPass()
	require.NoError(t, Probe(t.Context(), socket))
}
