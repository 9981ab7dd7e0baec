package rollout

import (
	"context"
	"slices"
	"strings"
	"time"

	"k8s.io/client-go/util/flowcontrol"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/checks"
	"riser.io/riser/internal/operator/fleet"
)

// The pause before a drain is tried again doubles from the first to the last. Pods are not watched.
const (
	firstRetry = time.Second
	lastRetry  = 30 * time.Second
)

// drain is what the controller remembers while one change is in the phase Draining.
type drain struct {
	hash string
	pins pins

	// terms and outcome belong to the last attempt.
	terms   terms
	outcome *v1alpha1.Problem
	// retry is zero if the agent's report will tell when that attempt has worked.
	retry   time.Time
	backoff *flowcontrol.Backoff
}

// terms say which pods have to go, and which may be evicted.
type terms struct {
	mode      v1alpha1.DrainMode
	alsoEvict []v1alpha1.FragilePods
	holders   []v1alpha1.Holder
	// wholeNode is true while pods that hold no device have to go too.
	wholeNode bool
}

func termsOf(s checks.State, policies fleet.Policies) terms {
	change := s.Change()
	return terms{mode: change.Drain, alsoEvict: policies.AlsoEvict(change.Policies), holders: change.Holders, wholeNode: change.Reboot && !s.Spec().Slot.Drained}
}

func (t terms) equal(other terms) bool {
	return t.mode == other.mode && t.wholeNode == other.wholeNode && slices.Equal(t.alsoEvict, other.alsoEvict) && slices.Equal(t.holders, other.holders)
}

// drain evicts the pods that are in the change's way, as far as it may, and remembers what it waits for. The
// result is when to try again. An attempt is made only when the terms change or a retry is due.
func (c *controller) drain(ctx context.Context, s checks.State, policies fleet.Policies) (time.Duration, error) {
	d, t := c.drains.Get(s.Node.Name), termsOf(s, policies)
	if d == nil || d.hash != s.Change().Hash {
		d = &drain{hash: s.Change().Hash, pins: pins{}, backoff: flowcontrol.NewBackOff(firstRetry, lastRetry)}
		c.drains.Set(s.Node.Name, d)
	}
	if d.terms.equal(t) {
		if d.retry.IsZero() {
			return 0, nil
		}
		if wait := d.retry.Sub(c.Clock.Now()); wait > 0 {
			return wait, nil
		}
	}

	way, err := c.planDrain(ctx, s, t, d.pins)
	if err != nil {
		return 0, err
	}
	if err := c.evictAll(ctx, s, way); err != nil {
		return 0, err
	}
	if t.wholeNode && len(t.holders) == 0 && way.clear() {
		d.outcome = checks.PlainWait(s.Change())
		return 0, c.markDrained(ctx, s)
	}

	outcome, blocked := fleet.Problemf(v1alpha1.ReasonDraining, "%s", checks.WaitingFor(way.waiting)), way.obstacles()
	if len(blocked) > 0 {
		outcome = fleet.Problemf(v1alpha1.ReasonDrainBlocked, "The drain is blocked: %s", strings.Join(blocked, " Also, "))
	}
	if d.outcome == nil || !d.outcome.Same(*outcome) {
		d.backoff.Reset(d.hash)
	}
	d.terms, d.outcome, d.retry = t, outcome, time.Time{}
	if len(blocked) == 0 && !way.unreported {
		return 0, nil
	}
	d.backoff.Next(d.hash, d.backoff.Clock.Now())
	pause := d.backoff.Get(d.hash)
	d.retry = c.Clock.Now().Add(pause)
	return pause, nil
}

// markDrained lets the agent reboot.
func (c *controller) markDrained(ctx context.Context, s checks.State) error {
	_, err := fleet.Patch(ctx, c.Client, s.DeviceNode, "recording the drain", func(n *v1alpha1.DeviceNode) { n.Spec.Slot.Drained = true })
	if err == nil {
		log.FromContext(ctx).Info("Drained a node for its reboot", "node", s.Node.Name)
	}
	return err
}
