package dra

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/host"
	"riser.io/riser/internal/lab/controlplane"
	"riser.io/riser/internal/plan"
)

// The cluster tier has no device taints, so this starts an API server with them.
func TestAFaultyDeviceIsTaintedWhileTheAPIServerKeepsTaints(t *testing.T) {
	ctx, gates := t.Context(), []string{"--feature-gates=DRADeviceTaints=true"}
	plane, err := controlplane.Start(ctx, controlplane.Options{Dir: t.TempDir(), APIServerArgs: gates})
	require.NoError(t, err)
	defer plane.Stop()
	d := New(host.NewRoot(t.TempDir()), Options{Config: plane.Config, NodeName: "node", KubeletDir: "/kubelet", Changed: func() {}})
	defer d.Close()
	_, err = d.Claims()
	require.NoError(t, err)

	publishes := func(units []device.Unit, want ...string) {
		t.Helper()
		for i := range units {
			units[i].API, units[i].Hardware.Address = v1alpha1.APIDRA, units[i].ID
		}
		require.EventuallyWithT(t, func(t *assert.CollectT) {
			_ = d.Serve(ctx, "uid", []plan.Pool{{ResourceName: "example.com/gpu", Units: units}}) // No kubelet ever registers the driver.
			list, err := plane.Client.ResourceV1().ResourceSlices().List(ctx, metav1.ListOptions{})
			require.NoError(t, err)
			require.Len(t, list.Items, 1)
			var got []string
			for _, published := range list.Items[0].Spec.Devices {
				words := []string{*published.Attributes[attributeAddress].StringValue}
				if *published.Attributes[attributeDegraded].BoolValue {
					words = append(words, "degraded")
				}
				for _, taint := range published.Taints {
					words = append(words, taint.Key+":"+string(taint.Effect))
				}
				got = append(got, strings.Join(words, " "))
			}
			require.Equal(t, want, got)
		}, 2*time.Minute, 50*time.Millisecond)
	}
	publishes([]device.Unit{{ID: "a", Degraded: "narrow"}, {ID: "b", Unhealthy: "lost"}, {ID: "c"}}, "b devices.riser.io/unhealthy:NoSchedule", "c", "a degraded")
	publishes([]device.Unit{{ID: "a"}, {ID: "b"}, {ID: "c"}}, "a", "b", "c")

	if version, err := plane.Client.Discovery().ServerVersion(); err != nil || version.Minor >= "37" {
		require.NoError(t, err)
		return // From 1.37 the feature is generally available.
	}
	plane.StopAPIServer()
	gates[0] = "--feature-gates=DRADeviceTaints=false"
	require.NoError(t, plane.StartAPIServer(ctx))
	faulty := []device.Unit{{ID: "a"}, {ID: "b", Unhealthy: "lost"}, {ID: "c"}}
	publishes(faulty, "a", "c")
	require.False(t, *d.slices.taints)

	t.Log("the dry run may have reached another API server than the write does")
	d.slices.taints = new(true)
	publishes(append(faulty, device.Unit{ID: "d"}), "a", "c", "d")
}
