package cluster_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/lab/cluster"
	"riser.io/riser/internal/lab/cluster/clustertest"
	"riser.io/riser/internal/lab/simhost"
)

// awaitKubeletLog waits until a node's kubelet has logged a phrase.
func awaitKubeletLog(s *clustertest.Scenario, n *clustertest.Node, phrase string) {
	s.Await(func() error {
		if log, _ := os.ReadFile(n.KubeletLog); !strings.Contains(string(log), phrase) {
			return fmt.Errorf("the kubelet of %s has not logged %q", n.Name, phrase)
		}
		return nil
	})
}

func TestAnImageThatCannotAdoptModulesWaitsForTheJobsAndEvictsNone(t *testing.T) {
	s := parallel(t)
	n := s.Node(driverless(simhost.OS{Kernel: "6.8.0-60-generic"}))
	s.Policy("gpus", containerDriver(s, "595", "precompiled: true")).AwaitReady()
	job := n.Pod(clustertest.Limits{drivenGPU: 1})
	job.AwaitRunning()

	first := awaitDriverPod(t, s, n, "595-6.8.0-60-generic-ubuntu24.04")
	s.Check(lab.Client.Delete(t.Context(), &first))
	n.AwaitAllocatable(drivenGPU, 0)
	clustertest.AwaitEqual(s, true, func() (bool, error) {
		pods := driverPods(t, n)
		return len(pods) == 1 && pods[0].UID != first.UID, nil
	})
	awaitKubeletLog(s, n, fmt.Sprintf(`pod=%s cause="unloading nvidia_modeset: device or resource busy`, driverPods(t, n)[0].Name))
	n.AwaitNotReady(v1alpha1.ReasonDriverPending)
	s.Check(job.CheckRunning())
	require.Nil(t, n.DeviceNode().Spec.Slot)

	job.Finish()
	n.AwaitReady()
	n.Pod(clustertest.Limits{drivenGPU: 1}).AwaitRunning()
}

// The agent has the driver open too, and must let go for an image that loads it anew.
func TestADriversContainerComesBackFromAKill(t *testing.T) {
	s := parallel(t)
	n := s.Node(driverless(simhost.OS{}))
	s.Policy("gpus", containerDriver(s, "595", "precompiled: true")).AwaitReady()
	before := n.Device(simhost.H100Address(0)).Holders
	require.Len(t, before, 1, "nvidia-persistenced")
	s.Check(n.KillDriver(t.Context()))
	clustertest.AwaitEqual(s, true, func() (bool, error) {
		now := n.Device(simhost.H100Address(0)).Holders
		return len(now) == 1 && now[0] != before[0], nil
	})
	n.AwaitReady()
	n.Pod(clustertest.Limits{drivenGPU: 1}).AwaitRunning()
}

func TestTheDriverPodsPersistencedAllowsMIGAndVFIOAndLeavesNoTrace(t *testing.T) {
	s := parallel(t)
	hardware := simhost.BareH100(2)
	hardware.MissingModules = []string{"nouveau"}
	n := s.Node(hardware)
	policy := s.Policy("gpus", drivenPool+installsDriver(s))
	policy.AwaitReady()
	daemon := n.Device(simhost.H100Address(0)).Holders
	require.Len(t, daemon, 1)

	policy.Update(installsDriver(s) + fmt.Sprintf(`pools:
- {resourceName: example.com/first, match: {kind: GPU, addresses: [%q]}, mode: VFIO}
- {resourceName: example.com/slice, match: {kind: GPU}, mig: {profile: 3g.40gb}}`, simhost.H100Address(0)))
	policy.AwaitReady()
	n.AwaitAllocatable("example.com/first", 1)
	n.AwaitAllocatable("example.com/slice", 2)
	require.Equal(t, daemon, n.Device(simhost.H100Address(1)).Holders)

	policy.Delete()
	policy.AwaitGone()
	n.AwaitAsFound()
}

func TestTheDriverPodWaitsForMOFEDAndGetsWhatNVLink5Needs(t *testing.T) {
	s := parallel(t)
	hardware := driverless(simhost.OS{})
	hardware.Devices[slices.IndexFunc(hardware.Devices, func(d simhost.Device) bool { return d.Address == simhost.H100NICAddress(0) })].VPD = "SMDL=SW_MNG"
	n := s.Node(hardware)
	policy := s.Policy("gpus", containerDriver(s, driverA, "rdma: true"))
	n.AwaitNotReady(v1alpha1.ReasonDriverPending, "waits for MOFED")
	require.Empty(t, n.Host.NVIDIAVersion())
	s.Check(n.Host.Files().WriteFile(simhost.MOFEDReadyFile, nil, 0o644))
	policy.AwaitReady()
	require.Len(t, n.Device(simhost.H100Address(0)).Holders, 2, "nvidia-persistenced and Fabric Manager")
}

func TestNoNodeIsDrainedForADriverThatLacksItsConfigMapOrSecret(t *testing.T) {
	s := parallel(t)
	n := s.Node(driverless(simhost.OS{}))
	policy := s.Policy("gpus", containerDriver(s, driverA, ""))
	policy.AwaitReady()
	job := n.Pod(clustertest.Limits{drivenGPU: 1})
	job.AwaitRunning()

	meta := fmt.Sprintf("metadata: {namespace: %s, name: %s}", cluster.Namespace, s.ID)
	secret := &corev1.Secret{}
	s.Create(secret, "{"+meta+", stringData: {gridd.conf: a}}")
	s.Create(&corev1.ConfigMap{}, "{"+meta+"}")
	for _, fields := range []string{"repoConfig: {name: absent}", "secretEnv: absent", "repoConfig: {name: " + s.ID + "}, licensingConfig: {secretName: " + s.ID + "}"} {
		earlier := driverPods(t, n)
		policy.Update(containerDriver(s, driverB, fields))
		// The kubelet has dealt with the pod that pulls the image.
		clustertest.AwaitEqual(s, true, func() (bool, error) {
			return slices.ContainsFunc(driverPods(t, n), func(pod corev1.Pod) bool {
				isNew := !slices.ContainsFunc(earlier, func(other corev1.Pod) bool { return other.UID == pod.UID })
				return isNew && len(pod.Status.ContainerStatuses) > 0 && pod.Status.ContainerStatuses[0].State.Waiting != nil
			}), nil
		})
		n.AwaitNotReady(v1alpha1.ReasonDriverPending, "ConfigMaps and Secrets")
		s.Check(job.CheckRunning())
		require.Nil(t, n.DeviceNode().Spec.Slot)
	}

	s.Patch(secret, "{stringData: {client_configuration_token.tok: b}}")
	job.AwaitGone()
	policy.AwaitReady()
	require.Equal(t, driverB, n.Host.NVIDIAVersion())
}
