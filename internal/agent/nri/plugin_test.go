package nri_test

import (
	"context"
	"net"
	"testing"

	"github.com/stretchr/testify/require"

	"riser.io/riser/internal/agent/nri"
	"riser.io/riser/internal/agent/nri/wire"
)

// listener passes on the events of sandboxes.
type listener struct {
	nri.Handler
	heard chan string
}

func (l listener) RunSandbox(_ context.Context, s nri.Sandbox) error {
	l.heard <- "run " + s.ID
	return nil
}

func (l listener) StopSandbox(_ context.Context, s nri.Sandbox) { l.heard <- "stop " + s.ID }

// A newer runtime first tries a method for each event, and warns of a plugin that has only StateChange.
func TestEachEventOfASandboxHasItsOwnMethod(t *testing.T) {
	pluginEnd, runtimeEnd := net.Pipe()
	handler := listener{heard: make(chan string, 1)}
	go nri.Serve(t.Context(), pluginEnd, handler) //nolint:errcheck // It ends with the test.
	registered := make(chan struct{})
	plugin, err := wire.Connect(t.Context(), runtimeEnd, wire.Runtime, wire.Plugin, map[string]wire.Method{
		"RegisterPlugin": func(context.Context, wire.Message) (wire.Message, error) {
			close(registered)
			return nil, nil
		},
	})
	require.NoError(t, err)
	defer plugin.Close()
	<-registered

	const pod, id = 1, 1
	for method, want := range map[string]string{"RunPodSandbox": "run a", "StopPodSandbox": "stop a", "RemovePodSandbox": "stop a"} {
		_, err := plugin.Call(t.Context(), method, wire.Message{}.With(pod, wire.Message{}.WithText(id, "a")))
		require.NoError(t, err, method)
		require.Equal(t, want, <-handler.heard)
	}
}
