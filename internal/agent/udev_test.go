package agent

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/plan"
	"riser.io/riser/internal/plan/model"
)

func TestARuleOutlastsAScanThatCannotReadItsVF(t *testing.T) {
	const address = "0000:01:00.0"
	card := &device.Function{Address: address, Kind: v1alpha1.KindNIC}
	p := &plan.Plan{}
	p.State.Originals = map[device.Ref]model.Original{card.Ref(): {Settings: map[device.Setting]model.Saved{device.SettingNumVFs: {}}}}
	p.State.Divisions = map[string]device.Division{address: {NumVFs: 2}}
	rulesFor := func(card *device.Function, old string) string {
		return unmanagedRules(&device.Inventory{Devices: []*device.Function{card}}, p, old)
	}
	both := rulesFor(card, "")
	require.Equal(t, 2, strings.Count(both, "NM_UNMANAGED"))

	card.VFs = []*device.Function{{Address: "0000:01:10.0", Parent: card, InUse: "its use cannot be read"}}
	require.Equal(t, both, rulesFor(card, both))
	require.NotContains(t, rulesFor(card, ""), "virtfn0", "a VF that the host had first gets no rule")

	unknown := &device.Function{Address: address, Kind: v1alpha1.KindOther, ReadError: "reading it in sysfs does not return"}
	require.Equal(t, both, rulesFor(unknown, both))
}

func TestAVFOnOfferHasARuleThatNeedsNoName(t *testing.T) {
	card := &device.Function{Address: "0000:01:00.0", Kind: v1alpha1.KindNIC}
	card.VFs = []*device.Function{{Address: "0000:01:10.0", Parent: card}, {Address: "0000:01:10.2", Parent: card, Index: 1}}
	p := &plan.Plan{}
	p.State.Offers = map[string]model.Offer{"0000:01:10.2": {}}
	rules := unmanagedRules(&device.Inventory{Devices: []*device.Function{card}}, p, "")
	require.Contains(t, rules, `DEVPATH=="*/0000:01:10.2/net/*"`)
	require.NotContains(t, rules, "0000:01:10.0")
}
