package cli

import (
	"slices"

	"riser.io/riser/api/v1alpha1"
)

// deviceState is the one word that riser devices has for a device.
type deviceState string

const (
	stateFree        deviceState = "Free"
	stateHeld        deviceState = "Held"
	stateChanging    deviceState = "Changing"
	stateFaulty      deviceState = "Faulty"
	stateQuarantined deviceState = "Quarantined"
)

// deviceRow is a unit, or a device that is in no pool.
type deviceRow struct {
	Node         string      `json:"node"`
	Address      string      `json:"address"`
	ID           string      `json:"id"`
	Product      string      `json:"product"`
	Serial       string      `json:"serial"`
	ResourceName string      `json:"resourceName"`
	State        deviceState `json:"state"`
	Holders      []string    `json:"holders"`

	// Only the text shows the rest.
	device      *nodeDevice
	faults      []v1alpha1.DeviceFault
	quarantines []quarantine
	repair      *v1alpha1.CurrentRepair
}

func deviceRows(node *v1alpha1.DeviceNode) (rows []deviceRow) {
	status, quarantines, holders := &node.Status, listQuarantines(node), map[string][]string{}
	for _, holder := range status.Holders {
		holders[holder.Unit] = append(holders[holder.Unit], holder.Namespace+"/"+holder.Pod)
	}
	for _, d := range nodeDevices(status) {
		if !d.listed() {
			continue
		}
		row := deviceRow{
			Node: node.Name, Address: d.address, ID: d.id, Product: d.Product, Serial: d.whole().serial, ResourceName: d.Pool,
			Holders: append([]string{}, holders[d.id]...),
			device:  d, faults: d.faults(status), repair: repairsOf(status, d.whole().address).Current,
		}
		if d.hasAddress() && d.address != d.id {
			row.Holders = append(row.Holders, holders[d.address]...)
		}
		for _, q := range quarantines {
			if d.keptOutBy(q.Quarantine) {
				row.quarantines = append(row.quarantines, q)
			}
		}
		row.State = row.state()
		rows = append(rows, row)
	}
	return rows
}

func (r deviceRow) state() deviceState {
	atWork := []v1alpha1.RepairPhase{v1alpha1.RepairResetting, v1alpha1.RepairRebooting, v1alpha1.RepairChecking, v1alpha1.RepairTesting}
	underRepair := r.repair != nil && r.repair.Cause == v1alpha1.CauseFault
	withdrawn := r.repair != nil && slices.Contains(atWork, r.repair.Phase)
	switch {
	case len(r.quarantines) > 0:
		return stateQuarantined
	case anyTakesOut(r.faults), underRepair:
		return stateFaulty
	case r.device.missing, r.device.Terms.State != "", withdrawn:
		return stateChanging
	case len(r.Holders) > 0, r.device.InUse != "":
		return stateHeld
	default:
		return stateFree
	}
}
