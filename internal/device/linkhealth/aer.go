package linkhealth

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"riser.io/riser/internal/device/pci"
	"riser.io/riser/internal/host"
)

// The kernel's names for kinds of error, from drivers/pci/pcie/aer.c.
var (
	// requestErrors are what a program or a driver gets for a request that is not allowed. NonFatalErr and HeaderOF
	// are the correctable errors that go with them.
	requestErrors = []string{"UnsupReq", "CmpltAbrt", "ACSViol", "BlockedTLP", "AtomicOpBlocked", "TLPBlockedErr", "NonFatalErr", "HeaderOF"}
	// resetErrors also come of resetting a function that has requests under way.
	resetErrors = []string{"SDES", "CmpltTO", "UnxCmplt"}
)

// errors reads what Advanced Error Reporting has counted at each end of a card's links.
func (c card) errors() (counters []counter) {
	setup := strconv.FormatBool(c.passedThrough)
	var fatal uint64
	for _, address := range slices.Concat(c.functions, c.bridges) {
		correctable, _, ok := c.readErrors(address, "aer_dev_correctable")
		if !ok {
			continue
		}
		nonFatal, _, nonFatalOK := c.readErrors(address, "aer_dev_nonfatal")
		counted, all, fatalOK := c.readErrors(address, "aer_dev_fatal")
		if !nonFatalOK || !fatalOK {
			continue
		}
		fatal += all
		counters = append(counters,
			counter{correctableErrors, address + " correctable", correctable, setup},
			counter{uncorrectableErrors, address + " uncorrectable", nonFatal + counted, setup})
	}
	// The kernel does not ask an endpoint what its fatal error was, as the link may be dead. Only the root port then counts the error.
	if len(c.bridges) > 0 {
		top := c.bridges[len(c.bridges)-1]
		if received, ok := number(c.host, pci.Path(top, "aer_rootport_total_err_fatal")); ok {
			counters = append(counters, counter{uncorrectableErrors, top + " received", received, fmt.Sprint("beside ", fatal)})
		}
	}
	return counters
}

// readErrors returns the sum of the errors in one of a function's files that speak against its link, and the file's own total.
func (c card) readErrors(address, file string) (sum, total uint64, ok bool) {
	for line := range strings.Lines(host.Text(c.host, pci.Path(address, file))) {
		name, text, _ := strings.Cut(strings.TrimSpace(line), " ")
		count, _ := strconv.ParseUint(text, 10, 64)
		switch {
		case strings.HasPrefix(name, "TOTAL_"):
			total, ok = count, true
		case count == 0, slices.Contains(requestErrors, name):
		case c.passedThrough && slices.Contains(resetErrors, name):
		default:
			sum += count
		}
	}
	return sum, total, ok
}
