package performance_test

import (
	"testing"
	"time"

	"riser.io/riser/internal/lab/cluster/clustertest"
	"riser.io/riser/internal/lab/simhost"
)

// The simulated GPU's reset and check take no time of their own, so both figures are Riser's delay.
func BenchmarkFaultAndRepair(b *testing.B) {
	const resource, gpus = "nvidia.com/gpu", 8
	s := clustertest.New(b, lab)
	s.Policy("gpus", "{pools: [{resourceName: "+resource+", match: {kind: GPU}}], repair: {maxFaulty: 100%}}")
	var (
		n             *clustertest.Node
		withdrawn, up []time.Duration
	)
	for b.Loop() {
		// Each turn has a GPU of its own, as a third fault in a day is not repaired.
		gpu := len(up) % gpus
		if gpu == 0 {
			n = s.Node(simhost.H100(gpus))
		}
		n.AwaitAllocatable(resource, gpus)
		time.Sleep(2 * time.Second) // The fault is to meet an idle agent.
		withdrawn = append(withdrawn, untilOffered(b, n, resource, gpus-1, func() {
			s.Check(n.Host.Break(simhost.H100Address(gpu), simhost.Fault{Kind: simhost.FaultXID, XID: 119}))
		}))
		up = append(up, untilOffered(b, n, resource, gpus, func() {}))
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(quantile(withdrawn, 0.5), "to-unhealthy-ms")
	b.ReportMetric(quantile(up, 0.5), "to-return-ms")
}
