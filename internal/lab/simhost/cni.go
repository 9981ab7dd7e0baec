package simhost

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"path"
	"strings"

	"riser.io/riser/internal/host"
)

// OpCNI is a run of a CNI plugin. Its Target is the plugin's name, and its Value a cniCall.
const OpCNI Op = "cni"

// leaseDir is where host-local keeps a file for each address that it has given out, in a directory for each network.
const leaseDir = "/var/lib/cni/networks"

type cniCall struct {
	Command, Container, Interface, Namespace string
	Config                                   cniConfig
}

// cniConfig has what the stand-ins for host-local and tuning read.
type cniConfig struct {
	Name string
	IPAM struct {
		Subnet string          `json:",omitempty"`
		Routes json.RawMessage `json:",omitempty"`
	} `json:",omitzero"`
	MTU        int             `json:",omitempty"`
	MAC        string          `json:",omitempty"`
	Promisc    bool            `json:",omitempty"`
	PrevResult json.RawMessage `json:",omitempty"`
}

// CNIPlugins are the files of the plugins that have stand-ins.
var CNIPlugins = []string{"/opt/cni/bin/dhcp", "/opt/cni/bin/host-local", "/opt/cni/bin/tuning"}

// InstallCNIPlugins installs the CNIPlugins.
func (h *Host) InstallCNIPlugins() error {
	for _, file := range CNIPlugins {
		if err := h.files.WriteFile(file, nil, 0o755); err != nil {
			return err
		}
	}
	return nil
}

// Leases returns, by address, the container and interface to which host-local or the DHCP server has given each address of a network.
func (h *Host) Leases(network string) map[string]string {
	leases := map[string]string{}
	addresses, _ := h.files.ReadDir(leaseDir + "/" + network) // The first lease makes it.
	for _, address := range addresses {
		if holder, err := h.files.ReadFile(path.Join(leaseDir, network, address)); err == nil && !strings.HasSuffix(address, host.TempSuffix) {
			leases[address] = string(holder)
		}
	}
	return leases
}

func (c cniCall) holder() string { return c.Container + " " + c.Interface }

func (h *Host) leaseOf(call cniCall) string {
	for address, holder := range h.Leases(call.Config.Name) {
		if holder == call.holder() {
			return address
		}
	}
	return ""
}

// runCNIPlugin needs the lock.
func (h *Host) runCNIPlugin(w Write) error {
	var call cniCall
	if err := json.Unmarshal([]byte(w.Value), &call); err != nil {
		return err
	}
	switch w.Target {
	case "tuning":
		return h.kernel.tune(call)
	case "dhcp":
		return h.runDHCP(call)
	default:
		return h.allocate(call)
	}
}

// allocate, like host-local, reads its whole configuration even to release an address, and refuses to give one holder a second.
func (h *Host) allocate(call cniCall) error {
	subnet, err := netip.ParsePrefix(call.Config.IPAM.Subnet)
	dir, leased := leaseDir+"/"+call.Config.Name+"/", h.leaseOf(call)
	switch {
	case err != nil:
		return errors.New("no IP ranges specified")
	case call.Command == "DEL" && leased == "":
		return nil
	case call.Command == "DEL":
		return h.files.Remove(dir + leased)
	case leased != "":
		return fmt.Errorf("%s has %s already", call.Container, leased)
	}
	for address := subnet.Addr().Next().Next(); subnet.Contains(address.Next()); address = address.Next() {
		if !h.files.Exists(dir + address.String()) {
			return h.files.WriteFile(dir+address.String(), []byte(call.holder()), 0o644)
		}
	}
	return fmt.Errorf("no IP addresses available in %s", subnet)
}

// tune undoes nothing on DEL, as the real plugin cannot once the namespace has gone.
func (k *kernel) tune(call cniCall) error {
	if call.Command == "DEL" {
		return nil
	}
	owner, err := k.namespaceOwner(call.Namespace)
	f := k.interfaceIn(owner, call.Interface)
	if err != nil || f == nil || call.Config.PrevResult == nil {
		return cmp.Or(err, errors.New("there is no such interface, or no prevResult"))
	}
	to := f.describeInterface().InterfaceSettings
	to.MTU, to.MAC, to.Promiscuous = cmp.Or(call.Config.MTU, to.MTU), cmp.Or(call.Config.MAC, to.MAC), call.Config.Promisc
	return f.setInterface(to)
}

func (s systemCalls) RunCNIPlugin(request Request, reply *Reply) error {
	var call cniCall
	_ = json.Unmarshal([]byte(request.Value), &call) // The write itself fails for that.
	reply.fail(s.host.write(Write{Op: OpCNI, Target: request.Name, Value: request.Value}, request.BootID))
	reply.Output = string(call.Config.PrevResult)
	if address := s.host.leaseOf(call); request.Name != "tuning" && address != "" {
		subnet, _ := netip.ParsePrefix(call.Config.IPAM.Subnet) // The write has parsed it.
		reply.Output = fmt.Sprintf(`{"cniVersion": "1.0.0", "ips": [{"address": "%s/%d", "gateway": "%s"}], "routes": %s}`,
			address, subnet.Bits(), subnet.Addr().Next(), cmp.Or(string(call.Config.IPAM.Routes), "[]"))
	}
	return nil
}

func (m *machine) RunCNIPlugin(ctx context.Context, file string, env []string, config []byte) ([]byte, error) {
	variables := map[string]string{}
	for _, variable := range env {
		name, value, _ := strings.Cut(variable, "=")
		variables[name] = value
	}
	call := cniCall{Command: variables["CNI_COMMAND"], Container: variables["CNI_CONTAINERID"], Interface: variables["CNI_IFNAME"], Namespace: variables["CNI_NETNS"]}
	if _, err := m.Stat(file); err != nil {
		return nil, err
	}
	if err := json.Unmarshal(config, &call.Config); err != nil {
		return nil, err
	}
	if path.Base(file) == "dhcp" {
		call.Config.IPAM.Subnet = dhcpSubnet
	}
	value, _ := json.Marshal(call) // It was JSON a moment ago.
	reply, err := m.call(ctx, "RunCNIPlugin", Request{Name: path.Base(file), Value: string(value)})
	return []byte(reply.Output), err
}
