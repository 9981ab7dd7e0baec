package host

import (
	"context"
	"net/netip"
)

// OwnNamespace names the machine's own network namespace. Any other goes by the path of its file.
const OwnNamespace = ""

// Namespaces works on interfaces in any of a machine's network namespaces.
type Namespaces interface {
	// Interface describes one interface.
	Interface(namespace, name string) (Interface, error)
	// Interfaces describes all of a namespace's interfaces.
	Interfaces(namespace string) ([]Interface, error)
	// SetInterface writes those of an interface's settings that differ.
	SetInterface(namespace, name string, settings InterfaceSettings) error
	// MoveInterface gives an interface a namespace and a name. In another namespace it is down, and has no addresses.
	MoveInterface(from, name, to, newName string) error
	// StartInterface gives an interface addresses, sets it up, tells its neighbours, and adds routes through it.
	StartInterface(namespace, name string, addresses []netip.Prefix, routes []Route) error
	// MoveRDMADevice gives an RDMA device another namespace, which only the exclusive RDMA mode allows.
	MoveRDMADevice(from, name, to string) error
	// RunCNIPlugin runs one of the machine's programs as the CNI specification says, and returns what it printed.
	RunCNIPlugin(ctx context.Context, file string, env []string, config []byte) ([]byte, error)
}

// Interface is a network interface in some namespace.
type Interface struct {
	InterfaceSettings
	Name string
	// Device is the address of the PCI function whose own interface it is, if there is one.
	Device string
	// Addresses are those with a global scope.
	Addresses []netip.Prefix
}

// InterfaceSettings can be changed by whoever has the interface. Their JSON is a stored format.
type InterfaceSettings struct {
	// MAC is empty on InfiniBand, where an interface's address is not its to choose.
	MAC          string `json:"mac,omitempty"`
	MTU          int    `json:"mtu"`
	QueueLength  int    `json:"queueLength,omitempty"`
	Up           bool   `json:"up,omitempty"`
	Promiscuous  bool   `json:"promiscuous,omitempty"`
	AllMulticast bool   `json:"allMulticast,omitempty"`
	NoARP        bool   `json:"noARP,omitempty"`
}

// Route leads to a network through a gateway, or without a valid one straight onto the link.
type Route struct {
	Destination netip.Prefix
	Gateway     netip.Addr
	// Priority, Table and Scope are numbered as in Linux, and zero is the default of each.
	Priority, Table, Scope int
}
