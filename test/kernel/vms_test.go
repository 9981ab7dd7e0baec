//go:build kernel

package kernel

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/lab/guest"
)

// runsAsLauncher plays KubeVirt. Its launcher starts as user 107 without access to the group, and
// virt-handler then gives it the file from outside.
func runsAsLauncher(l lab) {
	const name, qemu = "launcher", 107
	pod := workload(name, "example.com/display")
	pod.Spec.Containers[0].SecurityContext.RunAsUser, pod.Spec.Containers[0].Args = new(int64(qemu)), []string{"await-access"}
	group := l.links("iommu_group", guest.Display)[0]
	// As on any host, the group's file is root's alone.
	mode := l.sh(`stat -c %a /dev/vfio/$1; chmod 600 /dev/vfio/$1`, group)
	defer l.sh(`chmod $2 /dev/vfio/$1`, group, mode)
	l.ok(l.client.Create(l.Context(), pod))
	l.eventually(func() error { return differ("the pod's phase", l.pod(name).Status.Phase, corev1.PodRunning) })

	l.sh(`chown $3:$3 /proc/$1/root/dev/vfio/$2; chmod 666 /proc/$1/root/dev/vfio/vfio`, l.pid(l.pod(name)), group, fmt.Sprint(qemu))
	seen := l.report(name)
	l.equal("the device that the launcher is told of", seen.Variables["PCI_RESOURCE_EXAMPLE_COM_DISPLAY"], guest.Display)
	l.equal("config space", seen.IDs[guest.Display], "1002:5046")
	l.remove(l.pod(name))
}

// runsWithClaim moves the display's pool to DRA, and back.
func runsWithClaim(l lab) {
	const name = "claimant"
	before := l.policy(mainPolicy).Spec.Pools[0].SRIOV.NumVFs
	l.apply(mainPolicy, pools(int(*before))+"  api: DRA\n")
	l.waitReady(mainPolicy)
	l.ok(l.client.Create(l.Context(), claimant(l, name)))
	seen := l.report(name)
	l.equal("config space", seen.IDs, map[string]string{guest.Display: "1002:5046", guest.Audio: "8086:293e"})
	l.equal("the pod's /dev/vfio", seen.Nodes, append(l.links("iommu_group", guest.Display), "vfio"))

	named := func() bool {
		return strings.Contains(l.sh("cat /var/lib/kubelet/dra_manager_state"), v1alpha1.DRADriver)
	}
	l.equal("whether the kubelet's record names the driver", named(), true)
	followsHealth(l, name)

	l.apply(mainPolicy, pools(int(*before)))
	l.equal("whether the claim's pod is named", strings.Contains(l.waitNotReady(mainPolicy, v1alpha1.ReasonDeviceHeld), name), true)
	l.remove(l.pod(name))
	l.equal("whether it still does", named(), false)
	hasPools(l, int(*before))
}

// claimant makes a claim on the display, and returns a workload that has it.
func claimant(l lab, name string) *corev1.Pod {
	request := resourcev1.DeviceRequest{Name: "display", Exactly: &resourcev1.ExactDeviceRequest{DeviceClassName: "display.example.com"}}
	l.ok(l.client.Create(l.Context(), &resourcev1.ResourceClaim{
		ObjectMeta: metav1.ObjectMeta{Namespace: workloads().Name, Name: name},
		Spec:       resourcev1.ResourceClaimSpec{Devices: resourcev1.DeviceClaim{Requests: []resourcev1.DeviceRequest{request}}},
	}))
	pod := workload(name, "example.com/display")
	pod.Spec.Containers[0].Args = []string{"linger"}
	pod.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: name, ResourceClaimName: new(name)}}
	pod.Spec.Containers[0].Resources = corev1.ResourceRequirements{Claims: []corev1.ResourceClaim{{Name: name}}}
	return pod
}
