package fault_test

import (
	"fmt"
	"maps"
	"slices"

	resourcev1 "k8s.io/api/resource/v1"

	"riser.io/riser/api/v1alpha1"
)

// This file follows what nodes offer. Only a reboot ends an offer by itself: a killed agent or
// kubelet merely interrupts it, and the next list is held to the last.

// listing is how the kubelet or the scheduler knows something that a pod can get.
type listing struct {
	resource, id string
	dra          bool
}

// offer is a listing, from when it appears until it is withdrawn.
type offer struct {
	listing
	unit, bootID string
	// reported is true once the agent's report counts it. Only then can riser plan know of it.
	reported bool
}

// listed takes in a list from one of Riser's device plugins.
func (o *observer) listed(n *nodeRecord, bootID, resource string, ids []string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	var now []listing
	for _, id := range ids {
		now = append(now, listing{resource: resource, id: id})
	}
	o.replaceOffers(n, bootID, now, func(l listing) bool { return !l.dra && l.resource == resource })
}

func (o *observer) storedSlice(n *nodeRecord, slice *resourcev1.ResourceSlice, gone bool) {
	if n.slices[slice.Name] = slice.Spec.Devices; gone {
		delete(n.slices, slice.Name)
	}
	var now []listing
	for _, devices := range n.slices {
		for _, device := range devices {
			resource, address := device.Attributes[v1alpha1.AttributeResourceName], device.Attributes["resource.kubernetes.io/pciBusID"]
			if len(device.Taints) == 0 {
				now = append(now, listing{resource: *resource.StringValue, id: *address.StringValue, dra: true})
			}
		}
	}
	o.replaceOffers(n, n.status.Agent.BootID, now, func(l listing) bool { return l.dra })
}

// replaceOffers puts a new list in the place of the listings that it covers.
func (o *observer) replaceOffers(n *nodeRecord, bootID string, now []listing, covers func(listing) bool) {
	if n.forgetEarlierBoots(); bootID != n.Host.BootID() {
		return
	}
	for l, old := range n.offers {
		if covers(l) && !slices.Contains(now, l) {
			o.withdrawn(n, old)
		}
	}
	for _, l := range now {
		if n.offers[l] == nil {
			n.offers[l] = &offer{listing: l, unit: o.machine.unitOn(n.Host, l.id), bootID: bootID}
			o.returning(n, n.offers[l].unit)
			n.noteDaemon(n.offers[l].unit)
		}
	}
	o.compareWithReport(n)
}

func (n *nodeRecord) forgetEarlierBoots() {
	bootID := n.Host.BootID()
	maps.DeleteFunc(n.offers, func(_ listing, o *offer) bool { return o.bootID != bootID })
}

// compareWithReport also notices a pool that has gone without a last list, as when its kubelet was down.
func (o *observer) compareWithReport(n *nodeRecord) {
	if n.forgetEarlierBoots(); n.status.Agent.BootID != n.Host.BootID() {
		return
	}
	for _, offer := range n.offers {
		switch count := n.reportedCount(offer.resource); {
		case count == n.offeredCount(offer.resource):
			offer.reported = true
		case count == 0 && offer.reported && !offer.dra:
			if healthy, _ := n.Kubelet.Devices(offer.resource); len(healthy) == 0 {
				o.withdrawn(n, offer)
			}
		}
	}
	o.updateLicences(n)
}

func (o *observer) withdrawn(n *nodeRecord, lost *offer) {
	delete(n.offers, lost.listing)
	what := fmt.Sprintf("%s of %s is withdrawn", lost.id, lost.resource)
	o.trace.note("%s: %s", n.Name, what)
	if n.driverRestarting {
		o.activity.add("units withdrawn while their driver restarts after a reboot")
		return
	}
	if n.injuries[lost.unit] != nil || n.daemonless[lost.unit] {
		o.activity.add("units withdrawn for their fault")
		return
	}
	o.activity.add("units withdrawn")
	if o.checkLicence(n, n.licences, lost.resource, what); n.repair != nil {
		return // No edit has caused it, so no plan was made for it.
	}
	o.charge(n, what)
	o.checkLossWasPlanned(n, lost, what)
}

// followDriver notes when the operator says that a driver is down which nobody has replaced. It
// may learn that of a reboot only after the agent has put the GPUs back on offer.
func (n *nodeRecord) followDriver(earlier v1alpha1.DeviceNodeSpec) {
	down := false
	for _, now := range n.spec().Drivers {
		was := earlier.Installation(now.Vendor)
		if now.Installed != "" && !now.Ready {
			down = true
			n.driverRestarting = n.driverRestarting || was.Ready && was.Installed == now.Installed && n.Host.BootID() != n.firstBoot
		}
	}
	if !down && n.observed() && !n.offersMoreThanReported() {
		n.driverRestarting = false
	}
}

func (n *nodeRecord) reportedCount(resource string) int {
	if i := slices.IndexFunc(n.status.Pools, func(p v1alpha1.PoolStatus) bool { return p.ResourceName == resource }); i >= 0 {
		return int(n.status.Pools[i].Count)
	}
	return 0
}

func (n *nodeRecord) offeredCount(resource string) (count int) {
	for l := range n.offers {
		if l.resource == resource {
			count++
		}
	}
	return count
}

func (n *nodeRecord) offersMoreThanReported() bool {
	for l := range n.offers {
		if n.offeredCount(l.resource) > n.reportedCount(l.resource) {
			return true
		}
	}
	return false
}
