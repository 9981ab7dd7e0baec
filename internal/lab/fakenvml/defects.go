package fakenvml

import (
	"slices"
	"strings"
	"syscall"
)

// Defect is something wrong with a GPU itself. It outlasts its symptoms: a GPU that gets less than the
// cure shows it again, or computes wrongly.
type Defect struct {
	Kind DefectKind
	// XID is the number of a DefectXID.
	XID   int
	Until Cure
}

// DefectKind says how a defect shows.
type DefectKind int

// The kinds of defect.
const (
	DefectXID DefectKind = iota
	DefectECC
	DefectRemapPending
	DefectRemapFailed
	DefectSRAM
	DefectLost
	DefectNVLink
	DefectSlowdown
)

// Cure is the least that ends a defect.
type Cure int

// The cures. Loading the driver anew does as much as a reset.
const (
	// Usual is what ends most defects of a kind.
	Usual Cure = iota
	ByReset
	ByReboot
	Never
)

const xidOffTheBus = 79

// Break gives a GPU a defect, and reports it as the driver would. An XID that needs no recovery leaves no defect.
func (d *Driver) Break(address string, defect Defect) {
	if defect.Kind == DefectXID && defect.XID == xidOffTheBus {
		defect.Kind = DefectLost
	}
	if xid := map[DefectKind]int{DefectRemapPending: 63, DefectRemapFailed: 64, DefectNVLink: 74, DefectLost: xidOffTheBus}[defect.Kind]; xid != 0 {
		defect.XID = xid
	}
	harmless := defect.Kind == DefectXID && defect.Until == Usual && recoveryAfter(defect.XID) == recoveryNone
	if defect.Until == Usual {
		defect.Until = defect.usualCure()
	}
	d.updateGPU(address, func(g *gpu) {
		if !harmless {
			g.defects = append(g.defects, defect)
		}
		g.lost = g.lost || defect.Kind == DefectLost
		if defect.Kind == DefectECC {
			g.ecc++
			d.raise(event{gpu: g, kind: eccEvents})
		}
		if defect.XID != 0 {
			d.raiseXID(g, defect.XID)
		}
		d.askFor(g, defect.recovery())
	})
}

func (defect Defect) usualCure() Cure {
	switch {
	case defect.Kind == DefectRemapFailed, defect.Kind == DefectSRAM:
		return Never
	case defect.recovery() == recoveryReboot:
		return ByReboot
	default:
		return ByReset
	}
}

func (defect Defect) recovery() uint32 {
	if defect.Kind == DefectRemapPending {
		return recoveryDrainAndReset
	}
	return recoveryAfter(defect.XID)
}

// Broken reports whether a GPU has a defect that takes it out of service. A slowdown does not.
func (d *Driver) Broken(address string) (broken bool) {
	d.updateGPU(address, func(g *gpu) {
		broken = slices.ContainsFunc(g.defects, func(defect Defect) bool { return defect.Kind != DefectSlowdown })
	})
	return broken
}

func (g *gpu) has(kind DefectKind) bool {
	return slices.ContainsFunc(g.defects, func(defect Defect) bool { return defect.Kind == kind })
}

// cure clears what the driver has counted and asked for, and ends the defects that need no more.
func (g *gpu) cure(cure Cure) {
	g.defects = slices.DeleteFunc(g.defects, func(defect Defect) bool { return defect.Until <= cure })
	g.lost, g.ecc, g.linkErrors, g.recovery = g.has(DefectLost), 0, 0, recoveryNone
	g.stalled = false
	for _, defect := range g.defects {
		if defect.Kind == DefectXID || defect.Kind == DefectRemapPending {
			g.need(defect.recovery())
		}
	}
}

// Reboot ends the defects that a reboot ends.
func (d *Driver) Reboot() {
	d.update(func() {
		for _, g := range d.gpus {
			g.cure(ByReboot)
		}
	})
}

// reset resets all the GPUs whose addresses are the call's text, or none of them.
func (d *Driver) reset(c call) answer {
	addresses := strings.Split(c.text, ",")
	var gpus []*gpu
	for _, address := range addresses {
		at := slices.IndexFunc(c.session.gpus, func(g *gpu) bool { return g.Address == address })
		if at < 0 {
			return refuse(notFound)
		}
		g := c.session.gpus[at]
		withoutPeer := g.BeforeAmpere && slices.ContainsFunc(g.Peers, func(peer string) bool { return !slices.Contains(addresses, peer) })
		switch {
		case c.lost(g) && !slices.Contains(g.defects, Defect{DefectLost, xidOffTheBus, ByReset}):
			return refuse(gpuLost)
		case g.inVM, withoutPeer:
			return refuse(notSupported)
		case g.persistent, slices.Contains(c.kernel.InUse, address), d.openElsewhere(g, c.session):
			return refuse(inUse)
		}
		gpus = append(gpus, g)
	}
	for _, g := range gpus {
		needsReboot := g.recovery == recoveryReboot && len(g.defects) == 0
		g.cure(ByReset)
		g.forgetSettings()
		if needsReboot {
			g.recovery = recoveryReboot
		}
	}
	return put()
}

// openElsewhere reports whether a living process other than a session's has a GPU open through a library.
func (d *Driver) openElsewhere(g *gpu, own *session) bool {
	for pid, s := range d.sessions {
		if s != own && slices.Contains(s.gpus, g) && syscall.Kill(int(pid), 0) == nil {
			return true
		}
	}
	return false
}
