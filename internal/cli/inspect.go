package cli

import (
	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/agent/report"
)

func inspectCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "inspect",
		Short: "Show this machine's devices as a PCIe tree, and check the host",
		Args:  cobra.NoArgs,
	}
	root := cmd.Flags().String("root", "/", "a `directory` that holds a machine's sys/, proc/, dev/ and etc/, or some of them")
	output := addFormatFlag(cmd)

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		m, err := readMachine(cmd.Context(), *root, cmd.ErrOrStderr())
		if err != nil {
			return err
		}
		node := &v1alpha1.DeviceNode{
			TypeMeta:   metav1.TypeMeta{APIVersion: v1alpha1.GroupVersion.String(), Kind: "DeviceNode"},
			ObjectMeta: metav1.ObjectMeta{Name: m.name},
			Status:     report.Hardware(m.inventory, m.journal.State),
		}
		node.Status.Faults = m.linkFaults()
		return output.print(cmd.OutOrStdout(), result{data: node, draw: func(p *page) {
			drawTree(p, node, m.reader)
			p.gap()
			drawHostChecks(p, node, m.reader)
		}})
	}
	return cmd
}
