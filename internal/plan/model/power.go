package model

import (
	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
)

// PowerUnreadable reports whether a GPU's driver is up and withholds its power limit for now, as during a reset.
// A driver for VMs never tells the limit.
func (n *Node) PowerUnreadable(f *device.Function) bool {
	return f.GPU != nil && f.GPU.Power == nil && !n.SlicesForVMs(f)
}

// PowerUnknown says that a GPU's power limit is needed, and cannot be read.
func PowerUnknown(f *device.Function) v1alpha1.Problem {
	return Problem(v1alpha1.ReasonDriverPending, "The driver has yet to tell the power limit of %s. If this lasts, see the node's kernel log (dmesg).", f)
}
