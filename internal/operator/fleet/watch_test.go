package fleet

import (
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/event"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/cache"
)

func TestAChangeOfHoldersWakesNoController(t *testing.T) {
	wakes := func(parts Parts, status v1alpha1.DeviceNodeStatus) bool {
		was := &v1alpha1.DeviceNode{ObjectMeta: metav1.ObjectMeta{ResourceVersion: "1"}}
		is := &v1alpha1.DeviceNode{ObjectMeta: metav1.ObjectMeta{ResourceVersion: "2"}, Status: status}
		_, err := cache.Trim(is)
		require.NoError(t, err)
		return parts.deviceNodeChanged(event.UpdateEvent{ObjectOld: was, ObjectNew: is})
	}
	for _, parts := range []Parts{NoParts, Conditions} {
		require.False(t, wakes(parts, v1alpha1.DeviceNodeStatus{Holders: []v1alpha1.UnitHolder{{Pod: "job"}}}))
		require.True(t, wakes(parts, v1alpha1.DeviceNodeStatus{Summary: "example.com/vf=1"}))
		require.Equal(t, parts == Conditions, wakes(parts, v1alpha1.DeviceNodeStatus{Conditions: []metav1.Condition{{Type: v1alpha1.ConditionReady}}}))
	}
}
