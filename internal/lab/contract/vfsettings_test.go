package contract

import (
	"errors"
	"maps"
	"net"
	"slices"
	"syscall"
	"testing"

	"riser.io/riser/internal/host"
	"riser.io/riser/internal/lab/guest"
)

func (s subject) vfSettings() []host.VFSettings {
	s.t.Helper()
	settings, err := s.VFSettings(s.netdev(guest.IGB))
	s.ok(err)
	return settings
}

func TestACardKeepsItsVFsSettingsOverARebindButNotForNewVFs(t *testing.T) {
	s := start(t)
	card := s.netdev(guest.IGB)
	equal(t, "the number of settings without VFs", len(s.vfSettings()), 0)
	s.setVFs(2)
	wanted := s.vfSettings()
	fresh := wanted[1]
	fresh.MAC = "" // The VF's driver may have picked one.
	equal(t, "a new VF's settings", fresh, host.VFSettings{SpoofCheck: true})

	wanted[1] = host.VFSettings{MAC: "02:00:00:00:00:07", VLAN: 100, QoS: 3, Trust: true}
	s.ok(s.SetVFSettings(card, maps.Collect(slices.All(wanted))))
	equal(t, "the settings", s.vfSettings(), wanted)
	s.toVFIO(vf1)
	equal(t, "the settings on VFIO", s.vfSettings()[1], wanted[1])

	wanted[1].VLAN, wanted[1].QoS, wanted[1].Trust = 0, 0, false
	s.ok(s.SetVFSettings(card, map[int]host.VFSettings{1: {}}))
	equal(t, "the settings after one VF's were cleared", s.vfSettings(), wanted)

	wanted[1].VLAN = 4096
	if err := s.SetVFSettings(card, maps.Collect(slices.All(wanted))); !errors.Is(err, syscall.EINVAL) {
		t.Errorf("setting the VLAN 4096: got %v, want EINVAL", err)
	}

	s.setVFs(0)
	s.setVFs(2)
	again := s.vfSettings()[1]
	equal(t, "whether the new VF has the old MAC", again.MAC == wanted[1].MAC, false)
	again.MAC = ""
	equal(t, "the new VF's settings", again, fresh)
}

func TestAnAddressThatWasSetSaysSoAndGoesWithARebind(t *testing.T) {
	s := start(t)
	s.reads(linkFile(s.netdev(guest.E1000A), "addr_assign_type"), "0")
	s.ok(s.SetAddress(s.netdev(guest.E1000A), net.HardwareAddr{2, 0, 0, 0, 0, 7}))
	s.reads(linkFile(s.netdev(guest.E1000A), "addr_assign_type"), "3")
	s.reads(linkFile(s.netdev(guest.E1000A), "address"), "02:00:00:00:00:07")
	s.unbind(guest.E1000A)
	s.write(driversProbe, guest.E1000A)
	s.reads(linkFile(s.netdev(guest.E1000A), "addr_assign_type"), "0")
}

func TestOnlyATrustedVFSetsAnAddressOnceItsCardHasAssignedOne(t *testing.T) {
	s := start(t)
	card, address := s.netdev(guest.IGB), net.HardwareAddr{2, 0, 0, 0, 0, 7}
	s.ok(s.SetLinkUp(card, true)) // A card that is down does not answer its VFs.
	s.setVFs(1)
	s.ok(s.SetVFAddress(card, 0, address))
	if err := s.SetAddress(s.netdev(vf0), address); !errors.Is(err, syscall.EADDRNOTAVAIL) {
		t.Errorf("setting the assigned address on an untrusted VF: got %v, want EADDRNOTAVAIL", err)
	}
	s.ok(s.SetVFSettings(card, map[int]host.VFSettings{0: {SpoofCheck: true, Trust: true}}))
	s.ok(s.SetAddress(s.netdev(vf0), address))
	s.reads(linkFile(s.netdev(vf0), "address"), address.String())
}
