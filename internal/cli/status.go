package cli

import (
	"errors"

	"github.com/spf13/cobra"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/api/v1alpha1"
)

// view is something that riser status can show.
type view struct {
	queries []query
	// summarise is given the objects of all queries, in any order.
	summarise func([]client.Object) (result, error)
}

func statusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "status [NODE]",
		Short:   "Show how the policies and the nodes are doing",
		Long:    statusHelp,
		Example: statusExample,
		Args:    cobra.MaximumNArgs(1),
	}
	watching := cmd.Flags().BoolP("watch", "w", false, "keep showing the status as it changes, until you press Ctrl-C")
	waiting := cmd.Flags().Bool("wait", false, "wait until everything is Ready, and exit with status 2 if it is not in time")
	timeout := cmd.Flags().Duration("timeout", waitTimeout, "how long --wait waits, or 0 for no limit")
	cmd.MarkFlagsMutuallyExclusive("watch", "wait")
	output := addFormatFlag(cmd)
	kubeconfig := addKubeconfigFlags(cmd.Flags())
	cmd.Flags().SortFlags = false

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if withoutWait := cmd.Flags().Changed("timeout") && !*waiting; withoutWait || *timeout < 0 {
			return errors.New("--timeout needs --wait, and must not be negative")
		}
		c, err := connect(kubeconfig)
		if err != nil {
			return err
		}
		v := fleetView()
		if len(args) == 1 {
			v = nodeView(args[0])
		}
		if *watching {
			return c.watch(cmd.Context(), v, newScreen(cmd.OutOrStdout(), cmd.ErrOrStderr(), output).show)
		}
		if *waiting {
			return c.awaitReady(cmd, v, *timeout, output)
		}

		c.meter = newMeter(cmd.OutOrStdout(), cmd.ErrOrStderr())
		var objects []client.Object
		for _, q := range v.queries {
			if _, err := c.list(cmd.Context(), q, func(o client.Object) { objects = append(objects, slim(o)) }); err != nil {
				return err
			}
		}
		r, err := v.summarise(objects)
		if err != nil {
			return err
		}
		return output.print(cmd.OutOrStdout(), r)
	}
	return cmd
}

// slim drops the bulk of an object that no view shows, which matters with thousands of nodes.
func slim(object client.Object) client.Object {
	object.SetManagedFields(nil)
	if node, ok := object.(*v1alpha1.DeviceNode); ok {
		node.Status.Devices, node.Status.Labels, node.Status.Holders = nil, nil, nil
	}
	return object
}
