package match

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"riser.io/riser/internal/lab/property"
)

func TestRangesHoldExactlyTheirIndexes(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		var parts []string
		want := map[int]bool{}
		for range rapid.IntRange(1, 8).Draw(t, "parts") {
			first := rapid.IntRange(0, 40).Draw(t, "first")
			last := rapid.IntRange(first, 40).Draw(t, "last")
			parts = append(parts, strings.TrimSuffix(fmt.Sprintf("%d-%d", first, last), fmt.Sprintf("-%d", first)))
			for i := first; i <= last; i++ {
				want[i] = true
			}
		}
		ranges, err := parseVFRanges(strings.Join(parts, ","))
		require.NoError(t, err)
		for i := range 42 {
			require.Equal(t, want[i], ranges.contains(i), "index %d", i)
		}
	})
}

func TestMalformedRangesAreRefused(t *testing.T) {
	for _, text := range []string{"3-1", "-1", "1-", "1,,2", "a", "1-2-3", " 1", "+1", "99999"} {
		_, err := parseVFRanges(text)
		require.Error(t, err, text)
	}
}
