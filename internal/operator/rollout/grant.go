package rollout

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/checks"
	"riser.io/riser/internal/operator/fleet"
)

// grant is a slot as the ledger and the record hold it. A grant is replaced, and never changed.
type grant struct {
	v1alpha1.Slot

	NodeUID types.UID `json:"nodeUID"`
	// Repair is true if the change is a repair. That rolls nothing out, so it neither soaks nor counts as failed.
	Repair bool `json:"repair,omitempty"`
	// Troubles are the faults and problems that the node had before the change, or that an admin has accepted. They stop no soak.
	Troubles []string `json:"troubles,omitempty"`
	// SoakFailure says which new fault has stopped the soak.
	SoakFailure string `json:"soakFailure,omitempty"`
	// Failed is set once the change has failed. The map has the digest that each of its policies had then.
	Failed map[string]string `json:"failed,omitempty"`
}

// storedGrant returns the grant for a slot that is known only from the node's spec.
func storedGrant(s checks.State) *grant {
	slot := s.Spec().Slot
	change, _ := fleet.First(s.DeviceNode.Status.Changes(), func(c v1alpha1.Change) bool { return c.Hash == slot.Change })
	return &grant{Slot: *slot, NodeUID: s.Node.UID, Repair: isRepair(change), Troubles: troubleKeys(s), SoakFailure: s.SoakFailure()}
}

// renewed returns the grant of a slot to a node that holds g, which may be nil.
func (g *grant) renewed(w want, st nodeState) *grant {
	switch slot := w.slot; {
	case g == nil:
		return &grant{Slot: slot, NodeUID: st.uid, Repair: w.repair, Troubles: st.troubles}
	case !sameSlot(&g.Slot, &slot):
		return &grant{Slot: slot, NodeUID: st.uid, Repair: w.repair, Troubles: st.troubles, Failed: g.Failed}
	case slot.Approved && !g.Approved:
		approved := *g
		approved.Approved = true
		return &approved
	default:
		return g
	}
}

func (g *grant) failedOn(s checks.State) bool {
	changeFailed := s.Change() != nil && s.Change().Phase == v1alpha1.ChangeFailed && !isRepair(*s.Change())
	return changeFailed || g.SoakFailure != ""
}

func isRepair(change v1alpha1.Change) bool { return change.Reason == v1alpha1.ChangeForRepair }

func digests(names []string, policies fleet.Policies) map[string]string {
	var all map[string]string
	for _, policy := range policies.Only(names...) {
		all = labels.Merge(all, labels.Set{policy.Name: digest(policy)})
	}
	return all
}

// digest covers what a policy does to a node. To pause the rollout or to edit the selector corrects nothing.
func digest(p fleet.Policy) string {
	data, _ := json.Marshal([]any{p.UID, p.Spec.Pools, p.Spec.Drivers, p.Spec.HostPaths}) // Plain data always encodes.
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:6])
}
