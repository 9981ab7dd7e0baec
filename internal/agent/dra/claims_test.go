package dra

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"riser.io/riser/internal/agent/journal"
	"riser.io/riser/internal/host"
)

// Every release must open what an earlier one stored, so a released fixture is never edited.
func TestEachVersionOfTheClaimsOpensWhole(t *testing.T) {
	for _, fixture := range []string{"testdata/version1.json", "testdata/version2.json"} {
		stored, err := os.ReadFile(fixture)
		require.NoError(t, err)
		root := host.NewRoot(t.TempDir())
		require.NoError(t, root.WriteFile(journal.ClaimsPath, stored, 0o600))

		d := New(root, Options{})
		claims, err := d.Claims()
		require.NoError(t, err)
		require.NoError(t, d.save(claims))
		rewritten, err := root.ReadFile(journal.ClaimsPath)
		require.NoError(t, err)
		require.JSONEq(t, strings.Replace(string(stored), `"version": 1,`, `"version": 2,`, 1), string(rewritten))
	}
}

func TestClaimsOfALaterVersionAreRefused(t *testing.T) {
	root := host.NewRoot(t.TempDir())
	require.NoError(t, root.WriteFile(journal.ClaimsPath, []byte(`{"version": 3, "claims": "in another shape"}`), 0o600))
	_, err := New(root, Options{}).Claims()
	require.ErrorContains(t, err, "version 3, which is newer")
}
