package agent

import (
	"context"
	"errors"
	"log/slog"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/agent/holders"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/plan"
)

// serve advertises each pool once its files are written. A pool that fails does not stop the others.
func (a *agent) serve(ctx context.Context, node *v1alpha1.DeviceNode, p *plan.Plan, view holders.View) (problems problemList) {
	pools := slices.Clone(p.Pools)
	for i, pool := range pools {
		if err := a.files.Write(pool, view.Grants); err != nil {
			problems.add(v1alpha1.ReasonServingFailed, "%s cannot be served: %v. Check that the directory is writable and has room.", pool.ResourceName, err)
			pools[i].Units = nil // A pod that got one could not start.
		}
	}
	if err := a.dra.Serve(ctx, nodeUID(node), pools); err != nil {
		problems.add(v1alpha1.ReasonResourceSlicePending, "The DRA driver is not up to date: %v. If this lasts, check the kubelet's log and the agent's.", err)
	}
	ctx, cancel := context.WithTimeout(ctx, requestsTimeout)
	defer cancel()
	for _, claim := range view.Unused {
		if err := a.dra.Forget(ctx, claim); err != nil {
			slog.Warn("A claim without a pod cannot be checked", "claim", claim, "error", err)
			break
		}
	}
	// A kubelet that does not answer may have given a name to another plugin.
	if view.Usage.Unknown != "" {
		return problems
	}
	for _, pool := range forPlugins(pools) {
		pool.Units = slices.DeleteFunc(pool.Units, a.dra.StillPublished)
		if err := a.plugins.Serve(ctx, pool); err != nil {
			problems.add(v1alpha1.ReasonDevicePluginPending, "%s is not advertised yet: %v. If this lasts, check the kubelet's log.", pool.ResourceName, err)
		}
	}
	return problems
}

// forPlugins returns the pools as the device plugins are to see them, without what is offered through DRA.
func forPlugins(pools []plan.Pool) []plan.Pool {
	pools = slices.Clone(pools)
	for i := range pools {
		pool := &pools[i]
		pool.Units = slices.DeleteFunc(slices.Clone(pool.Units), func(unit device.Unit) bool { return unit.API == v1alpha1.APIDRA })
		if pool.API == v1alpha1.APIDRA {
			pool.Policies = nil
		}
	}
	return pools
}

// nodeUID returns the UID of a DeviceNode's Node, if it is known. The agent may not read that Node itself.
func nodeUID(node *v1alpha1.DeviceNode) types.UID {
	if node == nil || metav1.GetControllerOf(node) == nil {
		return ""
	}
	return metav1.GetControllerOf(node).UID
}

// markUnhealthy stops the allocation of each unit on offer for which why gives a reason. Marking is
// always safe, so it waits neither for the kubelet nor for the journal.
func (a *agent) markUnhealthy(why func(resource, id string) string) {
	a.plugins.MarkUnhealthy(why)
	a.dra.MarkUnhealthy(why)
}

// faultsIn returns why each of the pools' units is unhealthy.
func faultsIn(pools []plan.Pool) func(resource, id string) string {
	faults := map[[2]string]string{}
	for _, pool := range pools {
		for _, unit := range pool.Units {
			if unit.Unhealthy != "" {
				faults[[2]string{pool.ResourceName, unit.ID}] = unit.Unhealthy
			}
		}
	}
	return func(resource, id string) string { return faults[[2]string{resource, id}] }
}

// keepServing is for a pass that cannot offer anything anew. keepServing tells the scheduler, and a kubelet
// that has restarted, what is left of the last offer.
func (a *agent) keepServing(ctx context.Context, kubeletAnswers bool) {
	err := a.dra.Republish(ctx)
	// A kubelet that does not answer may have given a name to another plugin.
	if kubeletAnswers {
		ctx, cancel := context.WithTimeout(ctx, requestsTimeout)
		defer cancel()
		err = errors.Join(err, a.plugins.Reconnect(ctx))
	}
	if err != nil {
		slog.Warn("What the node offers is not up to date", "error", err)
	}
}
