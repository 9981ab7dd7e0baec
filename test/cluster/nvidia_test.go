package cluster_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/host"
	"riser.io/riser/internal/lab/cluster"
	"riser.io/riser/internal/lab/cluster/clustertest"
	"riser.io/riser/internal/lab/kubelet"
	"riser.io/riser/internal/lab/simhost"
)

const (
	nvidiaGPU    = "nvidia.com/gpu"
	nvidiaPolicy = "pools: [{resourceName: " + nvidiaGPU + ", match: {kind: GPU, vendors: [nvidia]}}]"
)

func h100UUIDs(indexes ...int) []string {
	var uuids []string
	for _, index := range indexes {
		uuids = append(uuids, simhost.H100UUID(index))
	}
	return uuids
}

// awaitNVIDIAFault waits until the status has faults of this GPU alone, and one with this phrase.
func awaitNVIDIAFault(s *clustertest.Scenario, n *clustertest.Node, index int, phrase string) {
	s.Await(func() error {
		faults := n.DeviceNode().Status.Faults
		elsewhere := slices.ContainsFunc(faults, func(f v1alpha1.DeviceFault) bool { return f.Device != simhost.H100Address(index) })
		if elsewhere || !slices.ContainsFunc(faults, func(f v1alpha1.DeviceFault) bool { return strings.Contains(f.Message, phrase) }) {
			return fmt.Errorf("the faults are %+v; want %q on GPU %d", faults, phrase, index)
		}
		return nil
	})
}

func TestAPodGetsItsOwnNVIDIAGPUWithLinksThatSystemdCanFollow(t *testing.T) {
	s := parallel(t)
	const dev = "/run/nvidia/driver/dev/"
	hardware := simhost.H100(2)
	hardware.NVIDIA.Layout = simhost.LayoutContainer
	n := s.Node(hardware)
	p := s.Policy("gpus", nvidiaPolicy)
	p.AwaitReady()
	n.AwaitOffered(nvidiaGPU, h100UUIDs(0, 1)...)
	s.Await(func() error {
		if labels := n.Object().Labels; labels["nvidia.com/gpu.product"] != "NVIDIA-H100-80GB-HBM3" || labels["nvidia.com/gpu.count"] != "2" {
			return fmt.Errorf("the labels are %v", labels)
		}
		return nil
	})

	wantsAll := func(pod *corev1.Pod) {
		pod.Spec.Containers[0].Env = []corev1.EnvVar{{Name: "NVIDIA_VISIBLE_DEVICES", Value: "all"}}
	}
	without, with := n.Pod(nil, wantsAll), n.Pod(clustertest.Limits{nvidiaGPU: 1}, wantsAll)
	require.Empty(t, without.AwaitRunning().DeviceNodes)
	got := with.AwaitRunning()
	own := fmt.Sprint("/dev/nvidia", slices.Index(h100UUIDs(0, 1), got.Devices[nvidiaGPU][0]))
	require.ElementsMatch(t, []string{own, "/dev/nvidiactl", "/dev/nvidia-modeset", "/dev/nvidia-uvm", "/dev/nvidia-uvm-tools"}, got.DeviceNodes)
	require.Equal(t, "void", got.Env["NVIDIA_VISIBLE_DEVICES"])

	files := n.Host.Files()
	s.Check(n.Host.MakeDevice(dev+"nvidia-caps/nvidia-cap1", host.DeviceNumber{Major: 234, Minor: 1}))
	for number, node := range map[string]string{
		"195:0": "nvidia0", "195:1": "nvidia1", "195:254": "nvidia-modeset", "195:255": "nvidiactl",
		"509:0": "nvidia-uvm", "509:1": "nvidia-uvm-tools", "234:1": "nvidia-caps/nvidia-cap1",
	} {
		s.Await(func() error {
			if target, _ := files.Readlink("/dev/char/" + number); target != dev+node || !files.Exists("/dev/char/"+number) {
				return fmt.Errorf("/dev/char/%s leads to %q; want %s", number, target, dev+node)
			}
			return nil
		})
	}

	with.Finish()
	s.Check(files.Remove(dev + "nvidia-caps/nvidia-cap1"))
	p.Delete()
	p.AwaitGone()
	n.AwaitAsFound()
	links, err := files.ReadDir("/dev/char")
	require.NoError(t, err)
	require.Empty(t, links)
}

func TestAnXIDWithdrawsOneGPUUntilItRecovers(t *testing.T) {
	s := parallel(t)
	n := s.Node(simhost.H100(3))
	p := s.Policy("gpus", nvidiaPolicy)
	p.AwaitReady()
	driver := n.Host.NVIDIA()

	// XIDs arrive in order, so the last one's effect shows that the others have had none.
	driver.InjectXID(simhost.H100Address(0), 31)
	driver.InjectXID(simhost.H100Address(0), 94)
	driver.InjectXID(simhost.H100Address(1), 79)
	awaitNVIDIAFault(s, n, 1, "XID 79")
	n.AwaitOffered(nvidiaGPU, h100UUIDs(0, 2)...)

	restartAgent(s, n, nvidiaGPU)
	n.AwaitOffered(nvidiaGPU, h100UUIDs(0, 2)...)
	awaitNVIDIAFault(s, n, 1, "XID 79")

	starts := n.Agent.Starts()
	driver.Recover(simhost.H100Address(1))
	n.AwaitOffered(nvidiaGPU, h100UUIDs(0, 1, 2)...)
	require.Equal(t, starts, n.Agent.Starts())

	p.Update(nvidiaPolicy + "\nhealth: {ignoredXIDs: [79]}\nrepair: {upTo: None}")
	p.AwaitReady()
	driver.InjectXID(simhost.H100Address(2), 31)
	awaitNVIDIAFault(s, n, 2, "XID 31")
	n.AwaitOffered(nvidiaGPU, h100UUIDs(0, 1)...)

	t.Log("the driver's own call for a reboot counts though its XID is ignored")
	driver.InjectXID(simhost.H100Address(1), 79)
	n.AwaitOffered(nvidiaGPU, h100UUIDs(0)...)
}

func TestALostGPUCostsOnlyItself(t *testing.T) {
	s := parallel(t)
	lose := func(h *simhost.Host) error {
		h.NVIDIA().Lose(simhost.H100Address(1))
		return nil
	}
	before, after := s.Node(simhost.H100(4), lose), s.Node(simhost.H100(4))
	s.Policy("gpus", nvidiaPolicy)
	after.AwaitAllocatable(nvidiaGPU, 4)
	s.Check(lose(after.Host))

	for _, n := range []*clustertest.Node{before, after} {
		n.AwaitOffered(nvidiaGPU, h100UUIDs(0, 2, 3)...)
		awaitNVIDIAFault(s, n, 1, "lost")
		got := n.Pod(clustertest.Limits{nvidiaGPU: 3}).AwaitRunning()
		require.Equal(t, h100UUIDs(0, 2, 3), got.Devices[nvidiaGPU])
		require.Subset(t, got.DeviceNodes, []string{"/dev/nvidia0", "/dev/nvidia2", "/dev/nvidia3"})
	}
}

func TestARuntimesConfigurationIsReadAndNeverWritten(t *testing.T) {
	s := parallel(t)
	const config = "version = 2\n[plugins.'io.containerd.grpc.v1.cri']\n  enable_cdi = %t\n"
	node := func(file string, enabled bool) *clustertest.Node {
		return s.Node(simhost.H100(1), func(h *simhost.Host) error {
			return errors.Join(h.Files().Remove("/etc/containerd/config.toml"), h.Files().WriteFile(file, fmt.Appendf(nil, config, enabled), 0o644))
		})
	}
	const rke2 = "/var/lib/rancher/rke2/agent/etc/containerd/config.toml"
	nodes := map[string]*clustertest.Node{}
	for _, file := range []string{rke2, "/var/lib/rancher/k3s/agent/etc/containerd/config.toml", "/etc/k0s/containerd.toml"} {
		nodes[file] = node(file, true)
	}
	off := node(rke2, false)
	p := s.Policy("gpus", nvidiaPolicy)
	for file, n := range nodes {
		pod := n.Pod(clustertest.Limits{nvidiaGPU: 1})
		require.Contains(t, pod.AwaitRunning().DeviceNodes, "/dev/nvidia0")
		serving, err := n.Host.Snapshot()
		require.NoError(t, err)
		require.Equal(t, n.Found[file], serving[file])
		pod.Finish()
	}
	off.AwaitNotReady(v1alpha1.ReasonCDIDisabled, rke2, "enable_cdi")

	p.Delete()
	p.AwaitGone()
	for _, n := range nodes {
		n.AwaitAsFound()
	}
	off.AwaitAsFound()
}

func TestWithoutAnNVIDIADriverStatusSaysWhereItLooked(t *testing.T) {
	s := parallel(t)
	hardware := simhost.H100(1)
	hardware.NVIDIA.Layout = simhost.LayoutGKE
	n := s.Node(hardware)
	p := s.Policy("gpus", nvidiaPolicy)
	n.AwaitNotReady(v1alpha1.ReasonDriverPending, "/opt/bin", "/run/nvidia/driver", "/usr/local/glibc/lib")

	p.Update(nvidiaPolicy + "\nhostPaths: {driverInstallDir: /home/kubernetes/bin/nvidia}")
	require.Contains(t, n.Pod(clustertest.Limits{nvidiaGPU: 1}).AwaitRunning().DeviceNodes, "/dev/nvidia0")
}

func TestACrashOrHangOfNVIDIAsLibraryCostsOnlyItsGPUs(t *testing.T) {
	s := parallel(t)
	const nics = "example.com/nic"
	n := s.Node(simhost.H100(2))
	s.Policy("gpus", nvidiaPolicy).AwaitReady()
	starts := n.Agent.Starts()

	for i, set := range []func(bool){n.Host.NVIDIA().SetCrashing, n.Host.NVIDIA().SetHung} {
		set(true)
		n.AwaitOffered(nvidiaGPU)
		s.Policy(fmt.Sprint("nic", i), vfPolicy(fmt.Sprint(nics, i), simhost.H100NICAddress(i), 2, ""))
		n.Pod(clustertest.Limits{fmt.Sprint(nics, i): 2}).AwaitRunning()
		set(false)
		n.AwaitOffered(nvidiaGPU, h100UUIDs(0, 1)...)
	}
	require.Equal(t, starts, n.Agent.Starts())
}

func TestGPUsThatAnotherPluginServesAreNotKeptOpen(t *testing.T) {
	s := parallel(t)
	n := s.Node(simhost.H100(1))
	incumbent, err := kubelet.StartPlugin(t.Context(), n.Host, drivenGPU, h100UUIDs(0), nil)
	s.Check(err)
	n.AwaitAllocatable(drivenGPU, 1)
	s.Policy("gpus", drivenPool)
	n.AwaitNotReady(v1alpha1.ReasonForeignOwner)
	require.Eventually(t, func() bool { return n.Host.NVIDIA().Sessions() == 0 }, cluster.Patience, 10*time.Millisecond)
	require.False(t, n.Host.Files().Exists("/run/nvidia/validations/driver-ready"))

	s.Check(incumbent.Stop())
	n.AwaitReady()
	n.Pod(clustertest.Limits{drivenGPU: 1}).AwaitRunning()
}

func TestLabelsStayWhileAGPUWaitsForItsHolderUnderAnotherName(t *testing.T) {
	s := parallel(t)
	n := s.Node(simhost.H100(1))
	policy := s.Policy("gpus", drivenPool)
	policy.AwaitReady()
	n.Pod(clustertest.Limits{drivenGPU: 1}).AwaitRunning()
	steady := func() (string, error) { return n.Object().Labels[v1alpha1.LabelNVIDIASteady], nil }
	clustertest.AwaitEqual(s, "true", steady) // Ready does not wait for labels.

	policy.Update("pools: [{resourceName: " + drivenGPU + ", match: {kind: GPU}, sharing: {replicas: 2}}]")
	n.AwaitNotReady(v1alpha1.ReasonDeviceHeld)
	// This label goes in the same write as the others would.
	clustertest.AwaitEqual(s, "", steady)
	require.Equal(t, "true", n.Object().Labels["nvidia.com/gpu.present"])
}
