// Package upgrade_test starts today's operator and agents on what an earlier release stored.
//
// Each directory in testdata is named for a commit, and was recorded by that commit's own programs.
// docs/lab.md says how.
package upgrade_test

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apimachinery/pkg/types"
	drapb "k8s.io/kubelet/pkg/apis/dra/v1"

	"riser.io/riser/internal/lab/cluster"
	"riser.io/riser/internal/lab/cluster/clustertest"
	"riser.io/riser/internal/lab/simhost"
)

var lab *cluster.Cluster

func TestMain(m *testing.M) {
	os.Exit(clustertest.Main(m, &lab, cluster.Options{With: []cluster.Project{cluster.KMM}}))
}

// The nodes, in the order in which they are added.
const (
	draining = iota // It has a slot for more VFs, and a PodDisruptionBudget guards a holder.
	waiting         // It waits for that slot.
	nvidia          // It has a driver from a DaemonSet.
	amd             // It has a driver from KMM.
)

const (
	port0, port1  = "0000:04:00.0", "0000:04:00.1"
	nvidiaVersion = "580.65.06"
	amdVersion    = "7.0"
	budgetName    = "guard"
)

func machines() []simhost.Hardware {
	system := simhost.OS{ID: "ubuntu", Version: "22.04", Kernel: "5.15.0-140-generic"}
	hopper, instinct := simhost.H100(1), simhost.Server(simhost.MI300X(1)...)
	hopper.NVIDIA, hopper.OS, instinct.OS = nil, system, system
	return []simhost.Hardware{
		draining: simhost.Server(simhost.ConnectX5()...), waiting: simhost.Server(simhost.ConnectX5()...), nvidia: hopper, amd: instinct,
	}
}

// newScenario returns a scenario whose names are the same in each run.
func newScenario(t *testing.T) *clustertest.Scenario {
	s := clustertest.New(t, lab)
	s.ID = "old"
	return s
}

// objectsFile has a line for each object: its key in etcd, a space, and its JSON.
const objectsFile = "objects.txt"

// recordedHost is the content of the file NODE.json.
type recordedHost struct {
	BootID string `json:"bootID"`
	// Writes are those of the agent to the kernel.
	Writes []recordedWrite `json:"writes"`
	// Files are those of the agent, and the kubelet's checkpoints, by path.
	Files map[string]string `json:"files"`
	// Prepared is what the agent answered the kubelet for each ResourceClaim.
	Prepared map[types.UID][]*drapb.Device `json:"prepared,omitempty"`
}

type recordedWrite struct {
	Op     simhost.Op `json:"op"`
	Device string     `json:"device,omitempty"`
	Target string     `json:"target,omitempty"`
	Value  string     `json:"value,omitempty"`
}

func openEtcd(t *testing.T) *clientv3.Client {
	etcd, err := clientv3.New(clientv3.Config{Endpoints: []string{lab.ControlPlane.EtcdAddress().String()}})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, etcd.Close()) })
	return etcd
}
