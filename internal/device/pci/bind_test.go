package pci_test

import (
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"riser.io/riser/internal/device/pci"
	"riser.io/riser/internal/lab/simhost"
)

func TestABindWaitsForADriverThatIsBeingLoaded(t *testing.T) {
	const card = "0000:01:00.0"
	for _, op := range []simhost.Op{simhost.OpUnbind, simhost.OpBind} {
		t.Run(string(op), func(t *testing.T) {
			simulator, machine := simhost.Start(t, simhost.QEMU())
			var writes atomic.Int32
			simulator.Intercept(func(w simhost.Write, apply func() error) error {
				if w.Op == op && writes.Add(1) <= 2 {
					return syscall.ENOENT
				}
				return apply()
			})
			require.NoError(t, pci.Bind(machine, card, "igb"))
			require.EqualValues(t, 3, writes.Load())
		})
	}
}
