package fakenvml

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"slices"
)

// nvlinks is how many NVLinks a GPU has, if it has any.
const nvlinks = 18

// Serial returns the serial number of the GPU with a UUID.
func Serial(uuid string) string { return fmt.Sprintf("165%010d", crc32.ChecksumIEEE([]byte(uuid))) }

// healthCall answers the functions that tell how a GPU is, and passes on the others.
func (d *Driver) healthCall(c call, g *gpu) answer {
	events := eccEvents | xidEvents
	if c.kernel.branch() >= 570 {
		events |= recoveryEvents
	}
	switch c.function {
	case "DeviceGetSupportedEventTypes":
		return put(events)
	case "DeviceRegisterEvents":
		if c.args[1]&^events != 0 {
			return refuse(notSupported)
		}
		c.session.watched[g] |= c.args[1]
		return put()
	case "DeviceGetTotalEccErrors":
		const uncorrected = 1
		return put(g.ecc * uint64(flag(c.args[1] == uncorrected)))
	case "DeviceGetFieldValues":
		return d.fields(c, g)
	case "DeviceGetCurrentClocksThrottleReasons":
		// A busy GPU is at its power cap, and a hot one has both bits of a thermal slowdown.
		const powerCap, thermalSlowdown = 0x4, 0x48
		return put(uint64(powerCap | thermalSlowdown*flag(g.has(DefectSlowdown))))
	case "DeviceGetSramEccErrorStatus":
		return put(uint32(c.args[1]), uint32(0), [11]uint64{}, flag(g.has(DefectSRAM)), uint32(0))
	case "DeviceGetGpuFabricInfoV":
		return g.fabricHealth(c)
	case "DeviceGetPersistenceMode":
		return put(flag(g.persistent))
	case "DeviceSetPersistenceMode":
		g.persistent = c.args[1] != 0
		return put()
	default:
		return d.migCall(c, g)
	}
}

// fabricHealth knows only the structure's third version, which came with driver 580.
func (g *gpu) fabricHealth(c call) answer {
	if c.args[1]>>24 != 3 || c.kernel.branch() < 580 {
		return refuse(wrongStructVersion)
	}
	summary := map[FabricState]byte{FabricReady: 1, FabricUnhealthy: 2, FabricLimited: 3}[g.fabric] * byte(flag(g.NVSwitch))
	return put(uint32(c.args[1]), g.fabricInfo().out, uint32(0), [4]byte{summary})
}

// linkUp reports whether an NVLink is active. MIG turns a GPU's links off, and a defect takes its first one down.
// Either shows at both ends.
func (d *Driver) linkUp(g *gpu, link int) bool {
	if g.mig || link == 0 && g.has(DefectNVLink) {
		return false
	}
	return g.NVSwitch || !slices.ContainsFunc(d.gpus, func(peer *gpu) bool {
		sharesBrokenLink := link < len(g.Peers) && peer.has(DefectNVLink) && slices.Index(peer.Peers, g.Address) == 0
		return peer.Address == g.Peers[link%len(g.Peers)] && (peer.mig || sharesBrokenLink)
	})
}

// fieldValue is an nvmlFieldValue_t.
type fieldValue struct {
	ID, Scope uint32
	Times     [2]int64
	Type      uint32
	Result    result
	Value     uint64
}

func (d *Driver) fields(c call, g *gpu) answer {
	const (
		eccErrors, remapPending, remapFailed, linkReplays, linkState, recoveryAction = 4, 144, 145, 161, 165, 230
		unsignedInt, unsignedLongLong                                                = 1, 3
	)
	fields := make([]fieldValue, len(c.text)/binary.Size(fieldValue{}))
	if _, err := binary.Decode([]byte(c.text), binary.NativeEndian, fields); err != nil {
		return refuse(invalidArgument)
	}
	for i := range fields {
		f := &fields[i]
		f.Type, f.Result = unsignedInt, success
		rowsKnown, linked := len(g.instances) == 0, f.Scope < nvlinks && (g.NVSwitch || len(g.Peers) > 0)
		switch {
		case f.ID == eccErrors:
			f.Type, f.Value = unsignedLongLong, g.ecc
		case f.ID == remapPending && rowsKnown:
			f.Value = uint64(flag(g.has(DefectRemapPending)))
		case f.ID == remapFailed && rowsKnown:
			f.Value = uint64(flag(g.has(DefectRemapFailed)))
		case f.ID == linkReplays && linked:
			f.Type, f.Value = unsignedLongLong, g.linkErrors*uint64(flag(f.Scope == 0))
		case f.ID == linkState && linked:
			f.Value = uint64(flag(d.linkUp(g, int(f.Scope))))
		case f.ID == recoveryAction && c.kernel.branch() >= 570:
			f.Value = uint64(g.recovery)
		default:
			f.Result = notSupported
		}
	}
	return put(fields)
}
