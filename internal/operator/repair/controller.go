// Package repair lets agents start their repairs, unless too many of a policy's nodes have a new fault, and
// records the Events of repairs.
package repair

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/checks"
	"riser.io/riser/internal/operator/fleet"
)

// controller writes spec.allowedRepairs, the annotation AnnotationRepairsSeen, and the policies' condition RepairsHalted.
type controller struct {
	fleet.Env
	// nodes and policies wake the two controllers.
	nodes, policies fleet.Trigger

	// mu is held from counting a node's fault to the verdict on it, so no node is allowed a repair uncounted.
	// The reads under it go through cached, which does not wait for writes in flight.
	mu       sync.Mutex
	cached   *fleet.View
	opened   bool
	breakers map[types.UID]*breaker
	// asking are the nodes with a repair that has not started.
	asking sets.Set[string]
}

// Register adds two controllers to the manager: one works on nodes, and the other publishes the breakers.
func Register(env fleet.Env) error {
	c := &controller{Env: env, cached: env.View.Through(env.Manager.GetCache()), breakers: map[types.UID]*breaker{}, asking: sets.New[string]()}
	return errors.Join(
		env.NodeController("repair", fleet.NoParts).WatchesRawSource(&c.nodes).Complete(fleet.Reconciler(c.reconcile)),
		env.Controller("breaker").For(&v1alpha1.DevicePolicy{}).WatchesRawSource(&c.policies).Complete(fleet.Reconciler(c.publish)),
	)
}

// reconcile counts one node's faults, and allows its repairs or takes that back.
func (c *controller) reconcile(ctx context.Context, key client.ObjectKey) (time.Duration, error) {
	s, err := c.View.State(ctx, key.Name)
	if err != nil {
		return 0, err
	}
	if !hasReport(s) {
		c.forget(key.Name)
		return 0, nil
	}
	seen, news := updatedRecord(s.DeviceNode, c.Clock.Now())
	blocked, err := c.admit(ctx, s, seen)
	if err != nil {
		return 0, err
	}

	allowed, had, annotation := allowedAttempts(s, blocked), s.Spec().AllowedRepairs, seen.encode()
	if slices.Equal(allowed, had) && annotation == s.DeviceNode.Annotations[v1alpha1.AnnotationRepairsSeen] {
		return 0, nil
	}
	if _, err := fleet.Patch(ctx, c.Client, s.DeviceNode, "allowing the repairs", func(node *v1alpha1.DeviceNode) {
		node.Spec.AllowedRepairs = allowed
		fleet.SetOrDelete(node.Annotations, v1alpha1.AnnotationRepairsSeen, annotation)
	}); err != nil {
		return 0, err
	}
	if !slices.Equal(allowed, had) {
		log.FromContext(ctx).Info("Changed the allowed repairs", "node", key.Name, "attempts", allowed, "halted", blocked)
	}
	for _, e := range news {
		c.Events.Eventf(s.Node, nil, e.kind, e.reason, "Repair", "%s", checks.Clip(e.note))
	}
	return 0, nil
}

func hasReport(s checks.State) bool { return s.Node != nil && s.HasSpec() && s.Reported() }

// allowedAttempts returns what belongs in spec.allowedRepairs. An attempt that has started goes on, whatever the breaker says.
func allowedAttempts(s checks.State, blocked bool) (allowed []string) {
	for _, device := range s.DeviceNode.Status.Repairs {
		current := device.Current
		if current == nil || current.Phase == v1alpha1.RepairStopped {
			continue
		}
		wanted := asks(current) || slices.Contains(s.Spec().AllowedRepairs, current.Attempt)
		if mayGoOn := !blocked || !unstarted(device); wanted && mayGoOn {
			allowed = append(allowed, current.Attempt)
		}
	}
	return allowed
}

func unstarted(device v1alpha1.DeviceRepairs) bool {
	return device.Current != nil && (device.Current.Phase == v1alpha1.RepairPending || device.Current.Phase == v1alpha1.RepairWaiting)
}

// admit counts a node's faults, and reports whether the policy of a GPU that has had one lets no repair start.
func (c *controller) admit(ctx context.Context, s checks.State, seen record) (blocked bool, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	policies, err := c.open(ctx)
	if err != nil {
		return false, err
	}
	c.count(s, seen, policies)
	if !slices.ContainsFunc(s.DeviceNode.Status.Repairs, unstarted) {
		c.asking.Delete(s.Node.Name)
	} else {
		c.asking.Insert(s.Node.Name)
	}
	if len(seen) == 0 && !c.asking.Has(s.Node.Name) {
		return false, nil
	}
	for _, p := range policies {
		if slices.ContainsFunc(s.DeviceNode.Status.Repairs, func(d v1alpha1.DeviceRepairs) bool { return slices.Contains(d.Policies, p.Name) }) {
			blocked = c.judge(p).blocks || blocked
		}
	}
	return blocked, nil
}

// open returns the policies. Before a leader's first verdict, it counts the faults of every node.
func (c *controller) open(ctx context.Context) (fleet.Policies, error) {
	policies, err := c.cached.Policies(ctx)
	if err != nil || c.opened {
		return policies, err
	}
	err = c.cached.Each(ctx, func(s checks.State) {
		if hasReport(s) {
			seen, _ := updatedRecord(s.DeviceNode, c.Clock.Now())
			c.count(s, seen, policies)
		}
	})
	c.opened = err == nil
	return policies, err
}

// count enters a node in the breakers of its policies.
func (c *controller) count(s checks.State, seen record, policies fleet.Policies) {
	status := &s.DeviceNode.Status
	for _, p := range policies {
		for _, device := range status.Repairs {
			if slices.Contains(device.Policies, p.Name) {
				c.breakerOf(p).add(p, s.Node.Name, seen[device.Device].Seen, c.Clock.Now())
			}
		}
		if !p.IsDefault() {
			continue
		}
		if slices.ContainsFunc(status.Pools, func(pool v1alpha1.PoolStatus) bool { return slices.Contains(pool.Policies, p.Name) }) {
			c.breakerOf(p).serving.Insert(s.Node.Name)
		} else {
			c.breakerOf(p).serving.Delete(s.Node.Name)
		}
	}
}

// forget leaves the node's faults counted, since deleting a faulty node does not make the cause any less shared.
func (c *controller) forget(node string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.asking.Delete(node)
	for _, b := range c.breakers {
		b.serving.Delete(node)
	}
}

func (c *controller) breakerOf(p fleet.Policy) *breaker {
	if c.breakers[p.UID] == nil {
		c.breakers[p.UID] = newBreaker()
	}
	return c.breakers[p.UID]
}

// judge brings a policy's breaker up to date, and wakes whatever depends on it.
func (c *controller) judge(p fleet.Policy) *breaker {
	b := c.breakerOf(p)
	if b.judge(p, c.Clock.Now()) {
		c.policies.Wake(p.Name, 0)
		c.wakeAsking()
	}
	return b
}

func (c *controller) wakeAsking() {
	for node := range c.asking {
		c.nodes.Wake(node, 0)
	}
}

// publish brings one policy's condition in line with its breaker.
func (c *controller) publish(ctx context.Context, key client.ObjectKey) (time.Duration, error) {
	policy, halted, err := c.haltOf(ctx, key.Name)
	if err != nil || policy == nil {
		return 0, err
	}
	conditions := slices.Clone(policy.Status.Conditions)
	isNews := !halted.Equal(HaltedSince(policy))
	if isNews {
		meta.RemoveStatusCondition(&conditions, v1alpha1.ConditionRepairsHalted)
	}
	if !halted.IsZero() {
		meta.SetStatusCondition(&conditions, metav1.Condition{
			Type: v1alpha1.ConditionRepairsHalted, Status: metav1.ConditionTrue, Reason: string(v1alpha1.ReasonTooManyFaults),
			ObservedGeneration: policy.Generation, LastTransitionTime: metav1.NewTime(halted),
			Message: "More nodes had a new fault within ten minutes than repair.maxFaulty allows, so the cause is probably shared, and no repair starts. " +
				"Find the cause, and then run `riser approve --policy " + policy.Name + "`.",
		})
	}
	if equality.Semantic.DeepEqual(conditions, policy.Status.Conditions) {
		return 0, nil
	}
	_, err = fleet.PatchStatus(ctx, c.Client, policy, "writing the condition "+v1alpha1.ConditionRepairsHalted, func(p *v1alpha1.DevicePolicy) { p.Status.Conditions = conditions })
	if err == nil && isNews {
		log.FromContext(ctx).Info("Changed whether repairs are halted", "policy", policy.Name, "halted", !halted.IsZero())
		if condition := meta.FindStatusCondition(conditions, v1alpha1.ConditionRepairsHalted); condition != nil {
			c.Warn(policy, nil, []metav1.Condition{*condition})
		}
	}
	return 0, err
}

// haltOf returns a policy, which is nil if it is gone, and when its repairs were halted.
func (c *controller) haltOf(ctx context.Context, name string) (*v1alpha1.DevicePolicy, time.Time, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	policies, err := c.open(ctx)
	if err != nil {
		return nil, time.Time{}, err
	}
	before := len(c.breakers)
	maps.DeleteFunc(c.breakers, func(uid types.UID, _ *breaker) bool {
		return !slices.ContainsFunc(policies, func(p fleet.Policy) bool { return p.UID == uid })
	})
	if len(c.breakers) < before {
		c.wakeAsking()
	}
	p, exists := policies.Named(name)
	if !exists {
		return nil, time.Time{}, nil
	}
	return p.DevicePolicy, c.judge(p).halted, nil
}
