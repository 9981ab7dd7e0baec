package plan_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/pci"
	"riser.io/riser/internal/plan"
)

// What a scan makes of a function when a read passes its time limit.
func keepsLastAnswer(f *device.Function) { f.ReadError = "reading it in sysfs does not return" }
func hidesItsUse(f *device.Function)     { f.InUse = "its use cannot be read (it does not answer)" }

// neverAnswered is for an agent that has just started, and has no last answer. A VF still has its card's identity.
func neverAnswered(f *device.Function) {
	blank := device.Function{Address: f.Address, Kind: v1alpha1.KindOther}
	if f.Parent != nil {
		blank.Parent, blank.Index, blank.Kind, blank.Class, blank.Vendor, blank.DeviceID = f.Parent, f.Index, f.Kind, f.Class, f.Vendor, f.DeviceID
	}
	*f = blank
	keepsLastAnswer(f)
}

// planWhile plans and remembers, while some functions do not answer.
func (n *node) planWhile(timeOut func(*device.Function), addresses ...string) *plan.Plan {
	n.plan()
	for _, f := range n.in.Inventory.Functions() {
		for _, address := range addresses {
			if f.Address == address {
				timeOut(f)
			}
		}
	}
	p := plan.Make(n.in)
	n.remember(p)
	return p
}

func TestAChangeForTheIOMMUOutlastsAnUnreadableDevice(t *testing.T) {
	for name, timeOut := range map[string]func(*device.Function){"known": keepsLastAnswer, "after a restart": neverAnswered} {
		t.Run(name, func(t *testing.T) {
			hardware := workstation()
			hardware.KernelArguments = "quiet"
			n, gpus := start(t, hardware), policy("gpus", gpuPool)
			gpus.Reboot = v1alpha1.RebootIfNeeded
			require.NoError(t, n.ConfigureBoot("intel_iommu=on"))
			draining := n.grant(n.want(gpus).settle()).settle()
			requirePhase(t, draining, v1alpha1.ChangeDraining)

			p := n.planWhile(timeOut, gpu)
			require.NotNil(t, p.Change, "the change has vanished")
			require.NotEqual(t, v1alpha1.ChangeFailed, p.Change.Phase)
			require.Equal(t, draining.Change.Hash, p.Change.Hash)
			require.Empty(t, p.Batches)

			n.in.Spec.Slot.Drained = true
			p = n.settle()
			require.Nil(t, p.Change)
			require.Equal(t, []string{gpu}, offered(p)["gpu"])
		})
	}
}

func TestUnreadableVFsDoNotUndoTheirCardsSettings(t *testing.T) {
	for name, timeOut := range map[string]func(*device.Function){"known": keepsLastAnswer, "new": neverAnswered, "use": hidesItsUse} {
		t.Run(name, func(t *testing.T) {
			n := start(t, workstation())
			require.NoError(t, n.machine.WriteAttribute(pci.Path(port0, "sriov_drivers_autoprobe"), device.AutoprobeOff))
			found := n.snapshot()
			first := n.want(policy("p", onPort0("x", "sriov: {numVFs: 2, mtu: 4000}"))).plan()
			n.remember(first)
			n.run(first.Batches[0])

			for _, step := range n.planWhile(timeOut, vf0, vf1).Steps {
				require.False(t, step.Restoring, "the plan would %s", step)
			}
			require.Empty(t, n.planWhile(timeOut, vf0, vf1).Batches)
			require.Len(t, offered(n.settle())["x"], 2)
			n.want().finish()
			require.Empty(t, found.Diff(n.snapshot()))
		})
	}
}
