package cluster_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	pluginapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/agent/cdi"
	"riser.io/riser/internal/agent/deviceplugin"
	"riser.io/riser/internal/lab/cluster"
	"riser.io/riser/internal/lab/cluster/clustertest"
	"riser.io/riser/internal/lab/kubelet"
	"riser.io/riser/internal/lab/simhost"
)

// startIncumbent serves the first port's VFs as the SR-IOV device plugin does.
func startIncumbent(t *testing.T, n *clustertest.Node) *kubelet.Plugin {
	ids := n.Device(port0).VFs
	groups := map[string]string{}
	for _, id := range ids {
		groups[id] = groupNode(n, id)
	}
	plugin, err := kubelet.StartPlugin(t.Context(), n.Host, vfResource, ids, func(ids []string) *pluginapi.ContainerAllocateResponse {
		response := &pluginapi.ContainerAllocateResponse{}
		for _, id := range ids {
			response.Devices = append(response.Devices, &pluginapi.DeviceSpec{HostPath: groups[id], ContainerPath: groups[id], Permissions: "rw"})
		}
		return response
	})
	require.NoError(t, err)
	n.AwaitAllocatable(vfResource, len(ids))
	return plugin
}

// This follows docs/tasks/hand-over-nodes.md, there and back.
func TestANodeIsHandedOverAndBackUnderRunningPods(t *testing.T) {
	s := parallel(t)
	n := s.Node(connectX5(), func(h *simhost.Host) error {
		s.Check(h.SetNumVFs(port0, 3))
		card, _ := h.Device(port0)
		for _, vf := range card.VFs {
			s.Check(h.Rebind(vf, "vfio-pci"))
		}
		return nil
	})
	incumbent := startIncumbent(t, n)
	pods := []*clustertest.Pod{holderOn(n)}

	const settings = "nodeSelector: {matchLabels: {example.com/devices: riser}}\ndeletionPolicy: Retain\nrollout: {drain: Manual}"
	policy := s.Policy("vf", vfs(4, settings))
	patch(t, n.Object(), `{"metadata": {"labels": {"example.com/devices": "riser"}}}`)
	n.AwaitNotReady(v1alpha1.ReasonForeignOwner, vfResource)
	require.Nil(t, n.DeviceNode().Status.Change, "a policy that differs from the host must not start a change either")
	policy.Update(vfs(3, settings))
	policy.AwaitNotReady(v1alpha1.ReasonForeignOwner, n.Name)
	require.Equal(t, 1, n.Kubelet.Counts(vfResource).Registrations)

	s.Check(incumbent.Stop())
	policy.AwaitReady()
	pods = append(pods, holderOn(n))

	patch(t, n.Object(), `{"metadata": {"labels": {"example.com/devices": null}}}`)
	n.AwaitAllocatable(vfResource, 0)
	incumbent = startIncumbent(t, n)
	pods = append(pods, holderOn(n))
	n.AwaitReady()

	var held []string
	for _, pod := range pods {
		require.NoError(t, pod.CheckRunning())
		held = append(held, pod.Received().Devices[vfResource]...)
	}
	require.ElementsMatch(t, n.Device(port0).VFs, held)
	require.Empty(t, n.Host.Writes())

	for _, pod := range pods {
		pod.Finish()
	}
	n.AwaitCDI(0)
	n.AwaitAllocatable(vfResource, 3)
	s.Check(incumbent.Stop())
	n.AwaitAsFound()
}

func TestRestoreWaitsForAHolderAndRetainDoesNot(t *testing.T) {
	s := parallel(t)
	restored, retained := s.Node(connectX5()), s.Node(connectX5())
	const selector = "nodeSelector: {matchExpressions: [{key: example.com/out, operator: DoesNotExist}]}"
	policy := s.Policy("vf", vfs(2, selector))
	policy.AwaitReady()
	first, second := holderOn(restored), holderOn(retained)

	patch(t, restored.Object(), `{"metadata": {"labels": {"example.com/out": ""}}}`)
	restored.AwaitNotReady(v1alpha1.ReasonRestoring, first.Name)
	restored.AwaitAllocatable(vfResource, 0)
	require.NoError(t, first.CheckRunning())
	first.Finish()
	restored.AwaitAsFound()

	policy.Delete()
	policy.AwaitNotReady(v1alpha1.ReasonRestoring, retained.Name, second.Name)
	policy.Update(vfs(2, selector+"\ndeletionPolicy: Retain"))
	policy.AwaitGone()
	require.NoError(t, second.CheckRunning())
	second.Finish()
	retained.AwaitCDI(0)
	retained.AwaitReady()
	require.Len(t, retained.Device(port0).VFs, 2)
}

func TestAWithdrawnNameLeavesTheNodeForGood(t *testing.T) {
	s := parallel(t)
	n := s.StartNode(cluster.NodeOptions{Hardware: connectX5(), Grace: 2 * time.Second})
	n.AwaitJoined()
	other, err := kubelet.StartPlugin(t.Context(), n.Host, "other.example/thing", []string{"a"}, nil)
	require.NoError(t, err)
	n.AwaitAllocatable("other.example/thing", 1)
	s.Check(other.Stop())
	policy := s.Policy("vf", vfs(2, ""))
	policy.AwaitReady()

	policy.Update(vfPolicy("example.com/other", port1, 1, ""))
	policy.AwaitReady()
	n.AwaitAllocatable(vfResource, 0)
	n.AwaitCDI(1)
	// The kubelet puts a name back for as long as it remembers the name.
	clustertest.AwaitEqual(s, false, func() (bool, error) { return n.Kubelet.Remembers(vfResource), nil })
	s.Await(func() error {
		status := n.Object().Status
		_, inCapacity := status.Capacity[vfResource]
		if _, allocatable := status.Allocatable[vfResource]; inCapacity || allocatable {
			return fmt.Errorf("the Node still has %s", vfResource)
		}
		return nil
	})
	require.Contains(t, n.Object().Status.Capacity, corev1.ResourceName("other.example/thing"))
	files, err := n.Host.Files().ReadDir(deviceplugin.Dir)
	require.NoError(t, err)
	require.Len(t, slices.DeleteFunc(files, func(file string) bool { return !deviceplugin.IsOwnSocket(file) }), 1)
}

func TestHandEditsOnTheHostAreRepaired(t *testing.T) {
	s := parallel(t)
	n := s.Node(connectX5())
	s.Policy("vf", vfs(2, "rollout: {maxUnavailable: 0}")).AwaitReady()
	vf, files := n.Device(port0).VFs[1], n.Host.Files()
	for _, edit := range []func() error{
		func() error { return files.WriteFile(cdi.Dir+"/riser_example.com_vf.json", []byte("{"), 0o644) },
		func() error { return files.Remove(cdi.Dir + "/riser_example.com_vf.json") },
		func() error { return n.Host.Rebind(vf, "mlx5_core") },
		func() error { return n.Host.SetNumVFs(port0, 5) },
	} {
		s.Check(edit())
		s.Await(func() error {
			card, _ := n.Host.Device(port0)
			if state, _ := n.Host.Device(vf); len(card.VFs) != 2 || state.Driver != "vfio-pci" {
				return fmt.Errorf("the card has %d VFs, and %s is on %q", len(card.VFs), vf, state.Driver)
			}
			return nil
		})
		n.AwaitCDI(2)
		n.AwaitAllocatable(vfResource, 2)
	}
}

// This test takes Riser away, and so has a cluster of its own.
func TestUninstallingDisturbsNoPod(t *testing.T) {
	t.Parallel()
	s := clustertest.Alone(t)
	own, n := s.Cluster, s.Node(connectX5())
	policy := s.Policy("vf", vfs(2, "deletionPolicy: Retain"))
	policy.AwaitReady()
	holder := holderOn(n)
	writes := len(n.Host.Writes())

	output, err := own.ControlPlane.Uninstall(t.Context(), own.Release)
	require.Error(t, err)
	require.Contains(t, output+err.Error(), policy.Name)

	policy.Delete()
	policy.AwaitGone()
	s.Await(func() error {
		_, err := own.ControlPlane.Uninstall(t.Context(), own.Release)
		return err
	})
	s.Await(func() error {
		var pods corev1.PodList
		if err := own.Client.List(t.Context(), &pods, client.InNamespace(cluster.Namespace)); err != nil || len(pods.Items) == 0 {
			return err
		}
		return fmt.Errorf("pod %s is still there", pods.Items[0].Name)
	})
	require.NoError(t, holder.CheckRunning())
	require.Empty(t, n.Host.Writes()[writes:])
}
