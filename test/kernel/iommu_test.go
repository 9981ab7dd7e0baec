//go:build kernel

package kernel

import (
	"fmt"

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
	servesNoIOMMUMode(l)

	l.run("bystander", "example.com/net")
	l.setIOMMU("on")
	l.says(l.waitNotReady(mainPolicy, v1alpha1.ReasonRebootRequired), guest.BootMenu)
	l.equal("the boot", l.bootID(), previous)

	l.apply(mainPolicy, pools(4)+"rollout: {drain: Evict, reboot: IfNeeded}")
	l.ok(l.guest.WaitForBoot(l.Context(), previous))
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

// servesNoIOMMUMode gives a pod an e1000, which has no group of its own until VFIO makes one up.
func servesNoIOMMUMode(l lab) {
	const name = "unsafe"
	l.sh(`modprobe vfio; echo 1 >/sys/module/vfio/parameters/enable_unsafe_noiommu_mode`)
	l.apply(name, fmt.Sprintf(`pools: [{resourceName: example.com/unsafe, mode: VFIO, unsafeNoIOMMU: true, match: {kind: NIC, addresses: [%q]}}]`, guest.E1000A))
	l.waitReady(name)
	l.equal("whether the node reports an IOMMU", l.deviceNode().Status.Host.IOMMU.Enabled, false)
	pod := workload(name, "example.com/unsafe")
	pod.Spec.Containers[0].Args = []string{"only-list"}
	l.equal("the pod's /dev/vfio", l.start(pod).Nodes, []string{"noiommu-" + l.links("iommu_group", guest.E1000A)[0], "vfio"})
	l.remove(pod)
	l.remove(l.policy(name))
	l.equal("the card's driver", l.drivers(guest.E1000A), []string{"e1000"})
}
