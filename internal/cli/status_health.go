package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/checks"
)

// maxHealthLines bounds the faults, the repairs and the quarantines that the fleet's view shows.
const maxHealthLines = 5

type nodeFault struct {
	Node string `json:"node"`
	v1alpha1.DeviceFault
}

// nodeRepair is a repair or check that has not ended.
type nodeRepair struct {
	Node   string `json:"node"`
	Device string `json:"device"`
	Serial string `json:"serial,omitempty"`
	v1alpha1.CurrentRepair
}

func listFaults(nodes []*v1alpha1.DeviceNode) []nodeFault {
	faults := []nodeFault{}
	for _, node := range nodes {
		for _, fault := range node.Status.Faults {
			faults = append(faults, nodeFault{node.Name, fault})
		}
	}
	return faults
}

func listRepairs(nodes ...*v1alpha1.DeviceNode) []nodeRepair {
	repairs := []nodeRepair{}
	for _, node := range nodes {
		for _, device := range node.Status.Repairs {
			if device.Current != nil {
				repairs = append(repairs, nodeRepair{node.Name, device.Device, device.Serial, *device.Current})
			}
		}
	}
	return repairs
}

// describeFault words a fault with its device, and with the serial number that a replacement needs.
func describeFault(fault v1alpha1.DeviceFault) string {
	about := cmp.Or(fault.ResourceName, "in no pool")
	if fault.Degraded {
		about += ", degraded"
	}
	text := checks.Sentence(fmt.Sprintf("%s (%s): %s", fault.Device, about, fault.Message))
	if !strings.Contains(text, fault.Serial) {
		text += " Its serial number is " + fault.Serial + "."
	}
	return text
}

// describeRepair words how far a repair or check has come, as in "0000:18:00.0 (repair, Waiting): ...".
func describeRepair(address string, current *v1alpha1.CurrentRepair) string {
	work := "repair"
	if current.Cause != v1alpha1.CauseFault && cmp.Or(current.Remedy, v1alpha1.RecoveryNone) == v1alpha1.RecoveryNone {
		work = "check"
	}
	text := fmt.Sprintf("%s (%s, %s)", address, work, current.Phase)
	if current.Message != "" {
		text += ": " + current.Message
	}
	return checks.Sentence(text)
}

// drawHealth shows first the faults that need a person most.
func (s fleetStatus) drawHealth(p *page) {
	urgency := func(f nodeFault) int {
		switch {
		case f.Recovery == v1alpha1.RecoveryReplace:
			return 0
		case f.CostsUnits():
			return 1
		default:
			return 2
		}
	}
	faults := slices.SortedStableFunc(slices.Values(foldFaults(s.Faults)), func(a, b nodeFault) int { return cmp.Compare(urgency(a), urgency(b)) })
	drawHealthHeading(p, len(faults)+len(s.Repairs)+len(s.Quarantines))
	drawFirst(p, faults, "fault", func(f nodeFault) string { return f.Node + ": " + describeFault(f.DeviceFault) })
	drawFirst(p, untoldRepairs(s.Repairs, faults), "repair", func(r nodeRepair) string { return r.Node + ": " + describeRepair(r.Device, &r.CurrentRepair) })
	drawFirst(p, s.Quarantines, "quarantine", func(q quarantine) string { return q.Node + ": " + q.String() })
}

func drawFirst[T any](p *page, items []T, noun string, describe func(T) string) {
	for _, item := range items[:min(len(items), maxHealthLines)] {
		p.line("  %s", describe(item))
	}
	if len(items) > maxHealthLines {
		p.line("  and %s", checks.Count(len(items)-maxHealthLines, "more "+noun))
	}
}
