//go:build kernel

package kernel

import (
	"context"
	"fmt"
	"strings"
)

// vf returns the address of one of the igb card's VFs.
func vf(index int) string { return fmt.Sprintf("0000:01:%02x.%d", 0x10+index/4, index%4*2) }

// links returns the name that each device's link, such as driver, leads to. It is "" without a link.
func (l lab) links(link string, addresses ...string) []string {
	l.Helper()
	names := l.sh(`link=$1; shift; for address; do target=$(readlink /sys/bus/pci/devices/$address/$link || true); echo -n "${target##*/},"; done`,
		append([]string{link}, addresses...)...)
	return strings.Split(strings.TrimSuffix(names, ","), ",")
}

func (l lab) drivers(addresses ...string) []string {
	l.Helper()
	return l.links("driver", addresses...)
}

// attribute reads a device's attribute, whose name may be a pattern such as net/*/mtu.
func (l lab) attribute(address, name string) string {
	l.Helper()
	return l.sh(`cat /sys/bus/pci/devices/$1/$2`, address, name)
}

// hardware lists every device's driver, override, VF count, MTU and link state.
func (l lab) hardware() []string {
	l.Helper()
	return strings.Split(l.sh(`
		cd /sys/bus/pci/devices
		grep . */driver_override */sriov_numvfs */sriov_drivers_autoprobe */net/*/mtu */net/*/flags */virtio*/net/*/mtu */virtio*/net/*/flags
		ls -d /sys/bus/pci/drivers/*/0000:*`), "\n")
}

// files lists what is in the directories that Riser writes to, other than the kubelet's own.
func (l lab) files() []string {
	l.Helper()
	return strings.Fields(l.sh(`
		for dir in /var/lib/riser /run/cdi /etc/cdi /run/k8s.cni.cncf.io /var/lib/kubelet/device-plugins /var/lib/kubelet/plugins* /run/riser /run/udev/rules.d; do
			if [ -d $dir ]; then find $dir ! -type d ! -name 'kubelet*'; fi
		done`))
}

// blockedUnbinds returns what vfio-pci logs when it is told to give up a device that is open.
func (l lab) blockedUnbinds() string {
	l.Helper()
	return l.sh(`dmesg | grep -e 'blocked until released by user' -e 'Relaying device request' -e 'Device is currently in use' || true`)
}

func (l lab) vfioLoaded() bool {
	l.Helper()
	return l.sh(`grep vfio_pci /proc/modules || true`) != ""
}

// addresses returns the MAC addresses of the VFs that are on their kernel driver.
func (l lab) addresses() []string {
	l.Helper()
	return []string{l.attribute(vf(0), "net/*/address"), l.attribute(vf(1), "net/*/address")}
}

// reloadSystemd has systemd write some pods' rules for devices anew, from what the runtime told it. On many
// hosts the reload does that. The guest's systemd 257 keeps the old rules until a property of the unit is set.
func (l lab) reloadSystemd(pods ...string) {
	l.Helper()
	var scopes []string
	for _, name := range pods {
		scopes = append(scopes, unit(l.pod(name)))
	}
	l.sh(`
		systemctl daemon-reload
		for unit; do systemctl set-property --runtime $unit DevicePolicy=$(systemctl show -P DevicePolicy $unit); done
		systemctl is-system-running --wait`, scopes...)
}

// bootID returns the ID of the guest's current boot.
func (l lab) bootID() string {
	l.Helper()
	id, err := l.guest.BootID(l.Context())
	l.ok(err)
	return id
}

// reboot reboots the guest as an administrator would, and waits until it is up again.
func (l lab) reboot() {
	l.Helper()
	previous := l.bootID()
	// The guest agent must be able to answer before it is stopped.
	l.sh(`systemd-run --on-active=1 --timer-property=AccuracySec=1ms reboot`)
	l.waitForBoot(previous)
}

// waitForBoot waits until the guest is up, with another boot ID than previous.
func (l lab) waitForBoot(previous string) {
	l.Helper()
	ctx, cancel := context.WithTimeout(l.Context(), l.timeout())
	defer cancel()
	l.ok(l.guest.WaitForBoot(ctx, previous))
}
