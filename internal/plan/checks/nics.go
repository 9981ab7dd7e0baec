package checks

import (
	"cmp"
	"slices"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/plan/model"
)

// NICs warns of what lets a pod have a NIC's unit, and then keeps the pod from using it.
func NICs(n *model.Node, w *model.Wanted) (found model.Findings) {
	for ref, to := range w.Assignments {
		port := n.ByAddress[ref.Device()]
		if port == nil || port.Kind != v1alpha1.KindNIC {
			continue
		}
		if to.Mode == v1alpha1.ModeVFIO && port.DPDKUsesKernelDriver() {
			found.Warn("%s has NICs on VFIO that DPDK drives only through their kernel driver. For DPDK, replace mode: VFIO by rdma: true. "+
				"For VMs, VFIO is right.", to.Resource)
		}
		if units := n.Inventory.Host.SRIOVOperatorUnits; units != "" {
			found.Warn("The SR-IOV network operator has left services on the node that put its layout of VFs back at every boot. "+
				"Once the node is to stay with Riser, run `systemctl disable %s` on it, and delete those files from /etc/systemd/system.", units)
		}
		if port.LacksIPoIB() && !to.Mode.Passthrough() {
			found.Warn("%s is an InfiniBand port without a network interface, so ib-sriov-cni cannot attach its units. Load the module ib_ipoib on the node.", port)
		}
		f := cmp.Or(n.ByRef[ref], port)
		// A status lists no nodes, so a plan that is made from one cannot tell.
		if rdma := f.Net.RDMA; to.RDMA && rdma != nil && len(rdma.Nodes) > 0 && !slices.Contains(rdma.Nodes, device.ConnectionManagerNode) {
			found.Warn("The pods of %s get no %s, which programs that use RDMA-CM need. Install the kernel's module rdma_ucm on the node, and load it.",
				to.Resource, device.ConnectionManagerNode)
		}
	}
	for _, e := range w.Entries {
		if e.RDMA && e.RDMAMode == "" && n.Inventory.Host.RDMAMode == v1alpha1.RDMAExclusive {
			found.Warn("The node's RDMA mode is Exclusive, so a pod of %s can open its device only if its network moves that device into the pod. "+
				"Set rdmaMode: Exclusive in the pool to have DeviceNetworks do that.", e.ResourceName)
		}
	}
	return found
}
