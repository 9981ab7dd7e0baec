package deviceplugin_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	pluginapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"riser.io/riser/internal/agent/deviceplugin"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/lab/kubelet"
	"riser.io/riser/internal/lab/simhost"
	"riser.io/riser/internal/plan"
)

func TestAPoolRegistersAgainThoughTheKubeletStillHoldsItsLastSocket(t *testing.T) {
	h, _ := simhost.Start(t, simhost.Server())
	k, err := kubelet.New(h, kubelet.Options{})
	require.NoError(t, err)
	defer k.Close()
	server := deviceplugin.NewServer(h.Files(), deviceplugin.Hooks{Disconnected: func() {}})
	defer server.Close()
	pool := plan.Pool{ResourceName: "example.com/vf", Units: []device.Unit{{ID: "a"}}}
	socket := func() string {
		names, err := h.Files().ReadDir(deviceplugin.Dir)
		require.NoError(t, err)
		names = slices.DeleteFunc(names, func(name string) bool { return !deviceplugin.IsOwnSocket(name) })
		require.Len(t, names, 1)
		return names[0]
	}
	require.NoError(t, server.Serve(t.Context(), pool))
	first := socket()

	// This is what the kubelet sees of a plugin that comes back on its path before the kubelet has noticed it go.
	connection, err := h.Files().Connect(pluginapi.KubeletSocket)
	require.NoError(t, err)
	defer connection.Close()
	_, err = pluginapi.NewRegistrationClient(connection).Register(t.Context(), &pluginapi.RegisterRequest{
		Version: pluginapi.Version, Endpoint: first, ResourceName: pool.ResourceName,
	})
	require.ErrorContains(t, err, "already connected")

	require.NoError(t, h.Files().Remove(deviceplugin.Dir+"/"+first))
	require.NoError(t, server.Serve(t.Context(), pool))
	second := socket()
	require.NoError(t, server.Prune([]plan.Pool{pool}))
	require.Equal(t, second, socket())
}
