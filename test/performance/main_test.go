// Package performance_test guards Riser's request counts, which no machine changes. Its benchmarks time one node.
package performance_test

import (
	"fmt"
	"io"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/agent/deviceplugin"
	"riser.io/riser/internal/lab/bench"
	"riser.io/riser/internal/lab/cluster"
	"riser.io/riser/internal/lab/cluster/clustertest"
)

var (
	lab   *cluster.Cluster
	audit *bench.Audit
)

func TestMain(m *testing.M) {
	os.Exit(clustertest.Main(m, &lab, cluster.Options{}, func(options *cluster.Options) (err error) {
		audit, options.APIServerArgs, err = bench.NewAudit(options.Dir)
		return err
	}))
}

// agentsOnly returns what the agents asked for.
func agentsOnly(requests []bench.Request) (asked []string) {
	for _, r := range requests {
		if r.User == bench.Agent {
			asked = append(asked, fmt.Sprint(r.Verb, " ", r.Resource, " ", r.Code))
		}
	}
	return asked
}

func TestTheRequestsOfAFleet(t *testing.T) {
	self, err := os.Executable()
	require.NoError(t, err)
	result, err := bench.Run(t.Context(), bench.Options{
		Nodes: 40, Dir: t.TempDir(), Operator: []string{self, "operator"}, Window: 3 * time.Second, Progress: io.Discard,
		// Nothing restarts this operator, so its lease has to outlast a stall of a busy machine. Leases are not counted.
		OperatorArgs: []string{"--lease-duration=" + cluster.Patience.String()},
	})
	require.NoError(t, err)
	require.LessOrEqual(t, result.OperatorRequestsPerNode, 6.0, result.Requests["start"])
	require.LessOrEqual(t, result.AgentRequestsPerNode, 4.0, result.Requests["start"])
	require.GreaterOrEqual(t, min(result.OperatorRequestsPerNode, result.AgentRequestsPerNode, result.JoinRequests), 1.0, "the audit log is not being read")
	require.LessOrEqual(t, result.JoinRequests, 10.0, result.Requests["join"])
	require.Zero(t, result.SteadyRequestsPerMinute, result.Requests["steady"])
	require.Zero(t, result.BrokenNodeWritesPerMinute, result.Requests["broken"])
	require.Zero(t, result.NoiseRequests, result.Requests["noise"])
	require.Zero(t, result.RestartWrites, result.Requests["restart"])

	t.Run("a real agent sends what a stand-in does", func(t *testing.T) {
		s := clustertest.New(t, lab)
		requireSame := func(phase string) {
			requests, err := audit.UntilQuiet(t.Context(), 3*time.Second)
			require.NoError(t, err)
			require.Equal(t, agentsOnly(result.Requests[phase]), agentsOnly(requests), phase)
		}
		s.Policy("gpus", bench.Policy)
		n := s.Node(bench.Hardware())
		n.AwaitReady()
		requireSame("join")
		requireSame("steady")

		t.Log("a pod costs one write when it comes, and one at the first pass after it has gone")
		awaitHolders := func(count int) {
			clustertest.AwaitEqual(s, count, func() (int, error) { return len(n.DeviceNode().Status.Holders), nil })
		}
		pod := n.Pod(clustertest.Limits{"nvidia.com/gpu": 1}, func(pod *corev1.Pod) {
			pod.Spec.Containers = append(pod.Spec.Containers, clustertest.Limits{"nvidia.com/gpu": 1}.Container("second"))
		})
		awaitHolders(2)
		pod.Delete()
		pod.AwaitGone()
		s.Check(n.Host.Files().WriteFile(deviceplugin.Dir+"/cause-a-pass", nil, 0o600))
		awaitHolders(0)
		requests, err := audit.UntilQuiet(t.Context(), 3*time.Second)
		require.NoError(t, err)
		require.Len(t, requests, 2)
		require.Len(t, agentsOnly(requests), 2)

		s.Check(bench.Break(n.Host))
		n.AwaitNotReady(v1alpha1.ReasonInsufficientDevices)
		requireSame("break")
		requireSame("broken")
	})
}
