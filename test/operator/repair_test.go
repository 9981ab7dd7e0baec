package operator_test

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/checks"
	"riser.io/riser/internal/operator/repair"
)

const gpu = "0000:13:00.0"

type amendment = func(*v1alpha1.DeviceNodeStatus)

// repairing reports the repair of a fault that began at that time, by the node's clock.
func repairing(attempt string, phase v1alpha1.RepairPhase, since time.Time) amendment {
	return func(s *v1alpha1.DeviceNodeStatus) {
		faulty(gpu)(s)
		s.Repairs = []v1alpha1.DeviceRepairs{{Device: gpu, Serial: "1650123", Policies: []string{"p"}, Current: &v1alpha1.CurrentRepair{
			Attempt: attempt, Cause: v1alpha1.CauseFault, Since: metav1.NewTime(since), Phase: phase, Remedy: v1alpha1.RecoveryReset,
		}}}
	}
}

// ended reports faults that began at those times, and have ended.
func ended(outcome v1alpha1.RepairOutcome, times ...time.Time) amendment {
	return func(s *v1alpha1.DeviceNodeStatus) {
		s.Repairs = []v1alpha1.DeviceRepairs{{Device: gpu, Policies: []string{"p"}}}
		for _, since := range times {
			s.Repairs[0].History = append(s.Repairs[0].History, v1alpha1.PastRepair{
				Cause: v1alpha1.CauseFault, Since: metav1.NewTime(since), Until: metav1.NewTime(since.Add(time.Second)), Outcome: outcome, Message: "XID 95",
			})
		}
	}
}

func (n *node) own() *v1alpha1.DeviceNode {
	n.t.Helper()
	own := &v1alpha1.DeviceNode{}
	must(n.t, admin.Get(n.t.Context(), client.ObjectKey{Name: n.name}, own))
	return own
}

func (n *node) allows(want string) expectation {
	return n.spec("allowed repairs", want, func(s *v1alpha1.DeviceNodeSpec) string { return strings.Join(s.AllowedRepairs, " ") })
}

func (n *node) annotate(key, value string) {
	edit(n.t, n.name, func(o *v1alpha1.DeviceNode) { metav1.SetMetaDataAnnotation(&o.ObjectMeta, key, value) })
}

// announcedOnce expects one Event, with the words.
func announcedOnce(t *testing.T, regarding, reason, words string) expectation {
	return func() error {
		var events eventsv1.EventList
		if err := admin.List(t.Context(), &events, client.MatchingFields{"regarding.name": regarding, "reason": reason}); err != nil {
			return err
		}
		wrong := func(e eventsv1.Event) bool { return e.Series != nil || !strings.Contains(e.Note, words) }
		if len(events.Items) != 1 || slices.ContainsFunc(events.Items, wrong) {
			return fmt.Errorf("got the Events %q, want one %s with %q", joined(events.Items, func(e eventsv1.Event) string { return e.Note }), reason, words)
		}
		return nil
	}
}

// approveRepairs does as riser approve does.
func (p policy) approveRepairs(nodes []*node) {
	p.edit(func(o *v1alpha1.DevicePolicy) {
		var faults []repair.Fault
		for _, n := range nodes {
			faults = append(faults, repair.Unapproved(n.own(), o)...)
		}
		metav1.SetMetaDataAnnotation(&o.ObjectMeta, v1alpha1.AnnotationApproveRepairs, repair.Approval(o, faults))
	})
}

func TestTooManyFaultsHaltRepairsUntilAnAdminApproves(t *testing.T) {
	o := begin(t)
	nodes, p := newNodes(t, "a", "b", "c", "d", "link"), newPolicy(t, "p")
	a, b, c, d := nodes[0], nodes[1], nodes[2], nodes[3]
	eventually(t, p.counts(5, 5, 0, 0))
	halted, running := p.has(v1alpha1.ConditionRepairsHalted, "True/TooManyFaults", "riser approve --policy p"), p.has(v1alpha1.ConditionRepairsHalted, "")

	t.Log("three nodes are within the least limit, whatever their clocks say, and a link does not count")
	now, slow, fast := time.Now(), time.Now().Add(-24*time.Hour), time.Now().Add(24*time.Hour)
	nodes[4].amend(ended(v1alpha1.OutcomeEnded, now))
	a.amend(repairing("a1", v1alpha1.RepairPending, slow))
	b.amend(repairing("b1", v1alpha1.RepairPending, fast))
	c.amend(repairing("c1", v1alpha1.RepairPending, now))
	eventually(t, a.allows("a1"), b.allows("b1"), c.allows("c1"))
	a.amend(ended(v1alpha1.OutcomeRepaired, slow))
	b.amend(repairing("b1", v1alpha1.RepairWaiting, fast))
	c.amend(repairing("c1", v1alpha1.RepairResetting, now))
	stays(t, running, a.allows(""), b.allows("b1"), c.allows("c1"))

	t.Log("a new leader counts them too, and the fourth takes back what has not started")
	o.stop()
	o = startOperator(t)
	d.amend(repairing("d1", v1alpha1.RepairPending, now))
	stays(t, halted, b.allows(""), c.allows("c1"), d.allows(""), announcedOnce(t, "p", "TooManyFaults", "repair.maxFaulty"))

	t.Log("the halt outlasts the ten minutes and the leader")
	o.stop()
	startOperator(t, at(now.Add(time.Hour)))
	c.amend(repairing("c2", v1alpha1.RepairPending, now))
	stays(t, halted, b.allows(""), c.allows(""), d.allows(""), announcedOnce(t, "p", "TooManyFaults", ""))

	t.Log("another policy's GPU is repaired all the same")
	newPolicy(t, "other")
	nodes[4].amend(func(s *v1alpha1.DeviceNodeStatus) {
		repairing("e1", v1alpha1.RepairPending, now)(s)
		s.Repairs[0].Policies = []string{"other"}
	})
	stays(t, halted, nodes[4].allows("e1"))

	p.approveRepairs(nodes)
	stays(t, running, b.allows("b1"), c.allows("c2"), d.allows("d1"))

	t.Log("an approval does not cover the next faults")
	for _, n := range nodes[:4] {
		n.amend(repairing("again", v1alpha1.RepairPending, now.Add(time.Minute)))
	}
	eventually(t, halted, a.allows(""), b.allows(""), c.allows(""), d.allows(""))
}

func TestAFleetThatFailsAtOnceIsAllowedNoMoreThanTheLimit(t *testing.T) {
	begin(t)
	// The chart's policy has no finalizer, and also selects the nodes without GPUs.
	p := newPolicy(t, "p", func(p *v1alpha1.DevicePolicy) {
		p.Labels = map[string]string{v1alpha1.LabelDefaultPolicy: "true"}
		p.Spec.Repair = &v1alpha1.Repair{MaxFaulty: new(intstr.FromString("50%"))}
	})
	nodes := newNodes(t, "a", "b", "c", "d", "e", "f", "g", "h")
	for _, name := range []string{"cpu1", "cpu2"} {
		newNode(t, name, script{amend: func(s *v1alpha1.DeviceNodeStatus) { s.Pools = nil }})
	}
	stays(t, p.counts(10, 10, 0, 0))

	var (
		allowed sync.Map
		agents  sync.WaitGroup
	)
	changes, err := admin.Watch(t.Context(), &v1alpha1.DeviceNodeList{})
	must(t, err)
	var watcher sync.WaitGroup
	watcher.Go(func() {
		for event := range changes.ResultChan() {
			if n, ok := event.Object.(*v1alpha1.DeviceNode); ok && n.Spec != nil && n.Spec.AllowedRepairs != nil {
				allowed.Store(n.Name, nil)
			}
		}
	})
	pending := repairing("1", v1alpha1.RepairPending, time.Now())
	for _, n := range nodes[:4] {
		n.amend(pending)
		eventually(t, n.allows("1"))
	}
	for _, n := range nodes[4:] {
		agents.Go(func() { n.amend(pending) })
	}
	agents.Wait()
	stays(t, p.has(v1alpha1.ConditionRepairsHalted, "True/TooManyFaults"), nodes[0].allows(""))
	changes.Stop()
	watcher.Wait()
	for name := range allowed.Range {
		require.Contains(t, []string{"a", "b", "c", "d"}, name)
	}
}

func TestARequestReachesTheAgentOnce(t *testing.T) {
	begin(t)
	n := oneNode(t)
	requests := func(want string) expectation {
		return n.spec("requests", want, func(s *v1alpha1.DeviceNodeSpec) string {
			return joined(s.Requests, func(r v1alpha1.DeviceRequest) string { return string(r.Action) + ":" + r.Device })
		})
	}
	ids := map[string]bool{}
	ask := func(annotation, devices, want string) {
		n.play(func(s *script) { s.silent = true })
		n.annotate(annotation, devices)
		eventually(t, requests(want))
		for _, request := range n.own().Spec.Requests {
			ids[request.ID] = true
		}
	}
	ask(v1alpha1.AnnotationRepair, "x,x", "Repair:x")
	ask(v1alpha1.AnnotationRepair, "y", "Repair:x Repair:y")
	ask(v1alpha1.AnnotationCheck, "x", "Repair:x Repair:y Check:x")
	none := []expectation{requests(""), n.annotated(v1alpha1.AnnotationRepair, ""), n.annotated(v1alpha1.AnnotationCheck, "")}
	n.play(func(s *script) { s.silent = false })
	eventually(t, none...)

	ask(v1alpha1.AnnotationRepair, "x", "Repair:x")
	require.Len(t, ids, 4)
	remove[v1alpha1.DeviceNode](t, "a")
	stays(t, none...)
}

func TestEachStepOfARepairIsAnnouncedOnce(t *testing.T) {
	o := begin(t)
	n, first := oneNode(t), time.Now()
	n.amend(repairing("1", v1alpha1.RepairResetting, first))
	eventually(t, hasEvent(t, "a", "RepairStarted"))
	n.amend(ended(v1alpha1.OutcomeRepaired, first))
	once := []expectation{announcedOnce(t, "a", "RepairStarted", gpu), announcedOnce(t, "a", "DeviceRepaired", "XID 95")}
	eventually(t, once...)
	n.amend(func(s *v1alpha1.DeviceNodeStatus) {
		ended(v1alpha1.OutcomeRepaired, first)(s)
		s.Repairs[0].Serial = "1650123"
		s.Repairs[0].Current = &v1alpha1.CurrentRepair{Attempt: "2", Cause: v1alpha1.CauseFault, Since: metav1.NewTime(first.Add(time.Minute)), Phase: v1alpha1.RepairStopped, Remedy: v1alpha1.RecoveryReplace}
	})
	once = append(once, announcedOnce(t, "a", "DeviceNeedsReplacement", "1650123"))
	stays(t, once...)
	o.stop()
	o = startOperator(t)
	stays(t, once...)
	require.Empty(t, o.writes())
}

func TestAFaultThatCostsNoUnitsLeavesTheNodesConditionAlone(t *testing.T) {
	begin(t)
	n, p := oneNode(t), policy{t, "p"}
	conditions := func(want string) expectation {
		return matches(t, "a", "conditions", want, func(o *corev1.Node) string {
			return joined(o.Status.Conditions, func(c corev1.NodeCondition) string { return string(c.Type) })
		})
	}
	faults := []v1alpha1.DeviceFault{{Device: "0000:04:00.0", Message: "Its link flaps."}}
	n.amend(func(s *v1alpha1.DeviceNodeStatus) { s.Faults = faults[:1] })
	stays(t, conditions("Ready"), announcedOnce(t, "a", "DeviceDegraded", "in no pool"),
		n.has(v1alpha1.ConditionDegraded, "True/UnhealthyDevices", "flaps"), p.has(v1alpha1.ConditionDegraded, ""))

	both := append(slices.Clone(faults), v1alpha1.DeviceFault{Device: gpu, ResourceName: "example.com/p", Degraded: true, Message: "Its link is narrow."})
	n.amend(func(s *v1alpha1.DeviceNodeStatus) { s.Faults = both })
	eventually(t, conditions("Ready"), p.has(v1alpha1.ConditionDegraded, "True/UnhealthyDevices", "narrow"), p.is("True/Ready"))
	n.amend(nil)
	eventually(t, n.has(v1alpha1.ConditionDegraded, ""), matches(t, "a", "annotations", "map[]", func(o *corev1.Node) string { return fmt.Sprint(o.Annotations) }))
}

func TestAResetSendsTheExporterAwayAndKeepsTheVendorsLabels(t *testing.T) {
	begin(t)
	n := oneNode(t)
	report := func(labels map[string]string, more amendment) {
		n.amend(func(s *v1alpha1.DeviceNodeStatus) {
			s.Labels, s.Drivers = labels, []v1alpha1.DriverStatus{{Vendor: v1alpha1.VendorNVIDIA, Ready: true}}
			more(s)
		})
	}
	whole, sliced := map[string]string{"nvidia.com/gpu.present": "true"}, map[string]string{"nvidia.com/gpu.present": "true", "nvidia.com/mig-1g.count": "7"}
	const described, steady = "name=a nvidia.com/gpu.present=true nvidia.com/mig-1g.count=7", v1alpha1.LabelNVIDIASteady + "=true "
	report(sliced, repairing("1", v1alpha1.RepairWaiting, time.Now()))
	eventually(t, n.labelled(steady+described))
	report(whole, repairing("1", v1alpha1.RepairResetting, time.Now()))
	eventually(t, n.labelled(described))
	report(whole, ended(v1alpha1.OutcomeRepaired, time.Now()))
	eventually(t, n.labelled(steady+"name=a nvidia.com/gpu.present=true"))
}

func forRepair(change v1alpha1.Change) v1alpha1.Change {
	change.Reason = v1alpha1.ChangeForRepair
	return change
}

func TestARepairTakesASlotButHasNoSoak(t *testing.T) {
	begin(t)
	p, a, b := contest(t)
	p.edit(soak(2 * time.Hour))
	change := forRepair(begun("repair", "p"))
	change.Drain, change.Holders = v1alpha1.DrainEvict, []v1alpha1.Holder{byName(b.workload("job"))}
	b.wants(change)
	a.wants(forRepair(begun("own", "p")))
	stays(t, a.is("False/Soaking"), b.holds(""))
	require.Equal(t, "new", a.own().Spec.Slot.Change, "a repair does not end the soak of another change")

	a.finish()
	p.edit(func(o *v1alpha1.DevicePolicy) { o.Spec.Rollout.Soak = nil })
	eventually(t, b.holds("repair"), announcedOnce(t, "job", "Evicted", "to repair a device"))
	p.edit(soak(2 * time.Hour))
	b.finish()
	eventually(t, b.holds(""), b.is("True/Ready"))
}

func TestAFaultStopsTheSoakEvenIfItIsRepaired(t *testing.T) {
	o := begin(t)
	p, a, b := contest(t)
	p.edit(soak(2 * time.Hour))
	eventually(t, p.counts(2, 0, 1, 1))
	a.finish()
	a.amend(func(s *v1alpha1.DeviceNodeStatus) {
		s.Faults = []v1alpha1.DeviceFault{{Device: gpu, ResourceName: "example.com/p", Degraded: true, Message: "It is slow."}, {Device: "0000:04:00.0", Message: "It is gone."}}
	})
	soaking, stopped := a.is("False/Soaking"), a.is("False/SoakFailed", gpu, "has been repaired", "riser approve a")
	stays(t, soaking)

	t.Log("the operator never sees the fault itself")
	o.stop()
	first := time.Now()
	a.amend(ended(v1alpha1.OutcomeRepaired, first))
	startOperator(t)
	a.wants(forRepair(intact("repair", "p")))
	stays(t, stopped, p.is("False/RolloutFailed"), b.holds(""))
	a.finish()

	a.approve(checks.SoakApproval(a.own().Spec.Slot))
	stays(t, soaking, b.holds(""))

	t.Log("the approval does not cover the next fault, but a corrected policy does")
	a.amend(ended(v1alpha1.OutcomeRepaired, first, first.Add(time.Minute)))
	stays(t, stopped)
	p.edit(func(o *v1alpha1.DevicePolicy) { o.Spec.Pools[0].MinPerNode = new(int32(2)) })
	eventually(t, soaking)
}
