package cli

import (
	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/agent/report"
	"riser.io/riser/internal/device/gpudirect"
)

func inspectCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "inspect",
		Short:   "Show a machine's devices, and check that the machine can serve them",
		Long:    inspectHelp,
		Example: inspectExample,
		Args:    cobra.NoArgs,
	}
	root := cmd.Flags().String("root", "/", "read the machine from this `directory`, which holds a copy of its sys/, proc/, dev/ and etc/")
	name := cmd.Flags().String("node", "", "show the node with this `name` as its agent last reported it to the cluster")
	output := addFormatFlag(cmd)
	kubeconfig := addKubeconfigFlags(cmd.Flags())
	cmd.Flags().SortFlags = false
	cmd.MarkFlagsMutuallyExclusive("root", "node")

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if cmd.Flags().Changed("node") {
			return inspectNode(cmd, kubeconfig, *name, output)
		}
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
		rails := gpudirect.Inspect(m.reader, m.inventory.Devices)
		return output.print(cmd.OutOrStdout(), result{data: inspection{node, rails}, draw: func(p *page) {
			drawTree(p, node, m.reader)
			drawRails(p, rails)
			p.gap()
			drawHostChecks(p, node, m.reader)
		}})
	}
	return cmd
}
