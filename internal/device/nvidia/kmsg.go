package nvidia

import (
	"bytes"
	"errors"
	"io"
	"regexp"
	"strconv"
	"syscall"
	"time"

	"riser.io/riser/internal/device/nvidia/nvml"
	"riser.io/riser/internal/host"
)

// loggedXID matches the driver's record of an XID. A priority below 8 is the kernel's own, which no program can give.
// Under MIG the GPU instance follows the address.
var loggedXID = regexp.MustCompile(`^[0-7],[^;]*;NVRM: Xid \((?:PCI:)?([0-9a-f]{4,}:[0-9a-f]{2}:[0-9a-f]{2})[^)]*\): (\d+)`)

// followXIDs passes on each XID that the kernel logs, until stop is called. Unlike NVML, this keeps no GPU open.
// If the log cannot be read, a GPU's fault still shows later in its recovery action and its counters.
func followXIDs(m host.Machine, onXID func(nvml.XID)) (stop func()) {
	const interval = 10 * time.Millisecond
	log, err := openKernelLog(m)
	if err != nil {
		return func() {}
	}
	stopping, stopped := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(stopped)
		defer syscall.Close(log) //nolint:errcheck // Nothing was written.
		for last := false; !last; {
			select {
			case <-stopping:
				last = true
			case <-time.After(interval):
			}
			for line := range bytes.Lines(readRecords(log)) {
				if found := loggedXID.FindSubmatch(line); found != nil {
					code, _ := strconv.Atoi(string(found[2])) // It is all digits.
					onXID(nvml.XID{Address: string(found[1]) + ".0", Code: code})
				}
			}
		}
	}()
	return func() {
		close(stopping)
		<-stopped
	}
}

// openKernelLog returns a descriptor that gives the records from now on.
func openKernelLog(m host.Machine) (int, error) {
	local, err := m.Files().Path("/dev/kmsg")
	if err != nil {
		return 0, err
	}
	log, err := syscall.Open(local, syscall.O_RDONLY|syscall.O_NONBLOCK|syscall.O_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	if _, err := syscall.Seek(log, 0, io.SeekEnd); err != nil {
		return 0, errors.Join(err, syscall.Close(log))
	}
	return log, nil
}

func readRecords(log int) (records []byte) {
	var record [8192]byte // The kernel refuses a read that has no room for a whole record.
	for {
		switch n, err := syscall.Read(log, record[:]); {
		case errors.Is(err, syscall.EPIPE), errors.Is(err, syscall.EINTR): // The first says that some records were overwritten.
		case n <= 0:
			return records
		default:
			records = append(records, record[:n]...)
		}
	}
}
