package model

import (
	"cmp"
	"maps"
	"time"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
)

// State is what one plan hands to the next, through the journal. Its JSON is a stored format.
type State struct {
	// Originals holds what Riser found before it changed a function.
	Originals map[device.Ref]Original `json:"originals,omitempty"`
	// Drivers gives the policy for which Riser installed a vendor's driver, until that driver is gone.
	Drivers map[v1alpha1.Vendor]string `json:"drivers,omitempty"`
	// Quarantines are by the name that the admin gave.
	Quarantines map[string]Quarantine `json:"quarantines,omitempty"`
	// Divisions are those in force, by the address of the PF.
	Divisions map[string]device.Division `json:"divisions,omitempty"`
	// Offers are the units that the kubelet has been told of, by address.
	Offers map[string]Offer `json:"offers,omitempty"`
	// Faults are by address.
	Faults map[string][]Fault `json:"deviceFaults,omitempty"`
	// Devices has the repairs and their history, by address.
	Devices map[string]DeviceRecord `json:"devices,omitempty"`
	// Numbering gives the cards their indexes, and remembers the cards that have gone.
	Numbering Numbering `json:"numbering,omitempty"`
	// Operations start with the one that has begun, if any has. The others wait for slots.
	Operations []Operation `json:"operations,omitempty"`
}

// Original is a function as Riser found it.
type Original struct {
	// Vendor and DeviceID tell the function from another that is later put in its slot.
	Vendor   string `json:"vendor"`
	DeviceID string `json:"deviceID"`
	// Fingerprint is the card's, if the card has shown one, and tells it from another of the same model.
	Fingerprint string `json:"fingerprint,omitempty"`
	// Driver, AltNames, Interfaces and LinkType let the function match a pool while it is bound to VFIO.
	Driver     string            `json:"driver,omitempty"`
	AltNames   []string          `json:"altNames,omitempty"`
	Interfaces []string          `json:"interfaces,omitempty"`
	LinkType   v1alpha1.LinkType `json:"linkType,omitempty"`

	Settings map[device.Setting]Saved `json:"settings"`
}

// Without returns the record less the settings of some policies, and whether any setting is left.
func (o Original) Without(dropped func(policy string) bool) (Original, bool) {
	o.Settings = maps.Clone(o.Settings)
	maps.DeleteFunc(o.Settings, func(_ device.Setting, saved Saved) bool { return dropped(saved.Policy) })
	return o, len(o.Settings) > 0
}

// Saved is a value to put back.
type Saved struct {
	Value string `json:"value"`
	// Policy is the last one that wanted the setting otherwise.
	Policy string `json:"policy"`
	// Parts are the VFs or slices that went with the value, from when the step that destroys them starts.
	Parts *device.Parts `json:"parts,omitempty"`
}

// Quarantine is what the journal holds of a name under which an admin took a device out of service.
type Quarantine struct {
	// Device is the address of what the name last stood for, or of the GPU if the name was a slice's.
	Device string `json:"device,omitempty"`
	// Unmatched is true if the name has never stood for a device, though all could be seen.
	Unmatched bool `json:"unmatched,omitempty"`
}

// Fault is a device's fault as the journal holds it.
type Fault struct {
	device.Fault
	BootID string `json:"bootID"`
	// Cleared is true once an admin has said that this fault is not to count.
	Cleared bool `json:"cleared,omitempty"`
	// VanishedFrom is the pool of a GPU that is gone from the PCI bus, which no vendor can then report.
	VanishedFrom string `json:"vanishedFrom,omitempty"`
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
	// Suspended is true while the unit waits to be rebuilt, or for its driver.
	Suspended bool `json:"suspended,omitempty"`
	// FormerFeatures are those that the unit has lost while it was held, and that its holder may still use.
	FormerFeatures device.Features `json:"formerFeatures,omitzero"`
	// Net is the unit's network side as last seen, which sysfs hides while a pod has the unit.
	Net device.Net `json:"net,omitzero"`
	// NetDriver is the driver that Net was seen under, and RebindingSince is set while that driver is away from a held unit.
	NetDriver      string     `json:"netDriver,omitempty"`
	RebindingSince *time.Time `json:"rebindingSince,omitempty"`
}

// OfGPUIn reports whether the offer is for a GPU or a slice on its vendor's driver, and stands in a boot.
func (o Offer) OfGPUIn(bootID string) bool {
	return o.Vendor != "" && !o.Withdrawn && o.BootID == bootID
}

// UnitName is how the kubelet knows a unit. No two offers share one.
type UnitName struct{ Resource, ID string }

// Name returns the name of the unit that is offered at an address.
func (o Offer) Name(address string) UnitName {
	return UnitName{o.Assignment.Resource, cmp.Or(o.ID, address)}
}

// Recall fills in, on each function that is in a pod's namespace, what was last seen of it.
func (s State) Recall(inv *device.Inventory) {
	for _, f := range inv.Functions() {
		if offer, ok := s.Offers[f.Address]; ok && f.InOtherNetns && offer.BootID == inv.BootID {
			visible := f.Net.RDMA
			f.Net = offer.Net
			// A rebind on the way into the pod can renumber the nodes. Another namespace hides at most the device's name.
			if visible != nil {
				f.Net.RDMA = &device.RDMA{Name: cmp.Or(visible.Name, cmp.Or(offer.Net.RDMA, visible).Name), Nodes: visible.Nodes}
			}
		}
	}
}

// FaultsByBoot returns the vendors' and the links' faults in the form that a scan takes them.
func (s State) FaultsByBoot() map[string]map[string][]device.Fault {
	byBoot := map[string]map[string][]device.Fault{}
	for address, faults := range s.Faults {
		for _, fault := range faults {
			if byBoot[fault.BootID] == nil {
				byBoot[fault.BootID] = map[string][]device.Fault{}
			}
			if fault.FromDriver() || fault.OfLink() && fault.Code != device.FaultNoCarrier && fault.Code != device.FaultPortDown {
				byBoot[fault.BootID][address] = append(byBoot[fault.BootID][address], fault.Fault)
			}
		}
	}
	return byBoot
}
