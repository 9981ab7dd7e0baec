// Package vm_test runs VMs, and the webhook that gives them their VFs, on the cluster tier.
// Its tests share KubeVirt's one allow-list, so they run in turn.
package vm_test

import (
	"context"
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/lab/cluster"
	"riser.io/riser/internal/lab/cluster/clustertest"
	"riser.io/riser/internal/lab/kubelet"
	"riser.io/riser/internal/lab/simhost"
	"riser.io/riser/internal/operator/foreign"
)

var lab *cluster.Cluster

func TestMain(m *testing.M) {
	os.Exit(clustertest.Main(m, &lab, cluster.Options{
		With: []cluster.Project{cluster.KMM, cluster.KubeVirt, cluster.Multus}, FeatureGates: "DRAPartitionableDevices=true",
	}))
}

// begin starts a scenario once no policy of an earlier test is left.
func begin(t *testing.T) *clustertest.Scenario {
	s := clustertest.New(t, lab)
	clustertest.AwaitEqual(s, 0, func() (int, error) {
		var policies v1alpha1.DevicePolicyList
		err := lab.Client.List(t.Context(), &policies)
		return len(policies.Items), err
	})
	return s
}

const (
	gpus      = "example.com/mi300x"
	wholeGPUs = "pools: [{resourceName: " + gpus + ", match: {kind: GPU, vendors: [amd]}, mode: VirtualMachine}]"
)

func instincts(count int) simhost.Hardware { return simhost.AMDServer(simhost.MI300X(count)...) }

// newPool creates a VMNodePool with further fields of its spec.
func newPool(s *clustertest.Scenario, fields string) *v1alpha1.VMNodePool {
	pool := &v1alpha1.VMNodePool{}
	s.Create(pool, fmt.Sprintf("{metadata: {namespace: default, name: %s}, spec: {rootVolume: {image: registry.example/node}, nodeSelector: {%s: %[1]s}, %[3]s}}",
		s.ID, clustertest.Label, fields))
	return pool
}

func vmsOf(t *testing.T, pool *v1alpha1.VMNodePool) []virtv1.VirtualMachine {
	var vms virtv1.VirtualMachineList
	require.NoError(t, lab.Client.List(t.Context(), &vms, client.MatchingLabels{v1alpha1.LabelVMNodePool: pool.Name}))
	return vms.Items
}

func instanceOf(t *testing.T, vm *virtv1.VirtualMachine) (*virtv1.VirtualMachineInstance, error) {
	instance := &virtv1.VirtualMachineInstance{}
	return instance, lab.Client.Get(t.Context(), client.ObjectKeyFromObject(vm), instance)
}

// received returns what a running VM's launcher was given.
func received(t *testing.T, n *clustertest.Node, vm *virtv1.VirtualMachine) kubelet.Container {
	instance, err := instanceOf(t, vm)
	require.NoError(t, err)
	var pod corev1.Pod
	require.NoError(t, lab.Client.Get(t.Context(), cluster.LauncherKey(instance), &pod))
	return n.Kubelet.Containers(pod.UID)["compute"]
}

func awaitPermitted(t *testing.T, s *clustertest.Scenario, entries ...string) {
	t.Helper()
	clustertest.AwaitEqual(s, entries, func() ([]string, error) { return s.Cluster.PermittedDevices(t.Context()) })
}

// configure patches KubeVirt's spec.configuration, until the test ends.
func configure(t *testing.T, s *clustertest.Scenario, fields string) {
	object := foreign.Object(virtv1.KubeVirtGroupVersionKind, cluster.KubeVirtKey)
	s.Patch(object, "{spec: {configuration: {"+fields+"}}}")
	t.Cleanup(func() {
		const reset = `{"spec": {"configuration": {"permittedHostDevices": null, "developerConfiguration": {"featureGates": ["HostDevices"]}}}}`
		s.Check(lab.Client.Patch(context.WithoutCancel(t.Context()), object, client.RawPatch(types.MergePatchType, []byte(reset))))
	})
}
