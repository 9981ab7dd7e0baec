package rollout

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/fields"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/checks"
	"riser.io/riser/internal/operator/fleet"
)

// openLedger fills the ledger before this leader's first decision. The slots are read from the
// API server, because the cache may lack the last grant of the previous leader.
func (c *controller) openLedger(ctx context.Context, policies fleet.Policies) error {
	c.opening.Lock()
	defer c.opening.Unlock()
	if c.opened {
		return nil
	}

	var holders v1alpha1.DeviceNodeList
	withSlot := client.MatchingFieldsSelector{Selector: fields.OneTermNotEqualSelector("spec.slot.change", "")}
	if err := c.Manager.GetAPIReader().List(ctx, &holders, withSlot); err != nil {
		return fmt.Errorf("listing the DeviceNodes that hold a slot: %w", err)
	}
	l := c.ledger
	if err := c.View.Each(ctx, func(s checks.State) { l.observe(s.Node.Name, nodeStateOf(s, policies)) }); err != nil {
		return err
	}

	if err := c.record.refresh(ctx); err != nil {
		return err
	}

	// The record may have been deleted. A slot that has neither an entry there nor the taint may also
	// have been written by hand, and is kept only if it fits.
	var doubtful []checks.State
	for i := range holders.Items {
		s, err := c.View.State(ctx, holders.Items[i].Name)
		if err != nil {
			return err
		}
		if s.Node == nil {
			continue
		}
		s.DeviceNode = &holders.Items[i]
		l.observe(s.Node.Name, nodeStateOf(s, policies))
		switch recorded := l.slot(s.Node.Name); {
		case recorded != nil && recorded.NodeUID == s.Node.UID:
		case s.Tainted(v1alpha1.TaintChanging):
			l.amend(s.Node.Name, recorded, storedGrant(s))
		case recorded == nil:
			doubtful = append(doubtful, s)
		}
	}
	for _, s := range doubtful {
		l.adopt(s.Node.Name, storedGrant(s), policies)
	}
	c.opened = true
	return nil
}
