package guest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"riser.io/riser/internal/lab/process"
)

// The guest's devices. The simulated host's profile "qemu" has the same.
const (
	// Uplink is the virtio NIC that has the guest's address.
	Uplink = "0000:00:02.0"
	// RootDisk is the virtio controller of vda.
	RootDisk = "0000:00:04.0"
	// IGB is an Intel 82576, which can have seven VFs. It is the only card on the second network.
	IGB = "0000:01:00.0"
	// NVMe is a controller with one blank namespace, nvme0n1.
	NVMe = "0000:02:00.0"
	// E1000A is a NIC behind a conventional PCI bridge.
	E1000A = "0000:03:01.0"
	// E1000B shares an IOMMU group with E1000A and the bridge.
	E1000B = "0000:03:02.0"
	// Display has AMD's vendor ID, and no driver.
	Display = "0000:04:00.0"
	// Audio shares an IOMMU group with Display.
	Audio = "0000:04:00.1"
	// Slot is where PlugIGB puts another Intel 82576.
	Slot = "0000:05:00.0"
)

// The second network, which exists only inside QEMU. A DHCP server answers there, and names no router.
const (
	// Subnet has the DHCP server's leases from .15 to .30. Higher addresses are free.
	Subnet = "192.0.2.0/24"
	// EchoHost returns all that it is sent.
	EchoHost = "192.0.2.7"
	// EchoPort is its TCP port.
	EchoPort = "7"
)

// Files in the guest's directory.
const (
	rootDir       = "root"
	rootDisk      = "root.img"
	nvmeDisk      = "nvme.img"
	consoleLog    = "console.log"
	capture       = "igb.pcap"
	monitorSocket = "qmp.sock"
	agentSocket   = "agent.sock"
)

// hardware has no space within an argument, and names files relative to the guest's directory.
const hardware = `
	-machine q35,kernel-irqchip=split -accel tcg,thread=multi -cpu Nehalem -smp 2 -m 3072
	-nodefaults -no-user-config -display none
	-serial file:logs/` + consoleLog + `
	-qmp unix:` + monitorSocket + `,server=on,wait=off
	-device intel-iommu,intremap=on,caching-mode=on

	-device virtio-net-pci,netdev=uplink,addr=2,romfile=
	-device virtio-serial-pci,addr=3
	-chardev socket,id=agent,path=` + agentSocket + `,server=on,wait=off
	-device virtserialport,chardev=agent,name=org.qemu.guest_agent.0
	-drive file=` + rootDisk + `,format=raw,if=none,id=root,cache=unsafe
	-device virtio-blk-pci,drive=root,addr=4

	-device pcie-root-port,id=nic,chassis=1,addr=5
	-netdev user,id=second,restrict=on,ipv6=off,net=` + Subnet + `,guestfwd=tcp:` + EchoHost + `:` + EchoPort + `-cmd:./cat
	-object filter-dump,id=capture,netdev=second,file=logs/` + capture + `
	-device igb,bus=nic,netdev=second

	-device pcie-root-port,id=storage,chassis=2,addr=6
	-device nvme-subsys,id=subsystem
	-device nvme,bus=storage,serial=lab,subsys=subsystem,sriov_max_vfs=4,sriov_vq_flexible=8,sriov_vi_flexible=4,max_ioqpairs=10,msix_qsize=6
	-drive file=` + nvmeDisk + `,format=raw,if=none,id=namespace,cache=unsafe
	-device nvme-ns,drive=namespace

	-device pcie-pci-bridge,id=bridge,addr=7
	-device e1000,bus=bridge,addr=1,romfile=
	-device e1000,bus=bridge,addr=2,romfile=

	-device pcie-root-port,id=graphics,chassis=3,addr=8
	-device ati-vga,bus=graphics,addr=0.0,multifunction=on,romfile=
	-device ich9-intel-hda,bus=graphics,addr=0.1
	-audiodev none,id=silence
	-device hda-output,audiodev=silence

	-device pcie-root-port,id=spare,chassis=4,addr=9`

// marker is the kernel argument in BootMenu by which a program knows that it runs in the guest.
const marker = "riser-lab-guest"

// Inside reports whether this process runs in the guest, and so may do as it likes with the machine.
func Inside() bool {
	arguments, err := os.ReadFile("/proc/cmdline")
	return err == nil && strings.Contains(string(arguments), marker)
}

func (g *Guest) startQEMU(ctx context.Context) error {
	// The guest can reach nothing but the API server, through one nc for each connection. The
	// links spare that command line, and the echo server's, from quoting the cache's path.
	if err := errors.Join(os.Symlink(g.kit.busybox(), g.path("nc")), os.Symlink(g.kit.busybox(), g.path("cat"))); err != nil {
		return err
	}
	api := g.ControlPlane.Address()
	network := fmt.Sprintf("user,id=uplink,restrict=on,ipv6=off,guestfwd=tcp:%s-cmd:./nc %s %d", g.serviceAddress(), api.Addr(), api.Port())

	// The guest runs until Stop, whatever becomes of ctx.
	qemu := g.kit.command(context.WithoutCancel(ctx), "usr/bin/qemu-system-x86_64", "qemu", append(strings.Fields(hardware),
		"-netdev", network,
		"-L", g.kit.path("tools/usr/share/qemu"), "-L", g.kit.path("tools/usr/share/seabios"),
		"-kernel", g.kit.path(bootLoader),
	)...)
	qemu.Dir = g.dir
	qemu.Env = append(qemu.Environ(), "QEMU_MODULE_DIR="+g.kit.path("tools/usr/lib/x86_64-linux-gnu/qemu"))
	var err error
	g.qemu, err = process.Start(qemu, g.path("logs", "qemu.log"))
	return err
}

// PlugIGB hot-plugs an Intel 82576 at Slot. The guest's kernel finds it a little later.
func (g *Guest) PlugIGB(ctx context.Context) error {
	return g.monitor(ctx, "device_add", map[string]string{"driver": "igb", "id": "plugged", "bus": "spare"})
}

// UnplugIGB asks the guest's kernel to let go of the card at Slot, which then disappears.
func (g *Guest) UnplugIGB(ctx context.Context) error {
	return g.monitor(ctx, "device_del", map[string]string{"id": "plugged"})
}

func (g *Guest) monitor(ctx context.Context, command string, arguments map[string]string) error {
	return g.ask(ctx, command, arguments, nil)
}

// ask runs a command of QEMU's monitor, and decodes what it returns into result unless that is nil.
func (g *Guest) ask(ctx context.Context, command string, arguments, result any) error {
	session, err := dial(ctx, g.path(monitorSocket))
	if err != nil {
		return err
	}
	defer session.Close()
	if err := session.call("qmp_capabilities", nil, nil); err != nil {
		return err
	}
	return session.call(command, arguments, result)
}
