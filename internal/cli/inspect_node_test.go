package cli_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/lab/simhost"
)

const secondPort = `{apiVersion: riser.io/v1alpha1, kind: DevicePolicy, metadata: {name: p}, spec: {pools: [
  {resourceName: example.com/vf, match: {kind: NIC, vendors: [mellanox], indexes: [1]}, sriov: {numVFs: 2}}]}}`

func TestAPlanIsMadeFromAFileThatInspectWrote(t *testing.T) {
	h, _ := simhost.Start(t, simhost.Server(simhost.ConnectX5()...))
	riser(t, "", "inspect", "--root", h.Dir()).expect(t, 0, "GROUP INDEX INTERFACES", " 0 enp4s0f0np0", " 1 enp4s0f1np1")
	for _, format := range []string{"yaml", "json"} {
		file := writeFile(t, "node."+format, riser(t, "", "inspect", "--root", h.Dir(), "-o", format).stdout)
		o := riser(t, secondPort, "plan", "-f", "-", "--node-file", file).expect(t, 0, "set the number of VFs on 0000:04:00.1 to 2")
		require.NotContains(t, o.stdout, "0000:04:00.0")
	}
	riser(t, secondPort, "plan", "-f", "-", "--node-file", writeFile(t, "policy.yaml", secondPort)).expect(t, 1, "must hold one DeviceNode")
}

func TestInspectAndWaitThroughTheCluster(t *testing.T) {
	c := startCluster(t)
	c.installRiser()
	riser(t, "", "inspect", "--node=worker", c.reader).expect(t, 1, `no DeviceNode "worker"`)
	riser(t, "", "inspect", "--node=worker", "--root=/", c.reader).expect(t, 1)
	riser(t, "", "status", "--timeout=1s", c.reader).expect(t, 1, "needs --wait")

	p := c.addPolicy(policy("a", vfPool("example.com/a", 0, 4)))
	node := c.addReport("worker", twoPortsOfFourVFs(t), p)
	node.Status.MissingCards = []v1alpha1.MissingCard{{Address: "0000:13:00.0", Kind: v1alpha1.KindGPU, Vendor: "10de"}}
	setReady(&node.Status.Conditions, v1alpha1.ReasonAgentPending, "The agent is down.")
	c.updateStatus(node)
	riser(t, "", "inspect", "--node=worker", c.reader).expect(t, 0, "may be out of date. The agent is down.",
		"worker: 0 GPUs, 11 NIC functions", " 1 enp4s0f1np1", "in pool example.com/a", "ok IOMMU on.", "NO Cards the GPU at 0000:13:00.0 is gone")
	c.create(&v1alpha1.DeviceNode{ObjectMeta: metav1.ObjectMeta{Name: "silent"}})
	riser(t, "", "inspect", "--node=silent", c.reader).expect(t, 1, "has yet to report")
	must(t, c.admin.Delete(t.Context(), &v1alpha1.DeviceNode{ObjectMeta: metav1.ObjectMeta{Name: "silent"}}))

	gpus, _ := simhost.Start(t, simhost.H100(2))
	trainer := c.addReport("trainer", gpus)
	riser(t, "", "inspect", "--node=trainer", c.reader).expect(t, 0,
		"Rails", simhost.H100Address(1)+" ── root pci0000:20 ── "+simhost.H100NICAddress(1), "?? Host", "Run riser inspect there")
	must(t, c.admin.Delete(t.Context(), trainer))

	t.Log("a policy that is Ready by minReady does not hide a broken node, and a node that Riser leaves alone is not broken")
	windows := &v1alpha1.DeviceNode{ObjectMeta: metav1.ObjectMeta{Name: "windows"}, Spec: &v1alpha1.DeviceNodeSpec{}}
	c.create(windows)
	setReady(&windows.Status.Conditions, v1alpha1.ReasonAgentPending, "No agent pod is on the node.")
	c.updateStatus(windows)
	p.Status.ObservedGeneration = p.Generation
	setReady(&p.Status.Conditions, v1alpha1.ReasonReady, "")
	c.updateStatus(p)
	setReady(&node.Status.Conditions, v1alpha1.ReasonVFCreationFailed, "It failed.")
	c.updateStatus(node)
	riser(t, "", "status", "--wait", "--timeout=3s", c.reader).expect(t, 2, "Not Ready after 3s: 1 node (VFCreationFailed).", "worker: It failed.")

	c.addNode("worker", "nic")
	riser(t, "", "inspect", "--node=worker", "-o", "yaml", c.reader).expect(t, 0, "labels: group: nic")
	interrupted := startWatch(t, "status", "worker", "--wait", c.reader)
	interrupted.await("Waiting for node worker (AgentPending).")
	interrupted.interrupt().expect(t, 1)

	w := startWatch(t, "status", "--wait", c.reader)
	w.await("Waiting for 1 node (VFCreationFailed).")
	setReady(&node.Status.Conditions, v1alpha1.ReasonReady, "")
	c.updateStatus(node)
	w.wait().expect(t, 0, "Ready (1 node)")
}
