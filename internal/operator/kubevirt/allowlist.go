package kubevirt

import (
	"context"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/fleet"
)

// annotationRecord on the object that holds the list says, as JSON, what Riser has put there.
const annotationRecord = "riser.io/permitted-host-devices"

// record is a stored format.
type record struct {
	Entries []entry `json:"entries"`
	// Created is true if there was no list before Riser's first entry.
	Created bool `json:"created,omitempty"`
}

// entry permits one kind of device under one resource name.
type entry struct {
	ResourceName string `json:"resourceName"`
	// Selector is a PCI vendor and device ID, or the name of a mediated device's type.
	Selector string `json:"selector"`
	Mediated bool   `json:"mediated,omitempty"`
}

// What an agent reports goes into an object that the whole cluster shares, so it must have these forms.
var (
	pciID        = regexp.MustCompile(`^[0-9a-f]{4}:[0-9a-f]{4}$`)
	mediatedType = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9 ._-]{0,63}$`)
)

func entriesOf(resource string, units v1alpha1.PassthroughStatus) (entries []entry) {
	for _, id := range units.PCIIDs {
		if pciID.MatchString(id) {
			entries = append(entries, entry{resource, strings.ToUpper(id), false})
		}
	}
	for _, name := range units.MediatedTypes {
		if mediatedType.MatchString(name) {
			entries = append(entries, entry{resource, name, true})
		}
	}
	return entries
}

// allowList is permittedHostDevices in a KubeVirt or a HyperConverged. Others' entries stay as they
// were read, with whichever fields they have.
type allowList struct {
	read, object *unstructured.Unstructured
	path         []string
	exists       bool
	record       record
}

// read returns nil if the cluster has no object for a list.
func (c *controller) read(ctx context.Context) (*allowList, error) {
	objects, err := c.kinds.List(ctx, hyperConvergedKind)
	if err == nil && len(objects) == 0 {
		objects, err = c.kinds.List(ctx, kubeVirtKind)
	}
	if err != nil || len(objects) == 0 {
		return nil, err
	}
	return newAllowList(&objects[0]), nil
}

func newAllowList(object *unstructured.Unstructured) *allowList {
	l := &allowList{read: object, object: object.DeepCopy()}
	switch {
	case !l.hyperConverged():
		l.path = []string{"spec", "configuration", "permittedHostDevices"}
	case object.GroupVersionKind().Version == "v1beta1":
		l.path = []string{"spec", "permittedHostDevices"}
	default:
		l.path = []string{"spec", "virtualization", "permittedHostDevices"}
	}
	_, l.exists, _ = unstructured.NestedMap(object.Object, l.path...)
	// Without a record that can be read, no entry is Riser's.
	_ = json.Unmarshal([]byte(object.GetAnnotations()[annotationRecord]), &l.record)
	return l
}

func (l *allowList) hyperConverged() bool { return l.read.GetKind() == hyperConvergedKind.Kind }

// fields returns the names of the list that holds such entries, and of their selector.
func (l *allowList) fields(mediated bool) (list, selector string) {
	switch {
	case mediated:
		return "mediatedDevices", "mdevNameSelector"
	case l.hyperConverged():
		return "pciHostDevices", "pciDeviceSelector"
	default:
		return "pciHostDevices", "pciVendorSelector"
	}
}

// item is an entry as it stands in a list.
type item struct {
	entry
	external, disabled bool
	fields             map[string]any
}

func (i item) selects(e entry) bool {
	return i.Mediated == e.Mediated && strings.EqualFold(i.Selector, e.Selector)
}

func (i item) is(e entry) bool { return i.selects(e) && i.ResourceName == e.ResourceName }

func (l *allowList) items() (items []item) {
	for _, mediated := range []bool{false, true} {
		list, selector := l.fields(mediated)
		values, _, _ := unstructured.NestedSlice(l.read.Object, append(slices.Clip(l.path), list)...) // The schema makes it a list of objects.
		for _, value := range values {
			i := item{entry: entry{Mediated: mediated}}
			i.fields, _ = value.(map[string]any)
			i.ResourceName, _ = i.fields["resourceName"].(string)
			i.Selector, _ = i.fields[selector].(string)
			i.external, i.disabled = i.fields["externalResourceProvider"] == true, i.fields["disabled"] == true
			items = append(items, i)
		}
	}
	return items
}

// withoutSpared leaves out each entry that would only keep KubeVirt from deleting a mediated type, where another
// does that already. A HyperConverged has room for one name for a type, and a pool for VMs needs that to be its own.
func (l *allowList) withoutSpared(resources scope, leaving, wanted []entry) (needed []entry) {
	if !l.hyperConverged() {
		return wanted
	}
	forVMs := func(e entry) bool { return slices.Contains(resources.forVMs, e.ResourceName) }
	sparing := slices.DeleteFunc(l.items(), func(i item) bool { return !i.external || i.disabled || slices.ContainsFunc(l.record.Entries, i.is) })
	for _, e := range slices.Concat(leaving, slices.DeleteFunc(slices.Clone(wanted), func(e entry) bool { return !forVMs(e) })) {
		sparing = append(sparing, item{entry: e})
	}
	for _, e := range wanted {
		if forVMs(e) || !slices.ContainsFunc(sparing, func(i item) bool { return i.selects(e) }) {
			needed, sparing = append(needed, e), append(sparing, item{entry: e})
		}
	}
	return needed
}

// merge makes Riser's entries the leaving and the wanted ones, and says by resource name which of them cannot be had.
func (l *allowList) merge(leaving, wanted []entry) map[string]*v1alpha1.Problem {
	wanted = slices.Concat(leaving, wanted)
	conflicts, was := map[string]*v1alpha1.Problem{}, l.record.Entries
	items := slices.DeleteFunc(l.items(), func(i item) bool { return slices.ContainsFunc(was, i.is) && !slices.ContainsFunc(wanted, i.is) })
	l.record = record{Created: l.record.Created || !l.exists}
	for _, e := range wanted {
		ours := slices.Contains(was, e)
		_, selector := l.fields(e.Mediated)
		fresh := item{entry: e, external: true, fields: map[string]any{selector: e.Selector, "resourceName": e.ResourceName, "externalResourceProvider": true}}
		at := slices.IndexFunc(items, func(i item) bool { return i.is(e) })
		if at >= 0 && ours {
			items[at] = fresh
		}
		if problem := l.conflict(items, leaving, e); problem != nil {
			conflicts[e.ResourceName] = problem
		} else if at < 0 {
			items, ours = append(items, fresh), true
		}
		if ours {
			l.record.Entries = append(l.record.Entries, e)
		}
	}
	if len(was)+len(l.record.Entries) > 0 {
		l.store(items)
	}
	return conflicts
}

func (l *allowList) conflict(items []item, leaving []entry, e entry) *v1alpha1.Problem {
	where := fmt.Sprintf("permittedHostDevices of %s %s/%s", l.read.GetKind(), l.read.GetNamespace(), l.read.GetName())
	for _, i := range items {
		switch {
		case i.ResourceName == e.ResourceName && !i.external && !i.disabled:
			return fleet.Problemf(v1alpha1.ReasonAllowListConflict,
				"%s lists %s for KubeVirt's own device plugin. Set externalResourceProvider: true there, or rename the pool.", where, e.ResourceName)
		case i.selects(e) && !i.external && !i.disabled:
			return fleet.Problemf(v1alpha1.ReasonAllowListConflict,
				"%s has KubeVirt's own device plugin offer %s as %s, so two VMs could get one device. Remove that entry.", where, e.Selector, i.ResourceName)
		case i.is(e) && i.disabled:
			return fleet.Problemf(v1alpha1.ReasonAllowListConflict, "%s lists %s as disabled. Enable that entry, or remove it.", where, e.ResourceName)
		case l.hyperConverged() && i.selects(e) && !i.is(e) && slices.ContainsFunc(leaving, i.is):
			return fleet.Problemf(v1alpha1.ReasonAllowListPending,
				"%s can have one name for %s. It gets %s once no node offers %s any more.", where, e.Selector, e.ResourceName, i.ResourceName)
		case l.hyperConverged() && i.selects(e) && !i.is(e):
			return fleet.Problemf(v1alpha1.ReasonAllowListConflict,
				"%s can have one name for %s, and has %s. Remove that entry, or use that name in place of %s.", where, e.Selector, i.ResourceName, e.ResourceName)
		}
	}
	return nil
}

// store puts the items and the record in the object. A list that Riser has created goes with its
// last entry, since an empty one permits nothing.
func (l *allowList) store(items []item) {
	lists, _, _ := unstructured.NestedMap(l.read.Object, l.path...)
	if lists == nil {
		lists = map[string]any{}
	}
	for _, mediated := range []bool{false, true} {
		var values []any
		for _, i := range items {
			if i.Mediated == mediated {
				values = append(values, i.fields)
			}
		}
		name, _ := l.fields(mediated)
		if lists[name] = values; values == nil {
			delete(lists, name)
		}
	}
	if len(lists) == 0 && l.record.Created {
		unstructured.RemoveNestedField(l.object.Object, l.path...)
	} else {
		_ = unstructured.SetNestedMap(l.object.Object, lists, l.path...) // The schema makes each parent an object.
	}

	annotation := []string{"metadata", "annotations", annotationRecord}
	if text, _ := json.Marshal(l.record); len(l.record.Entries) > 0 {
		_ = unstructured.SetNestedField(l.object.Object, string(text), annotation...)
	} else {
		unstructured.RemoveNestedField(l.object.Object, annotation...)
	}
}

// write fails if the object has changed since it was read, because a patch replaces a list whole.
func (l *allowList) write(ctx context.Context, c client.Client) error {
	if equality.Semantic.DeepEqual(l.read, l.object) {
		return nil
	}
	if err := c.Patch(ctx, l.object, client.MergeFromWithOptions(l.read, client.MergeFromWithOptimisticLock{})); err != nil {
		return fmt.Errorf("changing %s %s: %w", l.read.GetKind(), l.read.GetName(), err)
	}
	return nil
}

// missingGate reports a KubeVirt that refuses every VM with hostDevices. A HyperConverged always sets the gate.
func (l *allowList) missingGate() *v1alpha1.Problem {
	gates, _, _ := unstructured.NestedStringSlice(l.read.Object, "spec", "configuration", "developerConfiguration", "featureGates")
	if l.hyperConverged() || slices.Contains(gates, "HostDevices") {
		return nil
	}
	return fleet.Problemf(v1alpha1.ReasonFeatureGateMissing,
		"KubeVirt refuses hostDevices without the feature gate HostDevices. Add it to spec.configuration.developerConfiguration.featureGates of KubeVirt %s/%s.",
		l.read.GetNamespace(), l.read.GetName())
}
