package fault_test

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/lab/kubelet"
)

// firstJob is the number of the first pod that occupy starts, past all that a history names.
const firstJob = 1000

// occupy makes sure that each of the pods' resources has a holder on its node, and starts the pod if not.
func occupy(groups ...[]pod) event {
	return event{text: "keep each node busy", do: func(ctx context.Context, r *run) error {
		jobs := slices.Concat(groups...)
		return r.await(ctx, func() error {
			var errs []error
			for i := range jobs {
				errs = append(errs, r.ensureHolder(ctx, &jobs[i]))
			}
			return errors.Join(errs...)
		})
	}}
}

func (r *run) ensureHolder(ctx context.Context, job *pod) error {
	holds := func(h kubelet.Holding) bool {
		return h.Resource == job.resource && h.Admitted && !r.observer.wasEvicted(h.Pod)
	}
	if slices.ContainsFunc(r.nodes[job.node].Kubelet.Holdings(), holds) {
		return nil
	}
	object := r.podObject(job.number)
	err := lab.Client.Get(ctx, client.ObjectKeyFromObject(object), object)
	if job.number == 0 || apierrors.IsNotFound(err) || object.Status.Phase == corev1.PodFailed {
		job.number, r.jobs = firstJob+r.jobs, r.jobs+1
		r.trace.note("start %s", job)
		err = r.createPod(ctx, *job)
	}
	return errors.Join(err, fmt.Errorf("nothing holds %s on node %d", job.resource, job.node))
}

// beginSlip has the observer put all disruption down to a slip, until endSlip.
func beginSlip(s slip, budget int32) event {
	record := slipRecord{slip: s}
	switch s.outcome {
	case stops:
		record.limit = int(budget)
	case rollsOut, reloads:
		record.limit = nodeCount
	default:
	}
	return event{text: "slip: " + s.String(), do: func(_ context.Context, r *run) error {
		r.slips.add(fmt.Sprintf("%s: %s", r.machine, s))
		r.observer.setSlip(new(record))
		return nil
	}}
}

func endSlip() event {
	return event{text: "the slip is over", do: func(_ context.Context, r *run) error {
		r.observer.setSlip(nil)
		return nil
	}}
}

// applyInVain expects riser plan and the API server to agree that a policy is invalid.
func applyInVain(p policy) event {
	return request("try to apply "+p.String(), func(ctx context.Context, r *run) error {
		object, err := p.object(r.ID)
		if err != nil {
			return err
		}
		if r.planApply(ctx, object) == nil {
			r.fail(planIsTrue.violated("riser plan accepts %s", p.typo))
		}
		if err := write(ctx, object); !apierrors.IsInvalid(err) {
			return errors.Join(errors.New("the API server has not called it invalid"), err)
		}
		return nil
	})
}

// settle lets a slip run its course, as an admin would who has not noticed it: the jobs that a
// change waits for finish, and nothing is approved.
func settle() event {
	return eventually("let the slip run its course", converges, func(ctx context.Context, r *run, index int) error {
		n := r.nodes[index]
		devices, err := r.observer.report(ctx, n.Name)
		if err != nil {
			return err
		}
		change := devices.Status.Change
		switch {
		case r.observer.reloadHasBegun():
			return nil
		case change == nil && r.observer.awaitsImageInVain(devices):
			return nil
		case change == nil:
			return checkIdle(devices)
		case change.Phase == v1alpha1.ChangeFailed, change.Phase == v1alpha1.ChangeWaiting && r.observer.isBlocked(change):
			return nil
		case change.Phase != v1alpha1.ChangeWaiting:
			for _, h := range n.Kubelet.Holdings() {
				if listed, doomed := r.standing(h, change); listed && !doomed {
					r.finish(n, h)
				}
			}
		}
		return fmt.Errorf("its change is %s: %s", change.Phase, change.Summary)
	})
}

// checkIdle passes a node without a change, unless it is still on its way to one.
func checkIdle(devices *v1alpha1.DeviceNode) error {
	ready := meta.FindStatusCondition(devices.Status.Conditions, v1alpha1.ConditionReady)
	switch {
	case devices.Spec.Slot != nil:
		return errors.New("it has a slot")
	case ready == nil || ready.ObservedGeneration != devices.Generation:
		return errors.New("the operator has not judged it")
	case meta.IsStatusConditionTrue(devices.Status.Conditions, v1alpha1.ConditionReconciling):
		return fmt.Errorf("%s: %s", ready.Reason, ready.Message)
	default:
		return nil
	}
}

// awaitsImageInVain reports whether a node waits, without a slot, for a driver that the slip keeps from being prepared.
func (o *observer) awaitsImageInVain(devices *v1alpha1.DeviceNode) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	ready := meta.FindStatusCondition(devices.Status.Conditions, v1alpha1.ConditionReady)
	waits := ready != nil && ready.Reason == string(v1alpha1.ReasonDriverPending) && devices.Spec.Slot == nil
	return waits && o.slip != nil && o.slip.outcome == neverPrepares
}

// reloadHasBegun reports whether a slip that reloads the driver has got past its first drain. Such
// slips are slow and all alike, so they are corrected in mid-rollout.
func (o *observer) reloadHasBegun() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.slip != nil && o.slip.outcome == reloads && slices.ContainsFunc(o.slip.nodes, func(name string) bool {
		change := o.nodes[name].status.Change
		return change == nil || change.Phase == v1alpha1.ChangeApplying
	})
}

// isBlocked reports whether a change needs an admin: for approval, or since a pause or failed nodes leave no room.
func (o *observer) isBlocked(change *v1alpha1.Change) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return change.NeedsApproval() || slices.ContainsFunc(change.Policies, func(policy string) bool {
		room := o.policies[policy].latest.Spec.Rollout.MaxUnavailable.IntValue()
		for _, n := range o.nodes {
			if hasSlot(n.spec(), policy) && n.status.Change != nil && n.status.Change.Phase == v1alpha1.ChangeFailed {
				room--
			}
		}
		return room <= 0
	})
}
