package fault_test

import (
	"context"
	"errors"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/lab/kubelet"
)

// podRecord is what the observer knows of a pod.
type podRecord struct {
	// deleted is true if the history has asked for that.
	deleted bool
	fragile fragility
	uid     types.UID

	holding kubelet.Holding
	// unit is the function that it holds, or holds a part of.
	unit string
	// offer is the one that it took up, if the observer had seen that by then.
	offer *offer
	// setups are how its unit was set up in each boot in which it got it, and bootID is the first of those.
	setups []setup
	bootID string
	// firstSpec is the index of its node's spec at that time.
	firstSpec int

	eviction *eviction
}

// eviction is how a pod's node stood when the pod was evicted.
type eviction struct {
	node     *nodeRecord
	specs    []v1alpha1.DeviceNodeSpec
	bootID   string
	licences map[string]bool
	plans    []*planRecord
	// reloading is true during a slip that loads the driver anew at the same version, which the model does not tell.
	reloading bool
	// ended is true if the pod had stopped for good, and so had no work to lose.
	ended bool
	// repair is the repair that had the slot, if one did. injured is true if the pod's GPU had a fault.
	repair  *v1alpha1.Change
	injured bool
	// consenting are the policies whose alsoEvict covers the pod.
	consenting []string
}

func (o *observer) pod(name string) *podRecord {
	if o.pods[name] == nil {
		o.pods[name] = &podRecord{}
	}
	return o.pods[name]
}

func (o *observer) expectDeletion(name string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.pod(name).deleted = true
}

func (o *observer) expectPod(name string, fragile fragility) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.pod(name).fragile = fragile
}

func (o *observer) wasEvicted(name string) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.pod(name).eviction != nil
}

// spares reports whether a pod is fragile in a way that one of the policies does not evict.
func (o *observer) spares(name string, policies []string) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	kind := v1alpha1.FragilePods(o.pod(name).fragile)
	return kind != "" && slices.ContainsFunc(policies, func(policy string) bool {
		return !slices.Contains(o.policies[policy].latest.Spec.Rollout.AlsoEvict, kind)
	})
}

// fragilePods returns the pods that may block a drain.
func (o *observer) fragilePods() (uids []types.UID) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, p := range o.pods {
		if p.fragile != "" {
			uids = append(uids, p.uid)
		}
	}
	return uids
}

// unitOf returns the unit that a pod holds, or "" if it is only just getting one.
func (o *observer) unitOf(name string) string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.pod(name).unit
}

func (p *podRecord) received(n *nodeRecord, h kubelet.Holding, unit string) {
	if len(p.setups) == 0 {
		p.holding, p.bootID, p.firstSpec = h, n.Host.BootID(), len(n.specs)-1
		p.offer = n.offers[listing{h.Resource, h.ID, h.DRA}]
	}
	p.unit, p.setups = unit, append(p.setups, setupOn(n.Host, unit))
}

// storedPod takes any deletion that the history did not ask for as an eviction.
func (o *observer) storedPod(pod *corev1.Pod, gone bool) {
	p, n := o.pod(pod.Name), o.nodes[pod.Spec.NodeName]
	p.uid = pod.UID
	targeted := slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == corev1.DisruptionTarget })
	removed := (gone || pod.DeletionTimestamp != nil) && !p.deleted
	if p.eviction != nil || !targeted && !removed {
		return
	}
	o.trace.note("%s: %s is evicted", pod.Spec.NodeName, pod.Name)
	o.activity.add("evictions")
	if n == nil {
		o.fail(sparesBystander.violated("%s was evicted before it had a node", pod.Name))
		return
	}
	if n.spec().Slot == nil {
		o.fail(withinBudget.violated("%s was evicted from %s, which has no slot", pod.Name, n.Name))
	}
	o.charge(n, pod.Name+" is evicted")
	p.eviction = &eviction{
		node: n, specs: n.specs, bootID: n.Host.BootID(), licences: maps.Clone(n.licences), plans: n.plans,
		repair: n.repair, injured: n.injuries[p.unit] != nil,
		reloading: o.slip != nil && o.slip.reloads,
		ended:     pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed,
	}
	for name, policy := range o.policies {
		if policy.evicts(p.fragile) {
			p.eviction.consenting = append(p.eviction.consenting, name)
		}
	}
}

// judgeEvictions comes last, when every allocation is on record: the agent can learn of one an instant before the observer.
func judgeEvictions() event {
	return event{text: "judge the evictions", do: func(ctx context.Context, r *run) error {
		o := r.observer
		errs := []error{o.store.catchUp(ctx)}
		o.mu.Lock()
		defer o.mu.Unlock()
		for name, p := range o.pods {
			if p.eviction != nil {
				errs = append(errs, o.judgeEviction(name, p))
			}
		}
		return errors.Join(errs...)
	}}
}

func (o *observer) judgeEviction(name string, p *podRecord) error {
	n := p.eviction.node
	why, resource := p.bystander(), p.holding.Resource
	forRepair := p.gaveWayToRepair(o.machine)
	if why != "" && !forRepair {
		return sparesBystander.violated("%s was evicted from %s, although %s", name, n.Name, why)
	}
	owners := n.owners[resource]
	if resource == "" {
		owners = p.eviction.repair.Policies
	} else {
		o.checkLicence(n, p.eviction.licences, resource, name+" was evicted")
	}
	consents := func(owner string) bool { return slices.Contains(p.eviction.consenting, owner) }
	if p.fragile != "" && !slices.ContainsFunc(owners, consents) {
		return sparesFragile.violated("%s was evicted from %s, although alsoEvict does not cover %s", name, n.Name, p.fragile)
	}
	if p.eviction.ended || forRepair {
		return nil
	}
	return o.checkEvictionWasPlanned(name, p)
}

// bystander says why no spec in the pod's time called for its eviction. The operator may have acted
// on any of them, as a spec can change while an eviction is on its way.
func (p *podRecord) bystander() (why string) {
	if len(p.setups) == 0 {
		return "it held no unit"
	}
	why = "no change with a slot affected its unit " + p.unit
	for _, spec := range p.eviction.specs[min(p.firstSpec, len(p.eviction.specs)):] {
		l := layoutOf(spec.Policies)
		if spec.Slot == nil || !p.affectedBy(l) {
			continue
		}
		if p.mayBeEvicted(spec, l.claims[p.unit].policy) {
			return ""
		}
		why = "an owner of its unit " + p.unit + " had left, or does not evict"
	}
	return why
}

func (p *podRecord) affectedBy(l layout) bool {
	unit := p.unit
	// A reboot undoes a unit's setup. If it is then made anew for another pool, the pod can never run again.
	if p.eviction.bootID != p.bootID && l.claims[unit].resource != p.holding.Resource {
		return true
	}
	return p.eviction.reloading || slices.ContainsFunc(p.setups, func(s setup) bool { return s != l.setup(unit) })
}

// mayBeEvicted reports whether the policy that gave the pod its unit evicts, and so does the one that gets it, if any.
func (p *podRecord) mayBeEvicted(spec v1alpha1.DeviceNodeSpec, successor string) bool {
	evicts := func(policy string) bool {
		entry := entryOf(spec, policy)
		return entry != nil && entry.Drain == v1alpha1.DrainEvict
	}
	return slices.ContainsFunc(p.eviction.node.owners[p.holding.Resource], evicts) && (successor == "" || evicts(successor))
}
