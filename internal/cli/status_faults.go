package cli

import (
	"slices"
	"strings"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/operator/checks"
)

// foldFaults makes one fault of those of a device that have the same way out. One defect often shows as several faults.
func foldFaults(faults []nodeFault) []nodeFault {
	type likeness struct {
		node, device, pool, wayOut string
		degraded                   bool
	}
	var folded []nodeFault
	places := map[likeness]int{}
	for _, fault := range slices.DeleteFunc(slices.Clone(faults), func(f nodeFault) bool { return overruled(f, faults) }) {
		cause, wayOut, hasWayOut := strings.Cut(fault.Message, ". ")
		like := likeness{fault.Node, fault.Device, fault.ResourceName, wayOut, fault.Degraded}
		place, seen := places[like]
		if !seen || !hasWayOut {
			places[like], folded = len(folded), append(folded, fault)
			continue
		}
		causes, _, _ := strings.Cut(folded[place].Message, ". ")
		folded[place].Message = causes + ", and " + cause + ". " + wayOut
	}
	return folded
}

// overruled reports whether a fault is a driver's advice for a GPU that must be replaced for another fault.
// To show that advice would send the admin to a reset that cannot help.
func overruled(fault nodeFault, all []nodeFault) bool {
	return fault.Code == device.FaultRecoveryAction && slices.ContainsFunc(all, func(other nodeFault) bool {
		sameDevice := other.Node == fault.Node && other.Device == fault.Device
		return sameDevice && other.Code != fault.Code && other.Recovery == v1alpha1.RecoveryReplace
	})
}

// untoldRepairs leaves out the repairs that have stopped for a reason which a fault's message already gives.
func untoldRepairs(repairs []nodeRepair, faults []nodeFault) []nodeRepair {
	return slices.DeleteFunc(slices.Clone(repairs), func(r nodeRepair) bool {
		return r.Phase == v1alpha1.RepairStopped && r.Message != "" && slices.ContainsFunc(faults, func(f nodeFault) bool {
			return f.Node == r.Node && f.Device == r.Device && strings.HasSuffix(f.Message, checks.Sentence(r.Message))
		})
	})
}

// shorten gives a short form to a policy's warning that quotes a fault, since the faults have lines of their own.
func (s fleetStatus) shorten(warning string) string {
	const degraded = v1alpha1.ConditionDegraded + ": "
	quoted := func(f nodeFault) bool { return f.Message != "" && strings.HasSuffix(warning, f.Message) }
	if strings.HasPrefix(warning, degraded) && slices.ContainsFunc(s.Faults, quoted) {
		return degraded + "A device has a fault. See Health below."
	}
	return warning
}

// drawHealthHeading keeps the lines on faults, repairs and quarantines from reading as part of the last pool's row.
func drawHealthHeading(p *page, lines int) {
	if lines > 0 {
		p.gap()
		p.line("Health")
	}
}
