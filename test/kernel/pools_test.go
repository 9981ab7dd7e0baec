//go:build kernel

package kernel

import (
	"fmt"
	"slices"
	"strings"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/lab/guest"
)

const mainPolicy = "main"

// pools gives the igb card numVFs: two on their kernel driver, and the others on VFIO.
func pools(numVFs int) string {
	return fmt.Sprintf(`
nodeSelector: {matchLabels: {kubernetes.io/os: linux}}
pools:
- resourceName: example.com/net
  match: {kind: NIC, addresses: [%[2]q]}
  sriov: {numVFs: %[1]d, vfs: "0-1", mtu: 4000}
- resourceName: example.com/dpdk
  match: {kind: NIC, addresses: [%[2]q]}
  sriov: {numVFs: %[1]d}
  mode: VFIO
- resourceName: example.com/display
  match: {kind: GPU, vendors: [amd]}
  mode: VFIO
`, numVFs, guest.IGB)
}

// units is what pools(numVFs) offers.
func units(numVFs int) counts {
	return counts{"example.com/net": 2, "example.com/dpdk": int64(numVFs - 2), "example.com/display": 1}
}

// hasPools checks the Node and the hardware against pools(numVFs), once the policy is Ready.
func hasPools(l lab, numVFs int) {
	l.Helper()
	l.waitReady(mainPolicy)
	l.equal("allocatable", l.allocatable(), units(numVFs))
	l.equal("the number of VFs", l.attribute(guest.IGB, "sriov_numvfs"), fmt.Sprint(numVFs))
	want, addresses := []string{"igb", "igbvf", "igbvf"}, []string{guest.IGB, vf(0), vf(1)}
	for _, address := range addresses {
		l.equal("the MTU of "+address, l.attribute(address, "net/*/mtu"), "4000")
	}
	for index := 2; index < numVFs; index++ {
		want, addresses = append(want, "vfio-pci"), append(addresses, vf(index))
	}
	l.equal("the drivers of the card and its VFs", l.drivers(addresses...), want)
	l.equal("the drivers of the display and its audio", l.drivers(guest.Display, guest.Audio), []string{"vfio-pci", "vfio-pci"})
}

func makesPools(l lab) {
	l.apply(mainPolicy, pools(4))
	hasPools(l, 4)
}

func runsWithVF(l lab, name string, args ...string) report {
	seen := l.run(name, "example.com/dpdk", args...)
	address := seen.Variables["PCIDEVICE_EXAMPLE_COM_DPDK"]
	l.equal("the card of the pod's VF", l.links("physfn", address), []string{guest.IGB})
	l.equal("config space", seen.IDs, map[string]string{address: "8086:10ca"})
	l.equal("the pod's /dev/vfio", seen.Nodes, append(l.links("iommu_group", address), "vfio"))
	l.equal("the files that the pod may not open", seen.Denied, []string{})
	if all := strings.Fields(l.sh(`ls /dev/vfio`)); len(all) <= len(seen.Nodes) {
		l.Errorf("the host has no other group that the pod could have seen: %q", all)
	}
	return seen
}

func runsWithDisplay(l lab, name string) report {
	seen := l.run(name, "example.com/display")
	l.equal("the device that the pod is told of", seen.Variables["PCI_RESOURCE_EXAMPLE_COM_DISPLAY"], guest.Display)
	l.equal("config space", seen.IDs, map[string]string{guest.Display: "1002:5046", guest.Audio: "8086:293e"})
	l.equal("the pod's /dev/vfio", seen.Nodes, append(l.links("iommu_group", guest.Display), "vfio"))
	return seen
}

func refusesWhatTheHostUses(l lab) {
	l.sh(`mke2fs /dev/nvme0n1; mount /dev/nvme0n1 /mnt`)
	before := l.hardware()
	for _, device := range []struct{ kind, address, use string }{
		{"NIC", guest.Uplink, "eth0"},
		{"Other", guest.NVMe, "nvme0n1"},
		{"Other", guest.RootDisk, "vda"},
	} {
		l.apply("reckless", fmt.Sprintf(`pools: [{resourceName: example.com/reckless, mode: VFIO, match: {kind: %s, addresses: [%q]}}]`, device.kind, device.address))
		message := l.waitNotReady("reckless", v1alpha1.ReasonDeviceInUse)
		l.Log(message)
		if !strings.Contains(message, device.address) || !strings.Contains(message, device.use) {
			l.Errorf("the message does not name both %s and %s", device.address, device.use)
		}
		l.equal("the hardware", l.hardware(), before)
		l.equal("the units on offer", l.allocatable()["example.com/reckless"], int64(0))
		l.remove(l.policy("reckless"))
	}
	l.sh(`umount /mnt`)
}

// followsHotPlug relies on waitTimeout being too short for a resync: only uevents can pass it.
func followsHotPlug(l lab) {
	const name, resource = "plugged", "example.com/plugged"
	l.apply(name, fmt.Sprintf(`pools: [{resourceName: %s, minPerNode: 0, match: {kind: NIC, addresses: [%q]}, sriov: {numVFs: 2}}]`, resource, guest.Slot))
	l.waitReady(name)
	listed := func() bool {
		return slices.ContainsFunc(l.deviceNode().Status.Devices, func(d v1alpha1.Device) bool { return d.Address == guest.Slot })
	}

	l.ok(l.guest.PlugIGB(l.Context()))
	l.eventually(func() error { return differ("the units on offer", l.allocatable()[resource], int64(2)) })
	l.eventually(func() error { return differ("whether the DeviceNode lists the card", listed(), true) })

	l.ok(l.guest.UnplugIGB(l.Context()))
	l.eventually(func() error { return differ("the units on offer", l.allocatable()[resource], int64(0)) })
	l.eventually(func() error { return differ("whether the DeviceNode lists the card", listed(), false) })
	l.remove(l.policy(name))
}
