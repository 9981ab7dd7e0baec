package fault_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/cli"
)

// nodePlan is what the JSON of riser plan says of a node.
type nodePlan struct {
	Name    string
	Partial bool
	Pools   []struct {
		ResourceName  string
		Before, Count int
	}
	Steps []struct {
		Action, Device string
		Disruptive     bool
	}
	Changes   []struct{ Summary string }
	Evictions []string
	Problems  []struct{ Reason string }
}

// planRecord is the plan that was made before one edit, as it concerns one node.
type planRecord struct {
	// nodePlan is empty if the plan left the node out.
	nodePlan
	policy string
	// offers and holders are the units on offer, and the pods that had one, before the plan was made.
	offers  map[*offer]bool
	holders map[string]bool
	// stored is true once the edit is in etcd. entry is then what it should put in the node's spec, if anything.
	stored bool
	entry  *v1alpha1.AssignedPolicy
}

// plan runs riser plan for an edit of a policy, as its admin would just before making it.
func (r *run) plan(ctx context.Context, policy string, stdin []byte, args ...string) error {
	if err := r.observer.store.catchUp(ctx); err != nil {
		return err
	}
	records := r.observer.beginPlan(policy)
	var stdout, stderr bytes.Buffer
	argv := slices.Concat([]string{"riser", "plan", "-o", "json", "--kubeconfig", lab.ControlPlane.Kubeconfig}, args)
	if status := cli.Run(ctx, argv, bytes.NewReader(stdin), &stdout, &stderr); status == 1 {
		return fmt.Errorf("riser plan: %s", &stderr)
	}
	var report struct{ Nodes []nodePlan }
	if err := json.Unmarshal(stdout.Bytes(), &report); err != nil {
		return fmt.Errorf("reading the output of riser plan: %w", err)
	}
	r.observer.endPlan(records, report.Nodes)
	return nil
}

func (o *observer) beginPlan(policy string) map[string]*planRecord {
	o.mu.Lock()
	defer o.mu.Unlock()
	holders := map[string]bool{}
	for name, p := range o.pods {
		holders[name] = len(p.setups) > 0
	}
	records := map[string]*planRecord{}
	for name, n := range o.nodes {
		records[name] = &planRecord{policy: policy, offers: map[*offer]bool{}, holders: holders}
		for _, offer := range n.offers {
			records[name].offers[offer] = offer.reported
		}
	}
	return records
}

func (o *observer) endPlan(records map[string]*planRecord, plans []nodePlan) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.activity.add("plans")
	for _, plan := range plans {
		if record := records[plan.Name]; record != nil {
			o.trace.note("plan: %v", plan)
			record.nodePlan, o.nodes[plan.Name].lastPlan = plan, plan
		}
	}
	for name, record := range records {
		o.nodes[name].plans = append(o.nodes[name].plans, record)
	}
}

// noteEdit takes in a new generation of a policy, which is the edit that its last plan was for.
func (n *nodeRecord) noteEdit(policy string, entry *v1alpha1.AssignedPolicy) {
	for _, p := range slices.Backward(n.plans) {
		if p.policy == policy {
			p.stored, p.entry = true, entry
			return
		}
	}
}

// noteArrivals finds the edits that a new spec has brought. Of like edits it takes the earliest.
func (n *nodeRecord) noteArrivals(earlier v1alpha1.DeviceNodeSpec) {
	seen := map[string]bool{}
	for i, p := range n.plans {
		entry := entryOf(n.spec(), p.policy)
		changed := !equality.Semantic.DeepEqual(entry, entryOf(earlier, p.policy))
		if i >= n.arrived && p.stored && changed && !seen[p.policy] && equality.Semantic.DeepEqual(entry, p.entry) {
			n.arrived, seen[p.policy] = i+1, true
		}
	}
}

// dropSupersededPlans keeps the plan of the last edit that has arrived, and those of the edits on
// their way. A plan shows all that is ahead of a node, so it must stand without the earlier ones.
func (n *nodeRecord) dropSupersededPlans() {
	if n.arrived > 1 {
		n.plans, n.arrived = n.plans[n.arrived-1:], 1
	}
}

// disrupts reports whether the plan has a disruptive step that the holder of a unit would notice.
func (p nodePlan) disrupts(unit string) bool {
	port, _ := portOf(unit)
	for _, step := range p.Steps {
		wholeNode := step.Action == "SwitchDriver" || step.Action == "SetMemoryPartition"
		onCard := port != "" && strings.Contains(step.Device, port) || unit == gpu && step.Device == audio
		if step.Disruptive && (wholeNode || onCard || strings.Contains(step.Device, unit)) {
			return true
		}
	}
	return false
}

// takes reports whether the plan says that a unit of a resource goes off offer, for good or for a while.
func (p nodePlan) takes(resource, unit string) bool {
	for _, pool := range p.Pools {
		if pool.ResourceName == resource && pool.Count < pool.Before {
			return true
		}
	}
	// A unit can also leave a pool that keeps its size, as for another API.
	for _, change := range p.Changes {
		if slices.Contains(strings.Fields(strings.ReplaceAll(change.Summary, ",", "")), resource) {
			return true
		}
	}
	return p.disrupts(unit)
}

// checkLossWasPlanned excuses only a unit that came on offer after the plan was made.
func (o *observer) checkLossWasPlanned(n *nodeRecord, lost *offer, what string) {
	switch {
	case slices.ContainsFunc(n.plans, func(p *planRecord) bool { return p.takes(lost.resource, lost.unit) }):
		o.activity.add("units withdrawn: named in the plan")
	case len(n.plans) > 0 && !n.plans[0].offers[lost]:
		o.activity.add("units withdrawn: newer than the plan")
	default:
		o.fail(planIsTrue.violated("%s on %s, which the plans did not say: %s", what, n.Name, describePlans(n.plans)))
	}
}

// checkEvictionWasPlanned excuses only a pod that got its unit after the plan was made, and only
// if that plan disrupts the unit, or the unit too is newer.
func (o *observer) checkEvictionWasPlanned(name string, pod *podRecord) error {
	plans := pod.eviction.plans
	if slices.ContainsFunc(plans, func(p *planRecord) bool { return slices.Contains(p.Evictions, "default/"+name) }) {
		o.activity.add("evictions: named in the plan")
		return nil
	}
	if slices.ContainsFunc(plans, func(p *planRecord) bool { return !p.holders[name] && (p.disrupts(pod.unit) || !p.offers[pod.offer]) }) {
		o.activity.add("evictions: newer than the plan")
		return nil
	}
	return planIsTrue.violated("%s was evicted from %s, which the plans did not say: %s", name, pod.eviction.node.Name, describePlans(plans))
}

// checkCounts holds a node that has converged to the last plan that showed it.
func (n *nodeRecord) checkCounts() error {
	for _, pool := range n.lastPlan.Pools {
		if count := n.reportedCount(pool.ResourceName); count < pool.Count && !n.lastPlan.Partial {
			return planIsTrue.violated("%s ends with %d of %s, which the plan did not say: %v", n.Name, count, pool.ResourceName, n.lastPlan)
		}
	}
	return nil
}

func describePlans(plans []*planRecord) string {
	var texts []string
	for _, p := range plans {
		texts = append(texts, fmt.Sprintf("for %s, %v", p.policy, p.nodePlan))
	}
	return strings.Join(texts, "; ")
}
