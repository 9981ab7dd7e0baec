package plan

import (
	"cmp"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
)

// State is what one plan hands to the next, through the journal. Its JSON is a stored format.
type State struct {
	// Originals holds what Riser found before it changed a function.
	Originals map[device.Ref]Original `json:"originals,omitempty"`
	// Quarantines are by the name that the admin gave.
	Quarantines map[string]Quarantine `json:"quarantines,omitempty"`
	// Divisions are those in force, by the address of the PF.
	Divisions map[string]device.Division `json:"divisions,omitempty"`
	// Offers are the units that the kubelet has been told of, by address.
	Offers map[string]Offer `json:"offers,omitempty"`
	// Faults are by address.
	Faults map[string][]Fault `json:"deviceFaults,omitempty"`
	// Change is the one that has begun, or else the first that is asked for. Queued are the others.
	Change *Change  `json:"change,omitempty"`
	Queued []Change `json:"queued,omitempty"`
	Reboot *Reboot  `json:"reboot,omitempty"`
}

// Original is a function as Riser found it.
type Original struct {
	// Vendor and DeviceID tell the function from another that is later put in its slot.
	Vendor   string `json:"vendor"`
	DeviceID string `json:"deviceID"`
	// Fingerprint is that of its card, if that has shown one, and tells it from another of the same model.
	Fingerprint string `json:"fingerprint,omitempty"`
	// Driver, AltNames, Interfaces and LinkType let the function match a pool while it is bound to VFIO.
	Driver     string            `json:"driver,omitempty"`
	AltNames   []string          `json:"altNames,omitempty"`
	Interfaces []string          `json:"interfaces,omitempty"`
	LinkType   v1alpha1.LinkType `json:"linkType,omitempty"`

	Settings map[device.Setting]Saved `json:"settings"`
}

// Saved is a value to put back.
type Saved struct {
	Value string `json:"value"`
	// Policy is the last one that wanted the setting otherwise.
	Policy string `json:"policy"`
	// Parts are the VFs or MIG slices that went with the value, from when the step that destroys them starts.
	Parts *device.Parts `json:"parts,omitempty"`
}

// Offer is a unit that is offered to the kubelet, or was and is still held.
type Offer struct {
	Ref        device.Ref            `json:"ref"`
	Assignment device.PoolAssignment `json:"claim"`
	// ID, Vendor and Driver are set for a slice, and for a GPU that is offered to containers.
	ID     string          `json:"id,omitempty"`
	Vendor v1alpha1.Vendor `json:"vendor,omitempty"`
	Driver string          `json:"driver,omitempty"`
	// Model is the vendor and device ID of the unit's card, which tell it from another that is later put in its slot.
	Model string `json:"model,omitempty"`
	// BootID is the last boot in which the unit was offered.
	BootID    string `json:"bootID"`
	Withdrawn bool   `json:"withdrawn,omitempty"`
	// Suspended is true while it waits to be rebuilt, or for its driver.
	Suspended bool `json:"suspended,omitempty"`
	// Net is the unit's network side as last seen, which sysfs hides while a pod has it.
	Net device.Net `json:"net,omitzero"`
}

// unitName is how the kubelet knows a unit. No two offers share one.
type unitName struct{ resource, id string }

func (o Offer) name(address string) unitName {
	return unitName{o.Assignment.Resource, cmp.Or(o.ID, address)}
}

// Change is a disruptive change, from when it is first asked for until it is done or dropped.
type Change struct {
	Hash string `json:"hash"`
	// Targets has a digest of the layout that each card in the change is to get. It stands under each
	// of the card's devices, because a GPU that loses its driver leaves its hive's card.
	Targets  map[string]string `json:"targets"`
	Policies []string          `json:"policies"`
	// Begun is true once the node has had a slot. It then keeps the change open until it has succeeded.
	Begun    bool `json:"begun,omitempty"`
	Approved bool `json:"approved,omitempty"`
	// Working has the address of each GPU that worked before the change began.
	Working []string `json:"working,omitempty"`
	// Served are the pools that had units before the change began.
	Served []PoolName `json:"served,omitempty"`
	// Held says why the change looks like a mistake, if it does.
	Held string `json:"held,omitempty"`

	// Granted are the policies that a change which has begun works towards.
	Granted *Assignment `json:"granted,omitempty"`
	// Expected is how many units those are to leave on offer, by the address of the device.
	Expected map[string]int `json:"expected,omitempty"`
	// Refused are those of them that asked the change's cards for the impossible from the start.
	Refused []string `json:"refused,omitempty"`
}

// PoolName names one policy's part of a pool.
type PoolName struct {
	Policy   string `json:"policy"`
	Resource string `json:"resource"`
}

// Assignment is the part of a spec that says which policies a node has.
type Assignment struct {
	Policies []v1alpha1.AssignedPolicy `json:"policies,omitempty"`
	Released []v1alpha1.ReleasedPolicy `json:"released,omitempty"`
}

func (m State) changes() []Change {
	if m.Change == nil {
		return nil
	}
	return append([]Change{*m.Change}, m.Queued...)
}

// Reboot records a reboot that Riser has asked for, so that it never asks for a second.
type Reboot struct {
	// Argument is the kernel argument that the reboot was to bring.
	Argument string `json:"argument"`
	// BootID is the boot that it was to end.
	BootID string `json:"bootID"`
}

// Recall fills in, on each function that is in a pod's namespace, what was last seen of it.
func (m State) Recall(inv *device.Inventory) {
	for _, f := range inv.Functions() {
		if offer, ok := m.Offers[f.Address]; ok && f.InOtherNetns && offer.BootID == inv.BootID {
			visible := f.Net.RDMA
			f.Net = offer.Net
			f.Net.RDMA = cmp.Or(f.Net.RDMA, visible)
		}
	}
}
