//go:build kernel

package kernel

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/lab/controlplane"
	"riser.io/riser/internal/lab/dist"
	"riser.io/riser/internal/lab/guest"
)

// TestKernel follows one node from bare to bare again. The steps share a guest, because booting one
// and installing Riser takes a minute.
func TestKernel(t *testing.T) {
	l := boot(t, guest.Options{Tests: map[string]string{"contract": "riser.io/riser/internal/lab/contract"}})
	var found state
	l.step("the guest joins the cluster", func(l lab) {
		join(l)
		found = l.state()
	})
	l.step("the chart installs and changes nothing", func(l lab) {
		install(l, release(l))
		l.equal("the guest", l.state(), found)
		l.equal("whether vfio-pci is loaded", l.vfioLoaded(), false)
	})
	l.step("NVIDIA's helpers start in the agent's pod", startsHelpers)
	l.step("the uplink and disks in use are refused", refusesWhatTheHostUses)
	l.step("a policy makes VFs and binds some to VFIO", makesPools)

	l.step("NetworkManager leaves the VFs alone", func(l lab) { l.awaitUnmanaged(vf(0), vf(1)) })

	var holder, neighbour report
	l.step("a pod reads its VF and sees no other group", func(l lab) { holder = runsWithVF(l, "holder", "linger") })
	l.step("a pod gets the display with its audio function", func(l lab) { neighbour = runsWithDisplay(l, "neighbour") })
	l.step("reloading systemd takes no device from a pod", func(l lab) {
		l.reloadSystemd("holder", "neighbour")
		l.undisturbed("holder", holder)
		l.undisturbed("neighbour", neighbour)
	})
	l.step("killing the agent disturbs no pod", func(l lab) {
		killAgent(l)
		l.undisturbed("holder", holder)
		l.undisturbed("neighbour", neighbour)
	})
	l.step("changing the VF count evicts only the holder", func(l lab) {
		changesVFCount(l, "holder")
		l.undisturbed("neighbour", neighbour)
		l.remove(l.pod("neighbour"))
	})
	l.step("a launcher opens its device as user 107", runsAsLauncher)
	l.step("a pod gets a VFIO device through a claim", runsWithClaim)
	l.step("a VF that was rebound by hand is repaired", repairsBinding)
	l.step("a hot-plugged card joins its pool and leaves it", followsHotPlug)
	l.step("deleting the policy leaves the guest as it was found", func(l lab) {
		l.remove(l.policy(mainPolicy))
		l.equal("the hardware", l.hardware(), found.Hardware)
		for resource := range units(6) {
			l.waitWithdrawn(corev1.ResourceName(resource))
		}
		l.eventually(func() error { return differ("the guest", l.state(), found) })
		l.equal("blocked unbinds", l.blockedUnbinds(), "")
	})
	l.step("uninstalling leaves it so", func(l lab) {
		_, err := l.guest.ControlPlane.Uninstall(l.Context(), release(l))
		l.ok(err)
		l.eventually(func() error {
			var pods corev1.PodList
			l.ok(l.client.List(l.Context(), &pods))
			return differ("the number of pods", len(pods.Items), 0)
		})
		l.equal("the guest", l.state(), found)
	})
	l.step("the kernel keeps the simulated host's contract", func(l lab) {
		// The suite is of the kernel alone, so nothing else may rename or raise interfaces.
		l.sh(`systemctl stop kubelet NetworkManager; udevadm control --stop-exec-queue; modprobe -r vfio-pci`)
		output := l.sh(`contract -test.v`)
		l.Logf("%d tests passed in the guest", strings.Count(output, "--- PASS"))
		// The suite blocks unbinds on purpose, so the check for them must now find some.
		if l.blockedUnbinds() == "" {
			l.Error("the kernel logged no blocked unbind: the suite did not reach it, or its wording has changed")
		}
	})
}

// join returns once pods can be scheduled, and makes the workloads' namespace.
func join(l lab) {
	l.ok(client.IgnoreAlreadyExists(l.client.Create(l.Context(), workloads())))
	l.eventually(func() error {
		var nodes corev1.NodeList
		if l.ok(l.client.List(l.Context(), &nodes)); len(nodes.Items) == 0 || len(nodes.Items[0].Spec.Taints) > 0 {
			return fmt.Errorf("there is no schedulable Node: %+v", nodes.Items)
		}
		return nil
	})
}

// release is of the chart as it is published.
func release(l lab) controlplane.Release {
	chart, err := dist.Chart(l.Context(), l.TempDir())
	l.ok(err)
	repository, tag, _ := strings.Cut(guest.Image("riser"), ":")
	return controlplane.Release{
		Name: "riser", Namespace: "riser-system", Chart: chart,
		Values: map[string]any{
			"image":         map[string]string{"repository": repository, "tag": tag, "pullPolicy": "Never"},
			"defaultPolicy": map[string]bool{"enabled": false},
		},
	}
}

// install returns once the operator and the agent, both pods in the guest, have found each other.
func install(l lab, release controlplane.Release) {
	_, err := l.guest.ControlPlane.Install(l.Context(), release)
	l.ok(err)
	l.eventually(func() error {
		var nodes v1alpha1.DeviceNodeList
		if err := l.client.List(l.Context(), &nodes, client.MatchingFields{"metadata.name": guest.NodeName}); err != nil {
			return err
		}
		if len(nodes.Items) == 0 || !meta.IsStatusConditionTrue(nodes.Items[0].Status.Conditions, v1alpha1.ConditionReady) {
			return fmt.Errorf("there is no Ready DeviceNode: %+v", nodes.Items)
		}
		return nil
	})
}
