package openshift_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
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
	"riser.io/riser/internal/operator/openshift"
)

const (
	amdGPU  = "amd.com/gpu"
	amdPool = "pools: [{resourceName: " + amdGPU + ", match: {kind: GPU}}]\n"
	tainted = "{spec: {taints: [{key: example.com/gpu, effect: NoSchedule}]}}"
)

// repository is the scenario's own, since the images that KMM has pushed outlast a test.
func repository(s *clustertest.Scenario) string { return "registry.example/" + s.ID }

func amdDriver(s *clustertest.Scenario, version, fields string) string {
	return amdPool + fmt.Sprintf("drivers: {amd: {source: KMM, image: %s, version: %q, %s}}\n", repository(s), version, fields)
}

// beginServing starts with a node that needs no MachineConfig for a driver, and whose GPU a pod holds.
func beginServing(t *testing.T) (*clustertest.Scenario, *clustertest.Node, *clustertest.Policy, *clustertest.Pod) {
	s := beginEmpty(t)
	useProxy(s)
	n := s.Node(simhost.Server(simhost.MI210(1)...), func(h *simhost.Host) error {
		return h.Files().WriteFile("/etc/modprobe.d/own.conf", []byte("blacklist amdgpu\n"), 0o644)
	})
	policy := s.Policy("gpus", amdPool)
	policy.AwaitReady()
	holder := n.Pod(clustertest.Limits{amdGPU: 1})
	holder.AwaitRunning()
	return s, n, policy, holder
}

func TestNoNodeIsDrainedUntilKMMHasFoundAPrecompiledImage(t *testing.T) {
	const login = "precompiled: true, imagePullSecrets: [{name: login}]"
	s, n, policy, holder := beginServing(t)
	defer lab.Images.Break(repository(s), cluster.ImagePrivate)()
	policy.Update(amdDriver(s, "7.0", "precompiled: true"))
	awaitDriver(s, n, "cannot be pulled")
	s.Await(func() error { return checkTriedWith(t, s.ID) })

	t.Log("with the secret the node gets the image, but KMM's own pod has nowhere to run")
	s.Patch(n.Object(), tainted)
	policy.Update(amdDriver(s, "7.0", login))
	awaitDriver(s, n, "KMM is looking for the image")
	require.Empty(t, n.DeviceNode().Spec.Installation(v1alpha1.VendorAMD).Prepared)
	s.Check(holder.CheckRunning())
	s.Patch(n.Object(), "{spec: {taints: null}}")
	policy.AwaitReady()
}

func TestAnImageThatKMMMissesLaterIsReported(t *testing.T) {
	s, n, policy, _ := beginServing(t)
	policy.Update(amdDriver(s, "7.0", "precompiled: true"))
	policy.AwaitReady()

	t.Log("to unload a driver takes its image")
	mend := lab.Images.Break(cluster.RHCOS.Kernel+"-7.0", cluster.ImageMissing)
	defer mend()
	policy.Update(amdDriver(s, "7.1", "precompiled: true"))
	awaitDriver(s, n, "cannot unload")
	mend()
	policy.AwaitReady()

	t.Log("KMM starts no worker for a new kernel that has no image")
	const kernel = "5.14.0-571.el9.x86_64"
	mend = lab.Images.Break(kernel, cluster.ImageMissing)
	defer mend()
	n.Host.InstallKernel(kernel)
	s.Check(n.Reboot())
	n.AwaitNotReady(v1alpha1.ReasonDriverFailed, kernel+"-7.1 cannot be pulled")
	mend()
	n.AwaitReady()
}

func TestABuildThatADrainEndsIsStartedAgain(t *testing.T) {
	s, n := begin(t)
	useProxy(s)
	finishBuild := lab.Images.Break(repository(s), cluster.ImageBuilding)
	defer finishBuild()
	pause(s, true)
	defer pause(s, false)
	policy := s.Policy("gpus", inWorker+amdDriver(s, "7.0", ""))
	clustertest.AwaitEqual(s, true, func() (bool, error) {
		builds, err := lab.List(t.Context(), openshift.BuildKind)
		return len(builds) > 0, err
	})
	pause(s, false)
	clustertest.AwaitEqual(s, 1, func() (int, error) { return n.Reboots(), nil })
	finishBuild()
	policy.AwaitReady()
}

func TestABuildNeedsNoneOfTheTaintedNodesThatWantIt(t *testing.T) {
	s, n, policy, _ := beginServing(t)
	s.Patch(n.Object(), tainted)
	s.Node(simhost.Server())
	policy.Update(amdDriver(s, "7.0", ""))
	policy.AwaitReady()
}

func TestANodeThatIsNotReadyIsNoPlaceForABuild(t *testing.T) {
	s, n, policy, _ := beginServing(t)
	defer lab.Images.Break(repository(s), cluster.ImageBuilding)()
	policy.Update(amdDriver(s, "7.0", ""))
	selected := func() (bool, error) {
		for label := range n.Object().Labels {
			if strings.HasPrefix(label, variant.LabelPrefix) {
				return true, nil
			}
		}
		return false, nil
	}
	clustertest.AwaitEqual(s, true, selected)
	n.Kubelet.SetReady(false)
	clustertest.AwaitEqual(s, false, selected)
}

func TestAFailedBuildIsTriedAgainAndAFailedSigningDrainsNothing(t *testing.T) {
	const signed = "sign: {keySecret: {name: key}, certSecret: {name: cert}}"
	s, n, policy, holder := beginServing(t)
	mendBuild := lab.Images.Break(repository(s), cluster.ImageUnbuildable)
	defer mendBuild()
	mendSigning := lab.Images.Break("-signed-", cluster.ImageUnsignable)
	defer mendSigning()
	policy.Update(amdDriver(s, "7.0", signed))
	awaitDriver(s, n, "could not build")
	mendBuild()
	policy.Update(amdDriver(s, "7.0", signed+", build: {mirror: 'https://mirror.example'}"))
	awaitDriver(s, n, "has the Secrets key,")
	for _, name := range []string{"key", "cert"} {
		s.Create(&corev1.Secret{}, fmt.Sprintf("{metadata: {namespace: %s, name: %s}, stringData: {%[2]s: text}}", cluster.Namespace, name))
	}
	awaitDriver(s, n, "could not sign")

	t.Log("a second try finds no image under the signed tag")
	policy.Update(amdDriver(s, "7.0", signed+", build: {mirror: 'https://other.example'}"))
	s.Await(func() error { return checkTriedWith(t, "other.example") })
	awaitDriver(s, n, "could not sign")
	s.Check(holder.CheckRunning())

	mendSigning()
	policy.Update(amdDriver(s, "7.0", signed))
	policy.AwaitReady()
	policy.Delete()
	policy.AwaitGone()
	clustertest.AwaitEqual(s, 0, func() (int, error) {
		modules, err := lab.Modules(t.Context())
		return len(modules), err
	})
	var namespace corev1.Namespace
	s.Check(lab.Client.Get(t.Context(), client.ObjectKey{Name: cluster.Namespace}, &namespace))
	require.NotContains(t, namespace.Labels, cluster.LabelHasModules, "two Modules that go at once would leave the namespace undeletable")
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

// checkTriedWith succeeds once KMM has begun on a Module that builds nothing, and whose configuration has a phrase.
func checkTriedWith(t *testing.T, phrase string) error {
	modules, modulesErr := lab.Modules(t.Context())
	records, err := lab.List(t.Context(), kmm.GVK(kmm.KindImages))
	for _, module := range modules {
		begun := slices.ContainsFunc(records, func(images unstructured.Unstructured) bool { return metav1.IsControlledBy(&images, &module) })
		if begun && module.Mapping().Build == nil && strings.Contains(module.Annotations[variant.AnnotationConfig], phrase) {
			return nil
		}
	}
	return errors.Join(modulesErr, err, errors.New("KMM has yet to try"))
}
