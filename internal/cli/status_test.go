package cli_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/cli"
)

func setReady(conditions *[]metav1.Condition, reason v1alpha1.Reason, message string) {
	status := metav1.ConditionFalse
	if reason == v1alpha1.ReasonReady {
		status = metav1.ConditionTrue
	}
	meta.SetStatusCondition(conditions, metav1.Condition{Type: v1alpha1.ConditionReady, Status: status, Reason: string(reason), Message: message})
}

// addJudged adds a DeviceNode with four units and the operator's verdict.
func (c *testCluster) addJudged(name string, reason v1alpha1.Reason, message string) *v1alpha1.DeviceNode {
	node := &v1alpha1.DeviceNode{ObjectMeta: metav1.ObjectMeta{Name: name}}
	c.create(node)
	node.Status.Pools = []v1alpha1.PoolStatus{{ResourceName: "example.com/a", Count: 4}}
	setReady(&node.Status.Conditions, reason, message)
	c.updateStatus(node)
	return node
}

func TestStatusSaysWhyItCannotAnswer(t *testing.T) {
	c := startCluster(t)
	for _, watch := range []string{"--watch=false", "--watch"} {
		riser(t, "", "status", watch, c.reader).expect(t, 1, "install Riser's Helm chart")
	}
	c.installRiser()
	riser(t, "", "status", c.reader).expect(t, 0, "There is no DevicePolicy", "see whether riser-operator is running")
	for _, watch := range []string{"--watch=false", "--watch"} {
		riser(t, "", "status", watch, c.reader, "nowhere").expect(t, 1, `the cluster has no node "nowhere"`)
		riser(t, "", "status", watch, c.user("stranger")).expect(t, 1, `User "stranger" cannot list`)
	}
	c.StopAPIServer()
	for _, watch := range []string{"--watch=false", "--watch"} {
		riser(t, "", "status", watch, c.reader).expect(t, 1, "cannot reach the API server at https://"+c.Address().String())
	}
}

func TestStatusOfALargeFleetFitsOneScreen(t *testing.T) {
	c := startCluster(t)
	c.installRiser()
	const ready = 510 // more than a page of a list
	for i := range ready {
		c.addJudged(fmt.Sprintf("node-%03d", i), v1alpha1.ReasonReady, "")
	}
	c.addJudged("waiting", v1alpha1.ReasonWaitingForSlot, "It waits.")
	c.addJudged("broken", v1alpha1.ReasonVFIOBindFailed, "0000:04:00.2 says \x1b[2J\nno.")
	p := c.addPolicy(policy("a", vfPool("example.com/a", 0, 4)))
	p.Status = v1alpha1.DevicePolicyStatus{ObservedGeneration: p.Generation, Nodes: 512, ReadyNodes: 256, ChangingNodes: 1, WaitingNodes: 255}
	setReady(&p.Status.Conditions, v1alpha1.ReasonDraining, "Half way.")
	c.updateStatus(p)
	echo := c.addPolicy(policy("echo", vfPool("example.com/c", 1, 4)))
	echo.Status.ObservedGeneration = echo.Generation
	setReady(&echo.Status.Conditions, v1alpha1.ReasonWaitingForSlot, "Node waiting: It waits.")
	c.updateStatus(echo)
	c.addPolicy(policy("fresh", vfPool("example.com/b", 1, 4)))

	o := riser(t, "", "status", c.reader).expect(t, 0,
		"a 256/512 Draining [##########>.........] 1 changing, 255 waiting", "a: Half way.",
		"fresh 0/0 OperatorPending",
		"example.com/a 512 2048 0",
		`Ready (510 nodes): node-000, node-001, node-002, node-003, node-004 and 505 more
		WaitingForSlot (1 node): waiting waiting: It waits.
		VFIOBindFailed (1 node): broken broken: 0000:04:00.2 says \x1b[2J\nno.`)
	if lines := strings.Count(o.stdout, "\n"); lines > 24 || strings.Count(o.stdout, "It waits.") != 1 {
		t.Errorf("it repeats itself, or takes too many lines (%d):\n%s", lines, o.stdout)
	}
	type fleet struct{ Nodes []struct{ Names []string } }
	if got := decode[fleet](t, riser(t, "", "status", c.reader, "-o", "json")); len(got.Nodes) != 3 || len(got.Nodes[0].Names) != ready {
		t.Errorf("the JSON does not name every node: %+v", got)
	}
}

func TestStatusOfANodeFollowsTheChain(t *testing.T) {
	c := startCluster(t)
	c.installRiser()
	node := c.addNode("worker", "nic")
	riser(t, "", "status", "worker", c.reader).expect(t, 0, "worker is not Ready: AgentPending", "ok Node", "NO Agent AgentPending: The operator has not written")

	p := c.addPolicy(policy("a", vfPool("example.com/a", 0, 4)))
	deviceNode := c.addReport("worker", twoPortsOfFourVFs(t), p)
	agent := c.addPod("agent", "worker", corev1.ResourceCPU, func(p *corev1.Pod) {
		p.Labels = map[string]string{"app.kubernetes.io/name": "riser", "app.kubernetes.io/component": "agent"}
	})
	agent.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
	c.updateStatus(agent)
	deviceNode.Status.Agent = v1alpha1.AgentStatus{PodUID: agent.UID}
	c.updateStatus(deviceNode)
	riser(t, "", "status", "worker", c.reader).expect(t, 0,
		"ok Agent", "NO Kubelet DevicePluginPending: The agent offers 4 of example.com/a", "Policies: a", "example.com/a 4 0")

	w := startWatch(t, "status", "worker", "--watch", "-o", "json", c.reader)
	w.await(`"reason": "DevicePluginPending"`)
	node.Status.Allocatable = c.addNode("model", "nic", "example.com/a").Status.Capacity
	c.updateStatus(node)
	w.await(`"ready": true`)
	riser(t, "", "status", "worker", c.reader).expect(t, 0, "worker is Ready")

	t.Log("a wait does not end on a node that is Ready by an older version of its policy")
	p.Finalizers, p.Spec.Pools[0].SRIOV.NumVFs = []string{v1alpha1.Finalizer}, new(int32(2))
	must(t, c.admin.Update(t.Context(), p))
	waiting := startWatch(t, "status", "worker", "--wait", c.reader)
	waiting.await("Waiting for the latest policies to reach node worker.")
	deviceNode.Spec.Policies[0] = p.Assignment()
	must(t, c.admin.Update(t.Context(), deviceNode))
	deviceNode.Status.ObservedGeneration = deviceNode.Generation
	c.updateStatus(deviceNode)
	waiting.wait().expect(t, 0, "worker is Ready")

	deviceNode.Status.Drivers = []v1alpha1.DriverStatus{
		{Vendor: v1alpha1.VendorNVIDIA, Ready: true, Version: "595.91.07"}, {Vendor: v1alpha1.VendorAMD, Message: "amdgpu is not loaded."},
	}
	deviceNode.Status.Faults = []v1alpha1.DeviceFault{{Device: "0000:18:00.0", ResourceName: "nvidia.com/gpu", Message: "it reported XID 79."}}
	c.updateStatus(deviceNode)
	const fault = "0000:18:00.0 (nvidia.com/gpu): it reported XID 79."
	riser(t, "", "status", "worker", c.reader).expect(t, 0, "Driver nvidia: 595.91.07, ready.", "Driver amd: not ready. amdgpu is not loaded.", fault)
	riser(t, "", "status", c.reader).expect(t, 0, "amd - 0/1 nvidia 595.91.07 1/1", "worker: "+fault)

	for _, address := range []string{"0000:13:00.0", "0000:23:00.0", "0000:33:00.0"} {
		deviceNode.Status.Problems = append(deviceNode.Status.Problems, v1alpha1.Problem{Reason: v1alpha1.ReasonConfiguring, Message: "Riser is about to divide " + address + "."})
	}
	deviceNode.Status.Problems = append(deviceNode.Status.Problems, v1alpha1.Problem{Reason: v1alpha1.ReasonConfiguring, Message: "Riser is about to bind 0000:43:00.0."})
	c.updateStatus(deviceNode)
	riser(t, "", "status", "worker", c.reader).expect(t, 0, `
		NO Devices Configuring: Riser is about to divide 0000:13:00.0. The same goes for 0000:23:00.0, 0000:33:00.0.
		NO Devices Configuring: Riser is about to bind 0000:43:00.0.`)
}

func TestWatchAppendsOnChangeAndOutlivesAnOutage(t *testing.T) {
	c := startCluster(t)
	c.installRiser()
	node := c.addJudged("worker", v1alpha1.ReasonDraining, "It drains.")
	w := startWatch(t, "status", "--watch", c.reader)
	w.await("Draining (1 node)")

	node.Status.Summary = "a change that the view does not show"
	c.updateStatus(node)
	c.StopAPIServer()
	w.await("This status is out of date")
	must(t, c.StartAPIServer(t.Context()))
	w.await("The status is current again")

	setReady(&node.Status.Conditions, v1alpha1.ReasonReady, "")
	c.updateStatus(node)
	w.await("Ready (1 node)")
	must(t, c.admin.Delete(t.Context(), node))
	w.await("There is no DeviceNode")

	if o := w.interrupt().expect(t, 0); strings.Count(o.stdout, "There is no DevicePolicy") != 3 {
		t.Errorf("want three frames:\n%s", o.stdout)
	}
}

// running is a command that runs until it is interrupted. It is its own standard output and error.
type running struct {
	t         *testing.T
	interrupt func() outcome
	// wait returns once the command has ended.
	wait func() outcome

	mu     sync.Mutex
	output strings.Builder
}

func startWatch(t *testing.T, args ...string) *running {
	ctx, cancel := context.WithCancel(t.Context())
	r, status := &running{t: t}, make(chan int)
	go func() { status <- cli.Run(ctx, append([]string{"riser"}, args...), nil, r, r) }()
	r.wait = sync.OnceValue(func() outcome {
		ended := <-status
		return outcome{status: ended, stdout: r.text()}
	})
	r.interrupt = func() outcome {
		cancel()
		return r.wait()
	}
	t.Cleanup(func() { r.interrupt() })
	return r
}

func (r *running) Write(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.output.Write(p)
}

func (r *running) text() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.output.String()
}

func (r *running) await(text string) {
	r.t.Helper()
	shown := func(context.Context) (bool, error) { return strings.Contains(r.text(), text), nil }
	if err := wait.PollUntilContextTimeout(r.t.Context(), 20*time.Millisecond, 2*time.Minute, true, shown); err != nil {
		r.t.Fatalf("waiting for %q: %v:\n%s", text, err, r.text())
	}
}
