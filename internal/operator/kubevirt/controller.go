// Package kubevirt keeps an entry in KubeVirt's allow-list for each kind of device in a pool with
// mode: VirtualMachine, and for each mediated type in any other pool, until no policy has the pool and no
// node offers it. All other entries stay as they are.
package kubevirt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	virtv1 "kubevirt.io/api/core/v1"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/checks"
	"riser.io/riser/internal/operator/fleet"
	"riser.io/riser/internal/operator/foreign"
)

// The kinds that can hold the allow-list. Where there is a HyperConverged, it overwrites the KubeVirt.
var (
	kubeVirtKind       = virtv1.KubeVirtGroupVersionKind.GroupKind()
	hyperConvergedKind = schema.GroupKind{Group: "hco.kubevirt.io", Kind: "HyperConverged"}
)

// recheckAfter is when to look again at VMs that keep the list from being created. VMs are not watched.
const recheckAfter = time.Minute

type controller struct {
	kinds  *foreign.Kinds
	offers *fleet.Offers
	// former has the entries whose pools have left the policies since the operator started. A DeviceNode
	// that is made anew reports nothing for a moment, so an entry may have to come back.
	former   []entry
	provider *fleet.Provider
}

// Register adds the controller to the manager.
func Register(env fleet.Env, kinds *foreign.Kinds) (*fleet.Provider, error) {
	provider := &fleet.Provider{Condition: v1alpha1.ConditionAllowListReady, Needs: needs}
	c := &controller{kinds: kinds, offers: env.View.Offers(), provider: provider}
	provider.Provide = c.provide
	for _, kind := range []schema.GroupKind{kubeVirtKind, hyperConvergedKind} {
		kinds.Watch(foreign.Watch{Kind: kind, Defined: provider.Wake, Changed: func(metav1.Object) { provider.Wake() }, SpecOnly: true})
	}
	return provider, provider.Controller(env, "kubevirt").WatchesRawSource(c.offers.OnChange(env, provider.Wake)).Complete(fleet.Reconciler(provider.Run))
}

// listed reports whether a pool belongs in the allow-list. A claim bypasses that.
func listed(pool v1alpha1.Pool) bool {
	return pool.Mode == v1alpha1.ModeVirtualMachine && pool.API != v1alpha1.APIDRA
}

// concerned is listed, and also true for any other pool of vGPUs, since KubeVirt deletes each mediated
// device whose type is not in the list.
func concerned(pool v1alpha1.Pool) bool { return listed(pool) || pool.VGPU != nil }

// scope has the resource names whose entries the list is to have. forVMs are those of the pools that
// are listed, and the others need only their mediated types.
type scope struct{ all, forVMs []string }

func scopeOf(policies fleet.Policies) (s scope) {
	for _, pool := range policies.Pools() {
		if concerned(*pool) && !slices.Contains(s.all, pool.ResourceName) {
			s.all = append(s.all, pool.ResourceName)
		}
		if listed(*pool) {
			s.forVMs = append(s.forVMs, pool.ResourceName)
		}
	}
	return s
}

func (s scope) covers(e entry) bool {
	if e.Mediated {
		return slices.Contains(s.all, e.ResourceName)
	}
	return slices.Contains(s.forVMs, e.ResourceName)
}

func needs(p fleet.Policy) *v1alpha1.Problem {
	if !slices.ContainsFunc(p.Spec.Pools, concerned) {
		return nil
	}
	return pending()
}

func pending() *v1alpha1.Problem {
	return fleet.Problemf(v1alpha1.ReasonAllowListPending, "The pools are being entered in KubeVirt's allow-list. If this lasts, see the log of riser-operator.")
}

func (c *controller) provide(ctx context.Context, policies fleet.Policies) (map[string]*v1alpha1.Problem, error) {
	resources := scopeOf(policies)
	byResource, forAll, err := c.sync(ctx, resources)
	if fleet.Refused(err) {
		forAll = fleet.Problemf(v1alpha1.ReasonAllowListConflict, "The API server refuses the allow-list: %s", checks.Sentence(err.Error()))
	} else if err != nil {
		return nil, err
	}
	problems := map[string]*v1alpha1.Problem{}
	for policy, pool := range policies.Pools() {
		problem := cmp.Or(byResource[pool.ResourceName], forAll)
		// A pool that KubeVirt's VMs do not ask for by name needs neither KubeVirt nor its feature gate.
		if !listed(*pool) && problem != nil && problem.Reason != v1alpha1.ReasonAllowListConflict {
			continue
		}
		// An optional pool may never have a unit to list.
		if excused := problem != nil && pool.Optional() && problem.Reason.Progressing(); concerned(*pool) && problem != nil && !excused {
			problems[policy.Name] = problem
		}
	}
	return problems, err
}

// sync writes the list, and returns what is wrong with single resources, and with all of them.
func (c *controller) sync(ctx context.Context, resources scope) (map[string]*v1alpha1.Problem, *v1alpha1.Problem, error) {
	list, err := c.read(ctx)
	if err != nil || list == nil {
		return nil, fleet.Problemf(v1alpha1.ReasonKubeVirtMissing, "KubeVirt is not installed, so no VM can have the devices. Install it, or use mode: VFIO."), err
	}
	offers := c.offers.List()
	leaving := c.leaving(resources, list.record.Entries, offers)
	wanted := wantedEntries(resources, list.record.Entries, offers)
	if !list.exists && len(wanted) > 0 {
		if problem, err := c.lockedOut(ctx, resources.forVMs); err != nil || problem != nil {
			c.provider.WakeAfter(recheckAfter)
			return nil, problem, err
		}
	}
	conflicts := list.merge(leaving, list.withoutSpared(resources, leaving, wanted))
	for _, resource := range resources.forVMs {
		if !slices.ContainsFunc(wanted, func(e entry) bool { return e.ResourceName == resource }) {
			conflicts[resource] = pending()
		}
	}
	return conflicts, list.missingGate(), list.write(ctx, c.kinds.Client)
}

// leaving returns Riser's entries for the pools that no policy lists any more, and that some node still offers.
func (c *controller) leaving(resources scope, ours []entry, offers []fleet.Offer) []entry {
	all := slices.Clone(ours)
	for _, e := range c.former {
		if !slices.Contains(all, e) {
			all = append(all, e)
		}
	}
	var leaving []entry
	c.former = nil
	for _, e := range all {
		if resources.covers(e) {
			continue
		}
		c.former = append(c.former, e)
		if slices.ContainsFunc(offers, func(o fleet.Offer) bool {
			hasType := e.Mediated && slices.Contains(o.Passthrough.MediatedTypes, e.Selector)
			needsEntry := hasType || listed(v1alpha1.Pool{Mode: o.Mode, API: o.API})
			return o.ResourceName == e.ResourceName && needsEntry
		}) {
			leaving = append(leaving, e)
		}
	}
	return leaving
}

// wantedEntries keeps an entry for as long as its pool exists, so that it does not come and go with the nodes.
func wantedEntries(resources scope, ours []entry, offers []fleet.Offer) []entry {
	var wanted []entry
	for _, resource := range resources.all {
		entries := slices.DeleteFunc(slices.Clone(ours), func(e entry) bool { return e.ResourceName != resource })
		for _, offer := range offers {
			if offer.Given && offer.ResourceName == resource {
				entries = append(entries, entriesOf(resource, offer.Passthrough)...)
			}
		}
		entries = slices.DeleteFunc(entries, func(e entry) bool { return !resources.covers(e) })
		slices.SortFunc(entries, func(a, b entry) int { return strings.Compare(a.Selector, b.Selector) })
		wanted = append(wanted, slices.Compact(entries)...)
	}
	return wanted
}

// lockedOut names a VM that asks for another resource than these. KubeVirt permits every resource
// until it has an allow-list.
func (c *controller) lockedOut(ctx context.Context, resources []string) (*v1alpha1.Problem, error) {
	var (
		vms       virtv1.VirtualMachineList
		instances virtv1.VirtualMachineInstanceList
	)
	if err := errors.Join(c.kinds.Client.List(ctx, &vms), c.kinds.Client.List(ctx, &instances)); err != nil {
		return nil, fmt.Errorf("listing KubeVirt's VMs: %w", err)
	}
	for _, vm := range vms.Items {
		if vm.Spec.Template != nil {
			instances.Items = append(instances.Items, virtv1.VirtualMachineInstance{ObjectMeta: vm.ObjectMeta, Spec: vm.Spec.Template.Spec})
		}
	}
	for _, vm := range instances.Items {
		var names []string
		for _, gpu := range vm.Spec.Domain.Devices.GPUs {
			names = append(names, gpu.DeviceName)
		}
		for _, device := range vm.Spec.Domain.Devices.HostDevices {
			names = append(names, device.DeviceName)
		}
		if i := slices.IndexFunc(names, func(name string) bool { return name != "" && !slices.Contains(resources, name) }); i >= 0 {
			return fleet.Problemf(v1alpha1.ReasonAllowListConflict,
				"KubeVirt has no permittedHostDevices, and a first entry would lock out %s, which the VM %s/%s uses. List that resource there, and Riser adds its own.",
				names[i], vm.Namespace, vm.Name), nil
		}
	}
	return nil, nil
}
