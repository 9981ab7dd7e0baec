package convert

import (
	"cmp"

	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"riser.io/riser/api/v1alpha1"
)

// neverEvict is the rollout for a tool that evicts no pod.
func neverEvict() v1alpha1.Rollout { return v1alpha1.Rollout{Drain: v1alpha1.DrainWait} }

// nvidiaRollout converts an upgradePolicy. automatic is what its kind of object takes an omitted autoUpgrade for.
func nvidiaRollout(policy field, automatic bool) v1alpha1.Rollout {
	if !policy.present() {
		return v1alpha1.Rollout{Drain: v1alpha1.DrainManual}
	}
	rollout := v1alpha1.Rollout{MaxUnavailable: upgradeBudget(policy.get("maxParallelUpgrades"), policy.get("maxUnavailable"))}

	// The operator falls back on its drain for the pods that podDeletion refuses.
	drainsEveryPod := policy.get("drain.enable").flag(false) && !policy.get("drain.podSelector").set()
	allows := func(setting string) bool {
		byDrain := policy.get("drain."+setting).flag(false) && drainsEveryPod
		return policy.get("podDeletion."+setting).flag(false) || byDrain
	}
	if allows("force") {
		rollout.AlsoEvict = append(rollout.AlsoEvict, v1alpha1.BarePods)
	}
	if allows("deleteEmptyDir") {
		rollout.AlsoEvict = append(rollout.AlsoEvict, v1alpha1.LocalData)
	}
	if waitFor := policy.get("waitForCompletion.podSelector"); waitFor.text() != "" {
		rollout.Drain, rollout.AlsoEvict = v1alpha1.DrainWait, nil
		waitFor.lose("Riser waits for every pod that holds a GPU, and not only for these. If the others may be evicted, delete them yourself while a node waits")
	}
	if !policy.get("autoUpgrade").flag(automatic) {
		rollout.Drain, rollout.AlsoEvict = v1alpha1.DrainManual, nil
	}
	policy.unsupported("Riser evicts the pods that hold a GPU, and no others. To empty the whole node, set rollout.drain: Manual and drain it before you approve", "drain.enable", "drain.podSelector")
	policy.needless("no timeout ends a drain", "drain.timeoutSeconds", "podDeletion.timeoutSeconds", "waitForCompletion.timeoutSeconds")
	return rollout
}

// amdRollout converts the upgradePolicy of a driver that AMD's operator installs.
func amdRollout(policy field) v1alpha1.Rollout {
	if !policy.get("enable").flag(false) {
		policy.needless("it has no effect, as upgrades are off", "maxParallelUpgrades", "maxUnavailableNodes", "rebootRequired", "nodeDrainPolicy", "podDeletionPolicy")
		return v1alpha1.Rollout{Drain: v1alpha1.DrainManual}
	}
	rollout := v1alpha1.Rollout{MaxUnavailable: upgradeBudget(policy.get("maxParallelUpgrades"), policy.get("maxUnavailableNodes"))}
	if reboot := policy.get("rebootRequired"); reboot.flag(true) {
		reboot.lose("AMD's operator reboots each node in an upgrade, unless this is false. Riser replaces a driver without a reboot. If your nodes need one, set rollout.drain: Manual and reboot each after its upgrade")
	}

	drain := policy.get("nodeDrainPolicy")
	if drain.present() {
		policy.needless("it has no effect beside nodeDrainPolicy", "podDeletionPolicy")
	} else {
		drain = policy.get("podDeletionPolicy")
	}
	if drain.get("force").flag(false) {
		rollout.AlsoEvict = []v1alpha1.FragilePods{v1alpha1.BarePods}
	}
	if spared := drain.get("ignoreNamespaces"); len(spared.texts()) > 0 {
		rollout.Drain, rollout.AlsoEvict = v1alpha1.DrainWait, nil
		spared.lose("Riser waits for every pod that holds a GPU, and not only for those of these namespaces. If the others may be evicted, delete them yourself while a node waits")
	}
	if grace := drain.get("gracePeriodSeconds"); ptr.Deref(grace.number(), -1) >= 0 {
		grace.lose("Riser gives each pod its own grace period. Set terminationGracePeriodSeconds in the pods")
	}
	drain.needless("no timeout ends a drain", "timeoutSeconds")
	drain.needless("Riser never evicts a DaemonSet's pod", "ignoreDaemonSets")
	return rollout
}

// upgradeBudget makes one limit of the two that both vendors' operators have. Their parallel limit 0 is none.
func upgradeBudget(parallel, unavailable field) *intstr.IntOrString {
	count, share := ptr.Deref(parallel.number(), 1), unavailable.amount()
	switch {
	case count == 0:
		return cmp.Or(share, new(intstr.FromString("25%")))
	case share != nil && share.Type == intstr.Int:
		return new(intstr.FromInt32(min(count, share.IntVal)))
	case share != nil && count > 1:
		unavailable.lose("Riser has one limit on the nodes that change at once, rollout.maxUnavailable, which is set to maxParallelUpgrades. If this percentage comes to fewer of your nodes, put it there instead")
	}
	return new(intstr.FromInt32(count))
}
