package openshift_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/lab/cluster"
	"riser.io/riser/internal/lab/cluster/clustertest"
	"riser.io/riser/internal/lab/simhost"
	"riser.io/riser/internal/operator/driver/kmm"
	"riser.io/riser/internal/operator/driver/variant"
	"riser.io/riser/internal/operator/foreign"
	"riser.io/riser/internal/operator/openshift"
)

func TestEachNodeIsJudgedByItsOwnConfiguration(t *testing.T) {
	s, first := begin(t)
	s.Patch(first.Object(), "{spec: {unschedulable: true}}")
	policy := s.Policy("vfio", vfio+inWorker)
	t.Log("a cordon keeps the pool's status from moving")
	policy.AwaitReady()
	s.Patch(first.Object(), "{spec: {unschedulable: false}}")

	t.Log("a node that joins later has yet to reboot, and offers nothing until it has")
	pause(s, true)
	defer pause(s, false)
	later := s.Node(simhost.AMDServer(simhost.MI210(1)...))
	later.AwaitNotReady(v1alpha1.ReasonMachineConfigRequired, "paused")
	require.NotEqual(t, "vfio-pci", later.Device(simhost.AMDAddress(0)).Driver)
	first.AwaitReady()

	t.Log("a master that is a worker too gets no MachineConfig of the workers'")
	s.Create(foreign.Object(openshift.PoolKind, client.ObjectKey{}), `{apiVersion: machineconfiguration.openshift.io/v1, kind: MachineConfigPool, metadata: {name: master},
	  spec: {machineConfigSelector: {matchLabels: {machineconfiguration.openshift.io/role: master}}, nodeSelector: {matchLabels: {node-role.kubernetes.io/master: ""}}}}`)
	hardware := simhost.AMDServer(simhost.MI210(1)...)
	hardware.KernelArguments = ""
	master := s.StartNode(cluster.NodeOptions{Hardware: hardware, Labels: map[string]string{"node-role.kubernetes.io/master": ""}})
	master.AwaitNotReady(v1alpha1.ReasonMachineConfigRequired, "its own, master,")
}

func TestGIMIsBuiltButNotLoadedBeforeTheNodesReboot(t *testing.T) {
	s := beginEmpty(t)
	useProxy(s)
	n := s.Node(simhost.Server(simhost.MI300X(1)...))
	pause(s, true)
	defer pause(s, false)
	policy := s.Policy("gim", inWorker+`drivers: {amd: {source: KMM, module: GIM, version: 8.7.0.K, image: registry.example/gim}}
pools: [{resourceName: amd.com/gpu_vf, match: {kind: GPU}, sriov: {numVFs: 2}, mode: VirtualMachine}]`)
	awaitDriver(s, n, "is ready, and waits")
	modules, err := lab.Modules(t.Context())
	require.NoError(t, err)
	for _, module := range modules {
		require.NotContains(t, n.Object().Labels, kmm.VersionLabel(cluster.Namespace, module.Name))
	}
	n.AwaitOffered("amd.com/gpu_vf")
	pause(s, false)
	policy.AwaitReady()
	n.AwaitAllocatable("amd.com/gpu_vf", 2)
}

func TestAFailedBuildIsTriedAgainAndAFailedSigningDrainsNothing(t *testing.T) {
	const (
		pool   = "pools: [{resourceName: amd.com/gpu, match: {kind: GPU}}]\n"
		driver = "drivers: {amd: {source: KMM, version: '7.0', image: registry.example/secure, sign: {keySecret: {name: key}, certSecret: {name: cert}}"
	)
	s := beginEmpty(t)
	useProxy(s)
	n := s.Node(simhost.Server(simhost.MI210(1)...), func(h *simhost.Host) error {
		return h.Files().WriteFile("/etc/modprobe.d/own.conf", []byte("blacklist amdgpu\n"), 0o644)
	})
	policy := s.Policy("gpus", pool)
	policy.AwaitReady()
	holder := n.Pod(clustertest.Limits{"amd.com/gpu": 1})
	holder.AwaitRunning()

	mendBuild := lab.Images.Break("registry.example/secure", cluster.ImageUnbuildable)
	defer mendBuild()
	mendSigning := lab.Images.Break("-signed-", cluster.ImageUnsignable)
	defer mendSigning()
	policy.Update(pool + driver + "}}")
	awaitDriver(s, n, "could not build")
	mendBuild()
	policy.Update(pool + driver + ", build: {mirror: 'https://mirror.example'}}}")
	awaitDriver(s, n, "could not sign")

	t.Log("a second try finds no image under the signed tag")
	policy.Update(pool + driver + ", build: {mirror: 'https://other.example'}}}")
	s.Await(func() error { return checkTriedWith(t, "other.example") })
	awaitDriver(s, n, "could not sign")
	s.Check(holder.CheckRunning())

	mendSigning()
	policy.Update(pool + driver + "}}")
	policy.AwaitReady()
	policy.Delete()
	policy.AwaitGone()
	clustertest.AwaitEqual(s, 0, func() (int, error) {
		modules, err := lab.Modules(t.Context())
		return len(modules), err
	})
}

// awaitDriver waits until the driver controller says a phrase about a node.
func awaitDriver(s *clustertest.Scenario, n *clustertest.Node, phrase string) {
	s.Await(func() error {
		cause := meta.FindStatusCondition(n.DeviceNode().Status.Conditions, v1alpha1.ConditionDriverNotReady)
		if cause == nil || !strings.Contains(cause.Message, phrase) {
			return fmt.Errorf("the driver's condition is %v; want %q", cause, phrase)
		}
		return nil
	})
}

// checkTriedWith succeeds once KMM has given its verdict on a signing Module whose configuration has a phrase.
func checkTriedWith(t *testing.T, phrase string) error {
	modules, modulesErr := lab.Modules(t.Context())
	verdicts, err := lab.List(t.Context(), kmm.GVK(kmm.KindImages))
	for _, module := range modules {
		signs := module.Spec.ModuleLoader.Container.KernelMappings[0].Sign != nil
		judged := slices.ContainsFunc(verdicts, func(images unstructured.Unstructured) bool { return metav1.IsControlledBy(&images, &module) })
		if signs && judged && strings.Contains(module.Annotations[variant.AnnotationConfig], phrase) {
			return nil
		}
	}
	return errors.Join(modulesErr, err, errors.New("KMM has yet to try"))
}
