package plan_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/agent/report"
	"riser.io/riser/internal/device/family"
	"riser.io/riser/internal/device/inventory"
	"riser.io/riser/internal/lab/simhost"
	"riser.io/riser/internal/plan"
)

const gkeDriver = "/home/kubernetes/bin/nvidia"

func withPaths(paths *v1alpha1.HostPaths) v1alpha1.AssignedPolicy {
	p := policy("p", gpus("x", ""))
	p.HostPaths = paths
	return p
}

func TestHostPathsThatShowNoDriverTakeNoGPUOffOffer(t *testing.T) {
	onGKE := &v1alpha1.HostPaths{DriverInstallDir: gkeDriver}
	for name, test := range map[string]struct {
		layout    simhost.NVIDIALayout
		good, bad *v1alpha1.HostPaths
		field     string
	}{
		"a wrong rootFS":             {simhost.LayoutUbuntu, nil, &v1alpha1.HostPaths{RootFS: "/hots"}, "hostPaths.rootFS is /hots"},
		"a wrong driverInstallDir":   {simhost.LayoutGKE, onGKE, &v1alpha1.HostPaths{DriverInstallDir: "/home/nvida"}, "hostPaths.driverInstallDir is /home/nvida"},
		"a wrong root for the nodes": {simhost.LayoutGKE, onGKE, &v1alpha1.HostPaths{RootFS: "/hots", DriverInstallDir: gkeDriver}, "hostPaths.rootFS is /hots"},
		"none any more":              {simhost.LayoutGKE, onGKE, nil, "hostPaths.driverInstallDir is /run/nvidia/driver"},
	} {
		t.Run(name, func(t *testing.T) {
			hardware := simhost.H100(1)
			hardware.NVIDIA.Layout = test.layout
			n := start(t, hardware)
			found := n.snapshot()
			p := n.want(withPaths(test.good)).settleWithSlots()
			require.Len(t, offered(p)["x"], 1)
			require.False(t, p.Partial)

			preview := report.Input(new(report.Status(n.in.Inventory, p)), family.Vendors())
			preview.Spec = n.want(withPaths(test.bad)).in.Spec

			restart := func() {
				require.NoError(t, n.scanner.Close())
				n.scanner = inventory.NewScanner(n.machine, family.Vendors(), inventory.DefaultTimeout, func() {})
			}
			for _, event := range []func(){func() {}, restart, func() { require.NoError(t, n.Reboot()); restart() }} {
				event()
				p = n.settle()
				require.Len(t, offered(p)["x"], 1)
				requireProblem(t, p, v1alpha1.ReasonDriverFailed, test.field)
			}

			require.True(t, plan.Make(preview).Partial, "a preview cannot know what the paths show")
			requireProblem(t, plan.Make(preview), v1alpha1.ReasonDriverPending, "hostPaths")

			require.Empty(t, n.want(withPaths(test.good)).settle().Problems)
			n.requireAsFound(found)
		})
	}
}
