package match

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// vfRanges is a set of VF indexes. The empty one holds every index.
type vfRanges []vfRange

type vfRange struct{ first, last int }

// parseVFRanges parses text such as "0,2,4-7".
func parseVFRanges(text string) (vfRanges, error) {
	if text == "" {
		return nil, nil
	}
	var ranges vfRanges
	for part := range strings.SplitSeq(text, ",") {
		low, high, isRange := strings.Cut(part, "-")
		if !isRange {
			high = low
		}
		first, firstErr := strconv.ParseUint(low, 10, 16)
		last, lastErr := strconv.ParseUint(high, 10, 16)
		if firstErr != nil || lastErr != nil || first > last {
			return nil, fmt.Errorf("%q is neither an index nor a rising range such as 0-3", part)
		}
		ranges = append(ranges, vfRange{int(first), int(last)})
	}
	return ranges, nil
}

func (r vfRanges) contains(index int) bool {
	return len(r) == 0 || slices.ContainsFunc(r, func(r vfRange) bool { return r.first <= index && index <= r.last })
}
