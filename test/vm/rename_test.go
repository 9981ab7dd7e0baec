package vm_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"riser.io/riser/internal/lab/cluster/clustertest"
)

func TestAnAllowListEntryStaysUntilNoNodeOffersItsPool(t *testing.T) {
	s := begin(t)
	s.Node(instincts(1))
	behind := s.Node(instincts(1))
	const spec, renamed = wholeGPUs + "\nrollout: {maxUnavailable: 2}", "example.com/renamed"
	policy := s.Policy("gpus", spec)
	policy.AwaitReady()

	behind.Agent.Hold()
	lab.Operators[0].Stop()
	policy.Update(strings.Replace(spec, gpus, renamed, 1))
	lab.Operators[0].Release()
	var permitted []string
	clustertest.AwaitEqual(s, true, func() (listed bool, err error) {
		permitted, err = lab.PermittedDevices(t.Context())
		return strings.Contains(strings.Join(permitted, " "), renamed), err
	})
	require.ElementsMatch(t, []string{gpus + " 1002:74A1 true", renamed + " 1002:74A1 true"}, permitted)

	behind.Agent.Release()
	policy.AwaitReady()
	awaitPermitted(t, s, renamed+" 1002:74A1 true")
}
