package convert

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"riser.io/riser/api/v1alpha1"
)

// maxOverlapping bounds how many pools are compared on a port. No node can have more policies.
const maxOverlapping = 256

// portUser is a pool that names a port.
type portUser struct {
	*sriovPolicy
	// index is the pool's in its policy.
	index int
	sriov *v1alpha1.SRIOV
}

// port holds the pools that name one port. A fleet can have a policy for each node, all with the same
// port, so they are grouped by the label that best tells their nodes apart.
type port struct {
	all []portUser
	// byValue has those whose selectors have the label, and unlabelled the rest.
	label      string
	byValue    map[string][]portUser
	unlabelled []portUser
}

// ports are by an interface's name or an address.
type ports map[string]*port

func indexPorts(policies []*sriovPolicy) ports {
	index := ports{}
	for _, p := range policies {
		for i, pool := range p.spec.Pools {
			for _, name := range slices.Concat(pool.Match.Interfaces, pool.Match.Addresses) {
				if index[name] == nil {
					index[name] = &port{byValue: map[string][]portUser{}}
				}
				index[name].all = append(index[name].all, portUser{p, i, pool.SRIOV})
			}
		}
	}
	for _, port := range index {
		port.group()
	}
	return index
}

func (p *port) group() {
	values, seen := map[string]int{}, map[[2]string]bool{}
	for _, user := range p.all {
		for key, value := range user.labels() {
			if label := [2]string{key, value}; !seen[label] {
				seen[label] = true
				values[key]++
			}
		}
	}
	for _, key := range slices.Sorted(maps.Keys(values)) {
		if values[key] > values[p.label] {
			p.label = key
		}
	}
	for _, user := range p.all {
		if value, has := user.labels()[p.label]; has {
			p.byValue[value] = append(p.byValue[value], user)
		} else {
			p.unlabelled = append(p.unlabelled, user)
		}
	}
}

// overlapping returns the pools that can share a port of one node with p's pool, by rising precedence. The result includes that pool.
func (index ports) overlapping(p *sriovPolicy, pool v1alpha1.Pool) (users []portUser) {
	for _, name := range slices.Concat(pool.Match.Interfaces, pool.Match.Addresses) {
		port := index[name]
		near, unlabelled := port.all, []portUser(nil)
		if value, has := p.labels()[port.label]; has {
			near, unlabelled = port.byValue[value], port.unlabelled
		}
		if len(near)+len(unlabelled) > maxOverlapping {
			port.all[0].from.about().lose("more than %d policies can name %s on one node, so their VFs were not compared. Check numVFs and vfs by hand", maxOverlapping, name)
			continue
		}
		for _, other := range slices.Concat(near, unlabelled) {
			if !labels.Conflicts(p.labels(), other.labels()) {
				users = append(users, other)
			}
		}
	}
	slices.SortFunc(users, func(a, b portUser) int {
		return cmp.Or(cmp.Compare(a.spec.Priority, b.spec.Priority), cmp.Compare(a.index, b.index))
	})
	return slices.Compact(users)
}

// splitSharedPorts gives each port a pool of its own where another policy asks one of them for
// another number of VFs, so that settling that number leaves the other ports as they are.
func (p *sriovPolicy) splitSharedPorts(index ports) {
	var pools []v1alpha1.Pool
	for _, pool := range p.spec.Pools {
		disputes := func(other portUser) bool { return !ptr.Equal(pool.SRIOV.NumVFs, other.sriov.NumVFs) }
		names := *portsOf(&pool.Match)
		if len(names) > maxPools || !slices.ContainsFunc(index.overlapping(p, pool), disputes) {
			pools = append(pools, pool)
			continue
		}
		for _, name := range names {
			single := pool.DeepCopy()
			*portsOf(&single.Match) = []string{name}
			pools = append(pools, *single)
		}
	}
	p.spec.Pools = pools
}

func portsOf(m *v1alpha1.Match) *[]string {
	if len(m.Interfaces) > 0 {
		return &m.Interfaces
	}
	return &m.Addresses
}

// share settles the ports that a policy names together with those of lower precedence.
func (p *sriovPolicy) share(index ports) {
	for _, own := range p.spec.Pools {
		for _, other := range index.overlapping(p, own) {
			if other.spec.Priority < p.spec.Priority && own.SRIOV.NumVFs != nil && other.sriov.NumVFs != nil {
				p.sharePort(own, other)
			}
		}
	}
}

// sharePort does as the SR-IOV operator: a port gets the larger number of VFs if both pools keep
// their ranges, and an overlapping range is dropped whole.
func (p *sriovPolicy) sharePort(own v1alpha1.Pool, loser portUser) {
	first, last := bounds(own.SRIOV)
	otherFirst, otherLast := bounds(loser.sriov)
	disjoint := last < otherFirst || otherLast < first
	survives := disjoint && own.ResourceName != loser.spec.Pools[loser.index].ResourceName
	hasVFsLeft := otherFirst < first || min(otherLast, *own.SRIOV.NumVFs-1) > last
	if !survives && hasVFsLeft {
		loser.from.about().lose("the SR-IOV operator drops this range where the policy %s applies; Riser gives it the VFs that are left. Check its sriov.vfs", p.from.doc.Name)
	}
	outranked := !survives && p.priority != loser.priority
	if *own.SRIOV.NumVFs == *loser.sriov.NumVFs || outranked {
		return
	}
	if !maps.Equal(p.labels(), loser.labels()) {
		loser.from.about().lose("where the policy %s applies too, its numVfs counts, and not the larger of the two. Give both the same sriov.numVFs", p.from.doc.Name)
		return
	}
	most := max(*own.SRIOV.NumVFs, *loser.sriov.NumVFs)
	for _, sriov := range []*v1alpha1.SRIOV{own.SRIOV, loser.sriov} {
		sriov.VFs, sriov.NumVFs = cmp.Or(sriov.VFs, firstVFs(*sriov.NumVFs)), &most
	}
}

func bounds(sriov *v1alpha1.SRIOV) (first, last int32) {
	switch read, _ := fmt.Sscanf(sriov.VFs, "%d-%d", &first, &last); read {
	case 0:
		return 0, *sriov.NumVFs - 1
	case 1:
		return first, first
	default:
		return first, last
	}
}
