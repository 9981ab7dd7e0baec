package plan_test

import (
	"errors"
	"fmt"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/lab/simhost"
	"riser.io/riser/internal/plan"
)

var instinct0, instinct1 = simhost.AMDAddress(0), simhost.AMDAddress(1)

func instincts(t *testing.T) *node { return start(t, simhost.AMDServer(simhost.MI300X(2)...)) }

// gpus is a pool of all GPUs, and onGPU a pool of one, with more fields.
func gpus(name, more string) string {
	return "resourceName: example.com/" + name + ", match: {kind: GPU}, " + more
}

func onGPU(address, name, more string) string {
	return "resourceName: example.com/" + name + ", match: {kind: GPU, addresses: ['" + address + "']}, " + more
}

func onInstinct0(name, more string) string { return onGPU(instinct0, name, more) }

// holdAs is hold for a pod that was given an ID which is not the device's address.
func (n *node) holdAs(id, resource, pod string) {
	n.hold(id, resource, pod)
	n.in.Usage.Holders[id][len(n.in.Usage.Holders[id])-1].ID = id
}

func TestAGPUIsDividedOnlyForAnEarlierPool(t *testing.T) {
	n := instincts(t)
	parts, whole := onInstinct0("parts", "partition: {compute: DPX}"), gpus("whole", "")

	p := n.want(policy("high", whole), policy("low", parts)).plan()
	require.Equal(t, map[string]int{"whole": 2, "parts": 0}, counts(p))
	require.Equal(t, "high", p.Overrides[0].Winner)

	n.want(policy("p", parts, whole))
	require.Equal(t, []string{instinct1}, offered(n.plan())["whole"], "a GPU that is to be divided is never offered whole")
	require.Equal(t, map[string]int{"whole": 1, "parts": 2}, counts(n.settle()))
}

func TestALaterPoolPartitionsTheRestOfTheGPUs(t *testing.T) {
	n := instincts(t)
	const divided, whole = "partition: {compute: CPX, memory: NPS1}", "partition: {compute: SPX, memory: NPS1}"
	p := n.want(policy("p", onInstinct0("parts", divided), gpus("rest", whole))).settle()
	require.Equal(t, map[string]int{"parts": 8, "rest": 1}, counts(p))
	require.Empty(t, p.Problems)

	for _, pools := range [][]string{{onInstinct0("parts", divided), onInstinct0("named", whole)}, {gpus("parts", divided), gpus("empty", whole)}} {
		requireProblem(t, n.want(policy("p", pools...)).plan(), v1alpha1.ReasonPoolConflict, "is to be CPX")
	}
}

func TestAMemoryPartitionDrainsTheWholeHiveAndIsRestored(t *testing.T) {
	n := instincts(t)
	found := n.snapshot()
	n.want(policy("p", gpus("x", ""))).settle()
	n.hold(instinct1, "x", "neighbour")

	n.want(policy("p", onInstinct0("parts", "partition: {compute: CPX, memory: NPS4}"), gpus("x", "partition: {memory: NPS4}")))
	p := n.grant(n.settle()).settle()
	require.Equal(t, "neighbour", p.Change.Holders[0].Pod)
	require.Empty(t, offered(p))

	n.release(instinct1)
	p = n.settle()
	require.Nil(t, p.Change)
	require.Len(t, offered(p)["parts"], 8)

	slice := offered(p)["parts"][3]
	n.holdAs(slice, "parts", "job")
	requireProblem(t, n.want().finish(), v1alpha1.ReasonRestoring, "default/job")
	n.release(slice)
	require.Empty(t, n.settle().Policies)
	n.settle() // The vendor tidies up in the first survey that finds it has nothing to serve.
	require.Empty(t, found.Diff(n.snapshot()))
}

// refuse makes a GPU fail some kinds of write.
func (n *node) refuse(address string, ops ...simhost.Op) {
	n.Intercept(func(w simhost.Write, apply func() error) error {
		if w.Device == address && slices.Contains(ops, w.Op) {
			return syscall.EIO
		}
		return apply()
	})
}

func TestAnIDThatHasMovedToAnotherGPUIsHeldWhereItIsOffered(t *testing.T) {
	const halves = "partition: {compute: DPX}"
	for from, to := range map[string]string{instinct0: instinct1, instinct1: instinct0} {
		t.Run("to "+to, func(t *testing.T) {
			n := instincts(t)
			n.want(policy("p", gpus("x", halves))).settle()
			id := n.Parts(from)[1]
			n.holdAs(id, "x", "job")

			require.NoError(t, errors.Join(n.Reboot(), n.Rebind(instinct0, ""), n.Rebind(instinct1, ""),
				n.Rebind(instinct1, "amdgpu"), n.Rebind(instinct0, "amdgpu")))
			require.NoError(t, n.Files().Remove("/var/lib/riser/amd-partitions.json"), "only without its record does an ID move")
			n.refuse(from, simhost.OpComputePartition)
			require.Contains(t, offered(n.settle())["x"], id)
			require.Contains(t, n.Parts(to), id, "the kubelet would now start the pod on this GPU")

			n.grant(n.want(policy("p", onGPU(to, "x", "partition: {compute: CPX}"), gpus("x", halves))).settle())
			for range 20 { // The answer must depend neither on the order of a map, nor on the unit's withdrawal.
				holders := n.settle().Change.Holders
				require.Len(t, holders, 1)
				require.Equal(t, "job", holders[0].Pod)
			}
			require.Equal(t, "DPX/NPS1", n.Partition(to))
		})
	}
}

func TestAGPUThatDropsOutOfItsHiveInAChangeKeepsTheSlot(t *testing.T) {
	for _, address := range []string{instinct0, instinct1} {
		for _, change := range []string{"mode: VFIO", cpxNPS4} {
			t.Run(address+" "+change, func(t *testing.T) {
				n := instincts(t)
				n.want(policy("p", gpus("x", ""))).settle()
				n.refuse(address, simhost.OpBind, simhost.OpProbe)
				rest := map[string]string{cpxNPS4: "partition: {memory: NPS4}"}[change]
				n.grant(n.want(policy("p", onGPU(address, "y", change), gpus("x", rest))).settle()).settle()
				require.Empty(t, n.state(address).Driver)
				requirePhase(t, n.settle(), v1alpha1.ChangeFailed)
			})
		}
	}
}

func TestASharedGPUIsNeverAlsoSomeonesAlone(t *testing.T) {
	n := instincts(t)
	p := n.want(policy("p", onInstinct0("x", "sharing: {replicas: 2}"))).settle()
	require.Equal(t, []string{instinct0 + "::0", instinct0 + "::1"}, offered(p)["x"])

	n.holdAs(instinct0+"::1", "x", "job")
	require.Len(t, offered(n.want(policy("p", onInstinct0("x", "sharing: {replicas: 3}"))).settle())["x"], 3)
	p = n.want(policy("p", onInstinct0("x", ""))).finish()
	require.Empty(t, offered(p))
	require.True(t, p.Change.Holders[0].WaitOnly)
	requireProblem(t, p, v1alpha1.ReasonDeviceHeld, "default/job")
}

func TestAnOptionalPoolGivesWayInSilence(t *testing.T) {
	p := instincts(t).want(policy("mine", gpus("x", "sharing: {replicas: 2}")), policy("default", gpus("x", "minPerNode: 0"))).settle()
	require.Empty(t, p.Problems)
	require.Equal(t, 4, counts(p)["x"])
}

func TestAGPUThatSomeoneParkedOnVFIOIsTakenOnlyByName(t *testing.T) {
	n := instincts(t)
	require.NoError(t, n.Rebind(instinct0, "vfio-pci"))
	require.Equal(t, []string{instinct1}, offered(n.want(policy("p", gpus("x", ""))).settle())["x"])
	require.Equal(t, []string{instinct0}, offered(n.want(policy("p", onInstinct0("x", ""))).finish())["x"])
}

func TestFaultsQuarantineAndClearing(t *testing.T) {
	n := instincts(t).want(policy("p", gpus("x", "")))
	unhealthy := func() (devices []string) {
		for _, fault := range n.settle().Faults {
			devices = append(devices, fault.Device)
		}
		return devices
	}
	require.Empty(t, unhealthy())
	require.NoError(t, n.RaiseRASError(instinct0, "umc"))
	require.Equal(t, []string{instinct0}, unhealthy())

	n.in.Spec.Cleared = []string{instinct0}
	require.Empty(t, unhealthy())
	n.in.Spec.Cleared = nil
	require.Empty(t, unhealthy(), "a cleared fault stays cleared")
	require.NoError(t, n.RaiseRASError(instinct0, "umc"))
	require.Equal(t, []string{instinct0}, unhealthy(), "a new one counts again")

	n.in.Spec.Quarantined = []string{instinct1[len("0000:"):], "nothing"}
	require.Equal(t, []string{instinct0, instinct1}, unhealthy())
	requireProblem(t, n.settle(), v1alpha1.ReasonUnsupportedDevice, `"nothing"`)
}

// withDriver returns a policy that installs a version of AMD's driver, and that version's digest.
func withDriver(version string) (v1alpha1.AssignedPolicy, string) {
	p := policy("p", gpus("x", ""))
	p.Drivers = &v1alpha1.Drivers{AMD: &v1alpha1.AMDDriver{Source: v1alpha1.SourceKMM, Version: version}}
	digest, _ := p.Drivers.Config(v1alpha1.VendorAMD)
	return p, digest
}

// operator says how the driver stands, and lets the node act on that.
func (n *node) operator(installation v1alpha1.DriverInstallation) *plan.Plan {
	installation.Vendor = v1alpha1.VendorAMD
	n.in.Spec.Drivers = []v1alpha1.DriverInstallation{installation}
	return n.settle()
}

func (n *node) allowed() string { return n.in.Inventory.Drivers[0].Allowed }

// installed returns a node on which Riser has installed version 1 of the driver.
func installed(t *testing.T) (n *node, digest string) {
	first, digest := withDriver("1")
	n = instincts(t)
	require.NoError(t, n.UnloadAMDGPU())
	require.Nil(t, n.want(first).operator(v1alpha1.DriverInstallation{Prepared: digest}).Change, "a first installation needs no slot")
	require.Equal(t, digest, n.allowed())
	require.NoError(t, n.LoadAMDGPU("1"))
	require.Len(t, offered(n.operator(v1alpha1.DriverInstallation{Prepared: digest, Installed: digest, Ready: true}))["x"], 2)
	return n, digest
}

func TestADriverIsUpgradedWithinOneSlot(t *testing.T) {
	n, old := installed(t)
	n.hold(instinct0, "x", "job")
	next, digest := withDriver("2")

	p := n.want(next).operator(v1alpha1.DriverInstallation{Installed: old, Ready: true, Failed: true})
	requireProblem(t, p, v1alpha1.ReasonDriverFailed, "preparing the amd driver")
	require.Nil(t, p.Change, "nothing is drained for an image that is not there")
	require.Len(t, offered(p)["x"], 2)

	waiting := n.operator(v1alpha1.DriverInstallation{Prepared: digest, Installed: old, Ready: true})
	requirePhase(t, n.grant(waiting).settle(), v1alpha1.ChangeDraining)
	require.Equal(t, old, n.allowed())

	n.release(instinct0)
	p = n.settle()
	requirePhase(t, p, v1alpha1.ChangeApplying)
	require.Empty(t, n.allowed(), "the new one must wait until the old has gone")
	require.Empty(t, offered(p))

	requirePhase(t, n.operator(v1alpha1.DriverInstallation{Prepared: digest}), v1alpha1.ChangeApplying)
	require.Equal(t, digest, n.allowed())
	p = n.operator(v1alpha1.DriverInstallation{Prepared: digest, Installed: digest, Failed: true})
	requirePhase(t, p, v1alpha1.ChangeFailed)
	require.Equal(t, waiting.Change.Hash, p.Change.Hash)

	p = n.operator(v1alpha1.DriverInstallation{Prepared: digest, Installed: digest, Ready: true})
	require.Nil(t, p.Change)
	require.Len(t, offered(p)["x"], 2)
}

func TestADriverThatFallsDueWhileAChangeHasItsGPUsWithdrawnJoinsThatChange(t *testing.T) {
	n := instincts(t)
	n.want(policy("p", gpus("x", ""))).settle()
	next, digest := withDriver("1")
	next.Pools[0].Partition = &v1alpha1.Partition{Compute: "DPX"}
	p := n.grant(n.want(next).settle()).plan()
	n.remember(p)
	require.Empty(t, offered(p))
	n.run(slices.Concat(p.Batches...))

	p = n.operator(v1alpha1.DriverInstallation{Prepared: digest})
	require.Empty(t, n.allowed(), "the slot was not granted for a driver")
	requirePhase(t, n.grant(p).settle(), v1alpha1.ChangeApplying)
	require.Equal(t, digest, n.allowed())
	requirePhase(t, n.operator(v1alpha1.DriverInstallation{Prepared: digest, Installed: digest, Failed: true}), v1alpha1.ChangeFailed)
}

func TestADriversRestartEvictsNobodyAndLetsNoUpgradeSlipThrough(t *testing.T) {
	n, old := installed(t)
	n.hold(instinct0, "x", "job")
	p := n.operator(v1alpha1.DriverInstallation{Prepared: old, Installed: old})
	requireProblem(t, p, v1alpha1.ReasonDriverPending)
	require.Empty(t, offered(p))
	require.Nil(t, p.Change)

	n.release(instinct0)
	next, digest := withDriver("2")
	requirePhase(t, n.want(next).operator(v1alpha1.DriverInstallation{Prepared: digest, Installed: old}), v1alpha1.ChangeWaiting)
	require.NoError(t, n.Reboot())
	requirePhase(t, n.settle(), v1alpha1.ChangeWaiting)
	require.Equal(t, old, n.allowed())
}

func TestRestoreRemovesTheDriverOnceItsHoldersHaveFinished(t *testing.T) {
	n, old := installed(t)
	n.hold(instinct0, "x", "job")
	p := n.want().finish()
	require.Equal(t, v1alpha1.DrainWait, p.Change.Drain)
	require.Equal(t, old, n.allowed())

	n.release(instinct0)
	require.Equal(t, []string{"p"}, n.settle().Policies, "the policy waits for the driver to go")
	require.Empty(t, n.allowed())
	require.Empty(t, n.operator(v1alpha1.DriverInstallation{}).Policies)
}

func TestAPolicyThatLeavesWhileItsDriverIsAwayIsStillCleanedUp(t *testing.T) {
	for name, comesUp := range map[string]bool{"the driver comes up": true, "the driver fails": false} {
		t.Run(name, func(t *testing.T) {
			hardware := simhost.Server(simhost.MI300X(1)...)
			hardware.MissingModules = []string{"amdgpu"}
			divided, digest := withDriver("1")
			divided.Pools[0].Partition = &v1alpha1.Partition{Compute: "CPX"}
			up := v1alpha1.DriverInstallation{Prepared: digest, Installed: digest, Ready: true}
			n := start(t, hardware).want(divided)
			n.operator(v1alpha1.DriverInstallation{Prepared: digest})
			require.NoError(t, n.LoadAMDGPU("1"))
			require.Len(t, offered(n.operator(up))["x"], 8)

			n.want().operator(v1alpha1.DriverInstallation{Installed: digest})
			n.finish()
			require.Equal(t, digest, n.allowed(), "the driver is still needed")
			if comesUp {
				n.operator(up)
				require.Equal(t, "SPX/NPS1", n.Partition(instinct0))
			} else {
				n.operator(v1alpha1.DriverInstallation{Installed: digest, Failed: true})
			}
			require.Empty(t, n.allowed())
			require.NoError(t, n.UnloadAMDGPU())
			require.Empty(t, n.operator(v1alpha1.DriverInstallation{}).Policies)
		})
	}
}

func TestADriverThatBringsUpNoWorkingGPUKeepsItsSlot(t *testing.T) {
	for name, harm := range map[string]func(*node) error{
		"missing": func(n *node) error { return n.Rebind(instinct1, "") },
		"faulty":  func(n *node) error { return n.RaiseRASError(instinct1, "umc") },
	} {
		t.Run(name, func(t *testing.T) {
			n, old := installed(t)
			next, digest := withDriver("2")
			next.Pools[0].Match.Drivers = []string{"amdgpu"} // As in the default policy, which misses no GPU.
			n.grant(n.want(next).operator(v1alpha1.DriverInstallation{Prepared: digest, Installed: old, Ready: true})).settle()
			require.NoError(t, n.UnloadAMDGPU())
			n.operator(v1alpha1.DriverInstallation{Prepared: digest})
			require.NoError(t, errors.Join(n.LoadAMDGPU("2"), harm(n)))

			p := n.operator(v1alpha1.DriverInstallation{Prepared: digest, Installed: digest, Ready: true})
			require.NotNil(t, p.Change)
			require.Contains(t, fmt.Sprint(p.Problems, p.Pending), "Revert the driver")

			n.in.Spec.Quarantined = []string{instinct1}
			require.Nil(t, n.settle().Change)
		})
	}
}

func TestTheKernelsOwnAMDGPUIsNotTakenForKMMs(t *testing.T) {
	n, digest := installed(t)
	require.NoError(t, errors.Join(n.UnloadAMDGPU(), n.LoadAMDGPU("")))
	p := n.operator(v1alpha1.DriverInstallation{Prepared: digest, Installed: digest, Ready: true})
	requireProblem(t, p, v1alpha1.ReasonDriverPending, "KMM has yet to replace it")
	require.Empty(t, offered(p))
}

func h100(t *testing.T) *node {
	n := start(t, simhost.H100(1))
	t.Cleanup(func() { require.NoError(t, n.scanner.Close()) })
	return n
}

func TestAMIGModeThatWaitsForAResetIsTakenBackWithItsPolicy(t *testing.T) {
	n := h100(t)
	n.NVIDIA().RequireReset(simhost.H100Address(0))
	requireProblem(t, n.want(policy("p", gpus("x", "mig: {profile: 7g.80gb}"))).settle(), v1alpha1.ReasonPartitionFailed, "Reboot the node")

	require.Empty(t, n.want().finish().Policies)
	require.NoError(t, n.Reboot())
	require.Len(t, offered(n.want(policy("p", gpus("x", ""))).settle())["x"], 1)
}

func TestSlicesThatWentWithTheDriverComeBackUnderTheirPods(t *testing.T) {
	n := h100(t).want(policy("p", gpus("x", "mig: {profile: 3g.40gb}")))
	before := offered(n.settle())["x"]
	n.holdAs(before[0], "x", "notebook")
	resume := n.scanner.Session(n.in.Inventory.Drivers[0].Vendor).Release()
	require.NoError(t, errors.Join(n.UnloadNVIDIA(), n.Files().Remove("/usr/lib/x86_64-linux-gnu/libnvidia-ml.so.1")))
	resume()
	require.Empty(t, offered(n.settle()))

	require.NoError(t, n.Files().Symlink("libnvidia-ml.so.580.65.06", "/usr/lib/x86_64-linux-gnu/libnvidia-ml.so.1"))
	p := n.settle()
	require.Nil(t, p.Change)
	require.Equal(t, before, offered(p)["x"])
}
