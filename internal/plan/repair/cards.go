package repair

import (
	"cmp"
	"maps"
	"slices"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/plan/model"
)

// followCards keeps each record with its card, since a reboot can give cards other addresses. vacated are
// the addresses that a card has left empty in that way.
func followCards(in model.Input, present map[string]*device.Function) (_ map[string]model.DeviceRecord, vacated []string) {
	records, moved := map[string]model.DeviceRecord{}, map[string]model.DeviceRecord{}
	for address, record := range in.State.Devices {
		here := identity(present[address])
		elsewhere := slices.IndexFunc(in.Inventory.Devices, func(dev *device.Function) bool { return identity(dev) == record.ID })
		switch {
		case record.ID == "" || record.ID == here:
			records[address] = record
		case elsewhere >= 0 && in.State.Devices[in.Inventory.Devices[elsewhere].Address].ID != record.ID:
			moved[in.Inventory.Devices[elsewhere].Address] = record
			if present[address] == nil {
				vacated = append(vacated, address)
			}
		case here == "":
			records[address] = record
		case record.Repair != nil:
			l := newLadder(in, address, model.DeviceRecord{Repair: record.Repair, Requests: record.Requests})
			l.close(v1alpha1.OutcomeReplaced, "")
			l.History[0].Remedy = "" // The new card has had no relapse.
			records[address] = l.DeviceRecord
		}
	}
	maps.Copy(records, moved)
	return records, vacated
}

// identity tells a GPU, which may be nil, from any other, or is empty while nothing shows that could.
func identity(dev *device.Function) string {
	if dev == nil || dev.GPU == nil {
		return ""
	}
	return cmp.Or(dev.Fingerprint(), dev.GPU.Serial)
}
