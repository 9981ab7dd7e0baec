package cli_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"riser.io/riser/api/v1alpha1"
)

const (
	slicedGPU, sharedGPU, wholeGPU = "0000:13:00.0", "0000:23:00.0", "0000:33:00.0"

	// mixedDevices has a disk, an uplink, a card with two VFs, a GPU with two slices, two GPUs on one board, and one in no pool.
	mixedDevices = `devices: [
		{address: "0000:01:00.0", kind: NIC, product: I350, inUse: eno1 carries the default route},
		{address: "0000:02:00.0", kind: Other, product: disk},
		{address: "0000:04:00.0", kind: NIC, vfs: [{range: 0-1, addresses: ["0000:04:00.2", "0000:04:00.3"], product: VF, pool: example.com/vf}]},
		{address: "0000:13:00.0", kind: GPU, gpu: {id: GPU-a, name: H100, serial: "111"}, slices: [
			{gpu: {id: MIG-a0, profile: 3g.40gb}, pool: nvidia.com/mig}, {gpu: {id: MIG-a1, profile: 3g.40gb}, pool: nvidia.com/mig}]},
		{address: "0000:23:00.0", kind: GPU, gpu: {id: GPU-b, name: H100, serial: "222"}, pool: nvidia.com/shared, terms: {replicas: 4}},
		{address: "0000:33:00.0", kind: GPU, gpu: {id: GPU-c, name: H100, serial: "222"}, pool: nvidia.com/gpu},
		{address: "0000:43:00.0", kind: GPU, product: GH100}]`
	xidFault = `{device: "0000:33:00.0", resourceName: nvidia.com/gpu, code: XID, recovery: Reset, message: it reported XID 119.}`
)

// playedNode is a DeviceNode whose operator and agent a test plays.
type playedNode struct {
	*testCluster
	name string
}

func (c *testCluster) addPlayed(t *testing.T, name string) playedNode {
	n := playedNode{&testCluster{ControlPlane: c.ControlPlane, t: t, admin: c.admin, reader: c.reader}, name}
	n.create(&v1alpha1.DeviceNode{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: &v1alpha1.DeviceNodeSpec{}})
	n.report("")
	return n
}

func (n playedNode) get() *v1alpha1.DeviceNode {
	node := &v1alpha1.DeviceNode{}
	must(n.t, n.admin.Get(n.t.Context(), client.ObjectKey{Name: n.name}, node))
	return node
}

// report writes a status on the current spec, with mixedDevices and these fields.
func (n playedNode) report(fields string) {
	n.t.Helper()
	node := n.get()
	node.Status = v1alpha1.DeviceNodeStatus{ObservedGeneration: node.Generation}
	must(n.t, yaml.UnmarshalStrict([]byte("{"+mixedDevices+", "+fields+"}"), &node.Status))
	n.updateStatus(node)
}

// assign replaces the spec, and removes the annotations that the operator has dealt with.
func (n playedNode) assign(spec v1alpha1.DeviceNodeSpec, consumed ...string) {
	n.t.Helper()
	node := n.get()
	node.Spec = &spec
	for _, key := range consumed {
		delete(node.Annotations, key)
	}
	must(n.t, n.admin.Update(n.t.Context(), node))
}

func (n playedNode) annotate(key, value string) {
	node := n.get()
	metav1.SetMetaDataAnnotation(&node.ObjectMeta, key, value)
	must(n.t, n.admin.Update(n.t.Context(), node))
}

// states returns "address id resourceName state holders" for each row of riser devices.
func states(t *testing.T, args ...string) (rows []string) {
	t.Helper()
	for _, row := range decode[map[string][]map[string]any](t, riser(t, "", append([]string{"devices", "-o", "json"}, args...)...).expect(t, 0))["devices"] {
		rows = append(rows, squeeze(fmt.Sprintln(row["address"], row["id"], row["resourceName"], row["state"], row["holders"])))
	}
	return rows
}

// The commands share one API server, on which each case has its own node.
func TestTheCommandsForDevices(t *testing.T) {
	c := startCluster(t)
	c.installRiser()
	require.JSONEq(t, `{"devices": []}`, riser(t, "", "devices", "-o", "json", c.reader).expect(t, 0).stdout)
	for name, test := range map[string]func(*testing.T, playedNode){
		"holders": testHolders, "states": testStates, "names": testNames, "quarantine": testQuarantine,
		"release": testRelease, "repair": testRepair, "check": testCheck, "impatience": testImpatience,
		"take-back": testTakingBack, "port": testReleaseOfAPort,
	} {
		t.Run(name, func(t *testing.T) {
			n := c.addPlayed(t, name)
			test(t, n)
			must(t, client.IgnoreNotFound(c.admin.Delete(t.Context(), &v1alpha1.DeviceNode{ObjectMeta: metav1.ObjectMeta{Name: name}})))
		})
	}
}

func testHolders(t *testing.T, n playedNode) {
	for _, name := range []string{"one", "two", "slice", "net"} {
		n.addPod(name, n.name, corev1.ResourceCPU)
	}
	n.addPod("moved", "elsewhere", corev1.ResourceCPU)
	ended := n.addPod("ended", n.name, corev1.ResourceCPU)
	ended.Status.Phase = corev1.PodSucceeded
	n.updateStatus(ended)
	held := func(unit, pod string) string {
		return fmt.Sprintf("{unit: %q, namespace: default, pod: %s}, ", unit, pod)
	}
	n.report("holders: [" + held("GPU-b", "one") + held("GPU-b", "two") + held("MIG-a1", "slice") + held("0000:04:00.3", "net") +
		held("GPU-c", "ended") + held("MIG-a0", "moved") + held("0000:04:00.2", "deleted") + "]")

	want := []string{
		"0000:01:00.0 0000:01:00.0 Held []",
		"0000:04:00.2 0000:04:00.2 example.com/vf Free []",
		"0000:04:00.3 0000:04:00.3 example.com/vf Held [default/net]",
		"0000:13:00.0 MIG-a0 nvidia.com/mig Free []",
		"0000:13:00.0 MIG-a1 nvidia.com/mig Held [default/slice]",
		"0000:23:00.0 GPU-b nvidia.com/shared Held [default/one default/two]",
		"0000:33:00.0 GPU-c nvidia.com/gpu Free []",
		"0000:43:00.0 0000:43:00.0 Free []",
	}
	require.Equal(t, want, states(t, n.reader))
	require.Equal(t, want, states(t, n.reader, n.name))
	require.Equal(t, map[string]any{
		"node": n.name, "address": slicedGPU, "id": "MIG-a1", "product": "H100 3g.40gb", "serial": "111",
		"resourceName": "nvidia.com/mig", "state": "Held", "holders": []any{"default/slice"},
	}, decode[map[string][]map[string]any](t, riser(t, "", "devices", "-o", "json", n.reader))["devices"][4])
	riser(t, "", "devices", n.reader).expect(t, 0, "Held in use: eno1 carries", "holders 0000:23:00.0 GPU-b H100 222 nvidia.com/shared Held default/one, default/two")
	riser(t, "", "devices", n.reader, "typo").expect(t, 1, `no DeviceNode "typo"`)
}

func testStates(t *testing.T, n playedNode) {
	const since = `since: "2026-01-01T00:00:00Z"`
	n.annotate("quarantine.riser.io/MIG-a1", "it is slow")
	n.report(`quarantined: [{name: MIG-a1, device: "0000:13:00.0"}],
		faults: [` + xidFault + `,
			{device: "0000:13:00.0", resourceName: nvidia.com/mig, code: Quarantined, message: it is quarantined.},
			{device: "0000:04:00.0", code: PCIeWidth, degraded: true, message: its link is x8.},
			{device: "0000:53:00.0", resourceName: nvidia.com/gpu, code: OffBus, recovery: Replace, serial: "555", message: it is gone.}],
		repairs: [
			{device: "0000:23:00.0", current: {attempt: a, cause: Request, phase: Checking, ` + since + `}},
			{device: "0000:33:00.0", current: {attempt: b, cause: Fault, phase: Waiting, remedy: Reset, message: It waits for pod a/b., ` + since + `},
				history: [{cause: Fault, codes: [ECC], remedy: Reset, outcome: Repaired, until: "2026-01-01T00:00:42Z", ` + since + `}]}]`)
	require.Equal(t, []string{
		"0000:04:00.3 0000:04:00.3 example.com/vf Free []",
		"0000:13:00.0 MIG-a0 nvidia.com/mig Free []",
		"0000:13:00.0 MIG-a1 nvidia.com/mig Quarantined []",
		"0000:23:00.0 GPU-b nvidia.com/shared Changing []",
		"0000:33:00.0 GPU-c nvidia.com/gpu Faulty []",
		"0000:43:00.0 0000:43:00.0 Free []",
		"0000:53:00.0 0000:53:00.0 nvidia.com/gpu Faulty []",
	}, states(t, n.reader)[2:])

	notes := []string{
		"0000:33:00.0 (nvidia.com/gpu): it reported XID 119.", "0000:33:00.0 (repair, Waiting): It waits for pod a/b.", "0000:23:00.0 (check, Checking).",
		"0000:04:00.0 (in no pool, degraded): its link is x8.", "it is gone. Its serial number is 555.", "MIG-a1 is quarantined: it is slow",
	}
	riser(t, "", "devices", n.reader, n.name).expect(t, 0, notes...).
		expect(t, 0, "Free (degraded: PCIeWidth)", "Faulty (XID, Waiting)", "2026-01-01T00:00:00Z 0000:33:00.0 ECC Reset Repaired 42s")
	n.addNode(n.name, "gpu")
	riser(t, "", "status", n.reader, n.name).expect(t, 0, notes...)

	halted := n.addPolicy(policy("halted", vfPool("example.com/vf", 0, 2)))
	halted.Status.Conditions = []metav1.Condition{{
		Type: v1alpha1.ConditionRepairsHalted, Status: metav1.ConditionTrue, Reason: string(v1alpha1.ReasonTooManyFaults),
		Message: "4 nodes have a new fault.", LastTransitionTime: metav1.Now(),
	}}
	n.updateStatus(halted)
	riser(t, "", "status", n.reader).expect(t, 0, notes...).expect(t, 0, "halted: RepairsHalted: 4 nodes have a new fault.")

	t.Log("a full list of faults has had room for only one of a port's VFs")
	n.report("faults: [" + strings.Repeat(xidFault+", ", v1alpha1.MaxProblems-1) + `{device: "0000:04:00.2", code: LinkFlap, message: it flaps.}]`)
	require.Contains(t, states(t, n.reader), "0000:04:00.3 0000:04:00.3 example.com/vf Faulty []")
}
