// Package openshift_test runs on the cluster tier, with OpenShift's CRDs and stand-ins. Its tests
// share a MachineConfigPool, so they run in turn.
package openshift_test

import (
	"fmt"
	"maps"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/lab/cluster"
	"riser.io/riser/internal/lab/cluster/clustertest"
	"riser.io/riser/internal/lab/simhost"
	"riser.io/riser/internal/operator/driver/kmm"
	"riser.io/riser/internal/operator/foreign"
	"riser.io/riser/internal/operator/openshift"
)

var lab *cluster.Cluster

func TestMain(m *testing.M) {
	os.Exit(clustertest.Main(m, &lab, cluster.Options{
		With: []cluster.Project{cluster.OpenShift, cluster.KMM, cluster.KubeVirt}, FeatureGates: "DRAPartitionableDevices=false",
	}))
}

func machineConfigs(t *testing.T) (names []string) {
	configs, err := lab.List(t.Context(), openshift.MachineConfigKind)
	require.NoError(t, err)
	for _, config := range configs {
		names = append(names, config.GetName())
	}
	return names
}

func pause(s *clustertest.Scenario, paused bool) {
	s.Patch(foreign.Object(openshift.PoolKind, client.ObjectKey{Name: "worker"}), fmt.Sprintf("{spec: {paused: %t}}", paused))
}

func etc(t *testing.T, n *clustertest.Node) simhost.Snapshot {
	files, err := n.Host.Snapshot()
	require.NoError(t, err)
	maps.DeleteFunc(files, func(name, _ string) bool { return !strings.HasPrefix(name, "/etc/") })
	return files
}

// The cluster's proxy is read once for some seconds, so every test sets the same.
func useProxy(s *clustertest.Scenario) {
	s.Patch(foreign.Object(openshift.ProxyKind, client.ObjectKey{Name: "cluster"}),
		"{spec: {trustedCA: {name: corporate}}, status: {httpsProxy: 'http://proxy.example:3128'}}")
}

func TestTheHostsConfigurationChangesOnlyThroughItsPool(t *testing.T) {
	s := beginEmpty(t)
	useProxy(s)
	hardware := simhost.Server(simhost.MI300X(1)...)
	hardware.KernelArguments = ""
	n := s.Node(hardware, func(h *simhost.Host) error {
		return h.Files().WriteFile("/etc/modprobe.d/blacklist-amdgpu.conf", []byte("# an admin's own\n"), 0o644)
	})
	found := etc(t, n)
	const spec = `
drivers: {amd: {source: KMM, module: GIM, version: 8.2.0.K, image: registry.example/gim}}
pools: [{resourceName: amd.com/gpu_vf, match: {kind: GPU}, sriov: {numVFs: 8}, mode: VirtualMachine}]
rollout: {reboot: IfNeeded}
`
	policy := s.Policy("gim", spec)
	policy.AwaitNotReady(v1alpha1.ReasonMachineConfigRequired, "intel_iommu=on", "spec.machineConfigPool")
	require.Empty(t, machineConfigs(t))
	policy.Update(spec + "machineConfigPool: gpus")
	policy.AwaitNotReady(v1alpha1.ReasonMachineConfigRequired, "no MachineConfigPool gpus")

	pause(s, true)
	policy.Update(spec + "machineConfigPool: worker")
	policy.AwaitNotReady(v1alpha1.ReasonMachineConfigRequired, "paused")
	clustertest.AwaitEqual(s, []string{"99-worker-riser-amdgpu-blacklist", "99-worker-riser-iommu"}, func() ([]string, error) { return machineConfigs(t), nil })
	require.Empty(t, found.Diff(etc(t, n)))
	require.Zero(t, n.Reboots())

	pause(s, false)
	policy.AwaitReady()
	require.Equal(t, 1, n.Reboots())
	n.AwaitAllocatable("amd.com/gpu_vf", 8)
	permitted, err := lab.PermittedDevices(t.Context())
	require.NoError(t, err)
	require.Equal(t, []string{"amd.com/gpu_vf 1002:74B5 true"}, permitted, "the list is HyperConverged's")

	modules, err := lab.Modules(t.Context())
	require.NoError(t, err)
	loader := modules[0].Spec.ModuleLoader
	require.Equal(t, "riser-driver", loader.ServiceAccountName)
	require.Subset(t, loader.Container.KernelMappings[0].Build.BuildArgs, []kmm.BuildArg{
		{Name: "PACKAGE_URL", Value: "https://github.com/amd/MxGPU-Virtualization/releases/download/mainline%2F8.2.0.K/gim-dkms-8.2.0.K-0.noarch.rpm"},
		{Name: "HTTPS_PROXY", Value: "http://proxy.example:3128"},
	})

	policy.Update(spec + "machineConfigPool: wroker")
	policy.AwaitNotReady(v1alpha1.ReasonMachineConfigRequired, "no MachineConfigPool wroker")
	require.Len(t, machineConfigs(t), 2, "a mistyped name reboots nothing")

	policy.Delete()
	policy.AwaitGone()
	require.Empty(t, machineConfigs(t))
	clustertest.AwaitEqual(s, "", func() (string, error) { return found.Diff(etc(t, n)), nil })
}

func TestARetainedMachineConfigStaysSoThatNoNodeReboots(t *testing.T) {
	const spec = "pools: [{resourceName: example.com/gpu, match: {kind: GPU}, mode: VFIO}]\ndeletionPolicy: Retain\n"
	for name, leave := range map[string]func(*clustertest.Policy){
		"deleted": func(p *clustertest.Policy) { p.Delete() },
		"edited":  func(p *clustertest.Policy) { p.Update(spec) },
	} {
		t.Run(name, func(t *testing.T) {
			s := beginEmpty(t)
			owned := func() ([]string, error) { return machineConfigs(t), nil }
			policy := s.Policy("vfio", spec+"machineConfigPool: worker")
			clustertest.AwaitEqual(s, []string{"99-worker-riser-iommu"}, owned)
			leave(policy)
			config := foreign.Object(openshift.MachineConfigKind, client.ObjectKey{Name: "99-worker-riser-iommu"})
			clustertest.AwaitEqual(s, map[string]string{"machineconfiguration.openshift.io/role": "worker"}, func() (map[string]string, error) {
				err := lab.Client.Get(t.Context(), client.ObjectKeyFromObject(config), config)
				return config.GetLabels(), err
			})
			s.Check(lab.Client.Delete(t.Context(), config))
		})
	}
}

func TestNVIDIAsDriverIsBuiltWithTheToolkitOfEachRHCOS(t *testing.T) {
	s := beginEmpty(t)
	useProxy(s)
	hardware := simhost.H100(1)
	hardware.NVIDIA = nil
	n := s.Node(hardware)
	policy := s.Policy("gpus", "{drivers: {nvidia: {source: Container, version: 580.65.06}}, pools: [{resourceName: nvidia.com/gpu, match: {kind: GPU}}]}")
	policy.AwaitReady()
	drivers := func() []appsv1.DaemonSet {
		var list appsv1.DaemonSetList
		s.Check(lab.Client.List(t.Context(), &list, client.MatchingLabels{"app.kubernetes.io/component": "driver"}))
		return list.Items
	}
	pod := drivers()[0].Spec.Template.Spec
	require.Equal(t, "riser-driver", pod.ServiceAccountName)
	require.Equal(t, []string{"nv-ctr-run-with-dtk"}, pod.Containers[0].Args)
	require.Equal(t, "registry.example/driver-toolkit:"+cluster.RHCOS.Build, pod.Containers[1].Image)
	for _, container := range pod.Containers {
		require.Contains(t, container.Env, corev1.EnvVar{Name: "https_proxy", Value: "http://proxy.example:3128"})
		require.Contains(t, container.VolumeMounts, corev1.VolumeMount{Name: "trusted-ca", MountPath: "/etc/pki/ca-trust/extracted/pem", ReadOnly: true})
	}

	hardware.OS = cluster.RHCOS
	hardware.OS.Build = "9.6.20260101-0"
	newer := s.Node(hardware)
	newer.AwaitNotReady(v1alpha1.ReasonDriverFailed, "driver-toolkit", hardware.OS.Build)
	// The ImageStream is the cluster's, and the other tests need the tag that it has.
	toolkit := foreign.Object(openshift.ImageStreamKind, client.ObjectKey{Namespace: "openshift", Name: "driver-toolkit"})
	addTag := fmt.Appendf(nil, `[{"op": "add", "path": "/spec/tags/-", "value": {"name": %q, "from": {"name": "registry.example/newer"}}}]`, hardware.OS.Build)
	s.Check(lab.Client.Patch(t.Context(), toolkit, client.RawPatch(types.JSONPatchType, addTag)))
	newer.AwaitReady()
	policy.AwaitReady()
	require.Len(t, drivers(), 2)
	s.Check(lab.RemoveNode(t.Context(), n.Node))
	clustertest.AwaitEqual(s, 1, func() (int, error) { return len(drivers()), nil })
	require.Equal(t, "registry.example/newer", drivers()[0].Spec.Template.Spec.Containers[1].Image)
}

func TestOnlyTheAgentAndTheDriversArePrivileged(t *testing.T) {
	for account, want := range map[string]bool{"riser-agent": true, "riser-driver": true, "riser-operator": false, "default": false} {
		review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
			User: "system:serviceaccount:" + cluster.Namespace + ":" + account,
			ResourceAttributes: &authorizationv1.ResourceAttributes{
				Namespace: cluster.Namespace, Verb: "use", Group: "security.openshift.io", Resource: "securitycontextconstraints", Name: "privileged",
			},
		}}
		require.NoError(t, lab.Client.Create(t.Context(), review))
		require.Equal(t, want, review.Status.Allowed, account)
	}
}
