package cli

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/agent/report"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/family"
	"riser.io/riser/internal/device/gpudirect"
)

// inspectNode shows what a node's agent has reported. It lists and does not get, so that whoever may run riser status may run it.
func inspectNode(cmd *cobra.Command, kubeconfig clientcmd.ClientConfig, name string, output *format) error {
	if name == "" {
		return errors.New("--node is empty: name a node, or leave the flag out to inspect this machine")
	}
	c, err := connect(kubeconfig)
	if err != nil {
		return err
	}
	var stored *v1alpha1.DeviceNode
	named := queryDeviceNodes(client.MatchingFields{"metadata.name": name})
	switch _, err := c.list(cmd.Context(), named, func(o client.Object) { stored = o.(*v1alpha1.DeviceNode) }); {
	case err != nil:
		return err
	case stored == nil:
		return fmt.Errorf("the cluster has no DeviceNode %q: `kubectl get devicenodes` lists them", name)
	case stored.Status.Agent.BootID == "" && len(stored.Status.Devices) == 0:
		return fmt.Errorf("the agent on %s has yet to report its devices: `riser status %[1]s` says why", name)
	}
	if ready := meta.FindStatusCondition(stored.Status.Conditions, v1alpha1.ConditionReady); ready != nil {
		if reason := v1alpha1.Reason(ready.Reason); reason == v1alpha1.ReasonAgentPending || reason == v1alpha1.ReasonNodeNotReady {
			printLine(cmd.ErrOrStderr(), "This report may be out of date. %s", ready.Message)
		}
	}
	node := &v1alpha1.DeviceNode{
		TypeMeta:   metav1.TypeMeta{APIVersion: v1alpha1.GroupVersion.String(), Kind: "DeviceNode"},
		ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: stored.Spec, Status: stored.Status,
	}
	// The Node's labels let riser plan --node-file choose among policies.
	own := queryNodes(client.MatchingFields{"metadata.name": name})
	if _, err := c.list(cmd.Context(), own, func(o client.Object) { node.Labels = o.GetLabels() }); err != nil && !apierrors.IsForbidden(err) {
		return err
	}
	// The checks take a GPU's own faults from the devices, and expect only those of links in the list.
	drawn := *node
	drawn.Status.Faults = slices.DeleteFunc(slices.Clone(node.Status.Faults), func(f v1alpha1.DeviceFault) bool {
		return !device.Fault{Code: f.Code}.OfLink()
	})
	rails := gpudirect.Inspect(nil, report.Input(&node.Status, family.Vendors()).Inventory.Devices)
	return output.print(cmd.OutOrStdout(), result{data: inspection{node, rails}, draw: func(p *page) {
		drawTree(p, &drawn, nil)
		drawRails(p, rails)
		p.gap()
		drawHostChecks(p, &drawn, nil)
	}})
}
