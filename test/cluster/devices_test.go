package cluster_test

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"

	"riser.io/riser/internal/lab/cluster/clustertest"
	"riser.io/riser/internal/lab/simhost"
)

// awaitBusy waits until riser devices shows these units of the node's pools as anything but Free, each as its pool, state and holders.
func awaitBusy(t *testing.T, s *clustertest.Scenario, n *clustertest.Node, want ...[]string) {
	t.Helper()
	clustertest.AwaitEqual(s, want, func() (busy [][]string, err error) {
		var list struct {
			Devices []struct {
				ResourceName, State string
				Holders             []string
			}
		}
		err = json.Unmarshal([]byte(riser(t, 0, "", "devices", n.Name, "-o", "json")), &list)
		for _, d := range list.Devices {
			if d.ResourceName != "" && d.State != "Free" {
				busy = append(busy, append([]string{d.ResourceName, d.State}, d.Holders...))
			}
		}
		return busy, err
	})
}

func TestAnAdminSeesWhoHoldsEachDeviceAndActsOnOne(t *testing.T) {
	s := parallel(t)
	n, gpu := s.Node(simhost.H100(3)), simhost.H100Address
	sliced, shared, claimed := own(s, "sliced"), own(s, "shared"), own(s, "claimed")
	s.Policy("gpus", `pools: [
		{resourceName: `+sliced+`, match: {kind: GPU, addresses: ["`+gpu(0)+`"]}, mig: {profile: 3g.40gb}},
		{resourceName: `+shared+`, match: {kind: GPU, addresses: ["`+gpu(1)+`"]}, sharing: {replicas: 4}},
		{resourceName: `+claimed+`, match: {kind: GPU}, api: DRA}]`).AwaitReady()
	awaitBusy(t, s, n)

	first := n.Pod(clustertest.Limits{sliced: 1, shared: 1})
	one := "default/" + first.Name
	awaitBusy(t, s, n, []string{sliced, "Held", one}, []string{shared, "Held", one})
	second := n.Pod(nil, s.Claim(claimed, 1))
	claim := []string{claimed, "Held", "default/" + second.Name}
	awaitBusy(t, s, n, []string{sliced, "Held", one}, []string{shared, "Held", one}, claim)

	require.Contains(t, riser(t, 0, "", "quarantine", n.Name, gpu(1), "--reason", "it is slow"), "still held by "+one)
	n.AwaitAllocatable(shared, 0)
	require.Contains(t, riser(t, 0, "", "status", n.Name), "is quarantined: it is slow")
	first.AwaitRunning()
	first.Finish()
	awaitBusy(t, s, n, []string{shared, "Quarantined"}, claim)
	require.Contains(t, riser(t, 0, "", "release", n.Name, gpu(1)), "Ended the quarantine")
	n.AwaitAllocatable(shared, 4)
	awaitBusy(t, s, n, claim)

	t.Log("a check and a repair on request, and a fault that no reset ends")
	require.Contains(t, riser(t, 0, "", "check", n.Name, gpu(1)), "passed its check")
	require.Contains(t, riser(t, 0, "", "repair", n.Name, gpu(0)), "is repaired")
	n.AwaitAllocatable(sliced, 2)
	policy := "{apiVersion: riser.io/v1alpha1, kind: DevicePolicy, metadata: {name: p}, spec: {pools: [{resourceName: example.com/all, match: {kind: GPU}}]}}"
	require.Contains(t, riser(t, 0, policy, "plan", "-f", "-", "--root", n.Host.Dir()), "example.com/all", "the journal has GPUs whose repairs have ended")
	s.Check(n.Host.Break(gpu(1), simhost.Fault{Kind: simhost.FaultXID, XID: 119, Until: simhost.UntilNever}))
	awaitBusy(t, s, n, []string{shared, "Faulty"}, claim)
	require.Contains(t, riser(t, 2, "", "repair", n.Name, gpu(1)), "serial number")
	require.Contains(t, riser(t, 0, "", "release", n.Name, gpu(1)), "Cleared the fault")
	awaitBusy(t, s, n, claim)
	s.Check(second.CheckRunning())
}
