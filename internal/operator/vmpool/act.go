package vmpool

import (
	"context"
	"errors"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/fleet"
)

// act takes each machine a step further, and makes the VMs that are missing.
// taken names another VM that has a name which the pool needs.
func (p *pass) act(ctx context.Context, g goal, create bool) (taken *v1alpha1.Problem, err error) {
	var errs []error
	going := choose(p.machines, g)
	for _, m := range p.machines {
		switch {
		case m.vm.DeletionTimestamp != nil:
		case slices.Contains(going, m):
			errs = append(errs, p.retire(ctx, m))
		default:
			errs = append(errs, p.keep(ctx, m))
		}
	}
	if t := p.tenants.Get(client.ObjectKeyFromObject(p.pool).String()); t != nil {
		t.keepJobs(p.requested)
	}
	// A VM that is being deleted still has its devices, so it counts until it is gone.
	for index, missing := 0, g.replicas-len(p.machines); create && missing > 0; index++ {
		name := vmName(p.pool, index)
		if slices.ContainsFunc(p.machines, func(m *machine) bool { return m.vm.Name == name }) {
			continue
		}
		vm := render(p.pool, name, p.sriov)
		p.setBootstrap(vm)
		switch err := p.kinds.Client.Create(ctx, vm); {
		case apierrors.IsAlreadyExists(err):
			taken = fleet.Problemf(v1alpha1.ReasonVMRefused,
				"The pool needs the name of the VM %s, which lacks the pool's label or owner reference. Put the label and the owner reference back, or delete the VM.", name)
		case err != nil:
			return taken, errors.Join(append(errs, fmt.Errorf("creating VM %s: %w", name, err))...)
		default:
			log.FromContext(ctx).Info("Created a VM", "namespace", vm.Namespace, "vm", name, "devices", p.pool.Spec.HostDevices)
			p.machines = append(p.machines, &machine{vm: vm})
		}
		missing--
	}
	return taken, errors.Join(errs...)
}

// retire drains a machine, and then deletes its Node and its VM.
func (p *pass) retire(ctx context.Context, m *machine) error {
	if m.ready = false; !m.leaving() {
		if err := p.setStop(ctx, m, &stop{Since: metav1.NewTime(p.Clock.Now())}); err != nil {
			return err
		}
	}
	if !p.drained(m) {
		return nil
	}
	if err := p.kinds.Client.Delete(ctx, m.vm, client.PropagationPolicy(metav1.DeletePropagationForeground)); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("deleting VM %s: %w", m.vm.Name, err)
	}
	log.FromContext(ctx).Info("Deleted a VM", "namespace", m.vm.Namespace, "vm", m.vm.Name, "node", m.host(), "devices", m.devices())
	return nil
}

// keep moves a machine off a host that is being drained, and afterwards lets pods back onto its Node.
func (p *pass) keep(ctx context.Context, m *machine) error {
	if err := p.update(ctx, m); err != nil {
		return err
	}
	// KubeVirt also names the host of an instance that it migrates by itself.
	if i := m.instance; i != nil && i.Status.EvacuationNodeName != "" && ptr.Deref(i.Spec.EvictionStrategy, "") == virtv1.EvictionStrategyExternal {
		return p.evacuate(ctx, m)
	}
	if tenantDown := p.pool.Spec.Tenant != nil && p.tenant == nil; tenantDown || !m.running() {
		return nil
	}
	// The cordon may be that of a former VM of this name, whose Node could not be deleted.
	if m.node.cordoned {
		p.request(m, task{uncordon: true})
	}
	if m.stop == nil {
		return nil
	}
	return p.setStop(ctx, m, nil)
}

// evacuate drains a machine and deletes its instance. KubeVirt starts another elsewhere, on the same disk.
func (p *pass) evacuate(ctx context.Context, m *machine) error {
	if m.ready = false; m.stop == nil || m.stop.Instance != m.instance.UID {
		if err := p.setStop(ctx, m, &stop{Since: metav1.NewTime(p.Clock.Now()), Instance: m.instance.UID}); err != nil {
			return err
		}
	}
	if m.instance.DeletionTimestamp != nil || !p.drained(m) {
		return nil
	}
	if err := p.kinds.Client.Delete(ctx, m.instance, client.Preconditions{UID: &m.instance.UID}); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("deleting the instance of VM %s: %w", m.vm.Name, err)
	}
	log.FromContext(ctx).Info("Deleted a VM's instance, to move it off its host", "namespace", m.vm.Namespace, "vm", m.vm.Name, "node", m.host(), "devices", m.devices())
	return nil
}
