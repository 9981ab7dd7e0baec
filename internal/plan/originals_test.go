package plan_test

import (
	"errors"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/lab/simhost"
)

const cpxNPS4 = "partition: {compute: CPX, memory: NPS4}"

// requireRestored takes every policy away, and checks that the node has done with them.
func (n *node) requireRestored() {
	p := n.want().finish()
	require.Empty(n.t, p.Policies, "%v %v", p.Problems, p.Pending)
	n.plan() // As in the agent, one more scan removes a vendor's files.
}

func TestAGPUThatAReloadLeftUnboundIsRestoredToItsDriver(t *testing.T) {
	for name, next := range map[string]string{"for containers": cpxNPS4, "for VFIO": "mode: VFIO"} {
		t.Run(name, func(t *testing.T) {
			n := instincts(t)
			found := n.snapshot()
			n.remember(n.want(policy("p", gpus("x", cpxNPS4))).plan())
			require.NoError(t, n.Rebind(instinct1, "")) // The reload has come no further.

			n.want(policy("p", gpus("x", next))).settle()
			require.NotEmpty(t, n.state(instinct1).Driver)
			n.requireRestored()
			require.Empty(t, found.Diff(n.snapshot()))
		})
	}
}

func TestAGPUThatVFIOTookDuringAReloadOfTheModuleKeepsItsDriversName(t *testing.T) {
	n := instincts(t)
	found := n.snapshot()
	n.remember(n.want(policy("p", gpus("x", cpxNPS4))).plan())
	require.NoError(t, n.UnloadAMDGPU())
	n.want(policy("p", gpus("x", "mode: VFIO"))).settle()
	require.NoError(t, n.LoadAMDGPU(""))

	p := n.want(policy("p", "resourceName: example.com/x, match: {kind: GPU, drivers: [amdgpu]}, mode: VFIO")).settle()
	require.Len(t, offered(p)["x"], 2)
	n.requireRestored()
	require.Empty(t, found.Diff(n.snapshot()))
}

func TestAGPUThatWasFoundOffItsDriverIsMadeWholeAndGoesBackThere(t *testing.T) {
	for _, driver := range []string{"", "vfio-pci"} {
		t.Run("on "+driver, func(t *testing.T) {
			n := instincts(t)
			require.NoError(t, n.Rebind(instinct0, driver))
			found := n.snapshot()
			require.Len(t, offered(n.want(policy("p", onInstinct0("x", "partition: {compute: DPX}"))).settle())["x"], 2)
			n.requireRestored()
			require.Empty(t, found.Diff(n.snapshot()))
		})
	}
}

func TestADividedGPUThatBootsUnboundIsRestoredToItsDriver(t *testing.T) {
	n := instincts(t)
	n.want(policy("p", gpus("x", "partition: {compute: DPX}"))).settle()
	require.NoError(t, errors.Join(n.Reboot(), n.Rebind(instinct1, "")))
	n.settle()
	n.requireRestored()
	require.Equal(t, "amdgpu", n.state(instinct1).Driver)
}

func TestAGPUOnVFIOThatOutlastsRisersDriverGoesToTheDriverThatIsLeft(t *testing.T) {
	for _, taken := range []string{"before the driver", "between the drivers", "from Riser's driver"} {
		for _, left := range []string{"amdgpu", ""} {
			t.Run(taken+", leaving "+left, func(t *testing.T) {
				n := instincts(t)
				driver, digest := withDriver("1")
				vm := policy("vm", onInstinct0("vm", "mode: VFIO"))
				policies := []v1alpha1.AssignedPolicy{driver}
				takeIf := func(now string) {
					if taken == now {
						policies = []v1alpha1.AssignedPolicy{vm, driver}
					}
					if p := n.want(policies...).settle(); p.Change != nil {
						n.grant(p).settle()
					}
				}
				n.in.Spec.Drivers = []v1alpha1.DriverInstallation{{Vendor: v1alpha1.VendorAMD, Prepared: digest}}
				takeIf("before the driver")
				require.NoError(t, n.UnloadAMDGPU())
				n.operator(v1alpha1.DriverInstallation{Prepared: digest, Installed: digest})
				takeIf("between the drivers")
				require.NoError(t, n.LoadAMDGPU("1"))
				n.operator(v1alpha1.DriverInstallation{Prepared: digest, Installed: digest, Ready: true})
				takeIf("from Riser's driver")
				require.Equal(t, "vfio-pci", n.state(instinct0).Driver)

				n.want(vm).finish()
				require.NoError(t, n.UnloadAMDGPU())
				if left != "" {
					require.NoError(t, n.LoadAMDGPU(""))
				}
				require.Equal(t, []string{"vm"}, n.operator(v1alpha1.DriverInstallation{}).Policies)
				n.requireRestored()
				require.Equal(t, left, n.state(instinct0).Driver)
				require.Empty(t, n.state(instinct0).Override)
			})
		}
	}
}

// besideTheDriver is withDriver's first version, in a policy that leaves the first GPU alone.
func besideTheDriver() v1alpha1.AssignedPolicy {
	driver, _ := withDriver("1")
	driver.Pools = policy("p", onGPU(instinct1, "x", "")).Pools
	return driver
}

func TestAGPUThatLeavesVFIOWhileRisersDriverIsNotReadyGetsThatDriver(t *testing.T) {
	for name, interrupted := range map[string]bool{"at once": false, "after a kill halfway": true} {
		t.Run(name, func(t *testing.T) {
			n, digest := installed(t)
			n.grant(n.want(policy("vm", onInstinct0("vm", "mode: VFIO")), besideTheDriver()).settle()).settle()
			n.operator(v1alpha1.DriverInstallation{Prepared: digest, Installed: digest})
			if interrupted {
				require.NoError(t, n.Rebind(instinct0, ""))
			}
			n.want(besideTheDriver()).finish()

			p := n.operator(v1alpha1.DriverInstallation{Prepared: digest, Installed: digest, Ready: true})
			require.Equal(t, "amdgpu", n.state(instinct0).Driver)
			require.Equal(t, []string{"p"}, p.Policies)
		})
	}
}

func TestAGPUThatWasFoundUnboundBesideRisersDriverIsLeftSo(t *testing.T) {
	n, _ := installed(t)
	n.want(besideTheDriver()).finish()
	require.NoError(t, n.Rebind(instinct0, ""))
	n.want(policy("vm", onInstinct0("vm", "mode: VFIO")), besideTheDriver()).settle()
	require.Equal(t, "vfio-pci", n.state(instinct0).Driver)
	n.want(besideTheDriver()).finish()
	require.Empty(t, n.state(instinct0).Driver)
}

func TestAGPUThatWasFoundOnNouveauGoesBackThereAfterRisersDriver(t *testing.T) {
	n := bareH100s(t, 2)
	vm := policy("vm", onGPU(hopper0, "vm", "mode: VFIO"))
	n.want(vm).settle()
	driver, digest := withNVIDIA("580.65.06", v1alpha1.ModuleDatacenter, gpus("x", ""))
	n.want(vm, driver).loadNVIDIA(digest, simhost.NVIDIADriver{Version: "580.65.06"})

	n.want(vm).finish()
	n.unloadNVIDIA()
	n.nvidiaOperator(v1alpha1.DriverInstallation{})
	require.NoError(t, n.Reboot())
	n.settle()
	n.requireRestored()
	require.Equal(t, "nouveau", n.state(hopper0).Driver)
}

func TestAMemoryModeIsRestoredThoughItsDriverWasAwayBetweenTwo(t *testing.T) {
	n, digest := installed(t)
	driver, _ := withDriver("1")
	driver.Pools = nil
	divided := policy("divided", gpus("x", cpxNPS4))
	n.want(divided, driver).finish()
	require.Equal(t, "CPX/NPS4", n.Partition(instinct0))

	n.want(divided).finish()
	require.NoError(t, n.UnloadAMDGPU())
	mend := n.Intercept(func(simhost.Write, func() error) error { return syscall.EIO }) // The node's own driver is late.
	n.operator(v1alpha1.DriverInstallation{Installed: digest})
	n.operator(v1alpha1.DriverInstallation{})
	mend()
	require.NoError(t, n.LoadAMDGPU(""))
	n.finish()

	n.requireRestored()
	require.Equal(t, "SPX/NPS1", n.Partition(instinct0))
}
