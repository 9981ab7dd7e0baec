package match

import (
	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/plan/model"
)

// refusedByCluster refuses a pool with slices on demand in a cluster that cannot have them. The pool does not
// even take its name, so that another pool of that name goes on serving.
func (b *builder) refusedByCluster(e *entry) bool {
	why := b.node.OnDemandRefusal
	if why == nil || e.request.OnDemand() == "" {
		return false
	}
	b.found.Poll = true // A feature gate is turned on without an event.
	b.refuseEverywhere(e, model.Problem(why.Reason, "The %s claims nothing: %s.", e, why.Message))
	return true
}

// onDemandObstacle says why a GPU cannot have the slices that an entry would make for claims.
func (a assigner) onDemandObstacle(e *entry, f *device.Function) *v1alpha1.Problem {
	why := "Riser makes no slices on demand on such a GPU. Match other GPUs"
	if obstacle := a.node.Vendors.TraitsOf(f).OnDemandObstacle; obstacle != nil {
		why = obstacle(f, e.request.OnDemand())
	}
	if why == "" {
		return nil
	}
	return new(model.Problem(v1alpha1.ReasonUnsupportedDevice, "%s cannot be divided for the %s: %s.", f, e, why))
}

// passesOverForSlices leaves to later pools a GPU that cannot be divided at all, unless the entry names that GPU.
func (a assigner) passesOverForSlices(e *entry, f *device.Function) bool {
	if e.request.OnDemand() == "" || f.GPU == nil || e.selector.names(lineage(a.node, f)) || canHaveSlices(a.node, f) {
		return false
	}
	why := a.onDemandObstacle(e, f)
	if why != nil {
		e.passedOver = append(e.passedOver, *why)
	}
	return why != nil
}
