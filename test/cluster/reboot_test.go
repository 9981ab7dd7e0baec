package cluster_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	policyv1 "k8s.io/api/policy/v1"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/lab/cluster/clustertest"
	"riser.io/riser/internal/lab/simhost"
)

const mayReboot = "\nrollout: {reboot: IfNeeded}"

func gpuServer(kernelArguments string) simhost.Hardware {
	hardware := simhost.Server(gpuCard(5)...)
	hardware.KernelArguments = kernelArguments
	return hardware
}

func TestAnIOMMUThatIsOnAmongOtherOptionsNeedsNoReboot(t *testing.T) {
	s := parallel(t)
	n := s.Node(gpuServer("intel_iommu=on,sm_on"))
	s.Policy("gpus", gpuPolicy+mayReboot).AwaitReady()
	require.Zero(t, n.Reboots())
}

func TestAStagedArgumentIsAppliedByOneRebootOnceThatIsAllowed(t *testing.T) {
	s := parallel(t)
	n := s.Node(gpuServer("quiet"))
	policy := s.Policy("gpus", gpuPolicy+mayReboot)
	n.AwaitNotReady(v1alpha1.ReasonIOMMUDisabled, function(5, 0), "intel_iommu=on")

	policy.Update(gpuPolicy)
	s.Await(func() error { return checkSpecForbidsReboot(n.DeviceNode()) })
	s.Check(n.Host.ConfigureBoot("quiet intel_iommu=on"))
	n.AwaitNotReady(v1alpha1.ReasonRebootRequired, "intel_iommu=on")
	require.Zero(t, n.Reboots())

	policy.Update(gpuPolicy + mayReboot)
	policy.AwaitReady()
	n.AwaitAllocatable(gpuResource, 1)
	awaitChanging(s, n, false)
	require.Equal(t, 1, n.Reboots())
}

func TestARebootWaitsForThePodsThatHoldNoDevice(t *testing.T) {
	s := parallel(t)
	n := s.Node(gpuServer("quiet"), func(h *simhost.Host) error { return h.ConfigureBoot("quiet intel_iommu=on") })
	web := n.Pod(nil)
	web.AwaitRunning()
	budget := &policyv1.PodDisruptionBudget{}
	s.Create(budget, fmt.Sprintf("{metadata: {namespace: default, name: %s-budget}, spec: {minAvailable: 1, selector: {matchLabels: {%s: %[1]s}}}}", s.ID, clustertest.Label))

	policy := s.Policy("gpus", gpuPolicy+mayReboot)
	n.AwaitNotReady(v1alpha1.ReasonDrainBlocked, web.Name, budget.Name)
	require.Zero(t, n.Reboots())
	s.Check(web.CheckRunning(), lab.Client.Delete(t.Context(), budget))
	web.AwaitGone()
	policy.AwaitReady()
	require.Equal(t, 1, n.Reboots())
}

func checkSpecForbidsReboot(node *v1alpha1.DeviceNode) error {
	if node.Spec.Policies[0].Reboot != v1alpha1.RebootNever || node.Status.ObservedGeneration != node.Generation {
		return errors.New("the agent may still reboot")
	}
	return nil
}

// It restarts the operator, and so runs alone.
func TestAnArgumentThatNeverTakesEffectCostsOneReboot(t *testing.T) {
	s := clustertest.New(t, lab)
	n := s.Node(gpuServer("quiet"), func(h *simhost.Host) error {
		// The boot loader's own file is not made anew from this one, so the argument is never used.
		return h.Files().WriteFile("/etc/default/grub", []byte(`GRUB_CMDLINE_LINUX="intel_iommu=on"`), 0o644)
	})
	n.Host.Intercept(func(w simhost.Write, apply func() error) error {
		if w.Op == simhost.OpReboot {
			lab.Operators[0].Stop()
			defer lab.Operators[0].Release()
		}
		return apply()
	})
	policy := s.Policy("gpus", gpuPolicy+mayReboot)
	n.AwaitNotReady(v1alpha1.ReasonRebootFailed, "intel_iommu=on")

	n.Agent.Kill()
	policy.Update(gpuPolicy + "\nrollout: {reboot: IfNeeded, drain: Wait}")
	s.Await(func() error {
		if change := n.DeviceNode().Status.Change; change == nil || change.Drain != v1alpha1.DrainWait {
			return errors.New("the new agent has not reported")
		}
		return nil
	})
	policy.AwaitNotReady(v1alpha1.ReasonRolloutFailed, n.Name, "intel_iommu=on")
	awaitChanging(s, n, true) // A failed node keeps its slot.
	require.Equal(t, 1, n.Reboots())
}
