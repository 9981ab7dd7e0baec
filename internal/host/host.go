// Package host is the only code that touches a machine: its sysfs, netlink, modules and files.
// Every path is one as the machine itself sees it, such as /sys/bus/pci/devices.
package host

import (
	"context"
	"fmt"
	"io/fs"
	"net"
)

// Reader looks at a machine, or at a capture of one.
//
// Any call may block for good, as sysfs does behind a stuck driver.
type Reader interface {
	ReadFile(path string) ([]byte, error)
	// ReadDir returns the names in a directory, sorted.
	ReadDir(path string) ([]string, error)
	Readlink(path string) (string, error)
	// Stat describes the file that path leads to.
	Stat(path string) (fs.FileInfo, error)
	// Exists reports whether path leads to anything.
	Exists(path string) bool

	// RoutedInterfaces names each network interface that has a global address or a route,
	// with a phrase that says which, such as "has the address 192.0.2.7".
	RoutedInterfaces() (map[string]string, error)
	// Links returns what only netlink tells of each network interface, by name.
	Links() (map[string]Link, error)
	// UppersElsewhere names each network interface that has an upper device in another network
	// namespace, which sysfs hides, with that device's kind, such as "macvlan".
	UppersElsewhere() (map[string]string, error)
	// VFSettings returns what a card's interface keeps for each of its VFs, by index.
	VFSettings(name string) ([]VFSettings, error)
}

// Link is what sysfs does not show of a network interface.
type Link struct {
	AltNames []string
	// MaxMTU is the largest MTU that the kernel accepts, or 0 if the driver states no limit.
	MaxMTU int
	// PermanentAddress is the hardware address that the interface was made with.
	PermanentAddress net.HardwareAddr
}

// VFSettings are what `ip link set CARD vf INDEX` sets. Their JSON is a stored format.
type VFSettings struct {
	// MAC, NodeGUID and PortGUID are empty while they are all zeros, and a GUID also while it is NoGUID.
	MAC      string `json:"mac,omitempty"`
	NodeGUID string `json:"nodeGUID,omitempty"`
	PortGUID string `json:"portGUID,omitempty"`

	VLAN int `json:"vlan,omitempty"`
	QoS  int `json:"qos,omitempty"`
	// QinQ is true if the VLAN's protocol is 802.1ad, and not 802.1Q.
	QinQ bool `json:"qinq,omitempty"`

	// MinRate and MaxRate bound what the VF sends, in Mbit/s.
	MinRate int `json:"minRate,omitempty"`
	MaxRate int `json:"maxRate,omitempty"`

	SpoofCheck bool `json:"spoofCheck,omitempty"`
	Trust      bool `json:"trust,omitempty"`
	QueryRSS   bool `json:"queryRSS,omitempty"`
	// LinkState is one of the kernel's IFLA_VF_LINK_STATE_*: auto, enable or disable.
	LinkState uint32 `json:"linkState,omitempty"`

	// Unknown stands in for the rest if the card's driver did not answer for the VF, as while the VF is in reset.
	Unknown bool `json:"unknown,omitempty"`
}

// NoGUID takes an InfiniBand VF's GUID away. A new VF's is all zeros, but that is no valid GUID to set.
var NoGUID = net.HardwareAddr{0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff}

// Values of VFSettings.LinkState.
const (
	VFLinkAuto    = 0
	VFLinkEnable  = 1
	VFLinkDisable = 2
)

// Machine is a running machine that can be changed.
//
// Its writes take no context, because the kernel does not let go of a caller that it has blocked.
type Machine interface {
	Reader
	Sandboxes
	Namespaces

	// Files gives access to the machine's ordinary files.
	Files() *Root

	// WriteAttribute writes value to a sysfs attribute, in one write.
	WriteAttribute(path, value string) error
	// SetMTU sets a network interface's MTU.
	SetMTU(name string, mtu int) error
	// SetLinkUp sets a network interface administratively up or down.
	SetLinkUp(name string, up bool) error
	// SetAddress sets a network interface's MAC address.
	SetAddress(name string, address net.HardwareAddr) error
	// SetVFAddress has a card's interface give one of its VFs a MAC address, or with eight bytes its GUIDs.
	SetVFAddress(name string, index int, address net.HardwareAddr) error
	// SetVFSettings gives some VFs of a card's interface their settings, by index. It writes only the settings
	// that differ, since few drivers know them all, and leaves an address alone that is given as empty. For a VF whose
	// present settings are unknown, it fails with EAGAIN.
	SetVFSettings(name string, settings map[int]VFSettings) error
	// VFTraffic returns what a card's interface has counted for each of its VFs, by index.
	VFTraffic(name string) (map[int]Traffic, error)
	// DiskClaimed reports whether the kernel has given a block device, such as nvme0n1, or one of
	// its partitions to an exclusive user: a file system in any namespace, an array or a pool.
	DiskClaimed(name string) (bool, error)
	// LoadModule loads a kernel module and those it needs. A loaded module is no error.
	LoadModule(ctx context.Context, name string) error
	// UnloadModule unloads one kernel module, or fails with EBUSY. A module that is not loaded is no error.
	UnloadModule(name string) error
	// Unmount detaches whatever is mounted at path and below it. A path without mounts is no error.
	Unmount(path string) error
	// MakeDevice makes a character device that anyone may use, and its directory if need be.
	MakeDevice(path string, number DeviceNumber) error
	// DeviceNumber returns a character device's number. For any other file it fails with ENODEV.
	DeviceNumber(path string) (DeviceNumber, error)
	// Helper returns where this process finds a program that comes with Riser, such as riser-nvml.
	Helper(name string) (string, error)

	// ReloadUdev has udev read its rules again, before it handles another event.
	ReloadUdev(ctx context.Context) error

	// Reboot asks the machine to shut down in order and start again. It may return before it does.
	Reboot(ctx context.Context) error

	// Watch calls changed whenever a device, a driver binding, a link or an address may have
	// changed, until ctx ends.
	Watch(ctx context.Context, changed func()) error
}

// Traffic is what has passed through a VF.
type Traffic struct{ Received, Sent Count }

// Count is the traffic in one direction.
type Count struct{ Bytes, Packets uint64 }

// DeviceNumber names a character device.
type DeviceNumber struct{ Major, Minor uint32 }

// String returns the device's name in /dev/char.
func (n DeviceNumber) String() string { return fmt.Sprintf("%d:%d", n.Major, n.Minor) }
