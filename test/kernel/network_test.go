//go:build kernel

package kernel

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"

	"riser.io/riser/internal/lab/guest"
)

// podAddress is on the second network, and outside the DHCP server's leases.
const podAddress = "192.0.2.100/24"

// hostPID names the guest's own network namespace.
const hostPID = "1"

// netdev returns the name of a device's interface, once udev has given it.
func (l lab) netdev(address string) string {
	l.Helper()
	return l.sh(`udevadm settle; ls /sys/bus/pci/devices/$1/net`, address)
}

// leases returns an interface's IPv4 addresses.
func (l lab) leases(name string) []string {
	l.Helper()
	return strings.Fields(l.sh(`ip -4 -oneline address show dev $1 | awk '{ print $4 }'`, name))
}

// awaitUnmanaged waits until NetworkManager has seen VFs, and says that a rule of udev keeps it off them.
func (l lab) awaitUnmanaged(addresses ...string) {
	l.Helper()
	const byUdevRule = "77" // NM_DEVICE_STATE_REASON_UNMANAGED_USER_UDEV
	for _, address := range addresses {
		l.eventually(func() error {
			name := l.netdev(address)
			if reason := l.sh(`nmcli --get-values GENERAL.REASON device show "$1" || true`, name); !strings.HasPrefix(reason, byUdevRule+" ") {
				return fmt.Errorf("NetworkManager says of %s: %s", name, reason)
			}
			return differ("the addresses of "+name, l.leases(name), []string{})
		})
	}
}

// echo sends a message to the echo server from a process's network namespace, and waits until it
// has come back. It returns the frame in which the message left the card.
func (l lab) echo(pid string) guest.Frame {
	l.Helper()
	message := rand.Text()
	l.eventually(func() error {
		answer := l.sh(`echo $1 | nsenter -t $2 -n timeout 10 nc $3 $4 || true`, message, pid, guest.EchoHost, guest.EchoPort)
		return differ("the echo server's answer", answer, message)
	})
	frames, err := l.guest.Frames()
	l.ok(err)
	i := slices.IndexFunc(frames, func(frame guest.Frame) bool { return bytes.Contains(frame.Data, []byte(message)) })
	if i < 0 {
		l.Fatal("the message came back, but has not passed the card's port")
	}
	return frames[i]
}

// assignedMAC returns the address that the igb card holds for one of its VFs.
func (l lab) assignedMAC(address string) string {
	l.Helper()
	index := slices.Index([]string{vf(0), vf(1)}, address)
	return l.sh(`ip link show dev $1 | awk -v vf=$2 '$1 == "vf" && $2 == vf { print $4 }'`, l.netdev(guest.IGB), fmt.Sprint(index))
}

// sendsThroughVF calls Debian's CNI plugin host-device as Multus would, with the VF that the pod was given.
func sendsThroughVF(l lab) {
	const name = "sender"
	l.awaitUnmanaged(vf(0), vf(1))
	address := l.run(name, "example.com/net").Variables["PCIDEVICE_EXAMPLE_COM_NET"]
	pid := l.pid(l.pod(name))
	config := fmt.Sprintf(`{"cniVersion": "1.0.0", "name": "second", "type": "host-device", "pciBusID": %q,
		"ipam": {"type": "static", "addresses": [{"address": %q}]}}`, address, podAddress)
	l.sh(`echo "$1" | CNI_COMMAND=ADD CNI_NETNS=/proc/$2/ns/net CNI_CONTAINERID=$2 CNI_IFNAME=net1 CNI_PATH=/usr/lib/cni /usr/lib/cni/host-device`, config, pid)
	l.equal("the source of the pod's frames", l.echo(pid).Source.String(), l.assignedMAC(address))

	// No plugin is called at the pod's end, so the kernel hands the VF back under the name that the pod had for it.
	l.remove(l.pod(name))
	l.awaitUnmanaged(address)
	l.waitReady(mainPolicy)
}

// leasesAnAddressWithoutRiser is the control for awaitUnmanaged.
func leasesAnAddressWithoutRiser(l lab) {
	l.sh(`echo 1 >/sys/bus/pci/devices/$1/sriov_numvfs`, guest.IGB)
	l.eventually(func() error { return differ("the number of the VF's addresses", len(l.leases(l.netdev(vf(0)))), 1) })
	l.sh(`echo 0 >/sys/bus/pci/devices/$1/sriov_numvfs`, guest.IGB)
}
