package match

import (
	"cmp"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/cpuset"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/plan/model"
)

// entry is one pool of one policy, ready for matching.
type entry struct {
	*model.Entry
	selector selector
	request  device.DivisionRequest
	// vfs holds the indexes in sriov.vfs, which has the format of a Linux CPU list.
	vfs cpuset.CPUSet

	// refused holds the addresses of the cards that the pool may not divide.
	refused sets.Set[string]
	// passedOver says why the pool skipped devices that it matches without naming them. That is only
	// news if the pool ends up empty.
	passedOver []v1alpha1.Problem
}

func newEntry(policy string, pool v1alpha1.Pool, rank int) *entry {
	pool.Mode = cmp.Or(pool.Mode, v1alpha1.ModeContainer)
	if pool.API == v1alpha1.APIDevicePlugin {
		pool.API = ""
	}
	return &entry{
		Entry:    &model.Entry{Pool: pool, Policy: policy, Undecided: sets.New[string]()},
		selector: newSelector(pool.Match), request: device.RequestOf(pool, rank), refused: sets.New[string](),
	}
}

func (e *entry) numVFs() (count int, divides bool) {
	if e.SRIOV == nil || e.SRIOV.NumVFs == nil {
		return 0, false
	}
	return int(*e.SRIOV.NumVFs), true
}

func (e *entry) takesVF(index int) bool { return e.vfs.IsEmpty() || e.vfs.Contains(index) }

func assignmentTo(e *model.Entry) device.PoolAssignment {
	to := device.PoolAssignment{
		Policy: e.Policy, Resource: e.ResourceName, Mode: e.Mode, API: e.API,
		RDMA: e.RDMA, VhostNet: e.VhostNet, ExcludeTopology: e.ExcludeTopology, IgnoreLink: e.LinkHealth != nil && !*e.LinkHealth,
		UnsafeNoIOMMU: e.UnsafeNoIOMMU,
	}
	to.Features.IMEXChannel = e.IMEXChannel
	if e.PowerLimitWatts != nil {
		to.PowerLimitWatts = int(*e.PowerLimitWatts)
	}
	to.OnDemand = device.RequestOf(e.Pool, 0).OnDemand()
	if e.Sharing != nil {
		to.Replicas = int(e.Sharing.Replicas)
		if e.Sharing.Strategy != v1alpha1.SharingTimeSlicing {
			to.Strategy = e.Sharing.Strategy
		}
	}
	if e.SRIOV != nil && e.SRIOV.MTU != nil {
		to.MTU = int(*e.SRIOV.MTU)
	}
	return to
}

// orderEntries flattens the policies, which come in order of precedence, and leaves out each
// entry that cannot stand beside an earlier one.
func (b *builder) orderEntries() {
	// The default policy must not offer what any pool of the node excludes.
	var excluded []string
	for _, policy := range b.node.Spec.Policies {
		for _, pool := range policy.Pools {
			excluded = append(excluded, pool.Match.Exclude...)
		}
	}
	firstByVariable := map[string]*entry{}
	for _, policy := range b.node.Spec.Policies {
		for _, pool := range policy.Pools {
			if policy.Default {
				pool.Match.Exclude = excluded
			}
			e := newEntry(policy.Name, pool, len(b.entries))
			if b.refusedByCluster(e) {
				continue
			}
			if !slices.ContainsFunc(b.wanted.Named, func(named *model.Entry) bool { return named.ResourceName == e.ResourceName }) {
				b.wanted.Named = append(b.wanted.Named, e.Entry)
			}
			variable := device.VariableSuffix(e.ResourceName)
			first := cmp.Or(firstByVariable[variable], e)
			firstByVariable[variable] = first
			if why := e.prepare(first); why != "" {
				b.dropEntry(e, first, why)
				continue
			}
			b.entries, b.wanted.Entries = append(b.entries, e), append(b.wanted.Entries, e.Entry)
		}
	}
}

// dropEntry reports an entry that cannot stand beside first, an earlier one with its name.
func (b *builder) dropEntry(e, first *entry, why string) {
	conflict := model.Problem(v1alpha1.ReasonPoolConflict, "The %s claims nothing: %s.", e, why)
	if first.Policy == e.Policy {
		b.refuseEverywhere(e, conflict)
		return
	}
	b.wanted.Displaced[e.Name()] = first.Policy
	b.conflicts.record(e.Policy, first.Policy, nil, "the name "+e.ResourceName)
	// An optional pool is a fallback, which other policies are meant to override.
	if !e.Optional() {
		b.found.Add(e.Blame(conflict))
	}
}

// prepare readies an entry for matching, or says why it cannot be used after first.
func (e *entry) prepare(first *entry) string {
	switch {
	case first.ResourceName != e.ResourceName:
		return fmt.Sprintf("its environment variables would have the same names as those of the %s. Rename one of them", first)
	case first.Mode != e.Mode:
		return fmt.Sprintf("it has mode %s, and the earlier %s has mode %s. Give both the same mode, or different resource names", e.Mode, first, first.Mode)
	case first.API != e.API:
		return fmt.Sprintf("it has api %s, and the earlier %s has api %s. Give both the same api, or different resource names",
			cmp.Or(e.API, v1alpha1.APIDevicePlugin), first, cmp.Or(first.API, v1alpha1.APIDevicePlugin))
	case assignmentTo(first.Entry).Replicas != assignmentTo(e.Entry).Replicas, assignmentTo(first.Entry).Strategy != assignmentTo(e.Entry).Strategy:
		return fmt.Sprintf("its sharing differs from that of the earlier %s. Give both the same sharing, or different resource names", first)
	case e.SRIOV == nil:
		return ""
	}
	var err error
	if e.vfs, err = cpuset.Parse(e.SRIOV.VFs); err != nil {
		return "sriov.vfs: " + err.Error()
	}
	return ""
}
