package cli

import (
	"context"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"riser.io/riser/internal/cli/preview"
	"riser.io/riser/internal/operator/checks"
	"riser.io/riser/internal/operator/openshift"
)

func (c *cluster) planMachineConfigs(ctx context.Context, snapshot preview.Snapshot, edit preview.Edit) ([]openshift.ConfigChange, error) {
	if !slices.ContainsFunc(snapshot.Nodes, func(s checks.State) bool { return checks.OnOpenShift(s.Node) }) {
		return nil, nil
	}
	pools, err := c.listIfServed(ctx, openshift.PoolKind)
	if err != nil {
		return nil, err
	}
	configs, err := c.listIfServed(ctx, openshift.MachineConfigKind)
	if err != nil {
		return nil, err
	}
	return preview.MachineConfigs(snapshot, edit, configs, pools)
}

// listIfServed returns nothing for a kind that the cluster lacks, such as MachineConfigs under a hosted control plane.
func (c *cluster) listIfServed(ctx context.Context, kind schema.GroupVersionKind) ([]unstructured.Unstructured, error) {
	list := &unstructured.UnstructuredList{}
	list.SetGroupVersionKind(kind.GroupVersion().WithKind(kind.Kind + "List"))
	if err := c.client.List(ctx, list); err != nil && !apierrors.IsNotFound(err) {
		return nil, c.explain(query{plural: kind.Kind + "s"}, err)
	}
	return list.Items, nil
}

func drawMachineConfigs(p *page, report preview.Report) {
	verbs := map[string]string{openshift.ActionCreate: "creates", openshift.ActionDelete: "deletes"}
	for _, change := range report.MachineConfigs {
		p.line("Riser %s the MachineConfig %s, so OpenShift drains and reboots %s of MachineConfigPool %s: %s",
			verbs[change.Action], change.Name, checks.Count(len(change.Nodes), "node"), checks.List(change.Pools), checks.List(change.Nodes))
		p.line("  That drain may evict any pod there, and is not in the counts below")
		p.gap()
	}
	if report.MachineConfigsUnknown {
		p.line("This plan lacks the reboots that a MachineConfig may cause. To see them, plan as a user who may list MachineConfigs and MachineConfigPools.")
		p.gap()
	}
}
