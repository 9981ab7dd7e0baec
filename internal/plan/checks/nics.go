package checks

import (
	"slices"

	"riser.io/riser/internal/device"
	"riser.io/riser/internal/plan/model"
)

// NICs warns of what lets a pod have a NIC's unit, and then keeps the pod from using it.
func NICs(n *model.Node, w *model.Wanted) (found model.Findings) {
	for ref, to := range w.Assignments {
		f := n.ByRef[ref]
		if f == nil {
			continue
		}
		if port := n.ByAddress[ref.Device()]; port.LacksIPoIB() && !to.Mode.Passthrough() {
			found.Warn("%s is an InfiniBand port without a network interface, so ib-sriov-cni cannot attach its units. Load the module ib_ipoib on the node.", port)
		}
		// A status lists no nodes, so a plan that is made from one cannot tell.
		if rdma := f.Net.RDMA; to.RDMA && rdma != nil && len(rdma.Nodes) > 0 && !slices.Contains(rdma.Nodes, device.ConnectionManagerNode) {
			found.Warn("The pods of %s get no %s, which programs that use RDMA-CM need. Install the kernel's module rdma_ucm on the node, and load it.",
				to.Resource, device.ConnectionManagerNode)
		}
	}
	return found
}
