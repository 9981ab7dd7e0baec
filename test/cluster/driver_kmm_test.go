package cluster_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/lab/cluster"
	"riser.io/riser/internal/lab/cluster/clustertest"
	"riser.io/riser/internal/lab/simhost"
	"riser.io/riser/internal/operator/driver/kmm"
)

const (
	kmmGPU  = "amd.com/gpu"
	kmmPool = "pools: [{resourceName: " + kmmGPU + ", match: {kind: GPU, vendors: [amd]}}]\n"
)

// kmmDriver returns the spec of a policy that installs AMD's driver, with further fields of that driver.
func kmmDriver(s *clustertest.Scenario, version, fields string) string {
	return kmmPool + fmt.Sprintf("drivers: {amd: {source: KMM, image: %s, version: %q, %s}}\n", driverRepository(s), version, fields)
}

func modulesOf(t *testing.T, s *clustertest.Scenario) []kmm.Module {
	t.Helper()
	modules, err := lab.Modules(t.Context())
	require.NoError(t, err)
	return slices.DeleteFunc(modules, func(m kmm.Module) bool {
		return !strings.HasPrefix(m.Spec.ModuleLoader.Container.KernelMappings[0].ContainerImage, driverRepository(s))
	})
}

func requireAMDGPU(t *testing.T, want string, nodes ...*clustertest.Node) {
	t.Helper()
	for _, n := range nodes {
		version, loaded := n.Host.AMDGPUVersion()
		require.True(t, loaded, n.Name)
		require.Equal(t, want, version, n.Name)
	}
}

func TestADriverThatIsHalfSpecifiedIsRefusedByField(t *testing.T) {
	t.Parallel()
	for drivers, field := range map[string]string{
		"amd: {source: KMM, image: example.com/amdgpu}":                                            "spec.drivers.amd.version",
		"amd: {source: KMM, version: '7.0'}":                                                       "spec.drivers.amd.image",
		"amd: {source: KMM, version: '7.0', image: example.com/amdgpu:latest}":                     "spec.drivers.amd.image",
		"amd: {source: KMM, version: '7.0; reboot', image: example.com/amdgpu}":                    "spec.drivers.amd.version",
		"amd: {source: KMM, version: '7.0', image: a, build: {mirror: 'https://a.example/$(id)'}}": "spec.drivers.amd.build.mirror",
		"amd: {source: KMM, version: '7.0', image: a, build: {}, precompiled: true}":               "spec.drivers.amd.build",
		"amd: {source: KMM, version: '7.0', image: a, moduleParameters: ['--force']}":              "spec.drivers.amd.moduleParameters[0]",
		"nvidia: {source: Container}":                                                              "spec.drivers.nvidia.version",
		"nvidia: {source: Container, version: '595', moduleParameters: {uvm: [\"a=1\\nb=2\"]}}":    "spec.drivers.nvidia.moduleParameters.uvm[0]",
		"nvidia: {source: Container, version: '595', useHostMOFED: true}":                          "spec.drivers.nvidia.useHostMOFED",

		"nvidia: {source: Container, precompiled: true, version: 'sha256:" + strings.Repeat("0", 64) + "'}": "spec.drivers.nvidia.precompiled",
	} {
		policy := &v1alpha1.DevicePolicy{ObjectMeta: metav1.ObjectMeta{Name: "half-specified"}}
		require.NoError(t, yaml.UnmarshalStrict([]byte(drivers), &policy.Spec.Drivers))
		require.ErrorContains(t, lab.Client.Create(t.Context(), policy), field+":", drivers)
	}
}

// No other test of this package installs KMM, so this one sees it arrive.
func TestKMMBuildsBeforeAnyDrainAndLoadsNodeByNode(t *testing.T) {
	s := parallel(t)
	hardware := simhost.Server(simhost.MI300X(1)...)
	hardware.OS = simhost.OS{ID: "ubuntu", Version: "22.04", Kernel: "5.15.0-140-generic"}
	a, b := s.Node(hardware), s.Node(hardware)
	policy := s.Policy("gpus", kmmPool)
	policy.AwaitReady()
	holder := a.Pod(clustertest.Limits{kmmGPU: 1})
	holder.AwaitRunning()
	mostChanging := watchMostChanging(t, s)

	policy.Update(kmmDriver(s, "6.2.2", ""))
	a.AwaitNotReady(v1alpha1.ReasonDriverFailed, "Kernel Module Management is not installed")

	t.Log("a build that fails drains no node")
	defer lab.Images.Break(driverRepository(s)+":ubuntu-22.04-5.15.0-140-generic-6.2.2", cluster.ImageUnbuildable)()
	s.Check(lab.Install(t.Context(), cluster.KMM))
	policy.AwaitNotReady(v1alpha1.ReasonDriverFailed, "6.2.2", "ubuntu 22.04", "5.15.0-140-generic")
	for _, n := range []*clustertest.Node{a, b} {
		n.AwaitNotReady(v1alpha1.ReasonDriverFailed, "could not build")
		n.AwaitAllocatable(kmmGPU, 1)
		require.Nil(t, n.DeviceNode().Spec.Slot)
	}
	s.Check(holder.CheckRunning())

	t.Log("one that succeeds replaces the kernel's own driver")
	policy.Update(kmmDriver(s, "7.0", ""))
	policy.AwaitReady()
	holder.AwaitGone()
	requireAMDGPU(t, "7.0", a, b)

	t.Log("a mirror reloads nothing")
	holder = a.Pod(clustertest.Limits{kmmGPU: 1})
	holder.AwaitRunning()
	policy.Update(kmmDriver(s, "7.0", "build: {mirror: 'https://mirror.example/amd/'}"))
	s.Await(func() error {
		modules, want := modulesOf(t, s), kmm.BuildArg{Name: "MIRROR", Value: "https://mirror.example/amd"}
		if len(modules) != 1 || !slices.Contains(modules[0].Spec.ModuleLoader.Container.KernelMappings[0].Build.BuildArgs, want) {
			return fmt.Errorf("the Modules are %v; want one with the mirror", modules)
		}
		return nil
	})
	policy.AwaitReady()
	s.Check(holder.CheckRunning())

	t.Log("a module that does not load costs one node, and the next version heals it")
	defer lab.Images.Break(driverRepository(s)+":ubuntu-22.04-5.15.0-140-generic-7.1", cluster.ImageCrashes)()
	policy.Update(kmmDriver(s, "7.1", ""))
	policy.AwaitNotReady(v1alpha1.ReasonRolloutFailed, "keeps failing")
	policy.Update(kmmDriver(s, "7.2", ""))
	policy.AwaitReady()
	requireAMDGPU(t, "7.2", a, b)

	policy.Update(kmmPool + "drivers: {amd: {source: Existing}}")
	policy.AwaitReady()
	s.Await(func() error { return errors.Join(checkNoDriver(a), checkNoDriver(b)) })
	clustertest.AwaitEqual(s, 0, func() (int, error) { return len(modulesOf(t, s)), nil })
	requireAMDGPU(t, "", a, b)
	require.Equal(t, 1, mostChanging())

	t.Log("the nodes have their own firmware again, which KMM had overwritten and deleted")
	policy.Delete()
	policy.AwaitGone()
	a.AwaitAsFound()
	b.AwaitAsFound()
}
