// Package toyvendor_test proves that a vendor is one package and one line that registers it. The
// vendor here exists only in this test, and runs under the real agent and operator.
package toyvendor_test

import (
	"errors"
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/lab/cluster"
	"riser.io/riser/internal/lab/cluster/clustertest"
	"riser.io/riser/internal/lab/simhost"
)

var lab *cluster.Cluster

func TestMain(m *testing.M) {
	os.Exit(clustertest.Main(m, &lab, cluster.Options{MoreVendors: device.Vendors{toy{}}}))
}

func TestAToyVendorIsDiscoveredDividedServedFaultedAndRestored(t *testing.T) {
	const first, second, resource = "0000:41:00.0", "0000:42:00.0", "toy.example/half"
	card := func(address string) simhost.Device {
		return simhost.Device{Address: address, Class: "030200", Vendor: "70f0", ID: "0001", Driver: driverName}
	}
	s := clustertest.New(t, lab)
	n := s.Node(simhost.Server(card(first), card(second)), func(h *simhost.Host) error {
		return errors.Join(h.Files().WriteFile(shapeFile(first), []byte(whole), 0o644), h.Files().WriteFile(shapeFile(second), []byte(whole), 0o644))
	})
	files := n.Host.Files()

	t.Log("discovered")
	require.Equal(t, []v1alpha1.DriverStatus{{Vendor: "toy", Ready: true}}, n.DeviceNode().Status.Drivers)
	require.False(t, files.Exists(readyFile))

	t.Log("divided")
	pools := "pools: [{resourceName: " + resource + ", match: {kind: GPU, vendors: ['70f0']}, partition: {compute: DPX}}]"
	policy := s.Policy("toys", "repair: {upTo: None}\n"+pools)
	policy.AwaitReady()
	n.AwaitOffered(resource, halfID(first, 0), halfID(first, 1), halfID(second, 0), halfID(second, 1))
	shape, err := files.ReadFile(shapeFile(first))
	require.NoError(t, err)
	require.Equal(t, halved, string(shape))
	require.True(t, files.Exists(readyFile))

	t.Log("served")
	pod := n.Pod(clustertest.Limits{resource: 1})
	got := pod.AwaitRunning()
	require.Equal(t, got.Devices[resource], []string{got.Env["TOY_DEVICE"]})

	t.Log("faulted")
	s.Check(files.WriteFile(alarmFile(second), []byte("1"), 0o644))
	n.AwaitOffered(resource, halfID(first, 0), halfID(first, 1))
	s.Await(func() error {
		if faults := n.DeviceNode().Status.Faults; len(faults) != 1 {
			return fmt.Errorf("the faults are %+v; want one", faults)
		}
		return nil
	})
	fault := n.DeviceNode().Status.Faults[0]
	require.NotZero(t, fault.Since)
	require.Equal(t, v1alpha1.DeviceFault{
		Device: second, ResourceName: resource, Code: faultOverheated, Since: fault.Since, Recovery: v1alpha1.RecoveryReset,
		Message: "it has overheated. It needs a reset. Run riser repair, or set repair.upTo: Reset in its policy.",
	}, fault)

	t.Log("repaired")
	policy.Update(pools)
	n.AwaitAllocatable(resource, 4)

	t.Log("restored")
	pod.Delete()
	policy.Delete()
	policy.AwaitGone()
	n.AwaitAsFound()

	log, err := os.ReadFile(n.Agent.Log)
	require.NoError(t, err)
	for _, event := range []string{"Taking a step", "Step done", "Units offered", "Fault raised", "Fault ended", "Units withdrawn"} {
		require.Regexp(t, `msg="`+event+`" node=`+n.Name+` .*devices?=.*`+second, string(log))
	}
	require.Contains(t, string(log), `msg="Driver changed" node=`+n.Name+" vendor=toy")
}
