package holders

import (
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/agent/dra"
	"riser.io/riser/internal/plan"
)

// addClaims adds the holders of Riser's own claims. A claim holds its units until the kubelet has
// released it, whether or not its pods can be seen. addClaims returns the claims that show no pod.
func (f *Finder) addClaims(state *kubeletState, claims map[types.UID]dra.Claim) (unused []types.UID) {
	for uid, claim := range claims {
		var users []v1alpha1.Holder
		for _, pod := range claim.Pods {
			// A pod that is not on the node may be reserved, and never have started.
			if f.machine.Exists(f.kubeletDir + "/pods/" + string(pod.UID)) {
				users = append(users, v1alpha1.Holder{Namespace: claim.Namespace, Pod: pod.Name, PodUID: pod.UID})
			}
		}
		// The kubelet does not prepare a claim again for a further pod that shares it.
		for _, pod := range state.claimants[types.NamespacedName{Namespace: claim.Namespace, Name: claim.Name}] {
			if !slices.ContainsFunc(users, func(user v1alpha1.Holder) bool { return user.Pod == pod.Pod }) {
				users = append(users, pod)
			}
		}
		if users == nil {
			unused = append(unused, uid)
			users = []v1alpha1.Holder{{Description: "the ResourceClaim " + claim.Namespace + "/" + claim.Name + ", until the kubelet releases it"}}
		}
		for _, held := range claim.Devices {
			for _, user := range users {
				state.holders[held.ID] = append(state.holders[held.ID], plan.Holder{Holder: user, Resource: held.Resource, API: v1alpha1.APIDRA})
			}
		}
	}
	return unused
}

// HoldClaimable counts as held each unit that a claim may have, for want of the record of claims.
func (v View) HoldClaimable(offers map[string]plan.Offer) {
	unknown := v1alpha1.Holder{Description: "an unknown ResourceClaim"}
	for address, offer := range offers {
		if offer.Assignment.API == v1alpha1.APIDRA {
			v.Usage.Holders[address] = append(v.Usage.Holders[address], plan.Holder{Holder: unknown, Resource: offer.Assignment.Resource, API: v1alpha1.APIDRA})
		}
	}
}
