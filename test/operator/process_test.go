package operator_test

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/lab/process"
	"riser.io/riser/internal/operator"
)

func elected(o *operator.Options) { o.LeaderElect, o.LeaseDuration = true, 8*time.Second }

func probe(t *testing.T, url string) expectation {
	return func() error {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
		if err != nil {
			return err
		}
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if response.StatusCode != http.StatusOK {
			return fmt.Errorf("%s: %s", url, response.Status)
		}
		return nil
	}
}

func TestAStandbyTakesOverWithinTheBudget(t *testing.T) {
	leader := begin(t, elected)
	_, a, b := contest(t)
	watchBudget(t, 1)

	port, err := process.ReservePort()
	must(t, err)
	t.Cleanup(port.Release)
	standby := startOperator(t, elected, func(o *operator.Options) { o.HealthAddress = port.String() })
	stays(t, probe(t, "http://"+port.String()+"/healthz"), probe(t, "http://"+port.String()+"/readyz"))
	if writes := standby.writes(); len(writes) > 0 {
		t.Errorf("the standby wrote %q", writes)
	}

	leader.cutOff.Store(true)
	leader.stop()
	a.ask("newer", []string{"p"})
	stays(t, a.holds("newer"), b.holds(""))
	a.finish()
	eventually(t, b.holds("new"))

	standby.stop()
	var lease coordinationv1.Lease
	must(t, admin.Get(t.Context(), client.ObjectKey{Namespace: namespace, Name: "riser-operator"}, &lease))
	if holder := ptr.Deref(lease.Spec.HolderIdentity, ""); holder != "" {
		t.Errorf("after an orderly stop, the Lease is still held by %s", holder)
	}
}

func TestTheOperatorStartsDuringAnOutageAndOutlastsIt(t *testing.T) {
	o := begin(t)
	p := newPolicy(t, "p")
	eventually(t, p.is("True/NoMatchingNodes"))
	o.stop()

	// The option runs once the operator has its token, and before it starts.
	startOperator(t, func(*operator.Options) { plane.StopAPIServer() }).sawOutage = true
	must(t, plane.StartAPIServer(t.Context()))
	eventually(t, p.is("True/NoMatchingNodes"))
	n := newNode(t, "a", script{})
	eventually(t, n.is("True/Ready"), p.counts(1, 1, 0, 0))
}

func TestASettledClusterCostsNoWrites(t *testing.T) {
	o := begin(t)
	labelled := func(s *v1alpha1.DeviceNodeStatus) { s.Labels = map[string]string{v1alpha1.LabelPrefix + "nic": "true"} }
	p, paused := newPolicy(t, "p"), newPolicy(t, "paused", maxUnavailable("0"), selecting("waiting"))
	var nodes []*node
	for i := range 10 {
		nodes = append(nodes, newNode(t, fmt.Sprint("n", i), script{amend: labelled}))
	}
	broken := newNode(t, "broken", script{amend: problem(v1alpha1.ReasonVFIOBindFailed, "0000:04:00.2 has no IOMMU group.")})
	waiting := newNode(t, "waiting", script{})
	waiting.ask("new", []string{"paused"})
	// A policy counts a node as ready before the node has its conditions and its labels.
	for _, n := range nodes {
		eventually(t, n.is("True/Ready"), n.labelled(v1alpha1.LabelPrefix+"nic=true name="+n.name))
	}
	// The paused policy copies the waiting node's message in a write of its own. The other is Ready on that node.
	quotesThePause := matches(t, paused.name, "whether notReady tells of the pause", "true", func(o *v1alpha1.DevicePolicy) string {
		return fmt.Sprint(slices.ContainsFunc(o.Status.NotReady, func(n v1alpha1.NodeSummary) bool { return strings.Contains(n.Message, "is paused") }))
	})
	stays(t, quotesThePause, hasEvent(t, "p", "VFIOBindFailed"), p.counts(12, 11, 0, 0), p.is("False/VFIOBindFailed"), paused.is("False/RolloutPaused", "is paused"),
		broken.is("False/VFIOBindFailed"), waiting.is("False/WaitingForSlot", "is paused"), hasEvent(t, "broken", "VFIOBindFailed"))

	perNode := slices.DeleteFunc(o.sent(), func(r string) bool { return !strings.Contains(r, "nodes") })
	t.Logf("%d requests about %d nodes, and %d in all", len(perNode), 12, len(o.sent()))
	if len(perNode) > 6*12 {
		t.Errorf("got more than 6 requests a node:\n%s", strings.Join(perNode, "\n"))
	}

	quiet := func(what string, requests func() []string) {
		t.Helper()
		before := len(requests())
		for _, n := range nodes {
			must(t, n.patchStatus(fmt.Sprintf(`{"conditions":[{"type":"Ready","status":"True","message":%q}]}`, what)))
			n.workload(what + "-" + n.name)
		}
		stays(t, func() error {
			if more := requests()[before:]; len(more) > 0 {
				return fmt.Errorf("%s, the operator sent %q", what, more)
			}
			return nil
		})
	}
	quiet("settled", o.sent)

	o.stop()
	o = startOperator(t)
	eventually(t, func() error {
		if !slices.Contains(o.sent(), "GET /apis/riser.io/v1alpha1/devicenodes") {
			return errors.New("the operator has not started")
		}
		return nil
	})
	quiet("restarted", o.writes)
	if writes := o.writes(); len(writes) > 0 {
		t.Errorf("a restart wrote %q", writes)
	}
}
