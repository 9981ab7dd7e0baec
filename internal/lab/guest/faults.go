package guest

import (
	"context"
	"fmt"
	"strings"
)

// SetCable plugs in the cable of the card at IGB, or pulls it.
func (g *Guest) SetCable(ctx context.Context, plugged bool) error {
	return g.ask(ctx, "set_link", map[string]any{"name": "second", "up": plugged}, nil)
}

// InjectAER has the root port above the card at IGB report a PCI Express error, by QEMU's name for it, such as POISON_TLP.
// The card's own errors would never reach the kernel, since QEMU's igb does not let their reporting be enabled.
func (g *Guest) InjectAER(ctx context.Context, kind string) error {
	// QMP has no command for this, and the human monitor reports a failure only in its output.
	var output string
	err := g.ask(ctx, "human-monitor-command", map[string]any{"command-line": "pcie_aer_inject_error nic " + kind}, &output)
	if err == nil && !strings.HasPrefix(output, "OK") {
		return fmt.Errorf("injecting %s: %s", kind, output)
	}
	return err
}
