package fault_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"riser.io/riser/internal/lab/simhost"
)

// machine is what all the nodes of one history are.
type machine int

const (
	// nics has two ConnectX-5 ports, and a GPU that shares its IOMMU group with its audio function.
	nics machine = iota
	// h100s has two H100 and a driver of its own, and bareH100s has no driver, not even nouveau.
	h100s
	bareH100s
	// instincts has two MI300X in one hive, and a driver of its own.
	instincts
	machineCount
)

const (
	port0, port1 = "0000:04:00.0", "0000:04:00.1"
	gpu, audio   = "0000:05:00.0", "0000:05:00.1"
)

// The versions of drivers, for both vendors.
const (
	ownDriver            = "570.10"
	oldDriver, newDriver = "580.10", "590.10"
	// The image of the first holds a driver that does not load. That of the second cannot be built or pulled.
	crashingDriver, missingDriver = "666.10", "404.10"
)

func (m machine) String() string {
	return [...]string{"NICs", "H100 with a driver", "H100 without a driver", "MI300X"}[m]
}

func (m machine) hardware() (hardware simhost.Hardware) {
	switch m {
	case h100s:
		hardware = simhost.H100(2)
		hardware.NVIDIA.Version = ownDriver
	case bareH100s:
		hardware = simhost.H100(2)
		hardware.NVIDIA, hardware.MissingModules = nil, append(hardware.MissingModules, "nouveau")
		hardware.MOFED = true
	case instincts:
		hardware = simhost.AMDServer(simhost.MI300X(2)...)
		hardware.AMDDriver.Version = ownDriver
	default:
		bridge := simhost.RootPort("0000:00:05.0")
		hardware = simhost.Server(append(simhost.ConnectX5(), bridge,
			simhost.Device{Address: gpu, Parent: bridge.Address, Group: gpu, Class: "030000", Vendor: "10de", ID: "2231", Driver: "nouveau", Display: true},
			simhost.Device{Address: audio, Parent: bridge.Address, Group: gpu, Class: "040300", Vendor: "10de", ID: "1aef", Driver: "snd_hda_intel", Sound: true},
		)...)
	}
	return hardware
}

// functions returns those that policies can affect.
func (m machine) functions() []string {
	switch m {
	case h100s, bareH100s:
		return []string{simhost.H100Address(0), simhost.H100Address(1)}
	case instincts:
		return []string{simhost.AMDAddress(0), simhost.AMDAddress(1)}
	default:
		return slices.Concat(vfsOf(port0), vfsOf(port1), []string{gpu, audio})
	}
}

func isH100(address string) bool     { return slices.Contains(h100s.functions(), address) }
func isInstinct(address string) bool { return slices.Contains(instincts.functions(), address) }

// divisible reports whether a function is a GPU for containers, which counts as a unit with all its parts.
func divisible(address string) bool { return isH100(address) || isInstinct(address) }

// vfsOf returns the addresses of all the VFs that a port can have.
func vfsOf(port string) (addresses []string) {
	for _, card := range simhost.ConnectX5() {
		if card.Address == port {
			for index := range card.SRIOV.TotalVFs {
				addresses = append(addresses, card.VFAddress(index))
			}
		}
	}
	return addresses
}

// portOf returns a VF's port and index, or no port for another function.
func portOf(address string) (port string, index int) {
	for _, port := range []string{port0, port1} {
		if index := slices.Index(vfsOf(port), address); index >= 0 {
			return port, index
		}
	}
	return "", 0
}

// idsOn returns the kubelet's names for a unit as it is now.
func idsOn(h *simhost.Host, unit string) []string {
	if !divisible(unit) {
		return []string{unit}
	}
	// An AMD partition keeps the ID that it first had, whatever the driver calls it now.
	ids, kept := h.Parts(unit), map[string]string{}
	stored, _ := h.Files().ReadFile("/var/lib/riser/amd-partitions.json")
	_ = json.Unmarshal(stored, &kept) // Without the record, the driver's names hold.
	for i := range ids {
		ids[i] = cmp.Or(kept[fmt.Sprint(unit, "#", i)], ids[i])
	}
	return ids
}

// unitOn returns the unit that has a name now, or "". A replica counts as what it shares.
func (m machine) unitOn(h *simhost.Host, id string) string {
	id, _, _ = strings.Cut(id, "::")
	for _, unit := range m.functions() {
		if slices.Contains(idsOn(h, unit), id) {
			return unit
		}
	}
	return ""
}

// setupOn returns how a function is set up now.
func setupOn(h *simhost.Host, address string) (s setup) {
	switch {
	case isH100(address):
		s.Version, s.Division = h.NVIDIAVersion(), mpsDivision(h, address)
		if divided, instances := h.NVIDIA().MIG(address); divided && s.Version != "" {
			s.Division = "MIG"
			for _, instance := range instances {
				s.Division += " " + instance.Profile
			}
		}
	case isInstinct(address):
		s.Version, _ = h.AMDGPUVersion()
		s.Division = h.Partition(address)
	default:
		state, _ := h.Device(address)
		s.Driver, s.MTU = state.Driver, state.MTU
		if port, _ := portOf(address); port != "" {
			card, _ := h.Device(port)
			s.PortVFs, s.PortMTU = len(card.VFs), card.MTU
		}
	}
	if s.Version == ownDriver {
		s.Version = ""
	}
	return s
}

// reach returns the functions whose holders would notice a write.
func (m machine) reach(h *simhost.Host, w simhost.Write) []string {
	state, _ := h.Device(w.Device)
	switch {
	case w.Op == simhost.OpOverride, w.Op == simhost.OpModule, w.Op == simhost.OpLink && w.Value == "up":
		return nil
	case w.Op == simhost.OpRemoveDriver, w.Op == simhost.OpUnload, w.Op == simhost.OpUnmount, w.Op == simhost.OpMemoryPartition, w.Op == simhost.OpRecoverGPU:
		return m.functions()
	case w.Op == simhost.OpComputeMode: // It changes no context that exists. watchMPS judges what follows from it.
		return nil
	case w.Device == gpu, w.Device == audio:
		return []string{gpu, audio}
	case w.Device == "":
		return nil
	default:
		return append(state.VFs, w.Device)
	}
}
