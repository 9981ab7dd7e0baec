package cluster_test

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/lab/cluster"
	"riser.io/riser/internal/lab/cluster/clustertest"
	"riser.io/riser/internal/lab/simhost"
	"riser.io/riser/internal/operator/foreign"
)

func definitionOf(t *testing.T, network *v1alpha1.DeviceNetwork) (*unstructured.Unstructured, error) {
	definition := foreign.Object(foreign.AttachmentKind, client.ObjectKeyFromObject(network))
	return definition, lab.Client.Get(t.Context(), client.ObjectKeyFromObject(network), definition)
}

func attaching(networks string) func(*corev1.Pod) {
	return func(pod *corev1.Pod) { pod.Annotations = map[string]string{"k8s.v1.cni.cncf.io/networks": networks} }
}

// No other test of this package installs Multus before this one has seen it arrive.
func TestANetworkBecomesADefinitionThatGivesPodsTheirVFs(t *testing.T) {
	s := parallel(t)
	n, resource, network := s.Node(connectX5()), own(s, "vf"), &v1alpha1.DeviceNetwork{}
	s.Create(network, fmt.Sprintf("{metadata: {namespace: default, name: %s}, spec: {resourceName: %s, vlan: 100, ipam: {type: whereabouts, range: 192.0.2.0/24}}}", s.ID, resource))
	s.AwaitNotReady(network, v1alpha1.ReasonMultusMissing)
	s.Check(lab.Install(t.Context(), cluster.Multus))
	s.AwaitNotReady(network, v1alpha1.ReasonPoolNotFound, resource)
	policy := s.Policy("vfs", vfPolicy(resource, port0, 4, ""))
	s.AwaitReady(network)

	awaitVLAN := func(vlan int) *unstructured.Unstructured {
		var definition *unstructured.Unstructured
		want := fmt.Sprintf(`{"cniVersion":"1.0.0","name":%q,"type":"sriov","vlan":%d,"spoofchk":"on","trust":"off","ipam":{"range":"192.0.2.0/24","type":"whereabouts"}}`, s.ID, vlan)
		clustertest.AwaitEqual(s, want, func() (config string, err error) {
			definition, err = definitionOf(t, network)
			config, _, _ = unstructured.NestedString(definition.Object, "spec", "config")
			return config, err
		})
		require.Equal(t, resource, definition.GetAnnotations()[foreign.AnnotationResourceName])
		return definition
	}
	s.Patch(awaitVLAN(100), `{spec: {config: "{}"}}`)
	awaitVLAN(100)
	s.Patch(network, "{spec: {vlan: 200}}")
	awaitVLAN(200)

	t.Log("a user's own definition works too, and stays theirs")
	theirs, rival := &unstructured.Unstructured{}, &v1alpha1.DeviceNetwork{}
	s.Create(theirs, fmt.Sprintf("{apiVersion: k8s.cni.cncf.io/v1, kind: NetworkAttachmentDefinition, metadata: {namespace: default, name: %s-own, annotations: {%s: %s}}}",
		s.ID, foreign.AnnotationResourceName, resource))
	s.Create(rival, fmt.Sprintf("{metadata: {namespace: default, name: %s}, spec: {resourceName: %s}}", theirs.GetName(), resource))
	s.AwaitNotReady(rival, v1alpha1.ReasonDefinitionConflict)

	policy.AwaitReady()
	require.Len(t, n.Pod(nil, attaching(s.ID+"@net1, default/"+theirs.GetName())).AwaitRunning().Devices[resource], 2)
	require.Len(t, n.Pod(clustertest.Limits{resource: 1}, attaching(fmt.Sprintf(`[{"name": %q}]`, s.ID))).AwaitRunning().Devices[resource], 1)

	s.Check(lab.Client.Delete(t.Context(), network))
	clustertest.AwaitEqual(s, true, func() (bool, error) {
		_, err := definitionOf(t, network)
		return apierrors.IsNotFound(err), nil
	})

	t.Run("while an edit waits", podsFollowWhatNodesStillOffer)
	t.Run("as under the injector", podsGetWhatTheInjectorGaveThem)
	t.Run("on other pools", networksFollowTheirPools)
}

func TestTheWebhooksOutageBlocksOnlyPodsWithRisersNetworks(t *testing.T) {
	s := clustertest.New(t, lab)
	create := func(edits ...func(*corev1.Pod)) error {
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: s.ID}, Spec: corev1.PodSpec{Containers: []corev1.Container{clustertest.Limits{}.Container("app")}}}
		for _, edit := range edits {
			edit(pod)
		}
		return lab.Client.Create(t.Context(), pod, client.DryRunAll)
	}
	s.Create(&v1alpha1.DeviceNetwork{}, fmt.Sprintf("{metadata: {namespace: default, name: %s}, spec: {resourceName: example.com/vf}}", s.ID))
	admitted := func() error { return create(attaching(s.ID)) }
	clustertest.AwaitEqual(s, true, func() (bool, error) {
		configuration, err := lab.ControlPlane.Client.AdmissionregistrationV1().MutatingWebhookConfigurations().Get(t.Context(), "riser-webhook", metav1.GetOptions{})
		return strings.Contains(configuration.String(), s.ID) && strings.Contains(fmt.Sprint(create(attaching("[oops"))), "no JSON list"), err
	})
	s.Await(admitted)

	lab.Operators[0].Stop()
	t.Cleanup(lab.Operators[0].Release)
	require.NoError(t, create())
	require.NoError(t, create(attaching("macvlan")))
	require.ErrorContains(t, admitted(), "networks.riser.io")
	require.ErrorContains(t, create(byDefaultOn("default/"+s.ID)), "networks.riser.io")
	require.NoError(t, create(byDefaultOn(s.ID)), "that is a network of Multus's namespace")
	var many []string
	for i := range 1000 {
		many = append(many, fmt.Sprintf(`{"name": "network-%[1]d", "namespace": "namespace-%[1]d"}`, i))
	}
	for annotation, risers := range map[string]bool{
		`[{"name": "NAME"}]`: true,
		`[{"name": "macvlan", "namespace": "other"}, {"Namespace": "default", "Name": "NAME"}]`: true,
		`[{"cni-args": {"namespace": "other", "a": {"name": "b"}}, "name": "NAME"}]`:            true,
		`[{"name": "NAME", "namespace": "other"}, {"name": "macvlan"}]`:                         false,
		`[{"name": "macvlan", "cni-args": {"name": "NAME"}}]`:                                   false,
		`other/NAME, macvlan@NAME`:          false,
		`[oops`:                             false,
		"[" + strings.Join(many, ",") + "]": false,
	} {
		err := create(attaching(strings.ReplaceAll(annotation, "NAME", s.ID)))
		assert.Equal(t, risers, err != nil, "%.100s: %.300v", annotation, err)
	}

	t.Log("a certificate that is lost is made anew")
	s.Patch(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: cluster.Namespace, Name: "riser-webhook"}}, "{data: null}")
	lab.Operators[0].Release()
	s.Await(admitted)
}

func TestALostCarrierCostsOnlyThatPortsVFs(t *testing.T) {
	s := parallel(t)
	n := s.Node(connectX5())
	s.Policy("vfs", fmt.Sprintf(`pools:
- {resourceName: example.com/dpdk, match: {kind: NIC, interfaces: [%[1]s]}, sriov: {numVFs: 4, vfs: "0-1"}, mode: VFIO}
- {resourceName: example.com/local, match: {kind: NIC, interfaces: [%[1]s]}, sriov: {numVFs: 4}, linkHealth: false}
- {resourceName: example.com/other, match: {kind: NIC, interfaces: [%[2]s]}, sriov: {numVFs: 2}}`, interface0, interface1)).AwaitReady()
	n.Pod(clustertest.Limits{"example.com/other": 1}).AwaitRunning()

	s.Check(n.Host.SetCarrier(interface0, false))
	n.AwaitAllocatable("example.com/dpdk", 0)
	n.AwaitAllocatable("example.com/local", 2)
	n.AwaitAllocatable("example.com/other", 2)
	clustertest.AwaitEqual(s, true, func() (bool, error) {
		degraded := meta.FindStatusCondition(n.DeviceNode().Status.Conditions, v1alpha1.ConditionDegraded)
		return degraded != nil && strings.Contains(degraded.Message, interface0+" has no carrier"), nil
	})
	s.Check(n.Host.SetCarrier(interface0, true))
	n.AwaitAllocatable("example.com/dpdk", 2)
}

func TestVFsKeepTheirAddressesThroughAKillAndAReboot(t *testing.T) {
	s := parallel(t)
	hardware := connectX5()
	hardware.Devices[len(hardware.Devices)-1].Interface.InfiniBand = true
	n := s.Node(hardware)
	var once sync.Once
	n.Host.Intercept(func(w simhost.Write, apply func() error) error {
		if w.Op == simhost.OpVFAddress && w.Device == port0 {
			once.Do(n.Agent.Kill)
		}
		return apply()
	})
	policy := s.Policy("vfs", `pools:
- {resourceName: example.com/ethernet, match: {kind: NIC, vendors: [mellanox], linkTypes: [Ethernet]}, sriov: {numVFs: 2}}
- {resourceName: example.com/infiniband, match: {kind: NIC, linkTypes: [InfiniBand]}, sriov: {numVFs: 2}}`)
	addresses := func() (all []string) {
		policy.AwaitReady()
		for _, vf := range slices.Concat(n.Device(port0).VFs, n.Device(port1).VFs) {
			require.Equal(t, n.Device(vf).Assigned, n.Device(vf).Address, vf)
			all = append(all, n.Device(vf).Address)
		}
		return all
	}
	before := addresses()
	require.Regexp(t, `^(.[26ae](:..){5} ){2}(.[26ae](:..){7} ?){2}$`, strings.Join(before, " "), "local MAC addresses, and then GUIDs")
	require.Len(t, sets.New(before...), 4)
	s.Check(n.Reboot())
	n.AwaitAllocatable("example.com/ethernet", 2)
	n.AwaitAllocatable("example.com/infiniband", 2)
	require.Equal(t, before, addresses())
}
