package cli

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/apimachinery/pkg/util/sets"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/checks"
)

// drawDevices draws the table, and below it each fault, quarantine and repair once.
func drawDevices(p *page, devices []deviceRow, withNodes bool) {
	if len(devices) == 0 {
		p.line("No GPU or NIC has been reported.")
		return
	}
	rows := [][]string{{"NODE", "ADDRESS", "ID", "PRODUCT", "SERIAL", "POOL", "STATE", "HOLDERS"}}
	var notes []string
	noted := sets.New[string]()
	for _, d := range devices {
		id, holders := d.ID, checks.List(d.Holders)
		if id == d.Address {
			id = ""
		}
		if holders == "" && d.device.InUse != "" {
			holders = "in use: " + d.device.InUse
		}
		rows = append(rows, []string{d.Node, d.Address, cmp.Or(id, "-"), cmp.Or(d.Product, "-"), cmp.Or(d.Serial, "-"), cmp.Or(d.ResourceName, "-"), d.stateText(), holders})
		for _, note := range d.notes() {
			if withNodes {
				note = d.Node + ": " + note
			}
			if !noted.Has(note) {
				noted.Insert(note)
				notes = append(notes, note)
			}
		}
	}
	if !withNodes {
		for i := range rows {
			rows[i] = rows[i][1:]
		}
	}
	p.table("", rows)
	if len(notes) > 0 {
		p.gap()
	}
	for _, note := range notes {
		p.line("%s", note)
	}
}

// stateText adds to the state the faults' codes and a repair's phase, as in "Faulty (XID, Resetting)".
func (r deviceRow) stateText() string {
	var words []string
	for _, fault := range r.faults {
		word := string(fault.Code)
		if fault.Degraded {
			word = "degraded: " + word
		}
		if word != "" && !slices.Contains(words, word) {
			words = append(words, word)
		}
	}
	if r.repair != nil {
		words = append(words, string(r.repair.Phase))
	}
	if words == nil {
		return string(r.State)
	}
	return string(r.State) + " (" + strings.Join(words, ", ") + ")"
}

func (r deviceRow) notes() (notes []string) {
	for _, q := range r.quarantines {
		notes = append(notes, q.String())
	}
	for _, fault := range r.faults {
		notes = append(notes, describeFault(fault))
	}
	if r.repair != nil {
		notes = append(notes, describeRepair(r.device.whole().address, r.repair))
	}
	return notes
}

// drawStaleReports names the nodes whose rows may no longer be true.
func drawStaleReports(p *page, nodes []*v1alpha1.DeviceNode) {
	var stale []string
	for _, node := range nodes {
		if whySilent(node) != "" {
			stale = append(stale, node.Name)
		}
	}
	if stale != nil {
		p.gap()
		p.line("The agent's report is not current on %s: %s", checks.Count(len(stale), "node"), checks.List(stale))
	}
}

// whySilent returns the operator's account of why a node's agent does not report, or "".
func whySilent(node *v1alpha1.DeviceNode) string {
	silent := []v1alpha1.Reason{v1alpha1.ReasonNodeNotReady, v1alpha1.ReasonAgentPending, v1alpha1.ReasonRebooting}
	if ready := meta.FindStatusCondition(node.Status.Conditions, v1alpha1.ConditionReady); ready != nil && slices.Contains(silent, v1alpha1.Reason(ready.Reason)) {
		return ready.Message
	}
	return ""
}

func drawHistory(p *page, repairs []v1alpha1.DeviceRepairs) {
	var rows [][]string
	for _, device := range repairs {
		for _, past := range device.History {
			what := []string{string(past.Cause)}
			if len(past.Codes) > 0 {
				what = nil
			}
			for _, code := range past.Codes {
				what = append(what, string(code))
			}
			rows = append(rows, []string{
				past.Since.UTC().Format(time.RFC3339), device.Device, strings.Join(what, ","), cmp.Or(string(past.Remedy), "-"),
				string(past.Outcome), duration.HumanDuration(past.Until.Sub(past.Since.Time)), past.Message,
			})
		}
	}
	if rows == nil {
		return
	}
	slices.SortStableFunc(rows, func(a, b []string) int { return cmp.Compare(a[0], b[0]) })
	p.gap()
	p.line("History")
	p.table("  ", slices.Insert(rows, 0, []string{"SINCE", "DEVICE", "CAUSE", "REMEDY", "OUTCOME", "TOOK", "MESSAGE"}))
}
