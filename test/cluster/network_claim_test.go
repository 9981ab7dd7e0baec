package cluster_test

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/host"
	"riser.io/riser/internal/lab/cluster"
	"riser.io/riser/internal/lab/cluster/clustertest"
	"riser.io/riser/internal/lab/kubelet"
	"riser.io/riser/internal/lab/simhost"
)

const hostLocal = "ipam: {type: host-local, subnet: 198.51.100.0/24, routes: [{dst: 203.0.113.0/24, priority: 200, table: 7}]}"

// networkNode is a node with a DRA pool of VFs, for claims that name a network.
type networkNode struct {
	*clustertest.Node
	t        *testing.T
	s        *clustertest.Scenario
	policy   *clustertest.Policy
	resource string
	vfs      []string
}

func newNetworkNode(t *testing.T, hardware simhost.Hardware, count int) networkNode {
	s := parallel(t)
	n := networkNode{Node: s.Node(hardware, (*simhost.Host).InstallCNIPlugins), t: t, s: s, resource: own(s, "vf")}
	n.policy = s.Policy("vfs", fmt.Sprintf("pools: [{resourceName: %s, match: {kind: NIC, addresses: [%q]}, sriov: {numVFs: %d, mtu: 4000}, rdma: true, api: DRA}]",
		n.resource, port0, count))
	n.policy.AwaitReady()
	n.vfs = n.Device(port0).VFs
	return n
}

func (n networkNode) network(fields string) *v1alpha1.DeviceNetwork {
	network := &v1alpha1.DeviceNetwork{}
	n.s.Create(network, fmt.Sprintf("{metadata: {namespace: default, generateName: %s-}, spec: {resourceName: %s, %s}}", n.s.ID, n.resource, fields))
	return network
}

// claim creates a claim for count VFs with further fields of a NetworkConfig, and returns it with the edit that gives it to a pod.
func (n networkNode) claim(count int, fields string) (*resourcev1.ResourceClaim, func(*corev1.Pod)) {
	claim := &resourcev1.ResourceClaim{}
	n.s.Create(claim, fmt.Sprintf(`{metadata: {namespace: default, generateName: %s-}, spec: {devices: {
		requests: [{name: vfs, exactly: {deviceClassName: %s, count: %d}}],
		config: [{opaque: {driver: devices.riser.io, parameters: {apiVersion: riser.io/v1alpha1, kind: NetworkConfig, %s}}}]}}}`,
		n.s.ID, v1alpha1.DeviceClassName(n.resource), count, fields))
	return claim, func(pod *corev1.Pod) {
		pod.Spec.ResourceClaims = append(pod.Spec.ResourceClaims, corev1.PodResourceClaim{Name: claim.Name, ResourceClaimName: &claim.Name})
		resources := &pod.Spec.Containers[0].Resources
		resources.Claims = append(resources.Claims, corev1.ResourceClaim{Name: claim.Name})
	}
}

// awaitHeldBack waits until a pod's status has a phrase, and fails the test if the pod runs then.
func (n networkNode) awaitHeldBack(pod *clustertest.Pod, phrase string) {
	n.t.Helper()
	n.s.Await(func() error {
		now, err := pod.Get()
		if err == nil && !strings.Contains(now.Status.String(), phrase) {
			return fmt.Errorf("the status of %s does not say %q: %v", pod.Name, phrase, &now.Status)
		}
		return err
	})
	require.Error(n.t, pod.CheckRunning())
}

func (n networkNode) awaitStatus(claim *resourcev1.ResourceClaim, reason v1alpha1.Reason) []resourcev1.AllocatedDeviceStatus {
	n.t.Helper()
	clustertest.AwaitEqual(n.s, string(reason), func() (string, error) {
		if err := lab.Client.Get(n.t.Context(), client.ObjectKeyFromObject(claim), claim); err != nil || len(claim.Status.Devices) == 0 {
			return "", err
		}
		return claim.Status.Devices[0].Conditions[0].Reason, nil
	})
	return claim.Status.Devices
}

func (n networkNode) awaitRunningWith(pod *clustertest.Pod, vf string) {
	n.t.Helper()
	pod.AwaitRunning()
	got := n.Host.Attachment(vf)
	require.Equal(n.t, string(pod.UID), got.Pod)
	require.Len(n.t, got.Addresses, 1)
}

func removePod(pod *clustertest.Pod) {
	pod.Delete()
	pod.AwaitGone()
}

func TestAClaimGivesItsPodANetworkAndTheVFReturnsClean(t *testing.T) {
	hardware := connectX5()
	hardware.ExclusiveRDMA = true
	n := newNetworkNode(t, hardware, 2)
	network := n.network(hostLocal + ", vlan: 100, vlanQoS: 3, vlanProto: 802.1ad, trust: true, linkState: Enable, maxTxRate: 500, plugins: [{type: rdma}, {type: tuning, mtu: 1400, promisc: true}]")
	n.s.AwaitReady(network)
	found := []simhost.Attachment{n.Host.Attachment(n.vfs[0]), n.Host.Attachment(n.vfs[1])}
	require.Zero(t, n.Kubelet.NRIPlugins())

	for _, agentIsDown := range []bool{false, true} {
		claim, edit := n.claim(2, "network: "+network.Name)
		pod := n.Pod(nil, edit)
		require.Subset(t, pod.AwaitRunning().DeviceNodes, n.Device(n.vfs[0]).Files)
		var want, reported []resourcev1.NetworkDeviceData
		for i, vf := range n.vfs {
			got := n.Host.Attachment(vf)
			require.Equal(t, []string{string(pod.UID), string(pod.UID)}, []string{got.Pod, got.RDMAPod})
			require.Equal(t, host.InterfaceSettings{MAC: found[i].MAC, MTU: 1400, Up: true, Promiscuous: true}, got.InterfaceSettings)
			require.Equal(t, host.VFSettings{
				MAC: found[i].MAC, VLAN: 100, QoS: 3, QinQ: true, SpoofCheck: true, Trust: true, LinkState: host.VFLinkEnable, MaxRate: 500,
			}, got.VF)
			require.Equal(t, []host.Route{{
				Destination: netip.MustParsePrefix("203.0.113.0/24"), Gateway: netip.MustParseAddr("198.51.100.1"), Priority: 200, Table: 7,
			}}, got.Routes)
			require.Contains(t, []string{"net1", "net2"}, got.Name)
			want = append(want, resourcev1.NetworkDeviceData{InterfaceName: got.Name, HardwareAddress: got.MAC, IPs: []string{got.Addresses[0].String()}})
		}
		for _, status := range n.awaitStatus(claim, v1alpha1.ReasonNetworkAttached) {
			reported = append(reported, *status.NetworkData)
		}
		require.ElementsMatch(t, want, reported)

		if agentIsDown {
			writes := len(n.Host.Writes())
			n.Agent.Hold()
			clustertest.AwaitEqual(n.s, 0, func() (int, error) { return n.Kubelet.NRIPlugins(), nil })
			n.Agent.Release()
			clustertest.AwaitEqual(n.s, 1, func() (int, error) { return n.Kubelet.NRIPlugins(), nil })
			n.Agent.Hold()
			require.Len(t, n.Host.Writes(), writes, "a restart of the agent has touched the host")
			pod.Finish()
			clustertest.AwaitEqual(n.s, "", func() (string, error) { return n.Host.Attachment(n.vfs[0]).Pod, nil })
			require.Equal(t, 1400, n.Host.Attachment(n.vfs[0]).MTU)
			n.Agent.Release()
		}
		removePod(pod)
		require.Equal(t, found, []simhost.Attachment{n.Host.Attachment(n.vfs[0]), n.Host.Attachment(n.vfs[1])})
		require.Empty(t, n.Host.Leases(network.Name))
		clustertest.AwaitEqual(n.s, 0, func() (int, error) { return n.Kubelet.NRIPlugins(), nil })
	}
	n.policy.Delete()
	n.AwaitAsFound()
}

func TestDHCPGetsItsAddressesBackAndLetsTheVFsGo(t *testing.T) {
	for name, agentIsDown := range map[string]bool{"in order": false, "with the agent down": true} {
		t.Run(name, func(t *testing.T) {
			n := newNetworkNode(t, connectX5(), 2)
			network, found := n.network("ipam: {type: dhcp}"), n.Host.Attachment(n.vfs[0])
			_, edit := n.claim(2, "network: "+network.Name)
			pod := n.Pod(nil, edit)
			n.awaitRunningWith(pod, n.vfs[0])
			if agentIsDown {
				n.Agent.Hold()
				pod.Finish()
				clustertest.AwaitEqual(n.s, 0, func() (int, error) {
					namespaces, err := n.Host.Files().ReadDir(simhost.NamespaceDir)
					return len(slices.DeleteFunc(namespaces, func(name string) bool { return !strings.Contains(name, string(pod.UID)) })), err
				})
				n.Agent.Release()
			}
			removePod(pod)
			require.Equal(t, found, n.Host.Attachment(n.vfs[0]))
			require.Empty(t, n.Host.Leases(network.Name))
		})
	}
}

func TestAContainerWithPartOfAClaimWaitsForAllOfItsInterfaces(t *testing.T) {
	n := newNetworkNode(t, connectX5(), 2)
	claim := &resourcev1.ResourceClaim{}
	n.s.Create(claim, fmt.Sprintf(`{metadata: {namespace: default, generateName: %[1]s-}, spec: {devices: {
		requests: [{name: attached, exactly: {deviceClassName: %[2]s}}, {name: bare, exactly: {deviceClassName: %[2]s}}],
		config: [{requests: [attached], opaque: {driver: devices.riser.io, parameters: {apiVersion: riser.io/v1alpha1, kind: NetworkConfig, network: %[3]s}}}]}}}`,
		n.s.ID, v1alpha1.DeviceClassName(n.resource), n.network(hostLocal).Name))
	pod := n.Pod(nil, func(pod *corev1.Pod) {
		pod.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "vfs", ResourceClaimName: &claim.Name}}
		pod.Spec.Containers[0].Resources.Claims = []corev1.ResourceClaim{{Name: "vfs", Request: "bare"}}
	})
	require.NotEmpty(t, pod.AwaitRunning().Mounts, "nothing ties the container to the sandbox that has the interfaces")
	n.s.Check(n.Kubelet.SetNRI(false), n.Kubelet.KillSandbox(pod.UID))
	n.awaitHeldBack(pod, "mounting "+simhost.NamespaceDir)
}

func TestNoContainerStartsOnceItsVFHasLeftThePod(t *testing.T) {
	n := newNetworkNode(t, connectX5(), 1)
	claim, edit := n.claim(1, "network: "+n.network(hostLocal).Name)
	pod := n.Pod(nil, edit, func(pod *corev1.Pod) {
		pod.Annotations = map[string]string{kubelet.AnnotationStayInInit: ""}
		pod.Spec.InitContainers = []corev1.Container{clustertest.Limits{}.Container("init")}
	})
	n.awaitStatus(claim, v1alpha1.ReasonNetworkAttached)
	state, _ := n.Host.Device(n.vfs[0])
	n.s.Check(n.Host.Rebind(n.vfs[0], state.Driver))
	require.Empty(t, n.Host.Attachment(n.vfs[0]).Pod)

	n.s.Patch(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: pod.Name}}, fmt.Sprintf("metadata: {annotations: {%s: null}}", kubelet.AnnotationStayInInit))
	n.awaitHeldBack(pod, "has left the pod")
	n.awaitStatus(claim, v1alpha1.ReasonNetworkNotAttached)
	removePod(pod)
}

func TestNoContainerStartsWithoutTheInterfaceOfItsClaim(t *testing.T) {
	n := newNetworkNode(t, connectX5(), 1)
	network, vf := n.network(hostLocal+", plugins: [{type: tuning, mtu: 1400}]"), n.vfs[0]
	_, edit := n.claim(1, "interfaceName: data, network: "+network.Name)
	var startsWithout atomic.Int32
	n.Kubelet.OnStart(func(pod *corev1.Pod) {
		if got := n.Host.Attachment(vf); len(pod.Spec.ResourceClaims) > 0 && (got.Pod != string(pod.UID) || got.Name != "data" || got.MTU != 1400) {
			startsWithout.Add(1)
		}
	})

	t.Log("NRI is off, and then the IPAM plugin is slower than the runtime allows.")
	n.s.Check(n.Kubelet.SetNRI(false))
	pod := n.Pod(nil, edit)
	n.awaitHeldBack(pod, "needs NRI")
	answer := make(chan struct{})
	n.Host.Intercept(func(w simhost.Write, apply func() error) error {
		if w.Op == simhost.OpCNI {
			select {
			case <-answer:
			case <-t.Context().Done():
			}
		}
		return apply()
	})
	n.s.Check(n.Kubelet.SetNRI(true))
	n.awaitHeldBack(pod, "unresolvable CDI devices")
	close(answer)
	n.awaitRunningWith(pod, vf)

	t.Log("The sandbox is made anew while the agent hears of none, and the VF is on the host with the pod's MTU.")
	n.s.Check(n.Kubelet.SetNRI(false), n.Kubelet.KillSandbox(pod.UID))
	n.awaitHeldBack(pod, "mounting "+simhost.NamespaceDir)
	clustertest.AwaitEqual(n.s, "", func() (string, error) { return n.Host.Attachment(vf).Pod, nil })
	n.policy.Update(fmt.Sprintf("pools: [{resourceName: %s, minPerNode: 1, match: {kind: NIC, addresses: [%q]}, sriov: {numVFs: 1, mtu: 4000}, rdma: true, api: DRA}]", n.resource, port0))
	n.policy.AwaitReady()
	require.Nil(t, n.DeviceNode().Status.Change)
	n.s.Check(n.Kubelet.SetNRI(true))
	n.awaitRunningWith(pod, vf)

	t.Log("The node reboots.")
	n.s.Check(n.Reboot())
	clustertest.AwaitEqual(n.s, 2, func() (int, error) {
		state, _ := n.Host.Device(vf)
		return len(state.Holders), nil // The sandbox, and the container.
	})
	require.Len(t, n.Host.Leases(network.Name), 1)

	t.Log("A second pod shares the claim, and gets it before the kubelet has released the first.")
	second := n.Pod(nil, edit)
	n.awaitHeldBack(second, "serves one pod at a time")
	n.Agent.Hold()
	n.s.Check(lab.Client.Delete(t.Context(), &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: pod.Name}}, client.GracePeriodSeconds(0)))
	n.awaitHeldBack(second, "mounting "+simhost.NamespaceDir)
	n.Agent.Release()
	n.awaitRunningWith(second, vf)
	require.Len(t, n.Host.Leases(network.Name), 1)
	require.Zero(t, startsWithout.Load())
}

func TestAClaimThatCannotHaveItsNetworkSaysWhy(t *testing.T) {
	cases := []struct{ network, config, says string }{
		{config: "network: absent", says: "there is no DeviceNetwork default/absent"},
		{config: "network: other/net", says: "in the claim's own namespace"},
		{config: "netwerk: net", says: `unknown field "netwerk"`},
		{network: "type: InfiniBand, pkey: '0x7'", says: "ib-kubernetes"},
		{network: "type: InfiniBand", says: "its link is Ethernet"},
		{network: "ipam: {type: whereabouts}", says: "Whereabouts takes back"},
		{network: "ipam: {type: absent}", says: "has no CNI plugin absent"},
		{network: hostLocal, config: "interfaceName: eth0", says: "has an interface eth0 already"},
	}
	n := newNetworkNode(t, connectX5(), len(cases))
	found := n.Host.Attachment(n.vfs[0])
	var pods []*clustertest.Pod
	for _, tc := range cases {
		if tc.network != "" {
			tc.config = fmt.Sprintf("network: %s, %s", n.network(tc.network).Name, tc.config)
		}
		_, edit := n.claim(1, tc.config)
		pods = append(pods, n.Pod(nil, edit))
	}
	for i, tc := range cases {
		n.awaitHeldBack(pods[i], tc.says)
		pods[i].Delete()
	}
	for _, pod := range pods {
		pod.AwaitGone()
	}
	require.Equal(t, found, n.Host.Attachment(n.vfs[0]))

	network := n.network("ipam: {type: host-local}")
	_, edit := n.claim(1, "network: "+network.Name)
	n.awaitHeldBack(n.Pod(nil, edit, func(pod *corev1.Pod) { pod.Spec.HostNetwork = true }), "Remove hostNetwork")

	t.Log("A network is corrected under a pod that has two claims, one of which no container lists.")
	claim, edit := n.claim(1, "network: "+network.Name)
	_, unlisted := n.claim(1, "network: "+network.Name)
	pod := n.Pod(nil, unlisted, func(pod *corev1.Pod) { pod.Spec.Containers[0].Resources.Claims = nil }, edit)
	require.Contains(t, n.awaitStatus(claim, v1alpha1.ReasonNetworkNotAttached)[0].Conditions[0].Message, "no IP ranges")
	n.s.Patch(network, "spec: {"+hostLocal+"}")
	pod.AwaitRunning()
	var names []string
	for _, vf := range n.vfs {
		if got := n.Host.Attachment(vf); got.Pod == string(pod.UID) {
			names = append(names, got.Name)
		}
	}
	require.Equal(t, []string{"net1", "net2"}, slices.Sorted(slices.Values(names)))
	n.awaitStatus(claim, v1alpha1.ReasonNetworkAttached)
	onlyItsAgentWritesAClaimsStatus(n, claim)
}

func onlyItsAgentWritesAClaimsStatus(n networkNode, claim *resourcev1.ResourceClaim) {
	patchAs := func(node, patch string) error {
		config := rest.CopyConfig(lab.ControlPlane.Config)
		config.Impersonate = rest.ImpersonationConfig{
			UserName: "system:serviceaccount:" + cluster.Namespace + ":riser-agent", Extra: map[string][]string{"authentication.kubernetes.io/node-name": {node}},
		}
		agent, err := client.New(config, client.Options{Scheme: lab.Client.Scheme(), Mapper: lab.Client.RESTMapper()})
		n.s.Check(err)
		edited := claim.DeepCopy()
		n.s.Check(lab.Client.Status().Patch(n.t.Context(), edited, client.RawPatch(types.JSONPatchType, []byte(patch)), client.DryRunAll))
		return agent.Status().Update(n.t.Context(), edited)
	}
	const rename = `[{"op": "replace", "path": "/status/devices/0/networkData/interfaceName", "value": "other"}]`
	const refusal = "an agent may write only|requires resource=" // The second is that of Kubernetes 1.36 and later.
	require.Regexp(n.t, refusal, patchAs("another-node", rename))
	require.Regexp(n.t, refusal, patchAs(n.Name, `[{"op": "remove", "path": "/status/reservedFor"}]`))
	require.NoError(n.t, patchAs(n.Name, rename))
}
