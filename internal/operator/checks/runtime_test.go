package checks_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"riser.io/riser/api/v1alpha1"
)

func TestTheRuntimesReleaseSettlesAnUnsetCDI(t *testing.T) {
	for _, test := range []struct {
		runtime, unset string
		want           v1alpha1.Reason
	}{
		{"containerd://1.7.28", "it is unset", v1alpha1.ReasonCDIDisabled},
		{"containerd://1.7.23-k3s2", "it is unset", v1alpha1.ReasonCDIDisabled},
		{"containerd://1.6.36", "", v1alpha1.ReasonCDIDisabled},
		{"containerd://1.7.28", "", v1alpha1.ReasonReady},
		{"containerd://2.0.0-rc.1", "it is unset", v1alpha1.ReasonReady},
		{"cri-o://1.34.1", "it is unset", v1alpha1.ReasonReady},
		{"", "it is unset", v1alpha1.ReasonReady},
	} {
		s := readyNode()
		s.Node.Status.NodeInfo.ContainerRuntimeVersion, s.DeviceNode.Status.Host.CDIUnset = test.runtime, test.unset
		require.Equal(t, test.want, s.Verdict().Reason, test)

		s.DeviceNode.Status.Pools = nil
		require.True(t, s.Verdict().OK, "a node that offers nothing needs no CDI")
	}
}

func TestNVIDIAsGPUsNeedAContainerdThatReadsTheirSpecs(t *testing.T) {
	for runtime, want := range map[string]v1alpha1.Reason{"containerd://1.7.15": v1alpha1.ReasonCDIDisabled, "containerd://1.7.16": v1alpha1.ReasonReady} {
		s := readyNode()
		s.Node.Status.NodeInfo.ContainerRuntimeVersion = runtime
		require.True(t, s.Verdict().OK, "other devices need no new field")
		s.DeviceNode.Status.Drivers = []v1alpha1.DriverStatus{{Vendor: v1alpha1.VendorNVIDIA, Ready: true}}
		require.Equal(t, want, s.Verdict().Reason, runtime)
	}
}
