// Package advertise decides which units the node offers now, counts those that it will offer once the steps
// are done, and gives the Node its labels.
package advertise

import (
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/plan/model"
)

// Pools returns what the node offers. faults are the records that the health stage keeps.
func Pools(n *model.Node, w *model.Wanted, repairs *model.Repairs, s *model.Schedule, faults map[string][]model.Fault) (*model.Offering, model.Findings) {
	a := advertiser{node: n, wanted: w, repairs: repairs, schedule: s, faulted: sets.New[string](), out: &model.Offering{
		Offers: map[string]model.Offer{}, Labels: map[string]string{},
		Predicted: map[string][]device.PoolAssignment{}, Served: map[string]int{}, Awaited: map[*model.Card][]v1alpha1.Holder{},
	}}
	for _, e := range w.Named {
		a.out.Pools = append(a.out.Pools, model.Pool{ResourceName: e.ResourceName, Mode: e.Mode, API: e.API, Foreign: n.Usage.ForeignResources[e.ResourceName]})
	}
	for _, ref := range slices.Sorted(maps.Keys(w.Assignments)) {
		a.credit(w.Assignments[ref].Resource, w.Assignments[ref].Policy)
	}
	for _, vfs := range w.DriverVFs {
		a.credit(vfs.Assignment.Resource, vfs.Assignment.Policy)
		a.describePassthrough(vfs.Device.PredictVF(0), vfs.Assignment)
		a.pool(vfs.Assignment.Resource).Count += vfs.Gain
	}
	for _, c := range s.Cards {
		a.countOffered(c)
		a.offer(c)
		a.count(c)
		a.describe(c)
	}
	a.reportOtherFaults(faults)
	a.offerForTests()
	a.retireOffers()
	a.labelGPUs()
	// A pool that has just been withdrawn is listed for what it had, and leaves with the next plan.
	a.found.Poll = a.found.Poll || slices.ContainsFunc(a.out.Pools, func(pool model.Pool) bool { return pool.Before > 0 && len(pool.Units) == 0 })
	return a.out, a.found
}

type advertiser struct {
	node     *model.Node
	wanted   *model.Wanted
	repairs  *model.Repairs
	schedule *model.Schedule
	// faulted has the address of each device of which a fault is reported.
	faulted sets.Set[string]
	out     *model.Offering
	found   model.Findings
}

// pool returns the pool with a name, which it adds if need be. The pointer is good until the next call.
func (a *advertiser) pool(resource string) *model.Pool {
	i := slices.IndexFunc(a.out.Pools, func(pool model.Pool) bool { return pool.ResourceName == resource })
	if i < 0 {
		i, a.out.Pools = len(a.out.Pools), append(a.out.Pools, model.Pool{ResourceName: resource})
	}
	return &a.out.Pools[i]
}

// credit notes that a policy has a unit for a pool.
func (a *advertiser) credit(resource, policy string) {
	pool := a.pool(resource)
	pool.Policies = withSorted(pool.Policies, policy)
}

// withSorted adds a value to a sorted list, unless the list has it.
func withSorted(list []string, value string) []string {
	if i, found := slices.BinarySearch(list, value); !found {
		return slices.Insert(list, i, value)
	}
	return list
}
