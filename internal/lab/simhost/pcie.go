package simhost

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync"
	"syscall"
)

// AERSeverity is a class of PCI Express errors, by the name of its file.
type AERSeverity string

// The severities.
const (
	AERCorrectable AERSeverity = "aer_dev_correctable"
	AERNonFatal    AERSeverity = "aer_dev_nonfatal"
	AERFatal       AERSeverity = "aer_dev_fatal"
)

// pcieState is what a function shows of its PCI Express link.
type pcieState struct {
	// lanes and speed are 0 while the link runs as fast as it can.
	lanes int
	speed float64
	// errors are by severity and name, and received is how many fatal errors a root port has heard of.
	errors   map[AERSeverity]map[string]int
	received int
}

// What every simulated link allows.
const (
	maxLanes = 16
	maxSpeed = 32.0
)

// names returns the kinds of error that Linux 6.12 lists in a severity's file, and the name of their total.
func (s AERSeverity) names() (kinds []string, total string) {
	if s == AERCorrectable {
		return strings.Fields("RxErr BadTLP BadDLLP Rollover Timeout NonFatalErr CorrIntErr HeaderOF"), "TOTAL_ERR_COR"
	}
	return strings.Fields(`Undefined DLP SDES TLP FCP CmpltTO CmpltAbrt UnxCmplt RxOF MalfTLP ECRC UnsupReq ACSViol
		UncorrIntErr BlockedTLP AtomicOpBlocked TLPBlockedErr PoisonTLPBlocked`), "TOTAL_ERR_" + strings.ToUpper(strings.TrimPrefix(string(s), "aer_dev_"))
}

func (s AERSeverity) text(counts map[string]int) string {
	var text strings.Builder
	kinds, total := s.names()
	sum := 0
	for _, kind := range kinds {
		fmt.Fprintln(&text, kind, counts[kind])
		sum += counts[kind]
	}
	fmt.Fprintln(&text, total, sum)
	return text.String()
}

// noErrors spares each rendering the files that nearly all functions have.
var noErrors = sync.OnceValue(func() map[AERSeverity]string {
	return map[AERSeverity]string{AERCorrectable: AERCorrectable.text(nil), AERNonFatal: AERNonFatal.text(nil), AERFatal: AERFatal.text(nil)}
})

// ReportAER has a function or a port report errors of a kind, such as BadTLP.
func (h *Host) ReportAER(address string, severity AERSeverity, kind string, count int) error {
	return h.editDevice(address, func(k *kernel, f *function) error {
		if kinds, _ := severity.names(); !slices.Contains(kinds, kind) {
			return syscall.EINVAL
		}
		k.countAER(f, severity, kind, count)
		return nil
	})
}

// countAER counts as Linux does, which leaves an endpoint's fatal error to its root port, and sends a uevent only when it recovers a device.
func (k *kernel) countAER(f *function, severity AERSeverity, kind string, count int) {
	k.announce = k.announce || severity != AERCorrectable
	if severity == AERFatal {
		root := f
		for k.functions[root.Parent] != nil {
			root = k.functions[root.Parent]
		}
		if root.pcie.received += count; !f.isBridge() {
			return
		}
	}
	if f.pcie.errors == nil {
		f.pcie.errors = map[AERSeverity]map[string]int{AERCorrectable: {}, AERNonFatal: {}, AERFatal: {}}
	}
	f.pcie.errors[severity][kind] += count
}

// SetPCIeLink has the link above a function run with some lanes at a speed in GT/s, as power management does. That raises no event.
func (h *Host) SetPCIeLink(address string, lanes int, speed float64) error {
	return h.editDevice(address, func(_ *kernel, f *function) error {
		f.pcie.lanes, f.pcie.speed = lanes, speed
		return nil
	})
}

func (k *kernel) renderPCIe(t tree, f *function) {
	if f.pf != nil {
		// A VF's link status is reserved, and reads 0.
		t.file(f.path+"/current_link_width", "0\n")
		return
	}
	if strings.HasPrefix(f.Class, "06") && !f.isBridge() {
		return
	}
	for severity, text := range noErrors() {
		if counts := f.pcie.errors[severity]; len(counts) > 0 {
			text = severity.text(counts)
		}
		t.file(f.path+"/"+string(severity), text)
	}
	t.attribute(f.path+"/max_link_width", maxLanes)
	t.file(f.path+"/max_link_speed", linkSpeed(maxSpeed))
	if f.Parent == "" {
		if f.isBridge() {
			t.attribute(f.path+"/aer_rootport_total_err_fatal", f.pcie.received)
		}
		return
	}
	// The functions of a card share its link.
	lanes, speed := maxLanes, maxSpeed
	slot, _, _ := strings.Cut(f.Address, ".")
	for _, digit := range "01234567" {
		if sibling := k.functions[slot+"."+string(digit)]; sibling != nil {
			lanes, speed = min(lanes, cmp.Or(sibling.pcie.lanes, lanes)), min(speed, cmp.Or(sibling.pcie.speed, speed))
			if sibling.linkFaults[FaultPCIeWidth] != "" {
				lanes = min(lanes, maxLanes/2)
			}
		}
	}
	t.attribute(f.path+"/current_link_width", lanes)
	t.file(f.path+"/current_link_speed", linkSpeed(speed))
}

func linkSpeed(speed float64) string { return fmt.Sprintf("%.1f GT/s PCIe\n", speed) }
