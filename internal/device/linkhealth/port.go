package linkhealth

import (
	"fmt"
	"strconv"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/pci"
	"riser.io/riser/internal/host"
)

// port is where a NIC's port shows its counters. It shows none while a pod has its interface, or drives it through VFIO.
type port struct {
	host host.Reader
	// netDir is the directory of its interface and infiniBandDir that of its InfiniBand port, if it has them.
	netDir, infiniBandDir string
	numVFs                int
}

func portOf(r host.Reader, f *device.Function) port {
	p := port{host: r, numVFs: f.NumVFs()}
	if len(f.Net.Interfaces) > 0 {
		p.netDir = "/sys/class/net/" + f.Net.Interfaces[0] + "/"
	}
	if f.Net.LinkType == v1alpha1.LinkInfiniBand && f.Net.RDMA != nil && f.Net.RDMA.Name != "" {
		p.infiniBandDir = pci.Path(f.Address, "infiniband/"+f.Net.RDMA.Name+"/ports/1/")
	}
	return p
}

func (p port) read() (found reading) {
	downed, counts := uint64(0), false
	if p.infiniBandDir != "" {
		downed, counts = number(p.host, p.infiniBandDir+"counters/link_downed")
		found.counters = p.infiniBandErrors(downed)
	}
	// link_downed has eight bits, and stays at its maximum until someone clears it.
	const saturated = 255
	if counts && downed < saturated {
		found.counters = append(found.counters, counter{linkLosses, "link_downed", downed, fmt.Sprint(p.infiniBandDir, p.numVFs)})
	} else if p.netDir != "" {
		found.counters = append(found.counters, p.carrierLosses()...)
	}
	return found
}

// carrierLosses reads the interface's setup after its counter. Most drivers drop the carrier when the
// interface is set down, or its MTU or its number of VFs changes.
func (p port) carrierLosses() []counter {
	losses, ok := number(p.host, p.netDir+"carrier_down_count")
	if !ok {
		return nil
	}
	const iffUp = 1
	flags, _ := number(p.host, p.netDir+"flags")
	setup := fmt.Sprint(p.netDir, " ", host.Text(p.host, p.netDir+"mtu"), " ", p.numVFs)
	if flags&iffUp == 0 {
		setup = fmt.Sprint("down after ", losses) // No loss counts while the interface is down.
	}
	return []counter{{linkLosses, "carrier", losses, setup}}
}

// infiniBandErrors takes a loss of the link for a change of setup, since a cable that is pulled or plugged in causes a burst of errors.
func (p port) infiniBandErrors(downed uint64) (counters []counter) {
	state := host.Text(p.host, p.infiniBandDir+"state")
	if state != "4: ACTIVE" {
		return nil
	}
	for name, r := range map[string]*rule{
		"local_link_integrity_errors": integrityErrors, "excessive_buffer_overrun_errors": integrityErrors,
		"symbol_error": symbolErrors, "link_error_recovery": linkRecoveries,
	} {
		if value, ok := number(p.host, p.infiniBandDir+"counters/"+name); ok {
			counters = append(counters, counter{r, name, value, fmt.Sprint(p.infiniBandDir, downed)})
		}
	}
	return counters
}

// number reads an attribute in decimal or with 0x, and reports whether there is one.
func number(r host.Reader, file string) (uint64, bool) {
	value, err := strconv.ParseUint(host.Text(r, file), 0, 64)
	return value, err == nil
}
