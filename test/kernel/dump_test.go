//go:build kernel

package kernel

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"

	"riser.io/riser/internal/lab/process"
	"riser.io/riser/internal/lab/programs"
)

// dump saves the cluster's objects and the guest's logs in a directory. It also prints the
// latest of them, because CI keeps only the test's output.
func (l lab) dump(logs string) {
	// The test's own context has ended before its cleanups run.
	ctx, cancel := context.WithTimeout(context.Background(), dumpTimeout)
	defer cancel()
	kubectl, err := programs.Path(ctx, programs.Kubectl)
	l.ok(err)
	get := func(args ...string) string {
		common := []string{"get", "--all-namespaces", "--kubeconfig", filepath.Join(logs, "..", "kubeconfig"), "--cache-dir", filepath.Join(logs, "..", "kubectl")}
		output, err := process.Output(exec.CommandContext(ctx, kubectl, append(common, args...)...))
		if err != nil {
			l.Error(err)
		}
		return output
	}
	l.Log("\n" + get("devicepolicies,devicenodes,pods"))
	l.Log("\n" + get("events", "--field-selector=type=Warning"))
	objects := get("devicepolicies,devicenodes,nodes,pods,resourceclaims,resourceslices,events", "--output=yaml")
	l.ok(os.WriteFile(filepath.Join(logs, "objects.yaml"), []byte(objects), 0o644))

	l.ok(l.guest.SaveLogs(ctx))
	latest, err := l.guest.Run(ctx, `tail -v -n 20 /var/log/journal.log /var/log/kubelet.log /var/log/pods/riser-system_*/*/*.log || true`)
	l.ok(err)
	l.Log("\n" + latest)
}
