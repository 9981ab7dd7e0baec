package plan

import (
	"cmp"
	"fmt"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
)

// entry is one pool of one policy.
type entry struct {
	v1alpha1.Pool
	policy  string
	matcher matcher
	vfs     vfRanges
	request device.DivisionRequest

	// refused holds the addresses of the cards that it may not divide.
	refused set[string]
	// undecided holds the addresses of the cards whose future VFs it may or may not match.
	undecided set[string]
	// passedOver says why it skipped devices that it matches without naming them. That is only
	// news if the pool ends up empty.
	passedOver []v1alpha1.Problem
}

func (e *entry) String() string { return fmt.Sprintf("pool %s of policy %s", e.ResourceName, e.policy) }

func (e *entry) numVFs() (count int, divides bool) {
	if e.SRIOV == nil || e.SRIOV.NumVFs == nil {
		return 0, false
	}
	return int(*e.SRIOV.NumVFs), true
}

// replicas is 0 for a pool that is not shared.
func (e *entry) replicas() int {
	if e.Sharing == nil {
		return 0
	}
	return int(e.Sharing.Replicas)
}

// api is empty for DevicePlugin, as in the journal and the status.
func (e *entry) api() v1alpha1.API {
	if e.API == v1alpha1.APIDevicePlugin {
		return ""
	}
	return e.API
}

func (e *entry) claim(named bool) device.PoolAssignment {
	claim := device.PoolAssignment{
		Policy: e.policy, Resource: e.ResourceName, Mode: e.Mode, API: e.api(), Named: named,
		RDMA: e.RDMA, VhostNet: e.VhostNet, ExcludeTopology: e.ExcludeTopology, IgnoreLink: e.LinkHealth != nil && !*e.LinkHealth,
	}
	claim.Replicas = e.replicas()
	if e.SRIOV != nil && e.SRIOV.MTU != nil {
		claim.MTU = int(*e.SRIOV.MTU)
	}
	return claim
}

// orderEntries flattens the policies, which come in order of precedence, and leaves out each
// entry that cannot stand beside an earlier one.
func (p *planner) orderEntries() {
	firstByVariable := map[string]*entry{}
	for _, policy := range p.Spec.Policies {
		for _, pool := range policy.Pools {
			pool.Mode = cmp.Or(pool.Mode, v1alpha1.ModeContainer)
			pool.API = cmp.Or(pool.API, v1alpha1.APIDevicePlugin)
			if policy.Default {
				pool.Match.Exclude = p.allExclusions()
			}
			e := &entry{Pool: pool, policy: policy.Name, matcher: newMatcher(pool.Match), request: device.RequestOf(pool, len(p.entries)), refused: set[string]{}, undecided: set[string]{}}
			if named := p.pools.get(e.ResourceName); named.Mode == "" {
				named.Mode, named.API, named.Foreign = e.Mode, e.api(), p.Usage.ForeignResources[e.ResourceName]
			}

			variable := device.VariableSuffix(e.ResourceName)
			first := cmp.Or(firstByVariable[variable], e)
			firstByVariable[variable] = first
			if why := e.prepare(first); why != "" {
				p.dropEntry(e, first, why)
				continue
			}
			p.entries = append(p.entries, e)
		}
	}
	p.noteOtherUsers()
}

// allExclusions returns what any pool of the node excludes. The default policy must not offer it instead.
func (p *planner) allExclusions() (excluded []string) {
	for _, policy := range p.Spec.Policies {
		for _, pool := range policy.Pools {
			excluded = append(excluded, pool.Match.Exclude...)
		}
	}
	return excluded
}

// dropEntry reports an entry that cannot stand beside first, an earlier one with its name.
func (p *planner) dropEntry(e, first *entry, why string) {
	conflict := problem(v1alpha1.ReasonPoolConflict, "The %s claims nothing: %s.", e, why)
	if first.policy == e.policy {
		p.refuseEverywhere(e, conflict)
		return
	}
	p.displaced[PoolName{e.policy, e.ResourceName}] = first.policy
	p.outvote(e.policy, first.policy, nil, "the name "+e.ResourceName)
	// An optional pool is a fallback, which other policies are meant to override.
	if !e.Optional() {
		p.findings.add(about(conflict, e.policy))
	}
}

// prepare readies an entry for matching, or says why it cannot be used after first.
func (e *entry) prepare(first *entry) string {
	switch {
	case first.ResourceName != e.ResourceName:
		return fmt.Sprintf("its environment variables would have the same names as those of the %s. Rename one of them", first)
	case first.Mode != e.Mode:
		return fmt.Sprintf("it has mode %s, and the earlier %s has mode %s. Give them one mode, or two names", e.Mode, first, first.Mode)
	case first.API != e.API:
		return fmt.Sprintf("it has api %s, and the earlier %s has api %s. Give them one api, or two names", e.API, first, first.API)
	case first.replicas() != e.replicas():
		return fmt.Sprintf("its sharing differs from that of the earlier %s. Give them the same, or two names", first)
	case e.SRIOV == nil:
		return ""
	}
	var err error
	if e.vfs, err = parseVFRanges(e.SRIOV.VFs); err != nil {
		return "sriov.vfs: " + err.Error()
	}
	return ""
}
