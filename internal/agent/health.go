package agent

import (
	"context"
	"errors"
	"log/slog"

	"riser.io/riser/internal/plan"
)

// markUnhealthy stops the allocation of each unit on offer for which why gives a reason. That is
// always safe, so it waits for nothing: not for the kubelet's word, nor for the journal.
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

// keepServing is for a pass that cannot offer anything anew. It tells the scheduler, and a kubelet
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
