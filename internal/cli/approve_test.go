package cli_test

import (
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/checks"
)

func manualChange(hash, policy string) v1alpha1.Change {
	return v1alpha1.Change{Hash: hash, Phase: v1alpha1.ChangeWaiting, Policies: []string{policy}, Drain: v1alpha1.DrainManual, Intact: true, Summary: "does " + hash}
}

func (c *testCluster) addAsking(name string, first v1alpha1.Change, queued ...v1alpha1.Change) *v1alpha1.DeviceNode {
	node := &v1alpha1.DeviceNode{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: &v1alpha1.DeviceNodeSpec{}}
	c.create(node)
	node.Status = v1alpha1.DeviceNodeStatus{ObservedGeneration: 1, Change: &first, QueuedChanges: queued}
	c.updateStatus(node)
	return node
}

func (c *testCluster) annotation(object client.Object, key string) string {
	must(c.t, c.admin.Get(c.t.Context(), client.ObjectKeyFromObject(object), object))
	return object.GetAnnotations()[key]
}

// beforeTheFirstWrite returns the flag for a way to the API server on which something happens just before a command writes.
func (c *testCluster) beforeTheFirstWrite(happen func()) (flag string) {
	target, err := url.Parse(c.Config.Host)
	must(c.t, err)
	proxy, once := httputil.NewSingleHostReverseProxy(target), sync.OnceFunc(happen)
	proxy.Transport, err = rest.TransportFor(c.Config)
	must(c.t, err)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPatch {
			once()
		}
		proxy.ServeHTTP(w, r)
	}))
	c.t.Cleanup(server.Close)
	return "--kubeconfig=" + writeFile(c.t, "kubeconfig", "{current-context: c, contexts: [{name: c, context: {cluster: c}}], clusters: [{name: c, cluster: {server: '"+server.URL+"'}}]}")
}

func TestApproveShowsWhatItApprovesAndApprovesNothingElse(t *testing.T) {
	c := startCluster(t)
	c.installRiser()
	admin := "--kubeconfig=" + c.Kubeconfig
	approved := func(object client.Object) string { return c.annotation(object, v1alpha1.AnnotationApprove) }

	held, plain := manualChange("held", "q"), manualChange("plain", "r")
	held.Drain, held.Held, plain.Drain = v1alpha1.DrainEvict, "It leaves example.com/vf empty.", v1alpha1.DrainEvict
	held.Holders = []v1alpha1.Holder{{Device: "0000:04:00.2", Namespace: "team", Pod: "job"}, {Device: "0000:04:00.3", Namespace: "team", Pod: "mover", WaitOnly: true}}
	a, b := c.addAsking("a", manualChange("first", "p"), held, plain), c.addAsking("b", manualChange("other", "q"), manualChange("own", "p"))

	t.Log("nodes")
	riser(t, "", "approve", admin).expect(t, 1, "name either nodes or one --policy")
	riser(t, "", "approve", admin, "a", "--policy=p").expect(t, 1, "name either nodes or one --policy")
	riser(t, "", "approve", admin, "a", "typo").expect(t, 1, "is named typo")
	require.Empty(t, approved(a))
	riser(t, "", "approve", admin, "a").expect(t, 0, "a: change first, for policy p Does: does first", "Held: It leaves example.com/vf empty.",
		"May evict pod team/job, which holds 0000:04:00.2.", "Waits for pod team/mover", "Approved 2 changes on a.")
	require.Equal(t, "first,held", approved(a))
	riser(t, "", "approve", admin, "a").expect(t, 0, "a has no change that waits for approval.")

	raced := c.addAsking("raced", manualChange("shown", "r"))
	riser(t, "", "approve", "raced", c.beforeTheFirstWrite(func() {
		raced.Status.Change.Hash = "unseen"
		c.updateStatus(raced)
	})).expect(t, 0, "change shown")
	require.Equal(t, "shown", approved(raced))

	t.Log("a policy")
	p := c.addPolicy(policy("p", vfPool("example.com/vf", 0, 4)))
	riser(t, "", "approve", admin, "--policy=p").expect(t, 1, "has not looked at generation 1")
	p.Status.ObservedGeneration, p.Status.LostNodes = 1, []v1alpha1.LostNode{{Name: "x", UID: "uid-of-x"}}
	setReady(&p.Status.Conditions, v1alpha1.ReasonEditHeld, "The edit selects no node.")
	c.updateStatus(p)
	kept := p.Assignment()
	kept.HeldSelector = "group=typo"
	b.Spec.Policies = []v1alpha1.AssignedPolicy{kept}
	must(t, c.admin.Update(t.Context(), b))
	riser(t, "", "approve", admin, "--policy=p").expect(t, 0, "EditHeld: The edit selects no node.", "Takes the policy from 1 node: b", "latest spec: b.",
		"deleted Node x", "Approved generation 1 of policy p.", "b: change own")
	require.Equal(t, []string{"1", "uid-of-x", "own"}, []string{approved(p), c.annotation(p, v1alpha1.AnnotationWriteOff), approved(b)})

	riser(t, "", "approve", "--policy=p", c.beforeTheFirstWrite(func() {
		p.Spec.Priority++
		must(t, c.admin.Update(t.Context(), p))
	})).expect(t, 1, "edited meanwhile")
	require.Equal(t, "1", approved(p))
}

func TestApproveLetsHaltedRepairsAndAStoppedSoakGoOn(t *testing.T) {
	c := startCluster(t)
	c.installRiser()
	admin, noon := "--kubeconfig="+c.Kubeconfig, metav1.Date(2030, time.January, 1, 12, 0, 0, 0, time.UTC)
	condition := func(kind string, reason v1alpha1.Reason) []metav1.Condition {
		return []metav1.Condition{{Type: kind, Status: metav1.ConditionTrue, Reason: string(reason), Message: "It has stopped.", LastTransitionTime: noon}}
	}
	p := c.addPolicy(policy("p", vfPool("example.com/vf", 0, 4)))
	p.Status.ObservedGeneration, p.Status.Conditions = 1, condition(v1alpha1.ConditionRepairsHalted, v1alpha1.ReasonTooManyFaults)
	c.updateStatus(p)
	node := &v1alpha1.DeviceNode{
		ObjectMeta: metav1.ObjectMeta{Name: "a", Annotations: map[string]string{
			v1alpha1.AnnotationRepairsSeen: `{"new": {"seen": "2030-01-01T12:00:07.5Z"}, "old": {"seen": "2030-01-01T11:00:00Z"}}`,
		}},
		Spec: &v1alpha1.DeviceNodeSpec{Slot: &v1alpha1.Slot{Change: "abc", Policies: []string{"p"}, Soak: &v1alpha1.Soak{Since: noon, Until: noon}}},
	}
	c.create(node)
	node.Status = v1alpha1.DeviceNodeStatus{
		Faults:     []v1alpha1.DeviceFault{{Device: "new", ResourceName: "example.com/vf", Message: "XID 95."}},
		Repairs:    []v1alpha1.DeviceRepairs{{Device: "new", Policies: []string{"p"}}, {Device: "old", Policies: []string{"p"}}},
		Conditions: condition(v1alpha1.ConditionRolloutWaiting, v1alpha1.ReasonSoakFailed),
	}
	c.updateStatus(node)

	riser(t, "", "approve", admin, "--policy=p").expect(t, 0, "on 1 node: a new, seen at 2030-01-01T12:00:07Z: XID 95. Approved the repairs of policy p.")
	require.Equal(t, "2030-01-01T12:00:07.500001Z", c.annotation(p, v1alpha1.AnnotationApproveRepairs))
	require.Empty(t, c.annotation(node, v1alpha1.AnnotationApprove), "a soak needs its own approval")
	riser(t, "", "approve", admin, "a").expect(t, 0, "the soak of change abc", "Stopped: It has stopped.")
	require.Equal(t, checks.SoakApproval(node.Spec.Slot), c.annotation(node, v1alpha1.AnnotationApprove))
}
