//go:build kernel

package kernel

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/lab/guest"
)

// TestHosts sets one guest up in several ways. Each step leaves it without a policy, so any can be run alone.
func TestHosts(t *testing.T) {
	l := boot(t, guest.Options{})
	join(l)
	install(l, release(l))
	l.step("NetworkManager takes a VF that Riser did not make", leasesAnAddressWithoutRiser)
	l.step("a bonded port", servesABondedPort)
	l.step("autoprobe is off", servesWithoutAutoprobe)
	l.step("a claim names a network", attachesThroughNRI)
	l.step("CDI is off", reportsThatCDIIsOff)
	l.step("a link that flaps", withdrawsWhile(device.FaultLinkFlap, flap))
	l.step("a link with PCIe errors", withdrawsWhile(device.FaultPCIeErrors, poison))
	l.step("pools over a reboot", keepsPools)
	l.step("holders over a reload and a reboot", keepsHolders)
	l.step("no IOMMU", rebootsForTheIOMMU)
}

// vfs is a policy whose pool has two VFs of the igb card.
const vfs = `
pools:
- resourceName: example.com/net
  match: {kind: NIC, addresses: ["` + guest.IGB + `"]}
  sriov: {numVFs: 2, mtu: 4000}
`

// servesABondedPort has NetworkManager put the igb card in a bond, which has the host's address on the second network.
func servesABondedPort(l lab) {
	l.sh(`
		nmcli connection add save no type bond con-name bond0 ifname bond0 bond.options mode=active-backup,miimon=100 ipv6.method disabled
		nmcli connection add save no type ethernet con-name port ifname $1 controller bond0`, l.netdev(guest.IGB))
	l.echo(hostPID)
	before, leases := l.hardware(), l.leases("bond0")
	hostIsServed := func() {
		l.Helper()
		l.echo(hostPID)
		l.equal("the bond's addresses", l.leases("bond0"), leases)
	}

	l.apply(mainPolicy, fmt.Sprintf(`pools: [{resourceName: example.com/card, mode: VFIO, match: {kind: NIC, addresses: [%q]}}]`, guest.IGB))
	l.says(l.waitNotReady(mainPolicy, v1alpha1.ReasonDeviceInUse), "a port of bond0")
	l.remove(l.policy(mainPolicy))

	// igb drops the link to make VFs, so even the first ones need a slot.
	l.apply(mainPolicy, vfs+"rollout: {drain: Manual}")
	l.waitNotReady(mainPolicy, v1alpha1.ReasonApprovalRequired)
	l.equal("the hardware", l.hardware(), before)
	l.remove(l.policy(mainPolicy))

	l.apply(mainPolicy, vfs)
	l.waitReady(mainPolicy)
	hostIsServed()
	sendsThroughVF(l)
	l.remove(l.policy(mainPolicy))
	hostIsServed()
	l.equal("the hardware", l.hardware(), before)
	l.sh(`nmcli connection delete port bond0`)
}

func servesWithoutAutoprobe(l lab) {
	const set = `echo $2 >/sys/bus/pci/devices/$1/sriov_drivers_autoprobe`
	l.sh(set, guest.IGB, "0")
	before := l.hardware()
	l.apply(mainPolicy, vfs)
	l.waitReady(mainPolicy)
	sendsThroughVF(l)
	l.remove(l.policy(mainPolicy))
	l.equal("the hardware", l.hardware(), before)
	l.sh(set, guest.IGB, "1")
}

// keepsPools reboots the guest, whose pools must come back with the same addresses and still be undone.
func keepsPools(l lab) {
	found := l.hardware()
	l.apply(mainPolicy, pools(6))
	hasPools(l, 6)
	before := l.addresses()
	survivesReboot(l)
	l.equal("the VFs' MAC addresses", l.addresses(), before)
	l.remove(l.policy(mainPolicy))
	l.equal("the hardware", l.hardware(), found)
}

// keepsHolders has one pod with a claim, and one with a device plugin's unit. It ends with the control for reloadSystemd.
func keepsHolders(l lab) {
	const name = "kept-claimant"
	l.apply(mainPolicy, pools(4)+"  api: DRA\n")
	l.waitReady(mainPolicy)
	pod := claimant(l, name)
	pod.Spec.RestartPolicy = corev1.RestartPolicyAlways
	before := l.start(pod)
	l.reloadSystemd(name)
	l.undisturbed(name, before)

	kept := workload("kept", "example.com/dpdk")
	kept.Spec.RestartPolicy = corev1.RestartPolicyAlways
	l.start(kept)
	l.reboot()
	// The kubelet admits its pods again before any device plugin runs.
	l.eventually(func() error {
		return differ("why the kept pod failed", l.pod(kept.Name).Status.Reason, "UnexpectedAdmissionError")
	})
	l.eventually(func() error {
		container := l.pod(name).Status.ContainerStatuses[0]
		return differ("whether the container runs again", container.RestartCount > 0 && container.State.Running != nil, true)
	})
	l.undisturbed(name, before)

	// A device that a hook grants is in the container's cgroup, but not in systemd's unit. This edit gives that state.
	group := l.links("iommu_group", guest.Display)[0]
	l.sh(`
		rule="^DeviceAllow=/dev/char/$(cat /sys/class/vfio/$1/dev) "
		files=$(grep -rl "$rule" /run/systemd/transient/$2*)
		sed -i "\|$rule|d" $files`, group, unit(l.pod(name)))
	l.undisturbed(name, before)
	l.reloadSystemd(name)
	l.eventually(func() error { return differ("the files that the pod has lost", l.report(name).Denied, []string{group}) })
	l.remove(pod, kept)
	l.remove(l.policy(mainPolicy))
}

// says checks that a message has a phrase.
func (l lab) says(message, phrase string) {
	l.Helper()
	l.Log(message)
	if !strings.Contains(message, phrase) {
		l.Errorf("the message does not say %q", phrase)
	}
}
