package cluster_test

import (
	"encoding/json"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"riser.io/riser/internal/lab/cluster/clustertest"
	"riser.io/riser/internal/lab/simhost"
)

// asVersion1 returns a node's journal without the machine's identity, as the first release wrote it.
func asVersion1(s *clustertest.Scenario, journal []byte) []byte {
	var fields map[string]any
	s.Check(json.Unmarshal(journal, &fields))
	delete(fields, "machine")
	fields["version"] = 1
	old, err := json.Marshal(fields)
	s.Check(err)
	return old
}

func TestFilesThatCameWithADiskImageAreSetAside(t *testing.T) {
	for name, old := range map[string]bool{"with an identity": false, "of version 1": true} {
		t.Run(name, func(t *testing.T) {
			const digestFile = "/var/lib/riser/nvidia-driver"
			s := parallel(t)
			source := s.Node(connectX5())
			s.Policy("vfs", vfPolicy("example.com/vf", port0, 2, "mode: VFIO")).AwaitReady()
			journal, err := source.Host.Files().ReadFile(journalFile)
			s.Check(err)
			if old {
				journal = asVersion1(s, journal)
			}
			image := map[string]string{
				journalFile: string(journal), digestFile: "0123456789\n",
				claimsFile: `{"version": 1, "claims": {"uid": {"namespace": "default", "name": "theirs", "devices": []}}}`,
			}

			clone := clustertest.New(t, lab).Node(connectX5(), func(h *simhost.Host) error {
				errs := []error{h.SetNumVFs(port0, 6)}
				for file, text := range image {
					errs = append(errs, h.Files().WriteFile(file, []byte(text), 0o600))
				}
				return errors.Join(errs...)
			})
			clone.AwaitReady()
			require.Len(t, clone.Device(port0).VFs, 6)
			require.Empty(t, clone.Host.Writes())
			for file, text := range image {
				require.NoFileExists(t, onHost(clone, file))
				kept, err := clone.Host.Files().ReadFile(file + ".foreign")
				require.NoError(t, err)
				require.Equal(t, text, string(kept))
			}
		})
	}
}

func TestAVersion1JournalIsObeyedOnItsOwnMachineAfterAReboot(t *testing.T) {
	s := parallel(t)
	n := s.Node(simhost.H100(1))
	policy := s.Policy("mig", "pools: [{resourceName: nvidia.com/mig-3g.40gb, match: {kind: GPU}, mig: {profile: 3g.40gb}}]")
	policy.AwaitReady()
	n.Agent.Hold()
	journal, err := n.Host.Files().ReadFile(journalFile)
	s.Check(err, n.Host.Files().WriteFile(journalFile, asVersion1(s, journal), 0o600), n.Reboot())
	n.Agent.Release()
	n.AwaitJoined()
	policy.AwaitReady()
	require.NoFileExists(t, onHost(n, journalFile+".foreign"))
	policy.Delete()
	policy.AwaitGone()
	n.AwaitAsFound()
}
