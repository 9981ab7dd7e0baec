package cli

import (
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/api/v1alpha1"
)

// deviceList is the output of riser devices.
type deviceList struct {
	Devices []deviceRow `json:"devices"`
}

func devicesCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "devices [NODE]",
		Short:   "List the devices, their states and the pods that use them",
		Long:    devicesHelp,
		Example: devicesExample,
		Args:    cobra.MaximumNArgs(1),
	}
	output := addFormatFlag(cmd)
	kubeconfig := addKubeconfigFlags(cmd.Flags())
	cmd.Flags().SortFlags = false

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		c, err := connect(kubeconfig)
		if err != nil {
			return err
		}
		var name string
		if len(args) == 1 {
			name = args[0]
		}
		c.meter = newMeter(cmd.OutOrStdout(), cmd.ErrOrStderr())
		nodes, err := c.readDevices(cmd.Context(), name, cmd.ErrOrStderr())
		if err != nil {
			return err
		}
		list := deviceList{Devices: []deviceRow{}}
		for _, node := range nodes {
			list.Devices = append(list.Devices, deviceRows(node)...)
		}
		return output.print(cmd.OutOrStdout(), result{data: list, draw: func(p *page) {
			drawDevices(p, list.Devices, name == "")
			drawStaleReports(p, nodes)
			if name != "" {
				drawHistory(p, nodes[0].Status.Repairs)
			}
		}})
	}
	return cmd
}

// readDevices returns one DeviceNode, or all if name is empty, without the holders that have ended.
func (c *cluster) readDevices(ctx context.Context, name string, stderr io.Writer) ([]*v1alpha1.DeviceNode, error) {
	q := queryDeviceNodes()
	if name != "" {
		q = queryDeviceNodes(client.MatchingFields{metav1.ObjectNameField: name})
	}
	var objects []client.Object
	if _, err := c.list(ctx, q, func(o client.Object) {
		o.SetManagedFields(nil)
		objects = append(objects, o)
	}); err != nil {
		return nil, err
	}
	nodes := ofType[*v1alpha1.DeviceNode](objects)
	if name != "" && len(nodes) == 0 {
		return nil, fmt.Errorf("the cluster has no DeviceNode %q: `kubectl get devicenodes` lists them", name)
	}
	if !slices.ContainsFunc(nodes, func(node *v1alpha1.DeviceNode) bool { return len(node.Status.Holders) > 0 }) {
		return nodes, nil
	}
	active, err := c.listActivePods(ctx, name)
	if apierrors.IsForbidden(err) {
		printLine(stderr, "Some of the holders may have ended: you may not list the pods of all namespaces.")
		return nodes, nil
	} else if err != nil {
		return nil, c.explain(queryPods(), err)
	}
	for _, node := range nodes {
		node.Status.Holders = slices.DeleteFunc(node.Status.Holders, func(h v1alpha1.UnitHolder) bool { return !active.has(node.Name, h) })
	}
	return nodes, nil
}
