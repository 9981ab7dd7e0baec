package repair

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/fleet"
)

var noon = time.Date(2030, time.January, 1, 12, 0, 0, 500e6, time.UTC)

func TestWhenTheBreakerTrips(t *testing.T) {
	for name, tc := range map[string]struct {
		nodes, faults    int
		apart            time.Duration
		approval         string
		uncounted        bool
		blocked, tripped bool
	}{
		"three of three":                      {nodes: 3, faults: 3},
		"four of four":                        {nodes: 4, faults: 4, blocked: true, tripped: true},
		"20%":                                 {nodes: 54, faults: 10},
		"past 20%, which is rounded down":     {nodes: 54, faults: 11, blocked: true, tripped: true},
		"never four within ten minutes":       {nodes: 10, faults: 10, apart: 201 * time.Second},
		"four within ten minutes":             {nodes: 10, faults: 4, apart: 199 * time.Second, blocked: true, tripped: true},
		"the nodes are yet to be counted":     {faults: 4, uncounted: true, blocked: true},
		"approved in the same second":         {nodes: 4, faults: 4, approval: "2030-01-01T12:00:00Z"},
		"approved just before":                {nodes: 4, faults: 4, approval: "2030-01-01T12:00:00.4Z", blocked: true, tripped: true},
		"an approval of the future is void":   {nodes: 4, faults: 4, approval: "2031-01-01T12:00:00Z", blocked: true, tripped: true},
		"an approval that is no time is void": {nodes: 4, faults: 4, approval: "yes", blocked: true, tripped: true},
	} {
		p := fleet.NewPolicy(&v1alpha1.DevicePolicy{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{v1alpha1.AnnotationApproveRepairs: tc.approval}}})
		if p.Status.Nodes = int32(tc.nodes); tc.uncounted {
			p.Generation++
		}
		b, now := newBreaker(), noon
		for i := range tc.faults {
			now = now.Add(tc.apart)
			b.add(p, fmt.Sprint(i), now, now)
			b.judge(p, now)
		}
		require.Equal(t, tc.blocked, b.blocks, name)
		b.judge(p, now.Add(time.Hour))
		require.Equal(t, tc.tripped, b.blocks, "%s, an hour later", name)
	}
}

func TestANewDeviceNodeMakesNoOldFaultNew(t *testing.T) {
	old := metav1.NewTime(noon.Add(-time.Hour))
	node := &v1alpha1.DeviceNode{ObjectMeta: metav1.ObjectMeta{CreationTimestamp: metav1.NewTime(noon)}}
	node.Status.Repairs = []v1alpha1.DeviceRepairs{
		{Device: "repaired", History: []v1alpha1.PastRepair{{Cause: v1alpha1.CauseFault, Since: old, Until: old, Outcome: v1alpha1.OutcomeRepaired}}},
		{Device: "asking", Current: &v1alpha1.CurrentRepair{Cause: v1alpha1.CauseFault, Since: old, Phase: v1alpha1.RepairPending}},
	}
	seen, news := updatedRecord(node, noon)
	require.Empty(t, news)
	require.False(t, counts(seen["repaired"].Seen, time.Time{}, noon))
	require.True(t, counts(seen["asking"].Seen, time.Time{}, noon), "the node's clock may be slow")
}
