package operator_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator"
)

// at starts an operator whose clock shows that time.
func at(moment time.Time) func(*operator.Options) {
	return func(o *operator.Options) { o.Clock.(*instance).ahead.Store(int64(time.Until(moment))) }
}

func soak(length time.Duration) policyOption {
	return func(p *v1alpha1.DevicePolicy) { p.Spec.Rollout.Soak = &metav1.Duration{Duration: length} }
}

func saturdayNights(p *v1alpha1.DevicePolicy) {
	p.Spec.Rollout.Windows = []v1alpha1.Window{{Start: "0 2 * * sat", Duration: metav1.Duration{Duration: 4 * time.Hour}, TimeZone: "Europe/Berlin"}}
}

// Saturday, 02:00 in Berlin.
var opening = time.Date(2050, time.January, 1, 1, 0, 0, 0, time.UTC)

func faulty(devices ...string) func(*v1alpha1.DeviceNodeStatus) {
	return func(s *v1alpha1.DeviceNodeStatus) {
		for _, device := range devices {
			s.Faults = append(s.Faults, v1alpha1.DeviceFault{Device: device, ResourceName: "example.com/p", Message: "It has fallen off the bus."})
		}
	}
}

func (n *node) soakEnds() time.Time {
	n.t.Helper()
	var own v1alpha1.DeviceNode
	must(n.t, admin.Get(n.t.Context(), client.ObjectKey{Name: n.name}, &own))
	return own.Spec.Slot.Soak.Until.UTC()
}

func TestAChangedNodeKeepsItsSlotForTheSoak(t *testing.T) {
	o := begin(t)
	p, a, b := contest(t)
	watchBudget(t, 1)
	p.edit(soak(time.Hour))
	eventually(t, p.counts(2, 0, 1, 1))
	a.finish()
	stays(t, a.is("False/Soaking"), p.is("False/Soaking"), a.repels(""), b.holds(""))
	until := a.soakEnds()
	soaking := a.is("False/Soaking", until.Format(time.RFC3339))

	t.Log("neither a restart nor a hand edit moves its end")
	o.stop()
	edit(t, "a", func(n *v1alpha1.DeviceNode) { n.Spec.Slot = nil })
	o = startOperator(t, at(until.Add(-30*time.Minute)))
	stays(t, soaking, b.holds(""))
	o.stop()
	startOperator(t, at(until.Add(-5*time.Second)))
	eventually(t, a.is("True/Ready"), a.holds(""), b.holds("new"))
}

func TestANewFaultDuringTheSoakStopsTheRollout(t *testing.T) {
	o := begin(t)
	a, b := newNode(t, "a", script{amend: faulty("0000:04:00.2")}), newNode(t, "b", script{})
	p := newPolicy(t, "p", soak(time.Hour))
	eventually(t, p.counts(2, 2, 0, 0))
	a.ask("new", []string{"p"})
	eventually(t, a.holds("new"))
	b.ask("new", []string{"p"})
	a.finish()
	stays(t, a.is("False/Soaking"))

	a.amend(faulty("0000:04:00.2", "0000:04:00.3"))
	stopped := a.is("False/SoakFailed", "0000:04:00.3")
	eventually(t, stopped, p.is("False/RolloutFailed", "0000:04:00.3"))
	o.stop()
	startOperator(t, at(opening.Add(-time.Hour)))
	stays(t, stopped, b.holds(""))

	t.Log("when the fault goes, the soak starts again")
	a.amend(nil)
	stays(t, a.is("False/Soaking", "2050-01-01T01:0"), b.holds(""))

	t.Log("a revert needs neither room nor a window")
	a.amend(faulty("0000:04:00.3"))
	eventually(t, stopped)
	p.edit(saturdayNights)
	a.wants(intact("old", "p"))
	eventually(t, a.holds("old"), b.holds(""))
}

func TestSlotsAreGrantedOnlyInsideAWindow(t *testing.T) {
	o := begin(t, at(opening.Add(-time.Hour)))
	a, b, p := newNode(t, "a", script{}), newNode(t, "b", script{}), newPolicy(t, "p", saturdayNights)
	eventually(t, p.counts(2, 2, 0, 0))
	a.ask("new", []string{"p"})
	b.ask("new", []string{"p"})
	stays(t, a.holds(""), b.holds(""), p.is("False/WaitingForSlot", "opens at 2050-01-01T02:00:00+01:00"))

	o.stop()
	o = startOperator(t, at(opening.Add(-5*time.Second)))
	eventually(t, a.holds("new"), b.is("False/WaitingForSlot", "maxUnavailable"))

	t.Log("a node that has begun goes on after the window has closed, and can be reverted")
	o.stop()
	startOperator(t, at(opening.Add(4*time.Hour-5*time.Second)))
	nextWeek := b.is("False/WaitingForSlot", "opens at 2050-01-08T02:00:00+01:00")
	eventually(t, nextWeek, a.holds("new"))
	a.ask("old", []string{"p"})
	eventually(t, a.holds("old"))
	a.finish()
	stays(t, a.holds(""), b.holds(""), nextWeek)
}

func TestAWindowOrASoakThatCannotWorkIsRefused(t *testing.T) {
	t.Cleanup(func() { empty(t) })
	newPolicy(t, "p")
	window := func(start, duration, zone string) string {
		return fmt.Sprintf(`{"windows":[{"start":%q,"duration":%q,"timeZone":%q}]}`, start, duration, zone)
	}
	for rollout, complaint := range map[string]string{
		window("0,30 */2 1-15 JAN-jun mon-fri,0", "1h30m", "America/Port-au-Prince"): "",
		window("0 2 * *", "4h", "UTC"):                "five fields",
		window("60 2 * * *", "4h", "UTC"):             "the minute",
		window("0 24 * * *", "4h", "UTC"):             "the hour",
		window("0 2 0 * *", "4h", "UTC"):              "the day of the month",
		window("0 2 * 13 *", "4h", "UTC"):             "the month",
		window("0 2 * * saturday", "4h", "UTC"):       "the day of the week",
		window("0 2 * * sat", "0s", "UTC"):            "above zero",
		window("0 2 * * sat", "1d", "UTC"):            "above zero",
		window("0 2 * * sat", "4h", "Europe/Berlinn"): "time zone",
		window("0 2 * * sat", "4h", "Local"):          "time zone",
		`{"windows":[]}`:                              "at least 1",
		`{"soak":"30m"}`:                              "",
		`{"soak":"30"}`:                               "such as 30m",
		`{"soak":"-5m"}`:                              "such as 30m",
		`{"soak":""}`:                                 "such as 30m",
	} {
		err := admin.Patch(t.Context(), &v1alpha1.DevicePolicy{ObjectMeta: metav1.ObjectMeta{Name: "p"}}, mergePatch(`{"spec":{"rollout":`+rollout+`}}`), client.DryRunAll)
		if (err == nil) != (complaint == "") || !strings.Contains(fmt.Sprint(err), complaint) {
			t.Errorf("%s: got %v, want %q", rollout, err, complaint)
		}
	}
}
