package simhost

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"syscall"
	"time"
)

// linkFaultInterval is how often a link whose fault goes on has its errors, or flaps.
const linkFaultInterval = 5 * time.Second

// breakLink gives a card's link a fault. Without an Until, errors and flaps come once, and a link stays narrow until a reboot.
func (h *Host) breakLink(address string, fault Fault) error {
	return h.update(func(k *kernel) error {
		f := k.functions[address]
		switch {
		case f == nil || f.pf != nil || f.isBridge():
			return fmt.Errorf("the fault %s needs a card, and %s is none: %w", fault.Kind, address, syscall.ENODEV)
		case fault.Kind == FaultLinkFlap && f.Interface == nil:
			return fmt.Errorf("the fault %s needs a NIC, and %s is none: %w", fault.Kind, address, syscall.ENODEV)
		case fault.Kind == FaultPCIeWidth && f.Parent == "":
			return fmt.Errorf("the fault %s needs a card behind a PCI Express port, and %s is on a root bus: %w", fault.Kind, address, syscall.ENODEV)
		}
		if fault.Kind == FaultPCIeWidth {
			f.Device = f.withLinkFault(fault.Kind, cmp.Or(fault.Until, UntilReboot))
		} else if k.showLinkFault(f, fault.Kind); fault.Until != "" {
			f.Device = f.withLinkFault(fault.Kind, fault.Until)
			h.repeatLinkFaults()
		}
		if fault.Until == UntilNever {
			devices := slices.Clone(h.hardware.Devices)
			i := slices.IndexFunc(devices, func(d Device) bool { return d.Address == address })
			devices[i], h.hardware.Devices = devices[i].withLinkFault(fault.Kind, UntilNever), devices
		}
		return nil
	})
}

func (d Device) withLinkFault(kind FaultKind, until Cure) Device {
	faults := map[FaultKind]Cure{}
	maps.Copy(faults, d.linkFaults)
	faults[kind], d.linkFaults = until, faults
	return d
}

// resetLink ends the faults of a function's link that a reset cures.
func (f *function) resetLink() {
	f.linkFaults = maps.Clone(f.linkFaults)
	maps.DeleteFunc(f.linkFaults, func(_ FaultKind, until Cure) bool { return until == UntilReset })
}

// showLinkFault has a link make one error, or flap a few times.
func (k *kernel) showLinkFault(f *function, kind FaultKind) {
	const flaps = 4
	switch {
	case kind == FaultPCIeErrors:
		k.countAER(f, AERNonFatal, "TLP", 1)
	case kind == FaultLinkFlap && f.link != nil:
		if f.link.carrier {
			f.link.carrierLosses += flaps
			k.announce = k.announce || f.visible()
		}
		if f.Interface.InfiniBand && !f.link.noCarrier {
			f.countPort("link_downed", flaps)
		}
	}
}

// repeatLinkFaults keeps errors and flaps coming for as long as any link has such a fault. It needs the lock.
func (h *Host) repeatLinkFaults() {
	if h.repeatingLinkFaults {
		return
	}
	h.repeatingLinkFaults = true
	time.AfterFunc(linkFaultInterval, func() {
		_ = h.update(func(k *kernel) error { // Nobody is there to be told, and the next update fails likewise.
			h.repeatingLinkFaults = false
			for _, f := range k.functions {
				for kind := range f.linkFaults {
					if kind != FaultPCIeWidth && !h.closed {
						k.showLinkFault(f, kind)
						h.repeatLinkFaults()
					}
				}
			}
			return nil
		})
	})
}
