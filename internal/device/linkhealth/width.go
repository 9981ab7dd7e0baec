package linkhealth

import (
	"slices"
	"strconv"
	"strings"

	"riser.io/riser/internal/device/pci"
	"riser.io/riser/internal/host"
)

// narrow reports whether one of a card's links has fewer lanes than both of its ends allow, or returns nil if that cannot be told.
func (c card) narrow() *bool {
	// Reading a link's width wakes a device that sleeps, or gives nonsense.
	if len(c.bridges) == 0 || host.Text(c.host, pci.Path(c.functions[0], "power/runtime_status")) == "suspended" {
		return nil
	}
	// Upwards, the two ends of a link and the two sides of a switch take turns.
	path, narrow := append([]string{c.functions[0]}, c.bridges...), new(false)
	for i := 0; i+1 < len(path); i += 2 {
		switch lost := c.lostLanes(path[i], path[i+1]); {
		case lost == nil:
			narrow = nil
		case *lost:
			return lost
		}
	}
	return narrow
}

// lostLanes is narrow for the link between a function and the port above it.
func (c card) lostLanes(function, port string) *bool {
	width, allowed := c.width(function, "current_link_width"), c.width(function, "max_link_width")
	if width < allowed {
		allowed = min(allowed, c.width(port, "max_link_width"))
	}
	switch {
	case width == 0 || allowed == 0:
		return nil
	case width >= allowed || c.emulated(port):
		return new(false)
	case !c.gpu:
		return new(true)
	}
	// An idle GPU may give up lanes to save power, but then also slows its link. The second look at the width is for one that has just woken.
	fullSpeed := min(c.speed(function, "max_link_speed"), c.speed(port, "max_link_speed"))
	if fullSpeed == 0 || c.speed(function, "current_link_speed") < fullSpeed || c.width(function, "current_link_width") != width {
		return nil
	}
	return new(true)
}

// width returns 0 for what is no width: a link that is down reads 0, and a device that is gone 63 or 255.
func (c card) width(address, attribute string) uint64 {
	const widest = 32
	if lanes, _ := number(c.host, pci.Path(address, attribute)); lanes <= widest {
		return lanes
	}
	return 0
}

// speed returns the GT/s of a text such as "16.0 GT/s PCIe", or 0.
func (c card) speed(address, attribute string) float64 {
	text, _, _ := strings.Cut(host.Text(c.host, pci.Path(address, attribute)), " ")
	speed, _ := strconv.ParseFloat(text, 64)
	return speed
}

// emulated reports whether a port is a hypervisor's. Only x86 tells that it runs in a guest, so this also knows QEMU's and VMware's ports.
func (c card) emulated(port string) bool {
	return c.inGuest() || slices.Contains([]string{"0x1b36", "0x15ad"}, host.Text(c.host, pci.Path(port, "vendor")))
}
