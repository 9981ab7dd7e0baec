package agent

import (
	"context"
	"fmt"
	"log/slog"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/agent/holders"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/plan"
)

// serve advertises each pool once its files are written. One that fails does not stop the others.
func (a *agent) serve(ctx context.Context, node *v1alpha1.DeviceNode, p *plan.Plan, view holders.View) (problems []v1alpha1.Problem) {
	report := func(reason v1alpha1.Reason, format string, args ...any) {
		problems = append(problems, v1alpha1.Problem{Reason: reason, Message: fmt.Sprintf(format, args...)})
	}
	pools := slices.Clone(p.Pools)
	for i, pool := range pools {
		if err := a.files.Write(pool, view.Grants); err != nil {
			report(v1alpha1.ReasonServingFailed, "%s cannot be served: %v. Check that the directory is writable and has room.", pool.ResourceName, err)
			pools[i].Units = nil // A pod that got one could not start.
		}
	}
	if err := a.dra.Serve(ctx, nodeUID(node), pools); err != nil {
		report(v1alpha1.ReasonResourceSlicePending, "The DRA driver is not up to date: %v. If this lasts, check the kubelet's log and the agent's.", err)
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
		pool.Units = slices.DeleteFunc(pool.Units, a.dra.Lingers)
		if err := a.plugins.Serve(ctx, pool); err != nil {
			report(v1alpha1.ReasonDevicePluginPending, "%s is not advertised yet: %v. If this lasts, check the kubelet's log.", pool.ResourceName, err)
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
