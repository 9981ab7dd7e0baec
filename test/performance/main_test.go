// Package performance_test guards Riser's request counts, which no machine changes. Its benchmarks time one node.
package performance_test

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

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

// ofNode returns the requests for one node's objects.
func ofNode(requests []bench.Request, name string) []bench.Request {
	return slices.DeleteFunc(slices.Clone(requests), func(r bench.Request) bool { return r.Name != name })
}

// plannedWrites leaves out what depends on the machine's speed: the writes that lose a race, the reads
// that follow those, and the policies' status, which is written by the clock.
func plannedWrites(requests []bench.Request) (n int) {
	for _, r := range requests {
		if r.IsWrite() && r.Code != http.StatusConflict && r.Resource != "devicepolicies/status" {
			n++
		}
	}
	return n
}

func TestTheRequestsOfAFleet(t *testing.T) {
	const nodes = 40
	self, err := os.Executable()
	require.NoError(t, err)
	result, err := bench.Run(t.Context(), bench.Options{
		Nodes: nodes, Dir: t.TempDir(), Operator: []string{self, "operator"}, Window: 3 * time.Second, Progress: io.Discard,
		Phases: []string{"steady", "noise", "join", "churn", "rollout", "broken", "restart"},
		// Nothing restarts this operator, so its lease has to outlast a stall of a busy machine. Leases are not counted.
		OperatorArgs: []string{"--lease-duration=" + cluster.Patience.String()},
	})
	require.NoError(t, err)
	require.LessOrEqual(t, result.OperatorRequestsPerNode, 6.0, result.Requests["start"])
	require.LessOrEqual(t, result.AgentRequestsPerNode, 1.5, result.Requests["start"])
	require.GreaterOrEqual(t, min(result.OperatorRequestsPerNode, result.AgentRequestsPerNode, result.JoinRequests), 1.0, "the audit log is not being read")
	require.LessOrEqual(t, result.JoinRequests, 10.0, result.Requests["join"])
	require.Zero(t, result.SteadyRequestsPerMinute, result.Requests["steady"])
	require.Zero(t, result.BrokenNodeWritesPerMinute, result.Requests["broken"])
	require.Zero(t, result.NoiseRequests, result.Requests["noise"])
	require.Zero(t, result.RestartWrites, result.Requests["restart"])
	require.LessOrEqual(t, result.ChurnWritesPerPod, 2.0, result.Requests["churn"])
	require.LessOrEqual(t, plannedWrites(result.Requests["rollout"]), 15*(nodes+1), result.Requests["rollout"])

	t.Run("a real agent sends what a stand-in does", func(t *testing.T) {
		s := clustertest.New(t, lab)
		requireSame := func(standIn []bench.Request, pause time.Duration) {
			t.Helper()
			requests, err := audit.UntilQuiet(t.Context(), pause)
			require.NoError(t, err)
			require.Equal(t, agentsOnly(standIn), agentsOnly(requests))
		}
		policy := s.Policy("gpus", bench.Policy)
		n := s.Node(bench.Hardware())
		n.AwaitReady()
		requireSame(result.Requests["join"], 3*time.Second)
		requireSame(result.Requests["steady"], 3*time.Second)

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
		requireSame(ofNode(result.Requests["churn"], "node-0"), time.Second)

		t.Log("an edit costs a report on the change, one when that is made, and one when the slot has gone")
		s.Check(lab.Client.Patch(t.Context(), policy.Object(), client.RawPatch(types.MergePatchType, []byte(bench.Edit))))
		n.AwaitAllocatable("nvidia.com/gpu", 16)
		clustertest.AwaitEqual(s, true, func() (bool, error) { return bench.Settled(n.DeviceNode()), nil })
		requireSame(ofNode(result.Requests["rollout"], "node-0"), time.Second)

		s.Check(bench.Break(n.Host))
		n.AwaitNotReady(v1alpha1.ReasonInsufficientDevices)
		requireSame(result.Requests["break"], 3*time.Second)
		requireSame(result.Requests["broken"], 3*time.Second)
	})
}
