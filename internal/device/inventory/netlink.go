package inventory

import (
	"errors"

	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/nic"
	"riser.io/riser/internal/host"
	"riser.io/riser/internal/timelimit"
)

// network is what netlink tells of a machine's interfaces, by their names.
type network struct {
	routed, uppers map[string]string
	// err says why routed or uppers is unknown.
	err   error
	links map[string]host.Link
	vfs   map[string][]host.VFSettings
}

// readNetwork asks netlink, also about the VFs of some cards. It keeps from last what it cannot
// read of links and VFs: to forget a name would take a card out of its pool.
func readNetwork(r host.Reader, cards []string, last network) network {
	var routedErr, uppersErr, err error
	now := network{vfs: map[string][]host.VFSettings{}}
	now.routed, routedErr = r.RoutedInterfaces()
	now.uppers, uppersErr = r.UppersElsewhere()
	now.err = errors.Join(routedErr, uppersErr)
	if now.links, err = r.Links(); err != nil {
		now.links = last.links
	}
	for _, name := range cards {
		if now.vfs[name], err = r.VFSettings(name); err != nil {
			now.vfs[name] = last.vfs[name]
		}
	}
	return now
}

// renewNetwork keeps the last answer while a stuck driver holds netlink's lock. An old answer is safe, since
// each step asks again.
func (s *Scanner) renewNetwork(functions []*device.Function) network {
	var cards []string
	for _, f := range functions {
		if f.NumVFs() > 0 && len(f.Net.Interfaces) > 0 {
			cards = append(cards, f.Net.Interfaces[0])
		}
	}
	last := s.network
	if now, err := timelimit.Call(s.limit, "netlink", func() (network, error) { return readNetwork(s.host, cards, last), nil }); err == nil {
		s.network = now
	}
	return s.network
}

// addLinks uses netlink's last answer, which markUsed has just renewed if there is any interface.
func (s *Scanner) addLinks(functions []*device.Function) {
	for _, f := range functions {
		if f.Net.AltNames = nil; len(f.Net.Interfaces) == 0 {
			continue
		}
		for _, name := range f.Net.Interfaces {
			f.Net.AltNames = append(f.Net.AltNames, s.network.links[name].AltNames...)
		}
		first := f.Net.Interfaces[0]
		f.Net.MaxMTU, f.Net.PermanentAddress = nic.MaxMTU(f, s.network.links[first].MaxMTU), s.network.links[first].PermanentAddress
		if f.SRIOV != nil && f.ReadError == "" {
			f.SRIOV.VFStates = nic.VFStates(s.network.links[first].PermanentAddress, f.Net.LinkType, s.network.vfs[first])
		}
	}
}
