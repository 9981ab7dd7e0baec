package pci

import (
	"fmt"
	"math"
	"slices"
	"strings"
)

// A function's "resource" has a line for each of its six BARs, one for its ROM, and then one for
// each BAR of its VFs, which spans that BAR of all the VFs that it can have.
const (
	barCount   = 6
	firstVFBAR = barCount + 1
	// memoryFlag is the kernel's IORESOURCE_MEM.
	memoryFlag = 0x200
)

// windows are the sizes in bytes of a function's resources. A resource that is not memory has the size 0.
type windows [firstVFBAR + barCount]uint64

func parseWindows(text string) windows {
	var w windows
	lines := strings.Split(text, "\n")
	for i, line := range lines[:min(len(lines), len(w))] {
		var start, end, flags uint64
		if _, err := fmt.Sscan(line, &start, &end, &flags); err == nil && flags&memoryFlag != 0 && end > start {
			w[i] = end - start + 1
		}
	}
	return w
}

func (w windows) largestBAR() int32 { return mebibytes(slices.Max(w[:barCount])) }

func (w windows) largestVFBAR(totalVFs int) int32 {
	return mebibytes(slices.Max(w[firstVFBAR:]) / uint64(max(1, totalVFs)))
}

func mebibytes(size uint64) int32 {
	if size == 0 {
		return 0
	}
	return int32(min((size-1)>>20+1, math.MaxInt32))
}
