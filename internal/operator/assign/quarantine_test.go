package assign

import (
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"riser.io/riser/api/v1alpha1"
)

func TestWhatStaysInQuarantine(t *testing.T) {
	const a, b, slice = "0000:1a:00.0", "0000:2b:00.0", "MIG-1"
	type names = []string
	type annotations = map[string]string
	const add, release = v1alpha1.AnnotationQuarantine, v1alpha1.AnnotationRelease
	reported := []v1alpha1.Quarantine{{Name: a, Device: a}}
	for name, tc := range map[string]struct {
		annotations           annotations
		before, ending        names
		reported              []v1alpha1.Quarantine
		agentBehind           bool
		wantKept, wantToldEnd names
	}{
		"another is added before the agent has seen the first": {annotations: annotations{add: b}, before: names{a}, agentBehind: true, wantKept: names{a, b}},
		"an empty list ends nothing":                           {annotations: annotations{add: ""}, before: names{a}, reported: reported, wantKept: names{a}},
		"the annotation is removed":                            {before: names{a}, reported: reported, wantToldEnd: names{a}},
		"the DeviceNode is new":                                {reported: reported, wantKept: names{a}},
		"the agent has not seen the end":                       {ending: names{a}, agentBehind: true, wantToldEnd: names{a}},
		"the agent could not act on the end":                   {ending: names{a}, reported: reported, wantToldEnd: names{a}},
		"the agent has acted on the end":                       {ending: names{a}},
		"it is named again while it ends":                      {annotations: annotations{add: a}, ending: names{a}, reported: reported, wantKept: names{a}},
		"a mistyped release ends nothing":                      {annotations: annotations{add: a, release: b}, before: names{a}, reported: reported, wantKept: names{a}},
		"a slice is released by its GPU": {
			annotations: annotations{add: b + "," + slice, release: "1A:00.0"}, before: names{b, slice},
			reported: []v1alpha1.Quarantine{{Name: slice, Device: a}}, wantKept: names{b}, wantToldEnd: names{slice},
		},
	} {
		node := &v1alpha1.DeviceNode{
			ObjectMeta: metav1.ObjectMeta{Annotations: tc.annotations},
			Spec:       &v1alpha1.DeviceNodeSpec{Quarantined: tc.before, Unquarantined: tc.ending},
			Status:     v1alpha1.DeviceNodeStatus{Quarantined: tc.reported},
		}
		if tc.agentBehind {
			node.Generation++
		}
		kept, ended := quarantine(node)
		require.Equal(t, tc.wantKept, kept, name)
		require.Equal(t, tc.wantToldEnd, ended, name)
	}
}
