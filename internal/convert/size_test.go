package convert_test

import (
	"context"
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// Memory allocated stands in for time, which depends on the machine.
func TestAnImportsWorkGrowsWithItsInput(t *testing.T) {
	repeat := func(n int, separator, format string) string {
		texts := make([]string, n)
		for i := range texts {
			texts[i] = fmt.Sprintf(format, i)
		}
		return strings.Join(texts, separator)
	}
	for name, input := range map[string]func(n int) string{
		"a policy for each node": func(n int) string {
			return repeat(n, "\n---\n", sriovPolicy("p%[1]d", "numVfs: 2, nicSelector: {pfNames: [eth0, eth1, eth2, eth3]}, nodeSelector: {node: n%[1]d}"))
		},
		"a policy for each port": func(n int) string {
			return repeat(n, "\n---\n", sriovPolicy("p%[1]d", "numVfs: 2, nicSelector: {pfNames: [a%[1]d, b%[1]d, c%[1]d, d%[1]d]}"))
		},
		"policies of one name": func(n int) string {
			return repeat(n/2, "\n---\n", "{resourceList: [{resourceName: r%d, selectors: {}}]}")
		},
		"labels": func(n int) string {
			return sriovObject("SriovNetworkPoolConfig", "a", "nodeSelector: {matchLabels: {"+repeat(n, ", ", "l%d: a")+"}}")
		},
		"ranges": func(n int) string {
			return `{"resourceList": [{"resourceName": "a", "selectors": {"pfNames": [` + repeat(n, ", ", `"eth0#%d"`) +
				`], "rootDevices": [` + repeat(n, ", ", `"0000:04:00.0#%d"`) + "]}}]}"
		},
	} {
		t.Run(name, func(t *testing.T) {
			allocated := func(n int) uint64 {
				// A mistake at the end spares the validation of each object, which would drown the rest.
				text := input(n) + "\n---\n" + sriovObject("SriovNetwork", "last", "vlan: none")
				var before, after runtime.MemStats
				runtime.ReadMemStats(&before)
				_, err := tryImport(t.Context(), text)
				runtime.ReadMemStats(&after)
				require.ErrorContains(t, err, "spec.vlan: must be a whole number")
				return after.TotalAlloc - before.TotalAlloc
			}
			require.Less(t, allocated(800), 12*allocated(100))
		})
	}
}

func TestTooManyPoliciesOnOnePortAreNotCompared(t *testing.T) {
	var policies []string
	for i := range 257 {
		policies = append(policies, sriovPolicy(fmt.Sprint("p", i), "numVfs: 2, nicSelector: {pfNames: [eth0]}"))
	}
	im := run(t, append(policies, sriovOperatorConfig)...)
	require.Len(t, im.policies, 257)
	require.Len(t, im.lost(), 1)
}

func TestAnInterruptedImportHasNoResult(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := tryImport(ctx, pluginConfig)
	require.ErrorIs(t, err, context.Canceled)
}
