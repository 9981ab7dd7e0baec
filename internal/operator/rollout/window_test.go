package rollout

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/fleet"
)

func TestWhenAPolicysWindowsAreOpen(t *testing.T) {
	fourHours := func(start, zone string) v1alpha1.Window {
		return v1alpha1.Window{Start: start, Duration: metav1.Duration{Duration: 4 * time.Hour}, TimeZone: zone}
	}
	type windows = []v1alpha1.Window
	berlin, lateFriday := fourHours("0 2 * * sat", "Europe/Berlin"), fourHours("0 22 * * fri", "")
	for name, test := range map[string]struct {
		windows     windows
		now, closed string
	}{
		"no windows":          {nil, "2027-01-01T12:00:00Z", ""},
		"just before":         {windows{berlin}, "2027-01-02T00:59:59Z", "opens at 2027-01-02T02:00:00+01:00"},
		"its first moment":    {windows{berlin}, "2027-01-02T01:00:00Z", ""},
		"its last moment":     {windows{berlin}, "2027-01-02T04:59:59.5Z", ""},
		"its end":             {windows{berlin}, "2027-01-02T05:00:00Z", "opens at 2027-01-09T02:00:00+01:00"},
		"in summer":           {windows{berlin}, "2027-07-03T00:00:00Z", ""},
		"past midnight":       {windows{berlin, lateFriday}, "2027-01-02T00:30:00Z", ""},
		"the earlier of two":  {windows{berlin, lateFriday}, "2027-01-01T12:00:00Z", "opens at 2027-01-01T22:00:00Z"},
		"the 31st of a month": {windows{fourHours("0 2 31 feb *", "")}, "2027-01-01T12:00:00Z", "will ever open"},
		"a backward range":    {windows{berlin, fourHours("0 2 * * fri-mon", "")}, "2027-01-02T01:00:00Z", "cannot be used"},
	} {
		t.Run(name, func(t *testing.T) {
			p := policy("p", 1)
			p.Spec.Rollout.Windows = test.windows
			now, err := time.Parse(time.RFC3339, test.now)
			require.NoError(t, err)
			closed := calendars{}.closed([]string{"p"}, fleet.Policies{p}, now)
			if test.closed == "" {
				require.Empty(t, closed)
				return
			}
			require.Len(t, closed, 1)
			require.Contains(t, closed[0], test.closed)
		})
	}
}
