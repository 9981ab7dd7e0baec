package operatorcmd

import (
	"io"
	"path/filepath"
	"strings"
	"testing"
)

func TestOperatorRefusesBadFlags(t *testing.T) {
	// Every case names a kubeconfig that does not exist, so none can reach a cluster.
	missing := "--kubeconfig=" + filepath.Join(t.TempDir(), "missing")
	for want, args := range map[string][]string{
		`--namespace ""`:         {missing},
		`--namespace "Riser"`:    {missing, "--namespace=Riser"},
		"--lease-duration 500ms": {missing, "--namespace=riser", "--lease-duration=500ms"},
		"--kubeconfig":           {missing, "--namespace=riser"},
	} {
		cmd := New()
		cmd.SetArgs(args)
		cmd.SetOut(io.Discard)
		cmd.SetErr(io.Discard)
		if err := cmd.ExecuteContext(t.Context()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want an error about %s", args, err, want)
		}
	}
}
