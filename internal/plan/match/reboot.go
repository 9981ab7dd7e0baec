package match

import (
	"k8s.io/apimachinery/pkg/util/sets"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/plan/model"
)

// withholdUntilReboot withholds the new pools of a policy for which OpenShift has yet to reboot the node.
// Their holders would lose their work, or hold up that reboot. A pool that the node offers already goes on.
func (b *builder) withholdUntilReboot() {
	if b.node.Spec.OpenShift == nil {
		return
	}
	offered := sets.New[string]()
	for _, offer := range b.node.State.Offers {
		offered.Insert(offer.Assignment.Resource)
	}
	for _, e := range b.entries {
		if b.node.Spec.AwaitsReboot(e.Policy) && !offered.Has(e.ResourceName) {
			b.wanted.Withheld.Insert(e.ResourceName)
			b.found.Add(model.Problem(v1alpha1.ReasonMachineConfigPending,
				"%s is offered once the node has rebooted for its MachineConfig.", e.ResourceName), e.Policy)
		}
	}
}
