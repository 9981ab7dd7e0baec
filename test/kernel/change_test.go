//go:build kernel

package kernel

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/watch"
	watchtools "k8s.io/client-go/tools/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// killAgent kills the agent's process, and then has its pod replaced.
func killAgent(l lab) {
	before := l.hardware()
	first := l.agent(anyPod)
	// Only here does the image's own binary run as an agent, so docs/performance.md takes its memory from this.
	l.Log(l.sh(`grep -E 'VmRSS|RssAnon' /proc/$1/status`, l.pid(&first)))
	l.kill(first)
	l.agent(func(pod corev1.Pod) bool { return pod.Status.ContainerStatuses[0].RestartCount > 0 })

	l.remove(&first)
	second := l.agent(anyPod)
	l.eventually(func() error { return differ("the reporting agent", l.deviceNode().Status.Agent.PodUID, second.UID) })
	// A restart changes no generation, so the policy may be Ready from before it, while the Node
	// still shows the time without a plugin.
	l.eventually(func() error { return differ("allocatable", l.allocatable(), units(4)) })
	hasPools(l, 4)
	l.equal("the hardware", l.hardware(), before)
}

// changesVFCount goes from four VFs to six, which destroys the one that holder has open.
func changesVFCount(l lab, holder string) {
	ctx, cancel := context.WithTimeout(l.Context(), l.timeout())
	defer cancel()
	events, err := l.client.Watch(ctx, &corev1.PodList{}, client.InNamespace(workloads().Name), client.MatchingFields{"metadata.name": holder})
	l.ok(err)
	l.apply(mainPolicy, pools(6))
	deletion, err := watchtools.UntilWithoutRetry(ctx, events, func(event watch.Event) (bool, error) { return event.Type == watch.Deleted, nil })
	if err != nil {
		l.Fatalf("pod %s was not removed (%v): %+v", holder, err, l.policy(mainPolicy).Status)
	}

	last := deletion.Object.(*corev1.Pod).Status
	if !slices.ContainsFunc(last.Conditions, func(c corev1.PodCondition) bool { return c.Reason == "EvictionByEvictionAPI" }) {
		l.Errorf("pod %s was removed, but not through the eviction API: %+v", holder, last.Conditions)
	}
	l.equal("how the holder ended", last.Phase, corev1.PodSucceeded)
	hasPools(l, 6)
	l.equal("blocked unbinds", l.blockedUnbinds(), "")
	l.eventually(func() error { return differ("the Node's taints", l.node().Spec.Taints, []corev1.Taint{}) })
}

func repairsBinding(l lab) {
	l.sh(`cd /sys/bus/pci; echo >devices/$1/driver_override; echo $1 >drivers/vfio-pci/unbind`, vf(2))
	l.eventually(func() error { return differ("the VF's driver", l.drivers(vf(2)), []string{"vfio-pci"}) })
	l.eventually(func() error { return differ("the units on offer", l.allocatable()["example.com/dpdk"], int64(4)) })
	l.waitReady(mainPolicy)
}

func survivesReboot(l lab) {
	l.equal("blocked unbinds", l.blockedUnbinds(), "") // The kernel's log is about to be lost.
	l.reboot()
	current := l.bootID()
	l.eventually(func() error {
		if status := l.deviceNode().Status; status.Agent.BootID != current || len(status.Problems) > 0 {
			return fmt.Errorf("the agent has not settled in boot %s: %+v", current, status)
		}
		return nil
	})
	// The policy's status may be from before the reboot until the operator, which was on this
	// Node too, runs again. A pod that gets its device does not depend on that.
	runsWithVF(l, "vf-after-reboot")
	runsWithDisplay(l, "display-after-reboot")
	l.eventually(func() error { return differ("allocatable", l.allocatable(), units(6)) })
	hasPools(l, 6)
	l.remove(l.pod("vf-after-reboot"), l.pod("display-after-reboot"))
}
