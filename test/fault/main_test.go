// Package fault_test plays random histories of slips, edits, pods and faults on the cluster tier,
// and holds Riser to its invariants throughout.
//
//   - history_test.go turns a seed into events, which events_test.go and faults_test.go define, for
//     one of the machines in machine_test.go;
//   - history_slips_test.go opens each history with an admin's slips, among them those of slips_test.go;
//   - history_repairs_test.go writes histories of another kind, in which GPUs fail and are repaired;
//   - history_mps_test.go writes those in which MPS daemons are killed;
//   - history_slices_test.go writes and plays histories of slices on demand, which slices_test.go watches;
//   - history_networks_test.go writes those in which claims give pods interfaces, and networks_test.go checks them;
//   - run_test.go plays them, and ending_test.go checks what is left afterwards;
//   - observer_test.go checks the invariants, against model_test.go and the record in store_test.go,
//     with the help of budget_test.go, offers_test.go, evictions_test.go, plans_test.go and injuries_test.go;
//   - removal_test.go removes each of those in guards_test.go in turn, to show that the checks notice.
package fault_test

import (
	"fmt"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"riser.io/riser/internal/lab/cluster"
	"riser.io/riser/internal/lab/cluster/clustertest"
)

var lab *cluster.Cluster

func TestMain(m *testing.M) {
	os.Exit(clustertest.Main(m, &lab, cluster.Options{Operators: 2, LeaseDuration: 9 * time.Second, FeatureGates: "DRAPartitionableDevices=true"}))
}

const (
	// soakFaults and soakRepairFaults are how many faults must have fired before the soak of each kind of history ends.
	soakFaults, soakRepairFaults = 1000, 2000
	// sideBySide is how many histories are played at once. They mostly wait.
	sideBySide = 4
	// patience is how long a cluster may stand still. After an outage, clients back off for up to a minute.
	patience = 3 * time.Minute
)

// TestRandomHistories plays a few fixed seeds, or only RISER_SEED. With RISER_SOAK it goes on from
// that seed until enough faults have fired, and each slip has been made.
func TestRandomHistories(t *testing.T) {
	w := playSeeds(t, sideBySide, machineOf, randomHistory, func(w *world, seed uint64, turns int) bool {
		return w.faults.total() < soakFaults || turns < turnsOn(machineOf(seed))
	})
	if soaking() && !t.Failed() {
		assert.Equal(t, slipCount(), w.slips.kinds(), "the soak must make each slip")
	}
	t.Logf("%d slips were made:\n%s", w.slips.total(), &w.slips)
}

// TestRandomRepairs does the same with histories of repairs.
func TestRandomRepairs(t *testing.T) {
	playSeeds(t, 3, repairMachineOf, repairHistory, func(w *world, _ uint64, _ int) bool { return w.faults.total() < soakRepairFaults })
}

func soaking() bool { return os.Getenv("RISER_SOAK") != "" }

// playSeeds plays histories in lanes. In a soak, each lane takes its next seed for as long as more says.
func playSeeds(t *testing.T, width uint64, machineOf func(uint64) machine, history func(uint64) []event, more func(w *world, seed uint64, turns int) bool) *world {
	next, count := uint64(1), width
	if text := os.Getenv("RISER_SEED"); text != "" {
		var err error
		next, err = strconv.ParseUint(text, 10, 64)
		require.NoError(t, err, "RISER_SEED must be a whole number")
		if !soaking() {
			count = 1
		}
	}

	// Each lane keeps to one machine, and waits for no other.
	w, test := newWorld(t, patience), t.Name()
	var lanes sync.WaitGroup
	var played atomic.Int64
	for first := next; first < next+count; first++ {
		lanes.Go(func() {
			for seed, turns, goOn := first, 1, true; goOn; seed, turns = seed+width, turns+1 {
				t.Run(fmt.Sprintf("seed %d on %s", seed, machineOf(seed)), func(t *testing.T) {
					if err := play(t, w, machineOf(seed), history(seed)); err != nil {
						t.Errorf("%v\n\nThe seed fixes the events, though not Riser's timing. To play them again:\n\n"+
							"\tRISER_SEED=%d go test ./test/fault -run %s -count 1", err, seed, test)
					}
				})
				played.Add(1)
				goOn = soaking() && !t.Failed() && more(w, seed, turns)
			}
		})
	}
	lanes.Wait()
	t.Logf("%d faults fired in %d histories:\n%s", w.faults.total(), played.Load(), &w.faults)
	t.Logf("Besides:\n%s", &w.activity)
	return w
}

func TestASeedFixesItsHistory(t *testing.T) {
	texts := func(seed uint64) (all []string) {
		for _, e := range randomHistory(seed) {
			all = append(all, e.text)
		}
		return all
	}
	require.Equal(t, texts(7), texts(7))
	require.NotEqual(t, texts(7), texts(8))
}
