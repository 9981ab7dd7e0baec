package model

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
)

// Numbering has the cards of each kind and vendor, such as "GPU/10de", in the order of their indexes. The journal stores it.
type Numbering map[string][]NumberedCard

// NumberedCard is the card that has an index.
type NumberedCard struct {
	Address string `json:"address"`
	// Fingerprint is the last that the card has shown. It finds the card again if the firmware renumbers the buses.
	Fingerprint string `json:"fingerprint,omitempty"`
	// Missing is true while the card is gone from the PCI bus.
	Missing bool `json:"missing,omitempty"`
}

func series(kind v1alpha1.DeviceKind, vendor string) string { return string(kind) + "/" + vendor }

// Updated returns the numbering for the cards that a machine has now.
func (n Numbering) Updated(inv *device.Inventory) Numbering {
	present := map[string][]*device.Function{}
	for key := range n {
		present[key] = nil
	}
	for _, f := range inv.Devices {
		if key := series(f.Kind, f.Vendor); f.Kind != v1alpha1.KindOther {
			present[key] = append(present[key], f)
		}
	}
	now := Numbering{}
	for key, cards := range present {
		// The inventory is sorted as text, which puts the domain 10000 before the domain a000.
		slices.SortStableFunc(cards, func(a, b *device.Function) int { return cmp.Compare(len(a.Address), len(b.Address)) })
		if before := n[key]; len(cards) < len(before) {
			now[key] = withGaps(cards, before)
		} else if len(cards) > 0 {
			now[key] = inPCIOrder(cards, before)
		}
	}
	return now
}

// inPCIOrder numbers a series from which no card is missing.
func inPCIOrder(cards []*device.Function, was []NumberedCard) (now []NumberedCard) {
	for i, f := range cards {
		card := NumberedCard{Address: f.Address, Fingerprint: f.Fingerprint()}
		if i < len(was) && was[i].Address == f.Address { // A card shows no fingerprint while it is on VFIO.
			card.Fingerprint = cmp.Or(card.Fingerprint, was[i].Fingerprint)
		}
		now = append(now, card)
	}
	return now
}

// withGaps gives each card the index that it had, and keeps the other indexes for the cards that are missing.
// A card that is known neither by its fingerprint nor by its address gets none, since any would be a guess.
func withGaps(cards []*device.Function, was []NumberedCard) []NumberedCard {
	now := slices.Clone(was)
	for i := range now {
		now[i].Missing = true
	}
	for _, same := range []func(NumberedCard, *device.Function) bool{
		func(c NumberedCard, f *device.Function) bool {
			return c.Fingerprint != "" && c.Fingerprint == f.Fingerprint()
		},
		// After a renumbering, a card can have the address that a missing one had last.
		func(c NumberedCard, f *device.Function) bool { return c.Address == f.Address && !c.Missing },
		func(c NumberedCard, f *device.Function) bool { return c.Address == f.Address },
	} {
		cards = slices.DeleteFunc(cards, func(f *device.Function) (placed bool) {
			for i, card := range was {
				if now[i].Missing && same(card, f) {
					now[i] = NumberedCard{Address: f.Address, Fingerprint: cmp.Or(card.Fingerprint, f.Fingerprint())}
					return true
				}
			}
			return false
		})
	}
	return now
}

// Index returns the index of a card, or nil if it has none.
func (n Numbering) Index(f *device.Function) *int32 {
	i := slices.IndexFunc(n[series(f.Kind, f.Vendor)], func(c NumberedCard) bool { return c.Address == f.Address && !c.Missing })
	if i < 0 {
		return nil
	}
	return new(int32(i))
}

// MissingCards returns the cards whose indexes are kept for them.
func (n Numbering) MissingCards() (missing []v1alpha1.MissingCard) {
	for _, key := range slices.Sorted(maps.Keys(n)) {
		kind, vendor, _ := strings.Cut(key, "/")
		for i, card := range n[key] {
			if card.Missing {
				missing = append(missing, v1alpha1.MissingCard{Address: card.Address, Kind: v1alpha1.DeviceKind(kind), Vendor: vendor, Index: int32(i)})
			}
		}
	}
	return missing
}

// NumberingOf returns the numbering that a status describes.
func NumberingOf(status *v1alpha1.DeviceNodeStatus) Numbering {
	n := Numbering{}
	put := func(key string, index int32, card NumberedCard) {
		// A status may come from anywhere, and no true index is as high as the number of its cards.
		if index < 0 || int(index) >= len(status.Devices)+len(status.MissingCards) {
			return
		}
		for len(n[key]) <= int(index) {
			n[key] = append(n[key], NumberedCard{Missing: true})
		}
		n[key][index] = card
	}
	for _, dev := range status.Devices {
		if dev.Index != nil {
			put(series(dev.Kind, dev.Vendor), *dev.Index, NumberedCard{Address: dev.Address})
		}
	}
	for _, card := range status.MissingCards {
		put(series(card.Kind, card.Vendor), card.Index, NumberedCard{Address: card.Address, Missing: true})
	}
	return n
}

// numberingOf forgets the missing cards that an admin has cleared, which closes their gaps. It does so only
// while no pool goes by indexes, so that clearing a lost GPU's fault never moves its neighbours into other pools.
func numberingOf(in Input) Numbering {
	now := in.State.Numbering.Updated(in.Inventory)
	usesIndexes := slices.ContainsFunc(in.Spec.Policies, func(policy v1alpha1.AssignedPolicy) bool {
		return slices.ContainsFunc(policy.Pools, func(pool v1alpha1.Pool) bool { return len(pool.Match.Indexes) > 0 })
	})
	if usesIndexes || len(in.Spec.Cleared) == 0 {
		return now
	}
	for key, cards := range now {
		now[key] = slices.DeleteFunc(cards, func(c NumberedCard) bool {
			return c.Missing && slices.ContainsFunc(in.Spec.Cleared, (&device.Function{Address: c.Address}).IsNamed)
		})
	}
	return now.Updated(in.Inventory)
}
