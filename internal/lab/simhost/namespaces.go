package simhost

import (
	"cmp"
	"context"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"net"
	"net/netip"
	"slices"
	"syscall"

	"riser.io/riser/internal/host"
)

// The writes to an interface in any namespace. Their Target is its name, and their Value an interfaceWrite.
const (
	OpMoveInterface  Op = "move-interface"
	OpSetInterface   Op = "set-interface"
	OpStartInterface Op = "start-interface"
	OpMoveRDMA       Op = "move-rdma"
)

// NamespaceDir is where a container runtime keeps the files of its pods' network namespaces.
const NamespaceDir = "/var/run/netns"

type interfaceWrite struct {
	Namespace string                 `json:",omitempty"`
	To        string                 `json:",omitempty"`
	NewName   string                 `json:",omitempty"`
	Settings  host.InterfaceSettings `json:",omitzero"`
	Addresses []netip.Prefix         `json:",omitempty"`
	Routes    []host.Route           `json:",omitempty"`
}

// Namespace returns the path by which the process's network namespace is known while it runs.
func (p *Process) Namespace() string {
	return fmt.Sprintf("%s/cni-%s-%d", NamespaceDir, p.PodUID, p.PID)
}

// namespaceOwner returns nil for the host's own namespace.
func (k *kernel) namespaceOwner(namespace string) (*Process, error) {
	if i := slices.IndexFunc(k.processes, func(p *Process) bool { return p.Namespace() == namespace }); i >= 0 {
		return k.processes[i], nil
	} else if namespace != host.OwnNamespace {
		return nil, fmt.Errorf("opening %s: %w", namespace, syscall.ENOENT)
	}
	return nil, nil
}

func (k *kernel) interfaceIn(owner *Process, name string) *function {
	for _, f := range k.functions {
		if f.link != nil && f.link.owner == owner && f.Interface.Name == name {
			return f
		}
	}
	return nil
}

// nameTaken counts the interfaces that every pod has.
func (k *kernel) nameTaken(owner *Process, name string) bool {
	return k.interfaceIn(owner, name) != nil || owner != nil && slices.Contains(podInterfaces, name)
}

var podInterfaces = []string{"lo", "eth0"}

// rdmaHolder returns the process whose namespace would have the function's RDMA device in exclusive mode.
func (f *function) rdmaHolder() *Process {
	if f.link != nil && !f.link.moved {
		return cmp.Or(f.rdmaOwner, f.link.owner)
	}
	return f.rdmaOwner
}

// move keeps what Linux keeps of an interface that changes its namespace.
func (k *kernel) move(f *function, to *Process, name string) {
	renamed := *f.Interface
	renamed.Name = name
	f.Interface, k.announce = &renamed, true
	f.link.dropCarrier()
	if f.link.up = false; f.link.owner != to {
		f.link.owner, f.link.moved, f.link.addresses, f.link.routes, f.link.podRoutes = to, to != nil, nil, nil, nil
		if to == nil {
			k.autoconnect(f)
		}
	}
}

// endNamespace hands back what programs have moved into a process's namespace. As on Linux that happens in
// the background, and an interface keeps the name that it had there unless the host has one of that name.
func (k *kernel) endNamespace(p *Process) {
	if slices.Contains(k.processes, p) || k.dhcpRenewsIn(p) {
		return
	}
	for _, f := range k.functions {
		hasInterface := func() bool { return f.link != nil && f.link.owner == p && f.link.moved }
		if !hasInterface() && f.rdmaOwner != p {
			continue
		}
		k.later(func() {
			if hasInterface() {
				name := f.Interface.Name
				for i := 0; k.nameTaken(nil, name); i++ {
					name = fmt.Sprint("dev", i)
				}
				k.move(f, nil, name)
			}
			if f.rdmaOwner == p {
				k.moveRDMA(f, nil)
			}
		})
	}
}

// moveRDMA makes an InfiniBand port's interface anew, on the host, as IPoIB does whenever its device moves.
func (k *kernel) moveRDMA(f *function, to *Process) {
	if f.rdmaOwner, k.announce = to, true; f.link != nil && f.Interface.InfiniBand {
		k.addInterface(f)
	}
}

func (k *kernel) writeInterface(w Write) error {
	var args interfaceWrite
	if json.Unmarshal([]byte(w.Value), &args) != nil {
		return syscall.EINVAL
	}
	owner, err := k.namespaceOwner(args.Namespace)
	if err != nil {
		return err
	}
	to, err := k.namespaceOwner(args.To)
	if err != nil {
		return err
	}
	f := k.targetOf(w.Op, owner, w.Target)
	if f == nil {
		return fmt.Errorf("finding %s: %w", w.Target, syscall.ENODEV)
	}
	switch k.announce = k.announce || owner == nil; w.Op {
	case OpMoveRDMA:
		if !k.hardware.ExclusiveRDMA {
			return syscall.EOPNOTSUPP
		}
		k.moveRDMA(f, to)
	case OpMoveInterface:
		if k.nameTaken(to, args.NewName) && k.interfaceIn(to, args.NewName) != f {
			return syscall.EEXIST
		}
		k.move(f, to, args.NewName)
	case OpStartInterface:
		f.link.addresses, f.link.up = append(f.link.addresses, args.Addresses...), true
		for _, route := range args.Routes {
			reaches := func(own netip.Prefix) bool { return own.Contains(route.Gateway) }
			if route.Gateway.IsValid() && !slices.ContainsFunc(f.link.addresses, reaches) {
				return syscall.ENETUNREACH
			}
			f.link.podRoutes = append(f.link.podRoutes, route)
		}
	default:
		return f.setInterface(args.Settings)
	}
	return nil
}

func (k *kernel) targetOf(op Op, owner *Process, name string) *function {
	if op != OpMoveRDMA {
		return k.interfaceIn(owner, name)
	}
	for _, f := range k.functions {
		if k.rdmaName(f) == name && f.rdmaHolder() == owner {
			return f
		}
	}
	return nil
}

func (f *function) setInterface(to host.InterfaceSettings) error {
	if to.MAC == f.driversAddress() {
		f.link.address = ""
	} else if to.MAC != "" && to.MAC != f.link.address {
		if err := f.setAddress(to.MAC); err != nil {
			return err
		}
	}
	if err := f.setMTU(fmt.Sprint(to.MTU)); err != nil {
		return err
	}
	f.link.up, f.link.promiscuous = to.Up, to.Promiscuous
	return nil
}

func (f *function) describeInterface() host.Interface {
	described := host.Interface{Name: f.Interface.Name, Device: f.Address, Addresses: slices.Clone(f.link.addresses)}
	described.InterfaceSettings = host.InterfaceSettings{MTU: f.link.mtu, Up: f.link.up, Promiscuous: f.link.promiscuous}
	if !f.Interface.InfiniBand {
		described.MAC = cmp.Or(f.link.address, f.driversAddress())
	}
	return described
}

// Attachment is where a function's interface and RDMA device are, and how they are set up.
type Attachment struct {
	host.Interface
	Routes []host.Route
	VF     host.VFSettings
	// Pod is the UID of the pod that has the interface, and RDMAPod of the one that alone has the RDMA device.
	Pod, RDMAPod string
}

// Attachment returns that of the function at address. It is empty for a function without an interface.
func (h *Host) Attachment(address string) Attachment {
	h.mu.Lock()
	defer h.mu.Unlock()
	f := h.kernel.functions[address]
	if f == nil || f.link == nil {
		return Attachment{}
	}
	return Attachment{
		Interface: f.describeInterface(), Routes: slices.Clone(f.link.podRoutes), VF: f.settings,
		Pod: cmp.Or(f.link.owner, &Process{}).PodUID, RDMAPod: cmp.Or(f.rdmaOwner, &Process{}).PodUID,
	}
}

func (s systemCalls) Interfaces(request Request, reply *Reply) error {
	s.host.mu.Lock()
	defer s.host.mu.Unlock()
	owner, err := s.host.kernel.namespaceOwner(request.Name)
	if reply.fail(err); err != nil {
		return nil // The reply carries the error.
	}
	if owner != nil {
		for _, name := range podInterfaces {
			reply.Interfaces = append(reply.Interfaces, host.Interface{Name: name})
		}
	}
	for _, f := range s.host.kernel.sortedFunctions() {
		if f.link != nil && f.link.owner == owner {
			reply.Interfaces = append(reply.Interfaces, f.describeInterface())
		}
	}
	return nil
}

// WriteInterface is Write, but names the function concerned.
func (s systemCalls) WriteInterface(request Request, reply *Reply) error {
	w := Write{Op: request.Op, Target: request.Name, Value: request.Value}
	var args interfaceWrite
	_ = json.Unmarshal([]byte(w.Value), &args) // The write itself fails for that.
	s.host.mu.Lock()
	if owner, err := s.host.kernel.namespaceOwner(args.Namespace); err == nil {
		w.Device = cmp.Or(s.host.kernel.targetOf(w.Op, owner, w.Target), &function{}).Address
	}
	s.host.mu.Unlock()
	reply.fail(s.host.write(w, request.BootID))
	return nil
}

func (m *machine) Interfaces(namespace string) ([]host.Interface, error) {
	reply, err := m.call(context.Background(), "Interfaces", Request{Name: namespace})
	return reply.Interfaces, err
}

func (m *machine) Interface(namespace, name string) (host.Interface, error) {
	all, err := m.Interfaces(namespace)
	if i := slices.IndexFunc(all, func(i host.Interface) bool { return i.Name == name }); i >= 0 {
		return all[i], nil
	}
	return host.Interface{}, cmp.Or(err, fmt.Errorf("finding %s: %w", name, syscall.ENODEV))
}

func (m *machine) writeInterface(op Op, name string, args interfaceWrite) error {
	value, _ := json.Marshal(args) // Plain data always encodes.
	_, err := m.call(context.Background(), "WriteInterface", Request{Op: op, Name: name, Value: string(value)})
	return err
}

func (m *machine) SetInterface(namespace, name string, settings host.InterfaceSettings) error {
	return m.writeInterface(OpSetInterface, name, interfaceWrite{Namespace: namespace, Settings: settings})
}

func (m *machine) MoveInterface(from, name, to, newName string) error {
	return m.writeInterface(OpMoveInterface, name, interfaceWrite{Namespace: from, To: to, NewName: newName})
}

func (m *machine) StartInterface(namespace, name string, addresses []netip.Prefix, routes []host.Route) error {
	return m.writeInterface(OpStartInterface, name, interfaceWrite{Namespace: namespace, Addresses: addresses, Routes: routes})
}

func (m *machine) MoveRDMADevice(from, name, to string) error {
	return m.writeInterface(OpMoveRDMA, name, interfaceWrite{Namespace: from, To: to})
}

// driversAddress is the MAC address that a driver makes up for an interface which has been given none.
func (f *function) driversAddress() string {
	return net.HardwareAddr(binary.BigEndian.AppendUint32([]byte{0x06, 0}, crc32.ChecksumIEEE([]byte(f.Address)))).String()
}
