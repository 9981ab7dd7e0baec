package journal_test

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/agent/journal"
	"riser.io/riser/internal/host"
	"riser.io/riser/internal/lab/simhost"
)

func withJournal(t *testing.T, data []byte) host.Machine {
	_, machine := simhost.Start(t, simhost.Hardware{})
	require.NoError(t, machine.Files().WriteFile(journal.Path, data, 0o600))
	return machine
}

// Every release must open what an earlier one stored, so a released fixture is never edited.
func TestEachVersionOpensWhole(t *testing.T) {
	migrated := strings.NewReplacer(
		`"version": 1,`, `"version": 4,`, `"version": 2,`, `"version": 4,`, `"version": 3,`, `"version": 4,`,
		`"value": "1g.10gb,3g.40gb"`, `"value": "1c.3g.40gb,1g.10gb"`,
		`"faults": {`, `"deviceFaults": {`,
		`{"key": "xid-79", "message": "it reported XID 79", "bootID": "0b0e3f0c-6a57-4d0a-9d53-0f6a1a2b3c4d", "cleared": true}`,
		`[{"code": "Unknown", "detail": "it reported XID 79", "recovery": "None", "bootID": "0b0e3f0c-6a57-4d0a-9d53-0f6a1a2b3c4d", "cleared": true}]`,
		`"change": {"hash":`, `"operations": [{"reason": "Pools", "hash":`,
		`"begun": true, "approved": true},`, `"phase": "Draining", "approved": true,`,
		`"reboot": {"argument": "intel_iommu=on", "bootID": "0b0e3f0c-6a57-4d0a-9d53-0f6a1a2b3c4d"}`, `"rebootedFrom": "0b0e3f0c-6a57-4d0a-9d53-0f6a1a2b3c4d"}]`,
	)
	for _, fixture := range []string{"testdata/version1.json", "testdata/version2.json", "testdata/version3.json", "testdata/version4.json"} {
		stored, err := os.ReadFile(fixture)
		require.NoError(t, err)
		machine := withJournal(t, stored)

		j, err := journal.Load(machine)
		require.NoError(t, err)
		require.NoError(t, j.Save(machine.Files()))
		rewritten, err := machine.ReadFile(journal.Path)
		require.NoError(t, err)
		require.JSONEq(t, migrated.Replace(string(stored)), string(rewritten))
	}
}

func TestAJournalThatCannotBeTrustedIsRefused(t *testing.T) {
	for text, want := range map[string]string{
		`{"version": 5, "spec": "in another shape"}`: "version 5, which is newer",
		`{"version": 1, "spec": {"polic`:             "damaged",
		`{"spec": {}}`:                               "no version",
		``:                                           "damaged",
	} {
		_, err := journal.Load(withJournal(t, []byte(text)))
		require.ErrorContains(t, err, want)
		require.ErrorContains(t, err, journal.Path)
	}
}

func TestAnEmptyJournalLeavesNoFile(t *testing.T) {
	machine := withJournal(t, []byte(`{"version": 1}`))
	require.NoError(t, (&journal.Journal{Spec: &v1alpha1.DeviceNodeSpec{}}).Save(machine.Files()))
	require.False(t, machine.Exists("/var/lib/riser"))

	j, err := journal.Load(machine)
	require.NoError(t, err)
	require.Nil(t, j.Spec)
}

func TestAPolicyThatVanishesIsReleasedAsItLastAsked(t *testing.T) {
	j := &journal.Journal{Spec: &v1alpha1.DeviceNodeSpec{Policies: []v1alpha1.AssignedPolicy{
		{Name: "stays"},
		{Name: "vanishes", DeletionPolicy: v1alpha1.DeletionRetain},
		{Name: "released", DeletionPolicy: v1alpha1.DeletionRetain},
	}}}
	j.Accept(&v1alpha1.DeviceNodeSpec{
		Policies: []v1alpha1.AssignedPolicy{{Name: "stays"}},
		Released: []v1alpha1.ReleasedPolicy{{Name: "released", DeletionPolicy: v1alpha1.DeletionRestore}},
	})
	require.Equal(t, []v1alpha1.ReleasedPolicy{
		{Name: "released", DeletionPolicy: v1alpha1.DeletionRestore},
		{Name: "vanishes", DeletionPolicy: v1alpha1.DeletionRetain},
	}, j.Spec.Released)
}
