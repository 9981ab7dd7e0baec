package match

import (
	"slices"

	"riser.io/riser/api/v1alpha1"
)

// warnOfIndexes says why a pool that goes by indexes has fewer cards than it lists.
func (b *builder) warnOfIndexes() {
	n := b.node
	for _, e := range b.entries {
		covers := func(kind v1alpha1.DeviceKind, vendor string) bool {
			return len(e.Match.Indexes) > 0 && e.Match.Kind == kind && CouldMatch(e.Match, vendor)
		}
		for _, card := range n.Numbering.MissingCards() {
			if covers(card.Kind, card.Vendor) && slices.Contains(e.Match.Indexes, card.Index) {
				b.found.Warn("The %s lacks the card with index %d, which was at %s and is gone from the PCI bus. "+
					"The other cards keep their indexes. Put the card back, or replace it.", e, card.Index, card.Address)
			}
		}
		for _, dev := range n.Inventory.Devices {
			if covers(dev.Kind, dev.Vendor) && n.Numbering.Index(dev) == nil {
				b.found.Warn("The %s cannot match %s, which has no index: its address is new, and other cards are missing. "+
					"Put those back, or choose the card with match.addresses.", e, dev)
			}
		}
	}
}
