package amd

import (
	"encoding/binary"
	"errors"
	"math"
	"syscall"

	"riser.io/riser/internal/device/pci"
	"riser.io/riser/internal/host"
)

// metrics is what a GPU's firmware says of heat and links, in the binary table gpu_metrics.
type metrics struct {
	// hot is true while heat throttles a GPU that is older than the MI300.
	hot bool
	// ticks is an MI300's clock, in milliseconds, and hotTicks counts those in which heat has throttled it. Both wrap around.
	ticks, hotTicks uint32
	// linksUp and linksDown count XGMI links, without the ports that are disabled.
	linksUp, linksDown int
	// err is set if the firmware does not answer.
	err error
}

// readMetrics returns nothing for a table that is absent, of an unknown version, or withheld during a reset or a suspend.
func readMetrics(r host.Reader, address string) metrics {
	const errRemoteIO = syscall.Errno(121) // Only Linux has a name for EREMOTEIO.
	table, err := r.ReadFile(pci.Path(address, "gpu_metrics"))
	for _, silence := range []error{syscall.ETIME, syscall.EIO, syscall.ENODEV, errRemoteIO} {
		if errors.Is(err, silence) {
			return metrics{err: host.Cause(err)}
		}
	}
	var m metrics
	if len(table) < 8 || table[2] != 1 {
		return m
	}
	switch revision := table[3]; {
	case revision == 3 && len(table) >= 120:
		// Bits 32 to 47 are for heat. Some Radeons set that of the hot spot while they are cool.
		const heat = 0xffff << 32 &^ (1 << 36)
		status := binary.LittleEndian.Uint64(table[112:])
		m.hot = status != math.MaxUint64 && status&heat != 0
	case revision == 6 && len(table) >= 56:
		m.addCounters(table[32:56])
	case revision >= 7 && revision <= 8 && len(table) >= 280:
		m.addCounters(table[40:64])
		m.addLinks(table[264:280])
	case revision == 9:
		m.addAttributes(table[8:])
	}
	return m
}

// The IDs of attributes in version 1.9. Earlier versions have the six counters in the same order.
const (
	idTicks = 9 + iota
	idProchot
	idPowerCap
	idSocketHeat
	idRegulatorHeat
	idMemoryHeat

	idLinkStatus = 31
)

func (m *metrics) addCounters(values []byte) {
	for i := range len(values) / 4 {
		m.addCounter(idTicks+i, binary.LittleEndian.Uint32(values[4*i:]))
	}
}

// addCounter leaves out the power cap, which any busy GPU reaches.
func (m *metrics) addCounter(id int, value uint32) {
	switch {
	case value == math.MaxUint32, id == idPowerCap:
	case id == idTicks:
		m.ticks = value
	default:
		m.hotTicks += value
	}
}

func (m *metrics) addLinks(states []byte) {
	for i := range len(states) / 2 {
		switch binary.LittleEndian.Uint16(states[2*i:]) {
		case 0:
			m.linksDown++
		case 1:
			m.linksUp++
		}
	}
}

// addAttributes reads a packed list, in which each attribute's values follow a word with their type, ID and number.
func (m *metrics) addAttributes(list []byte) {
	for len(list) >= 8 {
		word := binary.LittleEndian.Uint64(list)
		width, id, number := 1<<(word>>20&0xf/2), int(word>>10&0x3ff), int(word&0x3ff)
		if list = list[8:]; len(list) < width*number {
			return
		}
		values := list[:width*number]
		switch list = list[len(values):]; {
		case id >= idTicks && id <= idMemoryHeat && len(values) >= 4:
			m.addCounter(id, binary.LittleEndian.Uint32(values))
		case id == idLinkStatus && width == 2:
			m.addLinks(values)
		}
	}
}
