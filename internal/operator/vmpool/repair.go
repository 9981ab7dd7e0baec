package vmpool

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/checks"
	"riser.io/riser/internal/operator/fleet"
)

const (
	// annotationRepairs on a pool records, as JSON, its repairs since a new VM last proved sound.
	annotationRepairs = "riser.io/repairs"
	// maxRetries is how many new VMs in a row are replaced in their turn.
	maxRetries = 3
	// provingTime is how long a new VM must have run for its Ready Node to show that replacing VMs helps.
	provingTime = time.Hour
)

// repairHistory is a stored format. The pool holds it, since no VM is there between a broken VM and its successor.
type repairHistory struct {
	// Template is the hash of the template that the history is about.
	Template string `json:"template"`
	// First is when the pool's newest VM at the first repair was made. Any later VM counts as new.
	First metav1.Time `json:"first"`
	// Last is the same for the latest retry. Only a later VM can end the history.
	Last metav1.Time `json:"last"`
	// Retries counts the repairs of new VMs, and Retried is the latest of those VMs.
	Retries int       `json:"retries,omitempty"`
	Retried types.UID `json:"retried,omitempty"`
}

// currentHistory returns the pool's history, or nil if there is none or it has ended.
func currentHistory(pool *v1alpha1.VMNodePool, machines []*machine, now time.Time) *repairHistory {
	history := annotation[repairHistory](pool, annotationRepairs)
	if history == nil || pool.Spec.AutoRepair == nil || history.Template != templateHash(&pool.Spec.VMTemplate) {
		return nil
	}
	proven := func(m *machine) bool {
		return m.ready && m.vm.CreationTimestamp.After(history.Last.Time) && now.Sub(m.runningSince()) >= provingTime
	}
	if slices.ContainsFunc(machines, proven) {
		return nil
	}
	return history
}

// repairPlan is what a pass does about broken VMs.
type repairPlan struct {
	// start are the machines whose replacement begins, and history is the pool's once it has.
	start   []*machine
	history *repairHistory
	// held says why a broken VM stays.
	held *v1alpha1.Problem
	// wait is the time until the next VM counts as broken, or zero.
	wait time.Duration
}

// planRepairs decides which VMs to replace, from their recorded outages. The function is pure.
//
// A broken VM serves nothing and already counts against a rollout's budget, so its repair needs no room there.
func planRepairs(pool *v1alpha1.VMNodePool, machines []*machine, seen observation) repairPlan {
	plan := repairPlan{history: currentHistory(pool, machines, seen.now)}
	var broken []*machine
	for _, m := range machines {
		if m.outage == nil || m.leaving() {
			continue
		}
		if left := m.deadline(pool.Spec.AutoRepair, seen).Sub(seen.now); left <= 0 {
			broken = append(broken, m)
		} else if plan.wait == 0 || left < plan.wait {
			plan.wait = left
		}
	}
	if len(broken) == 0 {
		return plan
	}
	if plan.held = holdAll(pool, machines, broken[0]); plan.held != nil {
		return plan
	}

	newest := slices.MaxFunc(machines, func(a, b *machine) int { return a.vm.CreationTimestamp.Compare(b.vm.CreationTimestamp.Time) }).vm.CreationTimestamp
	if plan.history == nil {
		plan.history = &repairHistory{Template: templateHash(&pool.Spec.VMTemplate), First: newest, Last: newest}
	}
	for _, m := range broken {
		switch history := plan.history; {
		case !m.vm.CreationTimestamp.After(history.First.Time), m.vm.UID == history.Retried:
		case history.Retries < maxRetries:
			history.Retries, history.Retried, history.Last = history.Retries+1, m.vm.UID, newest
		default:
			plan.held = fleet.Problemf(v1alpha1.ReasonTooManyFaults,
				"The VM %s has no Ready Node, and is not replaced, since %d new VMs before it failed too. See its console and its bootstrap data. "+
					"To try again, run `kubectl annotate vmnodepool -n %s %s %s-`.", m.vm.Name, history.Retries, pool.Namespace, pool.Name, annotationRepairs)
			continue
		}
		plan.start = append(plan.start, m)
	}
	return plan
}

// holdAll says why none of a pool's broken VMs may be replaced, or returns nil.
func holdAll(pool *v1alpha1.VMNodePool, machines []*machine, broken *machine) *v1alpha1.Problem {
	// A successor would have the template that the admin has paused.
	if fleet.Budget(pool.Spec.Rollout.MaxUnavailable, 0) == 0 {
		return fleet.Problemf(v1alpha1.ReasonRolloutPaused, "The VM %s has no Ready Node, and is not replaced while rollout.maxUnavailable is 0.", broken.vm.Name)
	}
	// VMs that are still within their timeouts count too, or the first victims of a shared cause would go.
	var unhealthy []string
	for _, m := range machines {
		if healthy := m.running() && m.node.ready; !healthy && !m.stoppedOnPurpose() {
			unhealthy = append(unhealthy, m.vm.Name)
		}
	}
	if limit := fleet.Budget(pool.Spec.AutoRepair.MaxUnhealthy, int(*pool.Spec.Replicas)); len(unhealthy) > limit {
		return fleet.Problemf(v1alpha1.ReasonTooManyFaults,
			"No VM is replaced, since autoRepair.maxUnhealthy allows %d without a Ready Node and the pool has %d: %s. Look for a cause that they share, or raise that limit.",
			limit, len(unhealthy), checks.List(unhealthy))
	}
	return nil
}

// startRepairs marks a plan's VMs as leaving. The history is written first, so that no crash hides a retry,
// and that write fails if the pool has changed since the plan was made.
func (p *pass) startRepairs(ctx context.Context, plan repairPlan) error {
	if !equality.Semantic.DeepEqual(plan.history, annotation[repairHistory](p.pool, annotationRepairs)) {
		written, err := fleet.Patch(ctx, p.Client, p.pool, "recording the repairs", func(pool *v1alpha1.VMNodePool) {
			setAnnotation(&pool.ObjectMeta, annotationRepairs, plan.history)
		})
		if err != nil {
			return err
		}
		p.pool = written
	}
	for _, m := range plan.start {
		if err := p.setStop(ctx, m, &stop{Since: metav1.NewTime(p.Clock.Now()), Repair: true}); err != nil {
			return err
		}
		log.FromContext(ctx).Info("Replacing a broken VM", "namespace", m.vm.Namespace, "vm", m.vm.Name, "node", m.host(), "devices", m.devices(), "cause", m.symptom())
		p.Events.Eventf(p.pool, m.vm, corev1.EventTypeWarning, "Repairing", "Repair", "The VM %s on %s is replaced, with its disk: %s.", m.vm.Name, m.host(), m.symptom())
	}
	return nil
}

// symptom describes a machine's outage.
func (m *machine) symptom() string {
	state := "not been Ready"
	switch missing := m.node == (nodeState{}); {
	case missing && !m.joined():
		state = "not joined"
	case missing:
		state = "been missing or not Ready"
	}
	return fmt.Sprintf("its Node has %s since %s", state, m.outage.Since.UTC().Format(time.RFC3339))
}
