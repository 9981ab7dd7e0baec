package match

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"riser.io/riser/api/v1alpha1"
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
		e := withVFs(strings.Join(parts, ","))
		require.Empty(t, e.prepare(e))
		for i := range 42 {
			require.Equal(t, want[i], e.takesVF(i), "index %d", i)
		}
	})
}

// The CRD's pattern refuses every other kind of malformed range.
func TestAFallingRangeIsRefused(t *testing.T) {
	e := withVFs("0,3-1")
	require.Contains(t, e.prepare(e), `sriov.vfs: invalid range "3-1"`)
}

func withVFs(indexes string) *entry {
	return newEntry("p", v1alpha1.Pool{ResourceName: "example.com/x", SRIOV: &v1alpha1.SRIOV{VFs: indexes}}, 0)
}
