package labels

import (
	"encoding/json"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/checks"
	"riser.io/riser/internal/operator/fleet"
)

// Leftovers reports whether the Node has a label that is due to be removed.
func Leftovers(s checks.State) bool {
	if !s.StatusTrusted() {
		return false
	}
	want, _ := wanted(s)
	return slices.Contains(slices.Collect(maps.Values(due(s.Node, want))), nil)
}

// due returns the edits that give the Node the wanted labels. A vendor's label that someone else
// has set or changed is theirs, and stays as it is.
func due(node *corev1.Node, want map[string]string) fleet.LabelEdits {
	written := recorded(node)
	return fleet.DiffLabels(node.Labels, want, func(key string) bool {
		_, ok := written[key]
		return ok || own(key)
	})
}

// recorded returns the vendors' labels that still have the values which Riser gave them.
func recorded(node *corev1.Node) map[string]string {
	var record map[string]string
	if json.Unmarshal([]byte(node.Annotations[v1alpha1.AnnotationLabels]), &record) != nil || record == nil {
		return map[string]string{}
	}
	maps.DeleteFunc(record, func(key, value string) bool {
		have, present := node.Labels[key]
		// A kubelet can annotate its own Node, so the record is not taken on trust.
		return !present || have != value || !vendors.MatchString(key)
	})
	return record
}

// recordAfter returns the annotation that records Riser's vendor labels after the edits, or "" if none is left.
func recordAfter(node *corev1.Node, edits fleet.LabelEdits) string {
	record := recorded(node)
	for key, value := range edits {
		if value == nil {
			delete(record, key)
		} else if !own(key) {
			record[key] = *value
		}
	}
	if len(record) == 0 {
		return ""
	}
	text, _ := json.Marshal(record) // Strings always encode.
	return string(text)
}
