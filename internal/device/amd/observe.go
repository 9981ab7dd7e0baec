package amd

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/pci"
	"riser.io/riser/internal/host"
)

// findings are an observation in the making.
type findings struct {
	device.Observation
	// notes has the addresses of the GPUs to which each remark applies.
	notes map[string][]string
	// described are the GPUs that this observation has read anew.
	described map[string]*device.GPU
	// journalled are the faults from before the agent started.
	journalled map[string][]device.Fault
	// formerSuspicions are those of the last scan.
	formerSuspicions map[suspicion]time.Time
}

func (found *findings) addFaults(address string, faults ...device.Fault) {
	if len(faults) > 0 {
		found.Faults[address] = append(found.Faults[address], faults...)
	}
}

func (found *findings) note(address, remark string) {
	found.notes[remark] = append(found.notes[remark], address)
}

func (found *findings) message() string {
	var sentences []string
	for _, remark := range slices.Sorted(maps.Keys(found.notes)) {
		sentences = append(sentences, strings.Join(found.notes[remark], ", ")+": "+remark)
	}
	return strings.Join(sentences, ". ")
}

func (s *session) observe(gpus []*device.Function, goal device.HostGoal, journalled map[string][]device.Fault) device.Observation {
	found := &findings{journalled: journalled, notes: map[string][]string{}, described: map[string]*device.GPU{}, Observation: device.Observation{
		Driver: s.readDriver(), GPUs: map[string]*device.GPU{}, Faults: map[string][]device.Fault{},
	}}
	// After a reboot the initramfs may have loaded the kernel's own, which KMM cannot unload from under a pod.
	if goal.Driver.Managed() && found.Driver.Ready && !s.site.Reader.Exists(gimDir) && !outOfTree(s.site.Reader) {
		found.Driver.Ready, found.Driver.Message = false, "the kernel's own amdgpu is loaded, and KMM has yet to replace it. If this lasts, see KMM's worker pod on the node"
	}
	if why := s.lockMessage(); why != "" {
		found.Driver.Ready, found.Driver.Message = false, why
	}
	if !found.Driver.Ready {
		s.forgetDriver()
		return found.Observation
	}

	if s.site.Reader.Exists(gimDir) {
		s.forgetDriver()
		found.Driver.Message = "gim is loaded in place of amdgpu, so the GPUs serve only VMs, through their VFs"
		return found.Observation
	}
	found.formerSuspicions, s.suspicions = s.suspicions, map[suspicion]time.Time{}
	changing, begun := s.activity()
	reloaded := slices.Concat(reloading(s.site.Reader)...)
	cards := s.readCards(found, gpus, changing, reloaded)
	s.refreshTopology(cards)
	assignNodes(s.topology.nodes, cards)
	// KFD rebuilds the nodes of all GPUs when one changes, so what is missing meanwhile proves nothing.
	_, begunSince := s.activity()
	unsettled := len(changing) > 0 || begun != begunSince || s.topology.err != nil
	unbindObstacle := s.unbindObstacle()
	for _, c := range cards {
		s.addCard(found, c, cards, unsettled)
		if gpu := found.described[c.address]; gpu != nil {
			gpu.UnbindObstacle, gpu.Power = unbindObstacle, s.describePower(c.address)
			if sharesDriver(c, gpus, slices.Concat(reloaded, changing)) {
				gpu.ResetGroup = resetGroup
			}
			gpu.AMD.AbsentPeers = absentPeers(c, gpus, slices.Concat(reloaded, changing))
			gpu.AMD.ReloadObstacle = s.reloadObstacle(c, cards, slices.Concat(reloaded, changing))
			if requestPending(s.site.Reader, c.address, c.memory) {
				gpu.Pending = SettingMemory
			}
		}
	}
	s.ids.assign(s.site.Reader, found.described)
	// A new ID is stored before a pod can get it.
	found.Rescan = goal.Use == device.UseServe && s.ids.unstored != nil && s.ids.err == nil
	if err := s.ids.err; err != nil {
		found.note(idsFile, "cannot be written, so a reboot may move partitions' IDs between GPUs: "+host.Cause(err).Error())
	}
	found.Driver.Message = found.message()
	return found.Observation
}

// activity says which GPUs steps are working on, and how many steps have begun.
func (s *session) activity() (addresses []string, begun int) {
	changing, released, resets := s.changing.Now(), s.released.Now(), s.resets.Now()
	return slices.Concat(changing.Addresses, released.Addresses, resets.Addresses), changing.Begun + released.Begun + resets.Begun
}

// readCards reads the GPUs that are on amdgpu and can be read now.
func (s *session) readCards(found *findings, gpus []*device.Function, changing, reloaded []string) []*card {
	const unbound = "no driver is bound, though amdgpu is loaded. " + pci.SeeKernelLog
	var cards []*card
	for _, f := range gpus {
		switch {
		case f.ReadError != "" || slices.Contains(changing, f.Address):
			s.keepLast(found, f.Address)
			if f.ReadError == "" && s.last.GPUs[f.Address] == nil && !s.recovering.Load() {
				found.note(f.Address, unbound)
			}
		case f.Driver == driverName && slices.Contains(reloaded, f.Address):
			found.note(f.Address, "not served until the rest of its XGMI hive is bound, which may reset it")
		case f.Driver == driverName:
			c := readCard(s.site.Reader, f.Address)
			c.metrics = readMetrics(s.site.Reader, f.Address)
			cards = append(cards, c)
		case f.Driver != "":
			found.note(f.Address, "on the driver "+f.Driver+", so not for containers")
		default:
			found.note(f.Address, unbound)
		}
	}
	return cards
}

// refreshTopology reads KFD's nodes anew if they may have changed. KFD's generation does not tell
// alone: a removal leaves it as it is, and it starts again when the module is loaded.
func (s *session) refreshTopology(cards []*card) {
	names, _ := host.List(s.site.Reader, nodesDir) // Reading the topology meets the same error.
	stamp := fmt.Appendln(nil, host.Text(s.site.Reader, topologyDir+"generation_id"), names)
	for _, c := range cards {
		stamp = fmt.Appendln(stamp, c.address, c.drm, c.modes)
	}
	if string(stamp) != s.stamp || s.topology.err != nil {
		s.stamp, s.topology = string(stamp), readTopology(s.site.Reader)
		s.age.Store(new(readAge(s.site.Reader)))
	}
}

// addCard adds a card to the findings, or says what is wrong with it.
func (s *session) addCard(found *findings, c *card, cards []*card, unsettled bool) {
	last, earlier := s.last.GPUs[c.address], s.earlierFaults(found, c.address)
	missing := len(c.nodes) == 0 || len(c.nodes) < c.wantedNodes(cards)
	incomplete := missing || c.err != nil
	// DRM's nodes come late in a bind, and go early in an unbind.
	bound := len(c.drm) > 0
	switch {
	case bound && resetting(c.err) && s.confirmed(found, suspicion{c.address, device.FaultLost, device.ResetTimeout}):
		found.addFaults(c.address, lost("a reset that its driver began has not ended"))
	case resetting(c.err):
		if s.keepLast(found, c.address); last == nil {
			found.note(c.address, "being reset by the driver")
		}
	case last != nil && unsettled && incomplete:
		s.keepLast(found, c.address)
	case bound && c.metrics.err != nil && s.confirmed(found, suspicion{c.address, device.FaultLost, lostAfter}):
		found.addFaults(c.address, silentFirmware(c.metrics))
	case c.err == nil && len(c.nodes) > 0:
		wanted := c.wantedNodes(cards)
		found.described[c.address] = c.describe(wanted, s.topology.spares)
		found.GPUs[c.address] = found.described[c.address]
		s.addHealth(found, c, cards)
		if missing {
			found.note(c.address, fmt.Sprintf("KFD lists only %d of %d partitions. Linux before 6.12 has 64 DRM minors, and other displays take some: "+
				"use a newer kernel, or blacklist the console's driver", len(c.nodes), wanted))
		}
	case s.site.Machine != nil && !onDriver(s.site.Reader, c.address):
		// The GPU was unbound after the inventory was taken, and the next scan says so.
	case s.site.Machine != nil && !bound:
		found.note(c.address, "amdgpu is binding or unbinding it")
	case c.err != nil:
		s.addSuspect(found, c.address, lost("reading its partition modes fails with "+c.err.Error()), lostAfter)
	case s.topology.err != nil:
		s.keepLast(found, c.address)
		found.note(c.address, "reading KFD's topology failed: "+s.topology.err.Error()+". It shows a GPU only to those who may open it")
	case last != nil || hasCode(earlier, device.FaultLost):
		s.addSuspect(found, c.address, lost("KFD no longer lists it"), lostAfter)
	default:
		found.note(c.address, "on amdgpu, but not listed by KFD, which leaves out a GPU that it cannot compute on. "+pci.SeeKernelLog)
	}
}

// keepLast says of a GPU what the last observation did.
func (s *session) keepLast(found *findings, address string) {
	if gpu := s.last.GPUs[address]; gpu != nil {
		found.GPUs[address] = gpu
	}
	if faults := s.earlierFaults(found, address); faults != nil {
		found.Faults[address] = faults
	}
}

func (s *session) earlierFaults(found *findings, address string) []device.Fault {
	if faults, ok := s.last.Faults[address]; ok {
		return faults
	}
	return found.journalled[address]
}

func onDriver(r host.Reader, address string) bool {
	driver, _ := host.LinkName(r, pci.Path(address, "driver")) // A link that cannot be read names no driver.
	return driver == driverName
}
