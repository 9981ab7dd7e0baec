package cluster_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/lab/cluster/clustertest"
	"riser.io/riser/internal/lab/simhost"
)

func withContainerd(config string) func(*simhost.Host) error {
	return func(h *simhost.Host) error {
		return h.Files().WriteFile("/etc/containerd/config.toml", []byte(config), 0o644)
	}
}

func TestANodeIsNotReadyWhileItsContainerdHasCDIOffByDefault(t *testing.T) {
	s := parallel(t)
	n := s.Node(connectX5(), withContainerd("version = 2\n"))
	run := func(release string) {
		patch := `{"status": {"nodeInfo": {"containerRuntimeVersion": "containerd://` + release + `"}}}`
		s.Check(lab.Client.Status().Patch(t.Context(), n.Object(), client.RawPatch(types.MergePatchType, []byte(patch))))
	}
	run("1.7.28")
	policy := s.Policy("vfs", vfPolicy(own(s, "vf"), port0, 2, ""))
	n.AwaitNotReady(v1alpha1.ReasonCDIDisabled, "containerd 1.7.28", "enable_cdi = true")
	policy.AwaitNotReady(v1alpha1.ReasonCDIDisabled, n.Name)

	run("2.1.4")
	policy.AwaitReady()
}

func TestNVIDIAsDefaultRuntimeIsReportedOnANodeThatStaysReady(t *testing.T) {
	s := parallel(t)
	n := s.Node(simhost.H100(2), withContainerd("version = 3\n[plugins.'io.containerd.cri.v1.runtime'.containerd]\ndefault_runtime_name = 'nvidia'\n"))
	s.Policy("gpus", nvidiaPolicy).AwaitReady()
	require.Contains(t, n.Pod(clustertest.Limits{nvidiaGPU: 1}).AwaitRunning().Env, "NVIDIA_VISIBLE_DEVICES")

	const cure = "set default_runtime_name"
	require.Contains(t, riser(t, 0, "", "status", n.Name), cure)
	require.Contains(t, riser(t, 0, "", "status"), cure)
}
