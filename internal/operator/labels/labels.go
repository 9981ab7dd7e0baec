// Package labels copies to each Node the labels that its agent asks for, as far as they are Riser's to set.
package labels

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/checks"
	"riser.io/riser/internal/operator/fleet"
)

// retryRefused is how soon a label is tried again. No event tells that an admission rule has gone.
const retryRefused = time.Minute

type controller struct{ fleet.Env }

// Register adds the controller to the manager.
func Register(env fleet.Env) error {
	return env.NodeController("labels", fleet.NoParts).Complete(env.PerNode(controller{env}.reconcile))
}

// reconcile sets one Node's labels, and names those that it cannot set in the condition Unlabelled.
func (c controller) reconcile(ctx context.Context, s checks.State) (time.Duration, error) {
	// Until the status is trusted, pods may be selecting on the labels from before this DeviceNode was made.
	if !s.StatusTrusted() {
		return 0, nil
	}
	want, invalid := wanted(s)
	refusals, err := c.apply(ctx, s.Node, due(s.Node, want))
	if err != nil {
		return 0, err
	}
	var problem *v1alpha1.Problem
	if rejected := slices.Concat(invalid, refusals); len(rejected) > 0 {
		problem = fleet.Problemf(v1alpha1.ReasonLabelsRejected, "%s", strings.Join(rejected, " "))
	}
	if _, err = c.SetNodeCondition(ctx, s.DeviceNode, v1alpha1.ConditionUnlabelled, problem); len(refusals) > 0 {
		return retryRefused, err
	}
	return 0, err
}

// apply makes all edits in one write. If the API server refuses that, it makes them one at a time,
// and says which were refused.
func (c controller) apply(ctx context.Context, node *corev1.Node, all fleet.LabelEdits) (refusals []string, err error) {
	if _, err := c.write(ctx, node, all); !refused(err) {
		return nil, err
	}
	for _, key := range slices.Sorted(maps.Keys(all)) {
		written, err := c.write(ctx, node, fleet.LabelEdits{key: all[key]})
		switch {
		case refused(err):
			refusals = append(refusals, checks.Sentence(fmt.Sprintf("The API server refused the label %s: %v", key, errors.Unwrap(err))))
		case err != nil:
			return nil, err
		default:
			node = written
		}
	}
	return refusals, nil
}

// write makes the edits and records them at once, unless there is nothing to write.
func (c controller) write(ctx context.Context, node *corev1.Node, edits fleet.LabelEdits) (*corev1.Node, error) {
	record := recordAfter(node, edits)
	if len(edits) == 0 && record == node.Annotations[v1alpha1.AnnotationLabels] {
		return node, nil
	}
	return fleet.Patch(ctx, c.Client, node, "changing the labels", func(node *corev1.Node) {
		edits.Apply(node)
		fleet.SetOrDelete(node.Annotations, v1alpha1.AnnotationLabels, record)
	})
}

func refused(err error) bool {
	return apierrors.IsInvalid(err) || apierrors.IsForbidden(err) || apierrors.IsBadRequest(err)
}
