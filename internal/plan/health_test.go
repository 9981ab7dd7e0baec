package plan_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/plan"
)

var noon = time.Date(2026, 9, 1, 12, 0, 0, 0, time.UTC)

// faultsAt plans some minutes after noon, once damage has changed what was discovered of a device, and journals the plan.
// It returns the minute since which each fault is reported.
func (n *node) faultsAt(minute int, address string, damage func(*device.Function)) map[v1alpha1.FaultCode]int {
	n.in.Now = noon.Add(time.Duration(minute) * time.Minute)
	n.plan()
	for _, f := range n.in.Inventory.Devices {
		if f.Address == address {
			damage(f)
		}
	}
	p := plan.Make(n.in)
	n.remember(p)
	since := map[v1alpha1.FaultCode]int{}
	for _, fault := range p.Faults {
		require.Equal(n.t, address, fault.Device)
		require.NotEmpty(n.t, fault.Recovery)
		since[fault.Code] = int(fault.Since.Sub(noon).Minutes())
	}
	return since
}

func TestAClearedFaultHidesNoLaterOne(t *testing.T) {
	n := instincts(t).want(policy("p", gpus("x", "")))
	n.settle()
	has := func(faults ...device.Fault) func(*device.Function) {
		return func(f *device.Function) { f.Faults = faults }
	}
	xid := device.Fault{Code: device.FaultXID, Number: 79, Since: noon, Recovery: v1alpha1.RecoveryReset}
	ecc := device.Fault{Code: device.FaultECC, Count: 1, Recovery: v1alpha1.RecoveryReset}
	require.Equal(t, map[v1alpha1.FaultCode]int{device.FaultXID: 0}, n.faultsAt(1, instinct0, has(xid)))

	n.in.Spec.Cleared = []string{instinct0}
	require.Empty(t, n.faultsAt(2, instinct0, has(xid)))
	n.in.Spec.Cleared, xid.Acknowledged = nil, true
	require.Empty(t, n.faultsAt(3, instinct0, has(xid)))
	require.Equal(t, map[v1alpha1.FaultCode]int{device.FaultECC: 4}, n.faultsAt(4, instinct0, has(xid, ecc)))

	xid.Since = noon.Add(5 * time.Minute)
	require.Equal(t, map[v1alpha1.FaultCode]int{device.FaultXID: 5, device.FaultECC: 4}, n.faultsAt(6, instinct0, has(xid, ecc)))
}

func TestEachKindOfFaultKeepsItsTimeUntilItEnds(t *testing.T) {
	for code, damage := range map[v1alpha1.FaultCode]func(*node, *device.Function){
		device.FaultUnresponsive: func(_ *node, f *device.Function) { f.ReadError = "it does not answer" },
		device.FaultNoCarrier:    func(_ *node, f *device.Function) { f.Net = device.Net{Interfaces: []string{"eth0"}, NoCarrier: true} },
		device.FaultQuarantined:  func(n *node, f *device.Function) { n.in.Spec.Quarantined = []string{f.Address} },
	} {
		t.Run(string(code), func(t *testing.T) {
			n := instincts(t).want(policy("p", gpus("x", "")))
			n.settle()
			damaged := func(f *device.Function) { damage(n, f) }
			require.Equal(t, map[v1alpha1.FaultCode]int{code: 1}, n.faultsAt(1, instinct0, damaged))
			require.Equal(t, map[v1alpha1.FaultCode]int{code: 1}, n.faultsAt(2, instinct0, damaged))
			n.in.Spec.Quarantined, n.in.Spec.Unquarantined = nil, []string{instinct0}
			require.Empty(t, n.faultsAt(3, instinct0, func(*device.Function) {}))
			n.in.Spec.Unquarantined = nil
			require.Equal(t, map[v1alpha1.FaultCode]int{code: 4}, n.faultsAt(4, instinct0, damaged))
		})
	}
}

func TestAGPUThatLeftTheBusIsCheckedWhenItIsBack(t *testing.T) {
	n := instincts(t).want(policy("p", gpus("x", "")))
	n.settle()
	gone, left := func(f *device.Function) { *f = device.Function{Address: "0000:ff:00.0"} }, map[v1alpha1.FaultCode]int{device.FaultOffBus: 1}
	require.Equal(t, left, n.faultsAt(1, instinct0, gone))
	require.Equal(t, left, n.faultsAt(2, instinct0, func(*device.Function) {}))
	requireOutcome(t, n.settle(), v1alpha1.OutcomeRepaired)
}
