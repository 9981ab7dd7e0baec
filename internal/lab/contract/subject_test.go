package contract

import (
	"errors"
	"net"
	"os/exec"
	"strconv"
	"sync"
	"testing"

	"github.com/vishvananda/netlink"

	"riser.io/riser/internal/host"
	"riser.io/riser/internal/lab/guest"
	"riser.io/riser/internal/lab/process"
	"riser.io/riser/internal/lab/simhost"
	"riser.io/riser/internal/lab/vfio"
)

// world does to a machine what host.Machine cannot: the work of its other programs.
type world interface {
	// hold opens a device through VFIO.
	hold(group int, address string) (release func() error, err error)
	mount(disk string) (unmount func() error, err error)
	// addAddress and addRoute are undone by free.
	addAddress(link, prefix string) error
	addRoute(link, prefix string) error
	free(link string) error
	// macvlan starts a process in a network namespace of its own, and makes it a macvlan on a link.
	macvlan(link string) (end func() error, err error)
}

// subject is the machine under test. Its methods end the test if they fail.
type subject struct {
	host.Machine
	world
	t *testing.T
}

// start returns a machine as it was booted, except that vfio-pci may be loaded.
func start(t *testing.T) subject {
	t.Helper()
	if !guest.Inside() {
		simulator, machine := simhost.Start(t, simhost.QEMU())
		return subject{machine, simulated{simulator}, t}
	}
	machine, err := host.Local("/")
	s := subject{machine, kernel{}, t}
	s.ok(err)
	s.reset() // NetworkManager has raised the card's link.
	t.Cleanup(s.reset)
	return s
}

// reset undoes whatever a test may have done to the guest.
func (s subject) reset() {
	s.write(attribute(guest.IGB, "sriov_numvfs"), "0")
	s.write(attribute(guest.IGB, "sriov_drivers_autoprobe"), "1")
	for address, driver := range map[string]string{
		guest.IGB: "igb", guest.E1000A: "e1000", guest.E1000B: "e1000", guest.Display: "", guest.Audio: "snd_hda_intel", bridge: "",
	} {
		s.write(attribute(address, "driver_override"), "\n")
		if s.driver(address) != driver {
			s.unbind(address)
			s.write(driversProbe, address)
		}
	}
	card := s.netdev(guest.IGB)
	s.ok(s.free(card))
	s.ok(s.SetMTU(card, 1500))
	s.ok(s.SetLinkUp(card, false))
}

// mustHold holds a device until release is called or the test ends.
func (s subject) mustHold(address string) (release func()) {
	s.t.Helper()
	closeDevice, err := s.hold(s.group(address), address)
	s.ok(err)
	release = sync.OnceFunc(func() { s.ok(closeDevice()) })
	s.t.Cleanup(release)
	return release
}

type simulated struct{ *simhost.Host }

func (s simulated) hold(_ int, address string) (func() error, error) {
	holder, err := s.Hold("holder", address)
	return holder.Exit, err
}

func (s simulated) mount(disk string) (func() error, error) {
	return func() error { return s.FreeDisk(disk) }, s.Mount(disk, "/mnt")
}

func (s simulated) addAddress(link, prefix string) error { return s.AddAddress(link, prefix) }
func (s simulated) addRoute(link, prefix string) error   { return s.AddRoute(link, prefix) }
func (s simulated) free(link string) error               { return s.FreeInterface(link) }

func (s simulated) macvlan(link string) (func() error, error) {
	p, err := s.Spawn("pod", "")
	if err != nil {
		return nil, err
	}
	return p.Exit, p.StackInterface(link, "macvlan")
}

type kernel struct{}

// macvlan never has the interface in the host's namespace, like the CNI plugin of that name.
func (kernel) macvlan(link string) (func() error, error) {
	cmd := exec.Command("unshare", "-n", "sh", "-c", "echo; exec sleep 600")
	started, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	end := func() error {
		defer cmd.Wait() //nolint:errcheck // It says that the process was killed.
		return cmd.Process.Kill()
	}
	_, readErr := started.Read(make([]byte, 1))
	lower, err := net.InterfaceByName(link)
	if err := errors.Join(readErr, err); err != nil {
		return end, err
	}
	return end, netlink.LinkAdd(&netlink.Macvlan{
		LinkAttrs: netlink.LinkAttrs{Name: "net1", ParentIndex: lower.Index, Namespace: netlink.NsPid(cmd.Process.Pid), TxQLen: -1},
	})
}

func (kernel) hold(group int, address string) (func() error, error) {
	device, err := vfio.Open(strconv.Itoa(group), address)
	return device.Close, err
}

func (kernel) mount(disk string) (func() error, error) {
	return func() error { return shell("umount /mnt") }, shell(`mke2fs "$1"; mount "$1" /mnt`, "/dev/"+disk)
}

func (kernel) addAddress(link, prefix string) error {
	return shell(`ip address add "$2" dev "$1"`, link, prefix)
}

func (kernel) addRoute(link, prefix string) error {
	return shell(`ip route add "$2" dev "$1"`, link, prefix)
}

func (kernel) free(link string) error {
	return shell(`ip route flush dev "$1"; ip address flush dev "$1"`, link)
}

func shell(script string, args ...string) error {
	_, err := process.Output(exec.Command("sh", append([]string{"-ec", script, "sh"}, args...)...))
	return err
}
