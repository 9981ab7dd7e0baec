package nic

import (
	"errors"
	"fmt"
	"net"
	"path"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/host"
)

// The device files of vhostNet.
const (
	vhostNode = "/dev/vhost-net"
	tunNode   = "/dev/net/tun"
)

// HasVhostNet reports whether a machine has the device files that vhostNet hands out.
func HasVhostNet(r host.Reader) bool { return r.Exists(vhostNode) && r.Exists(tunNode) }

// Goals keeps a unit for containers on a host driver at its MTU, and its card able to carry that.
func Goals(f *device.Function, want device.Want) []device.Goal {
	if f.Kind != v1alpha1.KindNIC {
		return nil
	}
	return slices.Concat(unitGoals(f, want), cardMTU(f, want), cardLink(f, want), cardAutoprobe(f, want))
}

func unitGoals(f *device.Function, want device.Want) []device.Goal {
	assignment := want.Assignment
	if assignment == nil || assignment.Mode != v1alpha1.ModeContainer {
		return nil
	}
	driver := f.Driver
	if !f.OnHostDriver() {
		if driver, _ = want.Found(f, device.SettingDriver); !device.IsHostDriver(driver) {
			driver = device.DriverDefault
		}
	}
	goals := []device.Goal{{Setting: device.SettingDriver, Value: driver, Policy: assignment.Policy}}
	if missedNodeGUID(f) {
		goals = append(goals, device.Goal{Setting: device.SettingNodeGUID, Value: device.GUIDFromCard, Policy: assignment.Policy})
	}
	if assignment.MTU != 0 {
		goals = append(goals, device.Goal{Setting: device.SettingMTU, Value: strconv.Itoa(assignment.MTU), Policy: assignment.Policy})
	}
	return goals
}

// missedNodeGUID reports whether a VF has Riser's address only because that was set on its live interface, as earlier
// releases did. After a rebind the address is the interface's own, so a card that gives no GUID is not tried twice.
func missedNodeGUID(vf *device.Function) bool {
	card := vf.Parent
	if !vf.Net.ZeroNodeGUID || card == nil || card.SRIOV == nil || vf.Index >= len(card.SRIOV.VFStates) {
		return false
	}
	assigned := card.SRIOV.VFStates[vf.Index]
	return assigned.RisersAddress && assigned.MAC == vf.Net.MAC
}

// cardMTU raises a card's MTU to the largest among its VFs, and never takes it below what was found.
func cardMTU(f *device.Function, want device.Want) []device.Goal {
	if len(want.VFs) == 0 {
		return nil
	}
	largest := slices.MaxFunc(want.VFs, func(a, b device.PoolAssignment) int { return a.MTU - b.MTU })
	text, known := want.Found(f, device.SettingMTU)
	if found, _ := strconv.Atoi(text); !known || largest.MTU <= found {
		return nil
	}
	return []device.Goal{{Setting: device.SettingMTU, Value: strconv.Itoa(largest.MTU), Policy: largest.Policy, Named: largest.Named}}
}

// cardAutoprobe lets the kernel pick drivers for a card's VFs if containers are to have any. With
// sriov_drivers_autoprobe off, it binds only a VF that has an override, even when it is asked to probe.
func cardAutoprobe(f *device.Function, want device.Want) []device.Goal {
	i := slices.IndexFunc(want.VFs, func(vf device.PoolAssignment) bool { return vf.Mode == v1alpha1.ModeContainer })
	if found, _ := want.Found(f, device.SettingAutoprobe); i < 0 || found != device.AutoprobeOff {
		return nil
	}
	return []device.Goal{{Setting: device.SettingAutoprobe, Value: device.AutoprobeOn, Policy: want.VFs[i].Policy}}
}

// cardLink brings up a card whose number of VFs a pool sets, as they carry no traffic while it is down. A port
// that the host uses, and that had its VFs already, is the host's to keep down.
func cardLink(f *device.Function, want device.Want) []device.Goal {
	d := want.Division
	_, changed := want.Original[device.SettingNumVFs]
	_, raised := want.Original[device.SettingLink]
	if hostsOwn := d != nil && !changed && !raised && f.NumVFs() == d.NumVFs && f.InUse != ""; hostsOwn || d == nil {
		return nil
	}
	return []device.Goal{{Setting: device.SettingLink, Value: device.LinkUp, Policy: d.Policy}}
}

// Access adds the nodes of RDMA and vhost-net, where the pool asks for them.
func Access(f *device.Function, assignment device.PoolAssignment, machine v1alpha1.HostStatus) (device.Access, error) {
	access := device.Access{Info: map[string]map[string]string{}}
	switch rdma := f.Net.RDMA; {
	case !assignment.RDMA:
	case rdma != nil:
		section := map[string]string{}
		if rdma.Name != "" {
			section["rdma_dev"] = rdma.Name
		}
		for _, node := range rdma.Nodes {
			section[strings.TrimRight(path.Base(node), "0123456789")] = node
		}
		access.Nodes, access.Info["rdma"] = slices.Clone(rdma.Nodes), section
	case f.OnHostDriver() && !f.InOtherNetns:
		return access, errors.New("it has no RDMA device. Load its RDMA driver and ib_uverbs, or remove rdma from the pool")
	}
	if assignment.VhostNet {
		if !machine.VhostNet {
			return access, fmt.Errorf("the host lacks %s or %s. Load the modules vhost_net and tun, or remove vhostNet from the pool", vhostNode, tunNode)
		}
		access.Nodes = append(access.Nodes, vhostNode, tunNode)
		access.Info["vhost"] = map[string]string{"net-mount": vhostNode, "tun-mount": tunNode}
	}
	return access, nil
}

// SetInterface sets the MTU, state or address of a function's interface.
func SetInterface(m host.Machine, step device.Step) error {
	// udev renames an interface some time after it appears, which may be between reading the name and using it.
	if err := setInterface(m, step); !errors.Is(err, syscall.ENODEV) {
		return err
	}
	return setInterface(m, step)
}

func setInterface(m host.Machine, step device.Step) error {
	f := &device.Function{Address: step.Function.Address, Driver: step.Function.Driver}
	if err := readInterfaces(m, f); err != nil {
		return host.Cause(err)
	}
	if len(f.Net.Interfaces) == 0 {
		return errors.New("it has no network interface on the host. Check that its driver is loaded")
	}
	name := f.Net.Interfaces[0]
	if err := set(m, name, step); err != nil {
		return fmt.Errorf("the driver of %s refused: %w. Choose a value that the card supports", name, err)
	}
	if err := readInterfaces(m, f); err != nil {
		return host.Cause(err)
	}
	if got, _ := f.Current(step.Setting); got != step.Value {
		advice := "Check that no network manager on the host sets it"
		if f.Net.Datagram && step.Action == device.ActionSetMTU {
			advice = "IPoIB takes no more than the MTU of its partition. Raise that in the subnet manager, or lower sriov.mtu"
		}
		return fmt.Errorf("the kernel accepted the change, but %s reads %s. %s", name, got, advice)
	}
	return nil
}

func set(m host.Machine, name string, step device.Step) error {
	if step.Action == device.ActionSetLink {
		return m.SetLinkUp(name, step.Value == device.LinkUp)
	}
	if step.Action == device.ActionSetMAC {
		address, err := net.ParseMAC(step.Value)
		if err != nil {
			return err
		}
		return m.SetAddress(name, address)
	}
	mtu, err := strconv.Atoi(step.Value)
	if err != nil {
		return err
	}
	return m.SetMTU(name, mtu)
}
