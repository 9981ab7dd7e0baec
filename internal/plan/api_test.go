package plan_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/plan"
)

func TestAUnitThatIsHeldThroughOneAPIIsNotOfferedThroughTheOther(t *testing.T) {
	for from, to := range map[v1alpha1.API]v1alpha1.API{"": v1alpha1.APIDRA, v1alpha1.APIDRA: ""} {
		t.Run("to "+string(to), func(t *testing.T) {
			through := func(api v1alpha1.API) v1alpha1.AssignedPolicy {
				p := policy("p", onPort0("net", "sriov: {numVFs: 2}"))
				p.Pools[0].API = api
				return p
			}
			n := start(t, workstation())
			n.want(through(from)).settle()
			n.hold(vf0, "net", "job")
			n.in.Usage.Holders[vf0][0].API = from
			require.Equal(t, []string{vf0, vf1}, offered(n.settle())["net"])

			p := n.want(through(to)).finish()
			requireProblem(t, p, v1alpha1.ReasonDeviceHeld, vf0, "default/job")
			require.True(t, p.Change.Holders[0].WaitOnly)
			require.Equal(t, []string{vf1}, offered(p)["net"])
			pool := p.Pools[0]
			require.Equal(t, []v1alpha1.API{to, to, from}, []v1alpha1.API{pool.API, pool.Units[0].API, pool.Retired[0].API})

			n.release(vf0)
			p = n.settle()
			require.Equal(t, []string{vf0, vf1}, offered(p)["net"])
			require.Empty(t, p.Pools[0].Retired)
		})
	}
}

func TestTheFirstEntryOfANameSetsItsAPI(t *testing.T) {
	p := start(t, workstation()).want(
		policy("first", onPort0("net", `sriov: {numVFs: 2, vfs: "0"}, api: DRA`)),
		policy("second", onPort0("net", "sriov: {numVFs: 2}")),
	).settle()
	requireProblem(t, p, v1alpha1.ReasonPoolConflict, "policy second", "api DevicePlugin", "api DRA")
	require.Equal(t, []string{vf0}, offered(p)["net"])
	require.Equal(t, v1alpha1.APIDRA, p.Pools[0].API)
}

func TestAPoolForVMsDescribesItsUnitsBeforeTheyExist(t *testing.T) {
	hardware := workstation()
	for i := range hardware.Devices {
		if dev := &hardware.Devices[i]; dev.Address == gpu {
			dev.BARMiB = 65536
		} else if dev.Address == port0 {
			dev.BARMiB, dev.SRIOV.BARMiB = 32, 2
		}
	}
	n := start(t, hardware).want(policy("p",
		"resourceName: example.com/gpu, match: {kind: GPU}, mode: VirtualMachine",
		onPort0("vf", "sriov: {numVFs: 2}, mode: VirtualMachine"),
	))
	for _, p := range []*plan.Plan{n.plan(), n.settle()} {
		require.Equal(t, &v1alpha1.PassthroughStatus{PCIIDs: []string{"1002:6758"}, LargestBARMiB: 65536}, p.Pools[0].Passthrough)
		require.Equal(t, &v1alpha1.PassthroughStatus{PCIIDs: []string{"15b3:1018"}, LargestBARMiB: 2}, p.Pools[1].Passthrough)
	}
	require.Equal(t, map[string][]string{"gpu": {gpu}, "vf": {vf0, vf1}}, offered(n.plan()))
	require.EqualValues(t, 46, n.in.Inventory.Host.AddressBits)
}
