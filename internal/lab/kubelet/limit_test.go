package kubelet_test

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"riser.io/riser/internal/lab/kubelet"
	"riser.io/riser/internal/lab/simhost"
)

// causes passes on why each plugin was disconnected.
type causes struct {
	slog.Handler
	seen chan string
}

func (causes) Enabled(context.Context, slog.Level) bool { return true }

func (c causes) Handle(_ context.Context, record slog.Record) error {
	for attr := range record.Attrs {
		if attr.Key == "cause" && record.Message == "Plugin disconnected" {
			c.seen <- attr.Value.String()
		}
	}
	return nil
}

func TestAPluginWhoseListPasses4MiBIsDropped(t *testing.T) {
	h, _ := simhost.Start(t, simhost.Server())
	log := causes{slog.DiscardHandler, make(chan string, 1)}
	k, err := kubelet.New(h, kubelet.Options{Log: slog.New(log)})
	check(t, err)
	t.Cleanup(func() { check(t, k.Close()) })
	var ids []string
	for i := range 5 {
		ids = append(ids, fmt.Sprint(i, strings.Repeat("x", 1<<20)))
	}
	plugin, err := kubelet.StartPlugin(t.Context(), h, name, ids, nil)
	check(t, err)
	t.Cleanup(func() { check(t, plugin.Stop()) })
	require.Contains(t, <-log.seen, "larger than max")
}
