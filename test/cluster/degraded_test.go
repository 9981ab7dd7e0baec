package cluster_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/host"
	"riser.io/riser/internal/lab/cluster/clustertest"
	"riser.io/riser/internal/lab/simhost"
)

const claimsFile = "/var/lib/riser/claims.json"

func onHost(n *clustertest.Node, file string) string { return filepath.Join(n.Host.Dir(), file) }

// failWrites makes each write of a file fail, as on a full disk, until mend is called.
func failWrites(n *clustertest.Node, file string) (mend func() error, err error) {
	temp := onHost(n, file+host.TempSuffix)
	return func() error { return os.Remove(temp) }, os.MkdirAll(temp, 0o755)
}

// bothAPIs returns a policy that offers two H100 through a device plugin, and two through DRA.
func bothAPIs(claimed string) string {
	return fmt.Sprintf(`pools:
- {resourceName: %s, match: {kind: GPU, addresses: [%q, %q]}}
- {resourceName: %s, match: {kind: GPU, addresses: [%q, %q]}, api: DRA}`,
		nvidiaGPU, simhost.H100Address(0), simhost.H100Address(1), claimed, simhost.H100Address(2), simhost.H100Address(3))
}

func TestAFaultIsServedWhateverElseFails(t *testing.T) {
	for name, fail := range map[string]func(*clustertest.Node) error{
		"the journal cannot be written": func(n *clustertest.Node) error {
			_, err := failWrites(n, journalFile)
			return err
		},
		"no journal can be written": func(n *clustertest.Node) error {
			if _, err := failWrites(n, journalFile); err != nil {
				return err
			}
			_, err := failWrites(n, "/var/run/riser/journal.json")
			return err
		},
		"a write of the journal hangs": func(n *clustertest.Node) error {
			return syscall.Mkfifo(onHost(n, journalFile+host.TempSuffix), 0o600)
		},
		"PodResources does not answer": func(n *clustertest.Node) error {
			return n.Host.Files().Remove("/var/lib/kubelet/pod-resources/kubelet.sock")
		},
		"a driver's record cannot be read": func(n *clustertest.Node) error {
			return os.Mkdir(onHost(n, "/var/lib/riser/nvidia-driver"), 0o755)
		},
		"the driver's information hangs": func(n *clustertest.Node) error {
			_, err := n.Host.BlockReads("/proc/driver/nvidia/gpus/" + simhost.H100Address(0) + "/information")
			return err
		},
		"the runtime's configuration hangs": func(n *clustertest.Node) error {
			_, err := n.Host.BlockReads("/etc/containerd/config.toml")
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := parallel(t)
			n, claimed := s.Node(simhost.H100(4)), own(s, "gpu")
			s.Policy("gpus", bothAPIs(claimed)).AwaitReady()
			s.Check(fail(n))

			n.Host.NVIDIA().InjectXID(simhost.H100Address(0), 79)
			n.Host.NVIDIA().InjectXID(simhost.H100Address(2), 79)
			n.AwaitOffered(nvidiaGPU, h100UUIDs(1)...)
			n.AwaitPublished(claimed, 1)
		})
	}
}

func TestNothingStaysHealthyWhileNoDeviceCanBeSeen(t *testing.T) {
	s := parallel(t)
	n, claimed := s.Node(simhost.H100(4)), own(s, "gpu")
	policy := s.Policy("gpus", bothAPIs(claimed))
	policy.AwaitReady()
	release, err := n.Host.BlockReads("/proc/sys/kernel/random/boot_id")
	s.Check(err)
	n.Host.NVIDIA().InjectXID(simhost.H100Address(0), 79)
	n.AwaitOffered(nvidiaGPU)
	n.AwaitPublished(claimed, 0)
	n.AwaitNotReady(v1alpha1.ReasonDiscoveryFailed, "boot ID")

	s.Check(release())
	n.AwaitOffered(nvidiaGPU, h100UUIDs(1)...)
	n.AwaitPublished(claimed, 2)
	policy.AwaitReady()
}

func TestWithAFullDiskTheNodeServesAndTakesNoStep(t *testing.T) {
	s := parallel(t)
	n := s.Node(simhost.H100(2))
	s.Policy("gpus", nvidiaPolicy).AwaitReady()
	mend, err := failWrites(n, journalFile)
	s.Check(err)
	vfs := s.Policy("vfs", vfPolicy("example.com/vf", simhost.H100NICAddress(0), 2, ""))
	vfs.AwaitNotReady(v1alpha1.ReasonJournalFailed, journalFile)

	n.Host.NVIDIA().InjectXID(simhost.H100Address(0), 79)
	awaitNVIDIAFault(s, n, 0, "XID 79")
	afterNewRegistration(s, n, nvidiaGPU, func() { s.Check(n.Kubelet.Restart()) })
	n.AwaitOffered(nvidiaGPU, h100UUIDs(1)...)
	restartAgent(s, n, nvidiaGPU)
	n.AwaitOffered(nvidiaGPU, h100UUIDs(1)...)

	afterNewRegistration(s, n, nvidiaGPU, func() { s.Check(n.Reboot()) })
	n.AwaitAllocatable(nvidiaGPU, 2)
	n.Pod(clustertest.Limits{nvidiaGPU: 2}).AwaitRunning()
	require.Empty(t, writesTo(n, simhost.H100NICAddress(0)))

	s.Check(mend())
	vfs.AwaitReady()
	require.NoFileExists(t, onHost(n, "/var/run/riser/journal.json"))
}

func TestDamagedClaimsStopOnlyDRA(t *testing.T) {
	s := parallel(t)
	n, claimed := s.Node(simhost.H100(4)), own(s, "gpu")
	policy := s.Policy("gpus", bothAPIs(claimed))
	policy.AwaitReady()
	n.Pod(nil, s.Claim(claimed, 1)).AwaitRunning()
	sound, err := n.Host.Files().ReadFile(claimsFile)
	s.Check(err, n.Host.Files().WriteFile(claimsFile, []byte("{"), 0o600))

	restartAgent(s, n, nvidiaGPU)
	n.AwaitNotReady(v1alpha1.ReasonJournalFailed, claimsFile)
	n.AwaitOffered(nvidiaGPU, h100UUIDs(0, 1)...)
	n.AwaitPublished(claimed, 0)
	stored, err := n.Host.Files().ReadFile(claimsFile)
	s.Check(err)
	require.Equal(t, "{", string(stored))

	s.Check(n.Host.Files().WriteFile(claimsFile, sound, 0o600))
	policy.AwaitReady()
	n.AwaitPublished(claimed, 2)
}

func TestAHungGPUDriverLeavesNICsWorking(t *testing.T) {
	s := parallel(t)
	n := s.Node(simhost.H100(2))
	s.Policy("gpus", nvidiaPolicy).AwaitReady()
	_, err := n.Host.BlockReads("/proc/driver/nvidia/gpus")
	s.Check(err)
	s.Policy("vfs", vfPolicy("example.com/vf", simhost.H100NICAddress(0), 2, ""))
	n.Pod(clustertest.Limits{"example.com/vf": 2, nvidiaGPU: 2}).AwaitRunning()
}

func TestABlockedUnbindHidesNoFaultOfAnotherGPU(t *testing.T) {
	s := parallel(t)
	n := s.Node(simhost.H100(3))
	s.Policy("gpus", fmt.Sprintf("repair: {upTo: None}\npools: [{resourceName: %s, match: {kind: GPU, addresses: [%q, %q]}}]",
		nvidiaGPU, simhost.H100Address(1), simhost.H100Address(2))).AwaitReady()
	blocked, unblock := make(chan struct{}, 8), make(chan struct{})
	n.Host.Intercept(func(w simhost.Write, apply func() error) error {
		if w.Op == simhost.OpUnbind {
			blocked <- struct{}{}
			select {
			case <-unblock:
			case <-t.Context().Done():
			}
		}
		return apply()
	})
	vfio := s.Policy("vfio", fmt.Sprintf("pools: [{resourceName: example.com/h100, match: {kind: GPU, addresses: [%q]}, mode: VFIO}]", simhost.H100Address(0)))
	clustertest.AwaitEqual(s, 1, func() (int, error) { return len(blocked), nil })

	n.Host.NVIDIA().InjectECC(simhost.H100Address(1), 1)
	n.AwaitOffered(nvidiaGPU)
	close(unblock)
	vfio.AwaitReady()
	n.AwaitOffered(nvidiaGPU, h100UUIDs(2)...)
}

func TestAnUnbindThatWaitsForAUserLeavesTheOtherGPUsWatched(t *testing.T) {
	s := parallel(t)
	n := s.Node(simhost.H100(3))
	s.Policy("gpus", fmt.Sprintf("pools: [{resourceName: %s, match: {kind: GPU, addresses: [%q, %q]}}]",
		nvidiaGPU, simhost.H100Address(1), simhost.H100Address(2))).AwaitReady()
	user, err := n.Host.Spawn("latecomer", "")
	s.Check(err)
	n.Host.Intercept(func(w simhost.Write, apply func() error) error {
		if w.Op == simhost.OpUnbind { // The agent has made its last check for holders.
			return errors.Join(user.Open("/dev/nvidia0"), apply())
		}
		return apply()
	})
	vfio := s.Policy("vfio", fmt.Sprintf("pools: [{resourceName: example.com/h100, match: {kind: GPU, addresses: [%q]}, mode: VFIO}]", simhost.H100Address(0)))
	vfio.AwaitNotReady(v1alpha1.ReasonVFIOBindFailed, "has not returned")
	n.AwaitOffered(nvidiaGPU, h100UUIDs(1, 2)...)

	n.Host.NVIDIA().InjectXID(simhost.H100Address(1), 79)
	awaitNVIDIAFault(s, n, 1, "XID 79")
	n.AwaitOffered(nvidiaGPU, h100UUIDs(2)...)
	s.Check(user.Exit())
	vfio.AwaitReady()
}

func TestOnlyAStuckAgentFailsItsProbe(t *testing.T) {
	s := parallel(t)
	n := s.Node(connectX5())
	n.Host.Intercept(func(_ simhost.Write, apply func() error) error {
		<-t.Context().Done()
		return apply()
	})
	s.Policy("vfs", vfPolicy("example.com/vf", port0, 2, ""))
	s.Await(func() error {
		if problems := fmt.Sprint(n.DeviceNode().Status.Problems); !strings.Contains(problems, "has not returned") {
			return fmt.Errorf("no step is blocked: %s", problems)
		}
		return nil
	})
	n.SetAgentConnected(false)
	require.NoError(t, n.ProbeAgent(t.Context()))

	n.Agent.Signal(syscall.SIGSTOP)
	require.ErrorContains(t, n.ProbeAgent(t.Context()), "does not answer")
	n.Agent.Signal(syscall.SIGCONT)
	require.NoError(t, n.ProbeAgent(t.Context()))
}
