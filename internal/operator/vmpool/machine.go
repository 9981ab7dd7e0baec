package vmpool

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/fleet"
)

// annotationStop on a VM records, as JSON, that it is being drained.
const annotationStop = "riser.io/stop"

// stop is a stored format.
type stop struct {
	// Since is when the drain began.
	Since metav1.Time `json:"since"`
	// Instance is the one that is to leave its host. Without it, the whole VM is to be deleted.
	Instance types.UID `json:"instance,omitempty"`
	// Repair is true if the VM goes for being broken, and so stays if it recovers in time.
	Repair bool `json:"repair,omitempty"`
}

// machine is a VM, with what there is of it.
type machine struct {
	vm       *virtv1.VirtualMachine
	instance *virtv1.VirtualMachineInstance
	// node is the tenant's.
	node   nodeState
	stop   *stop
	outage *outage

	outdated, ready bool
	// blocker names what its drain waits for.
	blocker string
}

func (m *machine) condition(kind virtv1.VirtualMachineInstanceConditionType) virtv1.VirtualMachineInstanceCondition {
	conditions := cmp.Or(m.instance, &virtv1.VirtualMachineInstance{}).Status.Conditions
	condition, _ := fleet.First(conditions, func(c virtv1.VirtualMachineInstanceCondition) bool { return c.Type == kind })
	return condition
}

func (m *machine) running() bool {
	return m.condition(virtv1.VirtualMachineInstanceReady).Status == corev1.ConditionTrue && m.instance.DeletionTimestamp == nil
}

// leaving reports whether the VM is being drained for its deletion, or deleted.
func (m *machine) leaving() bool {
	drainedForDeletion := m.stop != nil && m.stop.Instance == ""
	return m.vm.DeletionTimestamp != nil || drainedForDeletion
}

// repairing reports whether the VM is leaving for being broken.
func (m *machine) repairing() bool { return m.stop != nil && m.stop.Repair }

// host returns the node that runs the VM, or "".
func (m *machine) host() string {
	return cmp.Or(m.instance, &virtv1.VirtualMachineInstance{}).Status.NodeName
}

// devices returns the resource name of each of the VM's host devices.
func (m *machine) devices() (names []string) {
	for _, device := range ptr.Deref(m.vm.Spec.Template, virtv1.VirtualMachineInstanceTemplateSpec{}).Spec.Domain.Devices.HostDevices {
		names = append(names, device.DeviceName)
	}
	return names
}

// readMachines lists the pool's VMs. No cache stands between, so a VM that was just stopped never counts as ready.
func (p *pass) readMachines(ctx context.Context) error {
	var (
		vms       virtv1.VirtualMachineList
		instances virtv1.VirtualMachineInstanceList
		ofPool    = []client.ListOption{client.InNamespace(p.pool.Namespace), client.MatchingLabels{v1alpha1.LabelVMNodePool: p.pool.Name}}
	)
	if err := errors.Join(p.kinds.Client.List(ctx, &vms, ofPool...), p.kinds.Client.List(ctx, &instances, ofPool...)); err != nil {
		return fmt.Errorf("listing the VMs: %w", err)
	}
	byName := map[string]*virtv1.VirtualMachineInstance{}
	for i := range instances.Items {
		byName[instances.Items[i].Name] = &instances.Items[i]
	}
	current := templateHash(&p.pool.Spec.VMTemplate)
	for i := range vms.Items {
		if vm := &vms.Items[i]; metav1.IsControlledBy(vm, p.pool) {
			m := &machine{vm: vm, instance: byName[vm.Name], outdated: vm.Labels[labelTemplate] != current}
			m.stop, m.outage = annotation[stop](vm, annotationStop), annotation[outage](vm, annotationOutage)
			p.machines = append(p.machines, m)
		}
	}
	return nil
}

// setStop records a stop on a VM, or with nil removes the record.
func (p *pass) setStop(ctx context.Context, m *machine, s *stop) error {
	if err := annotate(ctx, p.kinds.Client, m.vm, annotationStop, s); err != nil {
		return err
	}
	m.stop = s
	return nil
}
