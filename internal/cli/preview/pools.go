package preview

import (
	"cmp"
	"slices"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/fleet"
	"riser.io/riser/internal/plan"
)

// Pool is one resource name on a node.
type Pool struct {
	ResourceName string `json:"resourceName"`
	// Before is how many healthy units are advertised now, and Count how many will be once the steps are done.
	Before int `json:"before"`
	Count  int `json:"count"`
	// Otherwise is what the node is on its way to under the present policies, if that is neither Before nor Count.
	Otherwise *int `json:"otherwise,omitempty"`
	// WithHostDriver is what Count would be if the host has a driver of its own, once Riser's is removed.
	WithHostDriver int `json:"withHostDriver,omitempty"`
	// API is set if the pool moves to another API.
	API v1alpha1.API `json:"api,omitempty"`
}

// comparePools lists each pool that the plan has, and each that vanishes from the baseline, which is
// the plan for the policies as they are.
func (n *Node) comparePools(baseline *plan.Plan) {
	for _, listed := range slices.Concat(n.Plan.Pools, baseline.Pools) {
		name := listed.ResourceName
		if slices.ContainsFunc(n.Pools, func(pool Pool) bool { return pool.ResourceName == name }) {
			continue
		}
		was, next := poolNamed(baseline, name), poolNamed(n.Plan, name)
		pool := Pool{ResourceName: name, Before: was.Before, Count: next.Count - next.Driverless}
		if next.Driverless > 0 {
			pool.WithHostDriver = next.Count
		}
		if otherwise := was.Count - was.Driverless; otherwise != pool.Before && otherwise != pool.Count {
			pool.Otherwise = &otherwise
		}
		if api, listed := n.wantedAPI(name); listed && pool.Count > 0 && n.offersThroughAnother(name, api) {
			pool.API = api
		}
		if _, listed := n.wantedAPI(name); listed || pool.Before+pool.Count > 0 || pool.Otherwise != nil {
			n.Pools = append(n.Pools, pool)
		}
	}
}

func poolNamed(p *plan.Plan, resource string) plan.Pool {
	pool, _ := fleet.First(p.Pools, func(pool plan.Pool) bool { return pool.ResourceName == resource })
	return pool
}

// wantedAPI returns the API of the node's first pool of that name, and whether the spec has such a pool.
func (n *Node) wantedAPI(resource string) (v1alpha1.API, bool) {
	for _, policy := range n.input.Spec.Policies {
		for _, pool := range policy.Pools {
			if pool.ResourceName == resource {
				return cmp.Or(pool.API, v1alpha1.APIDevicePlugin), true
			}
		}
	}
	return "", false
}

func (n *Node) offersThroughAnother(resource string, api v1alpha1.API) bool {
	for _, offer := range n.input.State.Offers {
		if offer.Assignment.Resource == resource && !offer.Withdrawn && cmp.Or(offer.Assignment.API, v1alpha1.APIDevicePlugin) != api {
			return true
		}
	}
	return false
}
