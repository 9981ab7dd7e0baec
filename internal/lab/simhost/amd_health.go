package simhost

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"strings"
)

func rasBlocks() []string { return []string{"gfx", "sdma", "umc", "xgmi_wafl"} }

// renderAMDHealth adds what amdgpu shows of a GPU's faults, and the file that resets it.
func (k *kernel) renderAMDHealth(t tree, f *function) {
	t.attribute(f.path+"/serial_number", cmp.Or(f.Serial, "6924"+strings.NewReplacer(":", "", ".", "").Replace(f.Address)))
	t.file(f.recoverFile(), "")
	for _, block := range rasBlocks() {
		counts := fmt.Sprintf("ue: %d\nce: 0\n", f.amd.uncorrectable[block])
		if f.hasAMDFault(FaultLost) {
			counts = "Query currently inaccessible\n"
		}
		t.file(f.path+"/ras/"+block+"_err_count", counts)
	}
	t.file(f.path+"/ras/gpu_vram_bad_pages", f.badPages())
	t.file(f.path+"/gpu_metrics", string(k.gpuMetrics(f)))
}

// badPages lists the pages that the driver has reserved, has yet to reserve, or has failed to. An error retires a row of them.
func (f *function) badPages() string {
	flags := strings.Repeat("R", f.amd.reservedPages)
	if f.hasAMDFault(FaultRemapPending) {
		flags += "RRRP"
	}
	if f.hasAMDFault(FaultRemapFailed) {
		flags += "RRRF"
	}
	var text strings.Builder
	for i, flag := range flags {
		fmt.Fprintf(&text, "0x%08x : 0x%08x : %c\n", 0x1a2b00+i, 4096, flag)
	}
	return text.String()
}

// gpuMetrics returns version 1.7 of the table for an MI300, and 1.3 for the others. What is not measured is all ones.
func (k *kernel) gpuMetrics(f *function) []byte {
	order := binary.LittleEndian
	blank := func(size uint16, revision byte) []byte {
		return append(append(order.AppendUint16(nil, size), 1, revision), bytes.Repeat([]byte{0xff}, int(size)-4)...)
	}
	if !f.isMI300() {
		const throttleStatus, powerCap, memoryHeat = 112, 1 << 0, 1 << 34
		table, status := blank(120, 3), uint64(powerCap)
		if f.hasAMDFault(FaultThrottle) {
			status |= memoryHeat
		}
		order.PutUint64(table[throttleStatus:], status)
		return table
	}
	// The counters are of all time, and then of the time throttled by PROCHOT, power, and the heat of the socket, regulators and memory.
	const counters, linkStatus = 40, 264
	table, hot := blank(2208, 7), uint32(f.amd.hot.Milliseconds())
	for i, count := range []uint32{60_000 + hot, 0, 30_000, hot, 0, 0} {
		order.PutUint32(table[counters+4*i:], count)
	}
	for port, peer := range k.xgmiPeers(f) {
		order.PutUint16(table[linkStatus+2*port:], 0)
		if k.xgmiLinkUp(f, peer) {
			order.PutUint16(table[linkStatus+2*port:], 1)
		}
	}
	return table
}
