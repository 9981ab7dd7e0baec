package vmpool

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"riser.io/riser/api/v1alpha1"
)

const (
	// annotationOutage on a VM records, as JSON, that it runs without a Ready Node. The record outlasts the operator.
	annotationOutage = "riser.io/not-ready"
	// reportTime is what kubelets get to report to a tenant that may have been down while no operator watched.
	reportTime = 2 * time.Minute
)

// outage is a stored format.
type outage struct {
	// Since is by the operator's clock, as a tenant's may be wrong.
	Since    metav1.Time `json:"since"`
	Instance types.UID   `json:"instance"`
	// Transition is the Node's, and shows whether the Node has changed while no operator watched.
	Transition int64 `json:"transition,omitempty"`
}

// observation is what a pass knows of the tenant as a whole.
type observation struct {
	now time.Time
	// answering is since when the tenant has answered this operator, or zero while the tenant does not answer.
	answering time.Time
	// approvalFails is true while no new kubelet can get its certificate.
	approvalFails bool
}

func (p *pass) observe() observation {
	seen := observation{now: p.Clock.Now(), approvalFails: p.approvalFailure() != ""}
	if p.tenant != nil {
		seen.answering = p.tenant.answering
	}
	return seen
}

// stoppedOnPurpose reports whether someone has taken over the running of the VM, as `virtctl stop` does.
func (m *machine) stoppedOnPurpose() bool {
	return ptr.Deref(m.vm.Spec.RunStrategy, "") != virtv1.RunStrategyAlways
}

// suspect reports whether the guest itself may be why the VM has no Ready Node. In any other case a new VM would fare no better.
func (m *machine) suspect(seen observation) bool {
	paused := m.condition(virtv1.VirtualMachineInstancePaused).Status == corev1.ConditionTrue
	if seen.answering.IsZero() || m.node.ready || !m.running() || paused || m.stoppedOnPurpose() {
		return false
	}
	drainedForOtherCause := m.stop != nil && !m.stop.Repair
	awaitsApproval := seen.approvalFails && !m.joined()
	return !drainedForOtherCause && !awaitsApproval
}

// currentOutage returns the record that a machine should have, or nil. The method is pure.
func (m *machine) currentOutage(repair *v1alpha1.VMAutoRepair, seen observation) *outage {
	if repair == nil || !m.suspect(seen) {
		return nil
	}
	current := &outage{Since: metav1.NewTime(seen.now).Rfc3339Copy(), Instance: m.instance.UID, Transition: m.node.transition}
	if was := m.outage; was != nil && was.Instance == current.Instance {
		watchedThroughout := !was.Since.Time.Before(seen.answering.Truncate(time.Second))
		if watchedThroughout || was.Transition == current.Transition {
			current.Since = was.Since
		}
	}
	return current
}

// deadline returns when a machine that has an outage counts as broken.
func (m *machine) deadline(repair *v1alpha1.VMAutoRepair, seen observation) time.Time {
	join := repair.JoinTimeout.Duration
	timeout := join
	if m.joined() {
		timeout = repair.NotReadyTimeout.Duration
	}
	return slices.MaxFunc([]time.Time{
		m.outage.Since.Add(timeout),
		m.runningSince().Add(join), // A guest that was restarted needs as long to boot as a new guest.
		seen.answering.Add(min(timeout, reportTime)),
	}, time.Time.Compare)
}

// runningSince returns when a running machine was last started or unpaused.
func (m *machine) runningSince() time.Time {
	ready := m.condition(virtv1.VirtualMachineInstanceReady).LastTransitionTime
	return slices.MaxFunc([]time.Time{m.instance.CreationTimestamp.Time, ready.Time}, time.Time.Compare)
}

// recordOutages brings each VM's record up to date, and calls off the repair of a VM whose outage is over.
func (p *pass) recordOutages(ctx context.Context, seen observation) error {
	for _, m := range p.machines {
		if m.vm.DeletionTimestamp != nil {
			continue
		}
		current := m.currentOutage(p.pool.Spec.AutoRepair, seen)
		if current == nil && m.repairing() {
			if err := p.setStop(ctx, m, nil); err != nil {
				return err
			}
			log.FromContext(ctx).Info("Called off the replacement of a VM", "namespace", m.vm.Namespace, "vm", m.vm.Name)
			p.Events.Eventf(p.pool, m.vm, corev1.EventTypeNormal, "RepairCancelled", "Repair", "The VM %s no longer counts as broken, and stays.", m.vm.Name)
		}
		if !equality.Semantic.DeepEqual(current, m.outage) {
			if err := annotate(ctx, p.kinds.Client, m.vm, annotationOutage, current); err != nil {
				return err
			}
			m.outage = current
		}
	}
	return nil
}
