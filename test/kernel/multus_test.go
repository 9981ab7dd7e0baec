//go:build kernel

package kernel

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/lab/guest"
)

// multusConfig puts Multus in front of the guest's own network. Multus uses the kubelet's credentials.
const multusConfig = `{"cniVersion": "1.0.0", "name": "multus", "type": "multus", "binDir": "/usr/lib/cni",
	"kubeconfig": "/etc/kubernetes/kubeconfig", "clusterNetwork": "/etc/cni/net.d/pods.conflist"}`

// multusObjects is the API that Multus reads, and its right to.
const multusObjects = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: network-attachment-definitions.k8s.cni.cncf.io}
spec:
  group: k8s.cni.cncf.io
  scope: Namespaced
  names: {kind: NetworkAttachmentDefinition, plural: network-attachment-definitions}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: multus}
rules: [{apiGroups: [k8s.cni.cncf.io], resources: [network-attachment-definitions], verbs: [get]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: multus}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: multus}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:nodes"}]`

const deviceNetworks = `
apiVersion: riser.io/v1alpha1
kind: DeviceNetwork
metadata: {namespace: workloads, name: plain}
spec:
  resourceName: example.com/net
  ipam: {type: static, addresses: [{address: ` + podAddress + `}]}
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
  ipam: {type: static, addresses: [{address: 198.51.100.100/24}]}
  plugins: [{type: tuning, mtu: 1400}]
---
apiVersion: riser.io/v1alpha1
kind: DeviceNetwork
metadata: {namespace: workloads, name: dpdk}
spec: {resourceName: example.com/dpdk, vlan: 200}`

// TestMultus gives a pod three DeviceNetworks. The lab cannot get Multus or sriov-cni, so
// $RISER_CNI_PLUGINS must name a directory with those programs.
func TestMultus(t *testing.T) {
	dir := os.Getenv("RISER_CNI_PLUGINS")
	if dir == "" {
		t.Skip("set RISER_CNI_PLUGINS to a directory with the programs multus and sriov")
	}
	l := boot(t, guest.Options{Programs: map[string]string{
		"/usr/lib/cni/multus": filepath.Join(dir, "multus"), "/usr/lib/cni/sriov": filepath.Join(dir, "sriov"),
	}})
	join(l)
	l.applyObjects(multusObjects)
	// The API server is outside QEMU, and must not dial the webhook's Service.
	withoutWebhook := release(l)
	withoutWebhook.Values["webhook"] = map[string]bool{"enabled": false}
	install(l, withoutWebhook)
	l.sh(`echo "$1" >/etc/cni/net.d/00-multus.conf`, multusConfig)
	makesPools(l)
	l.applyObjects(deviceNetworks)
	for _, name := range []string{"plain", "tagged", "dpdk"} {
		l.eventually(func() error {
			var network v1alpha1.DeviceNetwork
			l.ok(l.client.Get(l.Context(), client.ObjectKey{Namespace: workloads().Name, Name: name}, &network))
			return differ("whether "+name+" is Ready", meta.IsStatusConditionTrue(network.Status.Conditions, v1alpha1.ConditionReady), true)
		})
	}
	attachesNetworks(l)
}

func attachesNetworks(l lab) {
	card := l.netdev(guest.IGB)
	vfSettings := func() string { return l.sh(`ip link show dev $1 | grep ' vf '`, card) }
	before, hardware := vfSettings(), l.hardware()

	pod := workload("attached", "example.com/dpdk")
	pod.Annotations = map[string]string{"k8s.v1.cni.cncf.io/networks": "plain,tagged,dpdk"}
	pod.Spec.Containers[0].Resources.Limits["example.com/net"] = resource.MustParse("2")
	dpdk := l.start(pod).Variables["PCIDEVICE_EXAMPLE_COM_DPDK"]
	pod = l.pod(pod.Name)
	pid := l.pid(pod)

	// Multus takes the addresses from Riser's device-info files.
	var status []struct {
		MAC        string
		DeviceInfo struct {
			PCI struct {
				Address string `json:"pci-address"`
			}
		} `json:"device-info"`
	}
	l.ok(yaml.Unmarshal([]byte(pod.Annotations["k8s.v1.cni.cncf.io/network-status"]), &status))
	if len(status) != 4 {
		l.Fatalf("the pod does not have four networks: %v", pod.Annotations)
	}
	plain, tagged := status[1], status[2]
	l.equal("the VFs in the pod's network status",
		[]string{plain.DeviceInfo.PCI.Address, tagged.DeviceInfo.PCI.Address, status[3].DeviceInfo.PCI.Address}, []string{vf(0), vf(1), dpdk})
	l.equal("the source of the plain frames", l.echo(pid).Source.String(), l.assignedMAC(vf(0)))
	l.says(l.sh(`nsenter -t $1 -n ip link show net1`, pid), "mtu 4000")
	l.says(l.sh(`nsenter -t $1 -n ip link show net2`, pid), "mtu 1400")
	l.says(vfSettings(), "vlan 100, qos 3, spoof checking off")
	l.says(vfSettings(), "vlan 200")
	l.eventually(func() error {
		l.sh(`nsenter -t $1 -n arping -U -c 1 -I net2 198.51.100.100`, pid)
		frames, err := l.guest.Frames()
		l.ok(err)
		if !slices.ContainsFunc(frames, func(f guest.Frame) bool { return f.VLAN == 100 && f.Source.String() == tagged.MAC }) {
			return errors.New("no frame from the second interface has left with its tag")
		}
		return nil
	})
	l.waitReady(mainPolicy)

	l.remove(pod)
	l.awaitUnmanaged(vf(0), vf(1))
	l.equal("the VFs' settings after the pod", vfSettings(), before)
	l.equal("the hardware after the pod", l.hardware(), hardware)
	hasPools(l, 4)
}

// applyObjects creates or replaces the objects in a YAML stream.
func (l lab) applyObjects(stream string) {
	l.Helper()
	for text := range strings.SplitSeq(stream, "\n---\n") {
		object := &unstructured.Unstructured{}
		l.ok(yaml.Unmarshal([]byte(text), object))
		l.ok(l.client.Apply(l.Context(), client.ApplyConfigurationFromUnstructured(object), client.FieldOwner("admin")))
	}
}
