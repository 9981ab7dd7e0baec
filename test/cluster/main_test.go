// Package cluster_test tests Riser from end to end on the cluster tier: the real operator and
// agents under the chart's rights, a real control plane, and simulated hosts.
package cluster_test

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"riser.io/riser/internal/lab/cluster"
	"riser.io/riser/internal/lab/cluster/clustertest"
	"riser.io/riser/internal/lab/kubelet"
	"riser.io/riser/internal/lab/simhost"
)

var lab *cluster.Cluster

func TestMain(m *testing.M) {
	os.Exit(clustertest.Main(m, &lab, cluster.Options{FeatureGates: "DRAPartitionableDevices=true"}))
}

// parallel starts a scenario that runs beside the others.
func parallel(t *testing.T) *clustertest.Scenario {
	t.Parallel()
	return clustertest.New(t, lab)
}

// The two ports of the ConnectX-5.
const (
	port0, port1           = "0000:04:00.0", "0000:04:00.1"
	interface0, interface1 = "enp4s0f0np0", "enp4s0f1np1"
)

func connectX5() simhost.Hardware { return simhost.Server(simhost.ConnectX5()...) }

// vfPolicy returns the spec of a policy with one pool of all of a port's VFs, and further fields of that pool.
func vfPolicy(resource, port string, count int, fields string) string {
	return fmt.Sprintf("pools: [{resourceName: %s, match: {kind: NIC, addresses: [%q]}, sriov: {numVFs: %d}, %s}]", resource, port, count, fields)
}

// gpuCard returns a root port, and behind it on this bus a GPU and its audio function. All three share an IOMMU group.
func gpuCard(bus int) []simhost.Device {
	port := simhost.RootPort(fmt.Sprintf("0000:00:%02x.0", bus))
	port.Group = port.Address
	return []simhost.Device{
		port,
		{Address: function(bus, 0), Parent: port.Address, Group: port.Group, Class: "030000", Vendor: "10de", ID: "2231", Driver: "nouveau", Display: true},
		{Address: function(bus, 1), Parent: port.Address, Group: port.Group, Class: "040300", Vendor: "10de", ID: "1aef", Driver: "snd_hda_intel", Sound: true},
	}
}

func function(bus, number int) string { return fmt.Sprintf("0000:%02x:00.%d", bus, number) }

const (
	gpuResource = "example.com/rtx-a5000"
	gpuPolicy   = "pools: [{resourceName: " + gpuResource + ", match: {kind: GPU, vendors: [nvidia]}, mode: VFIO}]"
)

func groupNode(n *clustertest.Node, address string) string {
	return fmt.Sprint("/dev/vfio/", n.Device(address).Group)
}

// vfioNodes returns the device files that a container needs for these devices, sorted.
func vfioNodes(n *clustertest.Node, addresses ...string) []string {
	nodes := []string{"/dev/vfio/vfio"}
	for _, address := range addresses {
		nodes = append(nodes, groupNode(n, address))
	}
	slices.Sort(nodes)
	return nodes
}

// info decodes a PCIDEVICE_*_INFO variable: device, section, key.
func info(t *testing.T, c kubelet.Container, variable string) map[string]map[string]map[string]string {
	t.Helper()
	var decoded map[string]map[string]map[string]string
	require.NoError(t, json.Unmarshal([]byte(c.Env[variable]), &decoded), variable)
	return decoded
}

// writesTo returns the writes to these devices.
func writesTo(n *clustertest.Node, addresses ...string) []simhost.Write {
	return slices.DeleteFunc(n.Host.Writes(), func(w simhost.Write) bool { return !slices.Contains(addresses, w.Device) })
}

// restartAgent kills the agent, and waits until its successor has registered the resource.
func restartAgent(s *clustertest.Scenario, n *clustertest.Node, resource string) {
	afterNewRegistration(s, n, resource, n.Agent.Kill)
}

// afterNewRegistration causes a disturbance, and waits until a plugin has registered the resource again.
func afterNewRegistration(s *clustertest.Scenario, n *clustertest.Node, resource string, disturb func()) {
	before := n.Kubelet.Counts(resource).Registrations
	disturb()
	s.Await(func() error {
		if n.Kubelet.Counts(resource).Registrations == before {
			return fmt.Errorf("%s has not been registered again", resource)
		}
		return nil
	})
}
