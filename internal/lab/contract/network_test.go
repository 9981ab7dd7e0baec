package contract

import (
	"context"
	"errors"
	"path"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"riser.io/riser/internal/lab/guest"
)

func linkFile(name, file string) string { return path.Join("/sys/class/net", name, file) }

func TestMTU(t *testing.T) {
	s := start(t)
	s.setVFs(1)
	card, vf := s.netdev(guest.IGB), s.netdev(vf0)
	s.ok(s.SetMTU(vf, 4000))
	s.reads(linkFile(card, "mtu"), "1500")
	s.ok(s.SetMTU(card, 9216))
	s.reads(linkFile(card, "mtu"), "9216")
	s.reads(linkFile(vf, "mtu"), "4000")

	links, err := s.Links()
	s.ok(err)
	equal(t, "the largest MTU of another card", links[s.netdev(guest.E1000A)].MaxMTU, 16110)
	for _, name := range []string{card, vf} {
		equal(t, "the largest MTU of "+name, links[name].MaxMTU, 9216)
		for _, mtu := range []int{67, 9217} {
			if err := s.SetMTU(name, mtu); !errors.Is(err, syscall.EINVAL) {
				t.Errorf("setting the MTU of %s to %d: got %v, want EINVAL", name, mtu, err)
			}
		}
	}
	if err := s.SetMTU("absent", 1500); !errors.Is(err, syscall.ENODEV) {
		t.Errorf("setting the MTU of an interface that does not exist: got %v, want ENODEV", err)
	}
}

func TestLinkState(t *testing.T) {
	s := start(t)
	card := s.netdev(guest.IGB)
	s.reads(linkFile(card, "type"), "1")
	s.reads(linkFile(card, "flags"), "0x1002")
	s.ok(s.SetLinkUp(card, true))
	s.reads(linkFile(card, "flags"), "0x1003")
	s.ok(s.SetLinkUp(card, false))
	s.reads(linkFile(card, "flags"), "0x1002")
	s.reads(linkFile(card, "operstate"), "down")
}

func TestTheCardKeepsItsSettingsWhenVFsComeAndGo(t *testing.T) {
	s := start(t)
	card := s.netdev(guest.IGB)
	s.ok(s.SetMTU(card, 4000))
	s.ok(s.SetLinkUp(card, true))
	s.setVFs(1)
	s.reads(linkFile(s.netdev(vf0), "mtu"), "1500")
	s.reads(linkFile(s.netdev(vf0), "flags"), "0x1002")
	s.setVFs(0)
	s.reads(linkFile(card, "mtu"), "4000")
	s.reads(linkFile(card, "flags"), "0x1003")
}

func TestARebindResetsAnInterface(t *testing.T) {
	s := start(t)
	s.ok(s.SetMTU(s.netdev(guest.E1000A), 4000))
	s.ok(s.SetLinkUp(s.netdev(guest.E1000A), true))
	s.unbind(guest.E1000A)
	s.write(driversProbe, guest.E1000A)
	s.reads(linkFile(s.netdev(guest.E1000A), "mtu"), "1500")
	s.reads(linkFile(s.netdev(guest.E1000A), "flags"), "0x1002")
}

func TestRoutedInterfaces(t *testing.T) {
	s := start(t)
	use := func(name string) string {
		routed, err := s.RoutedInterfaces()
		s.ok(err)
		return routed[name]
	}
	if use("eth0") == "" {
		t.Error("the uplink is not routed")
	}
	card := s.netdev(guest.IGB)
	s.ok(s.SetLinkUp(card, true))
	equal(t, "the use of a link that is only up", use(card), "")
	s.ok(s.addRoute(card, "203.0.113.0/24"))
	equal(t, "the use of a link with a route", use(card), "carries a route")
	s.ok(s.addAddress(card, "198.51.100.7/24"))
	equal(t, "the use of a link with an address", use(card), "has the address 198.51.100.7")
	s.ok(s.free(card))
	equal(t, "the use of a link that was freed", use(card), "")
}

// mustStack gives a process a macvlan on the link, until end is called or the test ends.
func (s subject) mustStack(link string) (end func()) {
	s.t.Helper()
	exit, err := s.macvlan(link)
	s.ok(err)
	end = sync.OnceFunc(func() {
		s.ok(exit())
		// The kernel takes a namespace apart some time after its last process has ended.
		s.eventually("the macvlan has gone", func() bool { return s.upperElsewhere(link) == "" })
	})
	s.t.Cleanup(end)
	return end
}

func (s subject) upperElsewhere(link string) string {
	s.t.Helper()
	kinds, err := s.UppersElsewhere()
	s.ok(err)
	return kinds[link]
}

func TestAnUpperDeviceInAnotherNamespaceIsFoundThoughSysfsHidesIt(t *testing.T) {
	s := start(t)
	card := s.netdev(guest.IGB)
	equal(t, "the upper device at first", s.upperElsewhere(card), "")
	end := s.mustStack(card)
	equal(t, "the upper device", s.upperElsewhere(card), "macvlan")
	equal(t, "another card's upper device", s.upperElsewhere(s.netdev(guest.E1000A)), "")
	equal(t, "whether sysfs shows it", s.Exists(linkFile(card, "upper_net1")), false)
	end()
}

func TestWatch(t *testing.T) {
	for name, change := range map[string]func(subject){
		"new VFs":         func(s subject) { s.setVFs(1) },
		"an unbind":       func(s subject) { s.unbind(guest.Audio) },
		"a new MTU":       func(s subject) { s.ok(s.SetMTU(s.netdev(guest.IGB), 1400)) },
		"a link up":       func(s subject) { s.ok(s.SetLinkUp(s.netdev(guest.IGB), true)) },
		"a pod's macvlan": func(s subject) { s.mustStack(s.netdev(guest.IGB)) },
		"an address":      func(s subject) { s.ok(s.addAddress(s.netdev(guest.IGB), "198.51.100.7/24")) },
	} {
		t.Run(name, func(t *testing.T) {
			s := start(t)
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			var calls atomic.Int64
			ended := make(chan error, 1)
			go func() { ended <- s.Watch(ctx, func() { calls.Add(1) }) }()

			// A watch begins by reporting what it may have missed, perhaps more than once.
			var before int64
			s.eventually("the watch has begun and gone quiet", func() bool {
				before = calls.Load()
				time.Sleep(200 * time.Millisecond)
				return before > 0 && calls.Load() == before
			})
			change(s)
			s.eventually("the change is reported", func() bool { return calls.Load() > before })
			cancel()
			s.ok(<-ended)
		})
	}
}
