package release_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"riser.io/riser/internal/lab/cluster"
)

func TestKubectlCannotDeleteRiserFromUnderAPolicy(t *testing.T) {
	needed := []string{
		"namespace/riser-system", "crd/devicenodes.riser.io", "crd/devicepolicies.riser.io", "deployment/riser-operator", "daemonset/riser-agent",
		"serviceaccount/riser-agent", "clusterrole/riser-operator", "clusterrolebinding/riser-agent", "rolebinding/riser-drivers",
	}
	awaitRefusals := func(want int) {
		require.NoError(t, cluster.Await(t.Context(), func() error {
			_, err := kubectl(t.Context(), "", append([]string{"delete", "--dry-run=server", "--namespace=riser-system"}, needed...)...)
			if got := strings.Count(fmt.Sprint(err), "while DevicePolicy guarded exists"); got != want || (err == nil) != (want == 0) {
				return fmt.Errorf("got %d refusals, want %d: %w", got, want, err)
			}
			return nil
		}))
	}
	const policy = "{apiVersion: riser.io/v1alpha1, kind: DevicePolicy, metadata: {name: guarded}, spec: {pools: [{resourceName: example.com/gpu, match: {kind: GPU}}]}}"
	_, err := kubectl(t.Context(), "---\n"+policy, "create", "-f", "-")
	require.NoError(t, err)
	awaitRefusals(len(needed))
	_, err = kubectl(t.Context(), "", "delete", "devicepolicy", "guarded")
	require.NoError(t, err)
	awaitRefusals(0)
}
