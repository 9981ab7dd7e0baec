//go:build kernel

package kernel

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/lab/guest"
)

// claimedNetworks has a claim for both VFs, on two networks. The first reaches the echo server.
const claimedNetworks = `
apiVersion: riser.io/v1alpha1
kind: DeviceNetwork
metadata: {namespace: workloads, name: plain}
spec:
  resourceName: example.com/net
  ipam: {type: host-local, subnet: 192.0.2.0/24, rangeStart: 192.0.2.100, routes: [{dst: 203.0.113.0/24}]}
---
apiVersion: riser.io/v1alpha1
kind: DeviceNetwork
metadata: {namespace: workloads, name: tagged}
spec:
  resourceName: example.com/net
  vlan: 100
  vlanQoS: 3
  spoofCheck: false
  trust: true
  ipam: {type: static, addresses: [{address: 198.51.100.100/24}, {address: "2001:db8::100/64"}]}
  plugins: [{type: tuning, mtu: 1400, promisc: true}]
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata: {namespace: workloads, name: networks}
spec:
  devices:
    requests:
    - {name: plain, exactly: {deviceClassName: net.example.com}}
    - {name: tagged, exactly: {deviceClassName: net.example.com}}
    config:
    - requests: [plain]
      opaque: {driver: devices.riser.io, parameters: {apiVersion: riser.io/v1alpha1, kind: NetworkConfig, network: plain}}
    - requests: [tagged]
      opaque: {driver: devices.riser.io, parameters: {apiVersion: riser.io/v1alpha1, kind: NetworkConfig, network: tagged, interfaceName: tagged}}`

// attachesThroughNRI has no Multus. Debian's containerd 1.7 has NRI off at first.
func attachesThroughNRI(l lab) {
	const name = "networked"
	l.apply(mainPolicy, vfs+"  api: DRA\n")
	l.waitReady(mainPolicy)
	l.applyObjects(claimedNetworks)
	l.eventually(func() error {
		var network v1alpha1.DeviceNetwork
		l.ok(l.client.Get(l.Context(), client.ObjectKey{Namespace: workloads().Name, Name: "plain"}, &network))
		return differ("whether the network is Ready", meta.IsStatusConditionTrue(network.Status.Conditions, v1alpha1.ConditionReady), true)
	})
	l.awaitUnmanaged(vf(0), vf(1))
	card := l.netdev(guest.IGB)
	vfSettings := func() string { return l.sh(`ip link show dev $1 | grep ' vf '`, card) }
	leases := func() []string { return strings.Fields(l.sh(`ls /var/lib/cni/networks/plain | grep ^192 || true`)) }
	settings, hardware := vfSettings(), l.hardware()
	l.Log(l.sh(`grep -E 'VmRSS|RssAnon' /proc/$1/status`, l.pid(new(l.agent(anyPod)))))

	pod := workload(name, "example.com/net")
	pod.Spec.RestartPolicy = corev1.RestartPolicyAlways
	pod.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "networks", ResourceClaimName: new("networks")}}
	pod.Spec.Containers[0].Resources = corev1.ResourceRequirements{Claims: []corev1.ResourceClaim{{Name: "networks"}}}
	l.ok(l.client.Create(l.Context(), pod))
	l.awaitEvent(name, "needs NRI")
	l.sh(`printf '[plugins."io.containerd.nri.v1.nri"]\ndisable = false\n' >>/etc/containerd/config.toml; systemctl restart containerd`)
	l.report(name)
	pid := l.pid(l.pod(name))
	interfaces := l.claimedInterfaces()
	l.equal("the source of the pod's frames", l.echo(pid).Source.String(), interfaces["net1"].HardwareAddress)
	l.equal("the plain interface's addresses", interfaces["net1"].IPs, []string{leases()[0] + "/24"})
	l.equal("the tagged interface's addresses", interfaces["tagged"].IPs, []string{"198.51.100.100/24", "2001:db8::100/64"})
	l.says(l.sh(`nsenter -t $1 -n ip link show net1`, pid), "mtu 4000")
	l.says(l.sh(`nsenter -t $1 -n ip link show tagged`, pid), "mtu 1400")
	l.says(l.sh(`nsenter -t $1 -n ip route`, pid), "203.0.113.0/24 via 192.0.2.1 dev net1")
	l.says(vfSettings(), "vlan 100, qos 3, spoof checking off")
	l.eventually(func() error {
		frames, err := l.guest.Frames()
		l.ok(err)
		if !slices.ContainsFunc(frames, func(f guest.Frame) bool {
			return f.VLAN == 100 && f.Source.String() == interfaces["tagged"].HardwareAddress
		}) {
			return errors.New("no frame from the second interface has left with its tag")
		}
		return nil
	})

	// An agent that is stopped is dropped by the runtime, which then makes the pod a sandbox without the interfaces.
	agent := l.pid(new(l.agent(anyPod)))
	l.sh(`
		kill -STOP $1
		kill -KILL $(cat /run/containerd/io.containerd.runtime.v2.task/k8s.io/$(ctr -n k8s.io containers ls -q "$2")/init.pid)`,
		agent, fmt.Sprintf(`labels."io.kubernetes.pod.name"==%s,labels."io.cri-containerd.kind"==sandbox`, name))
	l.awaitEvent(name, "/netns/")
	l.sh(`kill -KILL $1`, agent)
	l.eventually(func() error {
		container := l.pod(name).Status.ContainerStatuses[0]
		return differ("whether the container runs again", container.RestartCount > 0 && container.State.Running != nil, true)
	})
	l.echo(l.pid(l.pod(name)))
	l.equal("the number of leases", len(leases()), 1)

	l.remove(l.pod(name))
	l.awaitUnmanaged(vf(0), vf(1))
	l.equal("the VFs' settings after the pod", vfSettings(), settings)
	l.equal("the hardware after the pod", l.hardware(), hardware)
	l.equal("the leases after the pod", leases(), []string{})
	l.remove(l.policy(mainPolicy))
}

// claimedInterfaces returns what the claim's status says, by the interfaces' names.
func (l lab) claimedInterfaces() map[string]resourcev1.NetworkDeviceData {
	l.Helper()
	interfaces := map[string]resourcev1.NetworkDeviceData{}
	l.eventually(func() error {
		var claim resourcev1.ResourceClaim
		l.ok(l.client.Get(l.Context(), client.ObjectKey{Namespace: workloads().Name, Name: "networks"}, &claim))
		for _, status := range claim.Status.Devices {
			if status.NetworkData != nil {
				interfaces[status.NetworkData.InterfaceName] = *status.NetworkData
			}
		}
		return differ("the number of interfaces in the claim's status", len(interfaces), 2)
	})
	return interfaces
}

// awaitEvent waits until a workload has an Event with a phrase.
func (l lab) awaitEvent(name, phrase string) {
	l.Helper()
	l.eventually(func() error {
		var events corev1.EventList
		l.ok(l.client.List(l.Context(), &events, client.InNamespace(workloads().Name), client.MatchingFields{"involvedObject.name": name}))
		for _, event := range events.Items {
			if strings.Contains(event.Message, phrase) {
				l.Log(event.Message)
				return nil
			}
		}
		return fmt.Errorf("no Event of %s says %q", name, phrase)
	})
}
