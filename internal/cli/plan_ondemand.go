package cli

import (
	"context"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/kubernetes"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/agent/dra"
	"riser.io/riser/internal/cli/preview"
)

// askForPartitionableDevices asks the cluster what its agents would, if any policy has slices on demand.
func (c *cluster) askForPartitionableDevices(ctx context.Context, snapshot *preview.Snapshot, edit preview.Edit) error {
	if !slices.ContainsFunc(slices.Concat(snapshot.Policies, edit.Apply), func(policy v1alpha1.DevicePolicy) bool {
		return slices.ContainsFunc(policy.Spec.Pools, v1alpha1.SlicesOnDemand)
	}) {
		return nil
	}
	api, err := kubernetes.NewForConfig(c.config)
	if err != nil {
		return err
	}
	layout, err := dra.AskLayout(ctx, api, "riser-probe")
	if snapshot.OnDemandUnknown = apierrors.IsForbidden(err); snapshot.OnDemandUnknown {
		return nil
	}
	snapshot.OnDemandRefusal = layout.Refusal()
	return err
}
