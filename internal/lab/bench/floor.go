package bench

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/api/v1alpha1"
)

// floor returns how long an administrator's bare client takes to give as many new nodes what the
// first one has by now, with one write for each step.
func (b *bench) floor(ctx context.Context, model *v1alpha1.DeviceNode, modelNode *corev1.Node) (time.Duration, error) {
	name := func(i int) string { return fmt.Sprint("floor-", i) }
	owners := make([]types.UID, b.Nodes)
	if err := each(ctx, b.Nodes, func(ctx context.Context, i int) error {
		node, err := b.plane.Client.CoreV1().Nodes().Create(ctx, syntheticNode(name(i)), metav1.CreateOptions{})
		owners[i] = node.UID
		return err
	}); err != nil {
		return 0, err
	}
	merge := func(patch map[string]any) client.Patch {
		data, _ := json.Marshal(patch) // It was JSON a moment ago.
		return client.RawPatch(types.MergePatchType, data)
	}
	report := model.Status
	report.Conditions = nil
	for key := range syntheticNode("").Labels {
		delete(modelNode.Labels, key)
	}
	var (
		reported = merge(map[string]any{"status": report})
		labelled = merge(map[string]any{"metadata": map[string]any{"labels": modelNode.Labels, "annotations": modelNode.Annotations}})
		judged   = merge(map[string]any{"status": map[string]any{"conditions": model.Status.Conditions}})
	)

	if err := sleep(ctx, quiet); err != nil { // The API server is still busy with the new Nodes.
		return 0, err
	}
	start := time.Now()
	err := each(ctx, b.Nodes, func(ctx context.Context, i int) error {
		owner := model.OwnerReferences[0]
		owner.Name, owner.UID = name(i), owners[i]
		node := &v1alpha1.DeviceNode{ObjectMeta: metav1.ObjectMeta{Name: name(i), OwnerReferences: []metav1.OwnerReference{owner}}, Spec: model.Spec.DeepCopy()}
		return errors.Join(
			b.client.Create(ctx, node), b.advertise(ctx, name(i), countsOf(report.Pools)), b.client.Status().Patch(ctx, node, reported),
			b.client.Patch(ctx, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name(i)}}, labelled), b.client.Status().Patch(ctx, node, judged),
		)
	})
	return time.Since(start), err
}
