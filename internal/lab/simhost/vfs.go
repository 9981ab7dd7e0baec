package simhost

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net"
	"slices"
	"syscall"

	"riser.io/riser/internal/host"
)

// newVFSettings are those of a VF that has just been made. Only mlx5 does not check for spoofing,
// and an InfiniBand VF's link is down until it is told to follow its port.
func newVFSettings(card *function, index int) host.VFSettings {
	if former, remembered := card.formerVFs[index]; remembered {
		return former
	}
	settings := host.VFSettings{SpoofCheck: card.Interface != nil && card.Driver != "mlx5_core"}
	if card.Interface != nil && card.Interface.InfiniBand {
		settings.LinkState = host.VFLinkDisable
	}
	return settings
}

// rememberVF keeps an InfiniBand VF's GUIDs and link state, which mlx5 gives to the next VF of that index.
func (f *function) rememberVF(index int, settings host.VFSettings) {
	if f.Interface == nil || !f.Interface.InfiniBand {
		return
	}
	if f.formerVFs == nil {
		f.formerVFs = map[int]host.VFSettings{}
	}
	f.formerVFs[index] = host.VFSettings{NodeGUID: settings.NodeGUID, PortGUID: settings.PortGUID, LinkState: settings.LinkState}
}

// assigned is the address that a VF's card has given it. Its driver picks that up when it is next bound.
func (f *function) assigned() string { return cmp.Or(f.settings.MAC, f.settings.PortGUID) }

// setAddress sets an interface's own address. Once igb has assigned an untrusted VF an address, it refuses even that one.
func (f *function) setAddress(value string) error {
	if f.pf != nil && f.pf.Driver == "igb" && f.settings.MAC != "" && !f.settings.Trust {
		return syscall.EADDRNOTAVAIL
	}
	f.link.address, f.link.addressSet = value, true
	return nil
}

// setVFAddress takes a VF's index and address.
func (f *function) setVFAddress(value string) error {
	var index int
	var text string
	_, scanErr := fmt.Sscan(value, &index, &text)
	address, err := net.ParseMAC(text)
	if scanErr != nil || err != nil || index >= len(f.vfs) {
		return syscall.EINVAL
	}
	switch settings := &f.vfs[index].settings; {
	case f.vfs[index].inReset:
		return syscall.EBUSY
	case len(address) == 6:
		settings.MAC = text
	case text == host.NoGUID.String():
		settings.NodeGUID, settings.PortGUID = "", ""
	default:
		settings.NodeGUID, settings.PortGUID = text, text
	}
	return nil
}

// setVFSettings takes the settings of some of the card's VFs, as a JSON object by index.
func (f *function) setVFSettings(value string) error {
	var byIndex map[int]host.VFSettings
	if json.Unmarshal([]byte(value), &byIndex) != nil {
		return syscall.EINVAL
	}
	for _, index := range slices.Sorted(maps.Keys(byIndex)) {
		to := byIndex[index]
		const largestVLAN, largestQoS = 4095, 7
		if index >= len(f.vfs) || to.VLAN > largestVLAN || to.QoS > largestQoS {
			return syscall.EINVAL
		}
		if f.vfs[index].inReset {
			return syscall.EAGAIN
		}
		from := &f.vfs[index].settings
		to.MAC, to.NodeGUID, to.PortGUID = cmp.Or(to.MAC, from.MAC), cmp.Or(to.NodeGUID, from.NodeGUID), cmp.Or(to.PortGUID, from.PortGUID)
		*from = to
	}
	return nil
}

// ConfigureVF changes what a VF's card keeps for it, as `ip link set CARD vf INDEX` does.
func (h *Host) ConfigureVF(address string, edit func(*host.VFSettings)) error {
	return h.editDevice(address, func(_ *kernel, f *function) error {
		if f.pf == nil || f.pf.link == nil {
			return fmt.Errorf("it is no VF of a card with an interface: %w", syscall.EINVAL)
		}
		edit(&f.settings)
		return nil
	})
}

// SetInReset starts or ends a VF's reset, during which ice does not answer for that VF.
func (h *Host) SetInReset(address string, inReset bool) error {
	return h.editDevice(address, func(_ *kernel, f *function) error {
		f.inReset = inReset
		return nil
	})
}

func (m *machine) VFSettings(name string) ([]host.VFSettings, error) {
	reply, err := m.call(context.Background(), "VFSettings", Request{Name: name})
	return reply.VFSettings, err
}

func (m *machine) SetVFSettings(name string, settings map[int]host.VFSettings) error {
	value, _ := json.Marshal(settings) // Plain data always encodes.
	return m.write(context.Background(), OpVFSettings, name, string(value))
}

func (s systemCalls) VFSettings(request Request, reply *Reply) error {
	s.host.mu.Lock()
	defer s.host.mu.Unlock()
	f := s.host.kernel.byInterface(request.Name)
	if f == nil {
		reply.fail(syscall.ENODEV)
		return nil
	}
	// Where the driver answers for no VF, Linux lists none.
	if !slices.ContainsFunc(f.vfs, func(vf *function) bool { return !vf.inReset }) {
		return nil
	}
	for _, vf := range f.vfs {
		settings := vf.settings
		if vf.inReset {
			settings = host.VFSettings{Unknown: true}
		}
		reply.VFSettings = append(reply.VFSettings, settings)
	}
	return nil
}
