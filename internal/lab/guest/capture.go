package guest

import (
	"encoding/binary"
	"net"
	"os"
)

// Frame is an Ethernet frame that passed the port of IGB, in either direction.
type Frame struct {
	Source net.HardwareAddr
	// VLAN is 0 in a frame without a tag.
	VLAN int
	// Data is the whole frame.
	Data []byte
}

// Frames returns all that QEMU has seen on the second network, which it writes to logs/igb.pcap.
func (g *Guest) Frames() ([]Frame, error) {
	const fileHeader, recordHeader, taggedHeader, tagged = 24, 16, 18, 0x8100
	rest, err := os.ReadFile(g.path("logs", capture))
	rest = rest[min(len(rest), fileHeader):]
	var frames []Frame
	for len(rest) >= recordHeader {
		end := recordHeader + int(binary.NativeEndian.Uint32(rest[8:]))
		if end > len(rest) {
			break // QEMU is still writing this record.
		}
		if data := rest[recordHeader:end]; len(data) >= taggedHeader {
			frame := Frame{Source: data[6:12], Data: data}
			if binary.BigEndian.Uint16(data[12:]) == tagged {
				frame.VLAN = int(binary.BigEndian.Uint16(data[14:]) & 0xfff)
			}
			frames = append(frames, frame)
		}
		rest = rest[end:]
	}
	return frames, err
}
