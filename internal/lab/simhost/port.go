package simhost

import "syscall"

// portCounterBits has the widths of an InfiniBand port's error counters. Each stays at its maximum once it gets there.
var portCounterBits = map[string]int{
	"symbol_error": 16, "link_error_recovery": 8, "link_downed": 8, "local_link_integrity_errors": 4, "excessive_buffer_overrun_errors": 4,
}

// CountPortErrors raises one of an InfiniBand port's counters, such as symbol_error. That raises no event.
func (h *Host) CountPortErrors(address, counter string, count int) error {
	return h.editDevice(address, func(_ *kernel, f *function) error {
		if portCounterBits[counter] == 0 || f.Interface == nil || !f.Interface.InfiniBand {
			return syscall.EINVAL
		}
		f.countPort(counter, count)
		return nil
	})
}

func (f *function) countPort(counter string, count int) {
	if f.portCounters == nil {
		f.portCounters = map[string]int{}
	}
	f.portCounters[counter] = min(f.portCounters[counter]+count, 1<<portCounterBits[counter]-1)
}

// renderPort adds the state and counters of a card's InfiniBand port, whose link does not follow its interface up and down.
func (f *function) renderPort(t tree, dir string) {
	state := "4: ACTIVE"
	if f.link != nil && f.link.noCarrier {
		state = "1: DOWN"
	}
	t.attribute(dir+"/state", state)
	for counter := range portCounterBits {
		t.attribute(dir+"/counters/"+counter, f.portCounters[counter])
	}
}

// countCarrierLosses notes each interface that has been set down, or has lost its cable, since the last call.
func (k *kernel) countCarrierLosses() {
	for _, f := range k.functions {
		if f.link != nil && (!f.link.up || f.link.noCarrier) {
			f.link.dropCarrier()
		} else if f.link != nil {
			f.link.carrier = true
		}
	}
}

// dropCarrier is also what igb and most other drivers do to change the MTU or the number of VFs.
func (l *link) dropCarrier() {
	if l != nil && l.carrier {
		l.carrier = false
		l.carrierLosses++
	}
}
