//go:build kernel

package kernel

import (
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/lab/guest"
)

// setIOMMU edits GRUB's menu.
func (l lab) setIOMMU(value string) {
	l.Helper()
	l.sh(`sed -i "s/intel_iommu=[a-z]*/intel_iommu=$2/" $1`, guest.BootMenu, value)
}

// rebootsForTheIOMMU boots the guest without its IOMMU, and has Riser bring that back.
func rebootsForTheIOMMU(l lab) {
	l.setIOMMU("off")
	l.reboot()
	previous := l.bootID()
	l.apply(mainPolicy, pools(4))
	l.says(l.waitNotReady(mainPolicy, v1alpha1.ReasonIOMMUDisabled), "intel_iommu=on")
	l.eventually(func() error { return differ("allocatable", l.allocatable(), counts{"example.com/net": 2}) })

	l.run("bystander", "example.com/net", "linger")
	l.setIOMMU("on")
	l.says(l.waitNotReady(mainPolicy, v1alpha1.ReasonRebootRequired), guest.BootMenu)
	l.equal("the boot", l.bootID(), previous)

	l.apply(mainPolicy, pools(4)+"rollout: {drain: Evict, reboot: IfNeeded}")
	l.waitForBoot(previous)
	hasPools(l, 4)
	bystander := workload("bystander", "example.com/net")
	if err := l.client.Get(l.Context(), client.ObjectKeyFromObject(bystander), bystander); err == nil || client.IgnoreNotFound(err) != nil {
		l.Errorf("the pod was not evicted before the reboot (%v): %+v", err, bystander.Status)
	}
	l.says(l.sh(`journalctl --boot=-1 --identifier=systemd --grep='Reached target reboot'`), "System Reboot")
	runsWithVF(l, "vf-with-iommu")
	l.remove(l.pod("vf-with-iommu"))
	l.remove(l.policy(mainPolicy))
}
