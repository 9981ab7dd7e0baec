package assign

import (
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"riser.io/riser/api/v1alpha1"
)

func TestARequestFromABackupIsDropped(t *testing.T) {
	restored := &v1alpha1.DeviceNode{
		ObjectMeta: metav1.ObjectMeta{UID: "new", Generation: 1, Annotations: map[string]string{v1alpha1.AnnotationRepair: "x"}},
		Spec:       &v1alpha1.DeviceNodeSpec{Requests: []v1alpha1.DeviceRequest{{ID: "old-1-0", Action: v1alpha1.RequestRepair, Device: "x"}}},
	}
	want := &v1alpha1.DeviceNode{Spec: &v1alpha1.DeviceNodeSpec{}}
	copyRequests(want, restored)
	require.Empty(t, want.Spec.Requests)
	require.Empty(t, want.Annotations)
}

func TestAKeptVersionRepairsNoMoreBoldlyThanTheLatest(t *testing.T) {
	bold, off := &v1alpha1.Repair{UpTo: v1alpha1.RecoveryReboot, Drain: v1alpha1.DrainEvict}, &v1alpha1.Repair{UpTo: v1alpha1.RecoveryNone, Drain: v1alpha1.DrainEvict}
	for _, tc := range []struct {
		kept, latest *v1alpha1.Repair
		want         string
	}{
		{bold, nil, "Reset Wait"},
		{bold, off, "None Evict"},
		{nil, off, "None Wait"},
		{nil, bold, "Reset Wait"},
		{off, bold, "None Evict"},
	} {
		got := withSafestRollout(v1alpha1.AssignedPolicy{Repair: tc.kept}, v1alpha1.AssignedPolicy{Repair: tc.latest}).Repair.WithDefaults()
		require.Equal(t, tc.want, string(got.UpTo)+" "+string(got.Drain))
	}
}
