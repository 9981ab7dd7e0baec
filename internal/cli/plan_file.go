package cli

import (
	"encoding/json"
	"fmt"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/labels"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/agent/journal"
	"riser.io/riser/internal/agent/report"
	"riser.io/riser/internal/cli/preview"
	"riser.io/riser/internal/device/family"
	"riser.io/riser/internal/manifest"
)

// planNodeFile plans for the machine that a file describes, as riser inspect or kubectl prints its DeviceNode.
// nodeLabels, which may be nil, win over the labels in the file.
func planNodeFile(cmd *cobra.Command, path string, nodeLabels labels.Set, policies []v1alpha1.DevicePolicy) (preview.Report, error) {
	node, err := interruptible(cmd.Context(), func() (*v1alpha1.DeviceNode, error) {
		documents, mistakes := manifest.Read([]string{path}, cmd.InOrStdin())
		if len(mistakes) > 0 {
			return nil, mistakes
		}
		if len(documents) != 1 || documents[0].Kind != "DeviceNode" {
			return nil, fmt.Errorf("%s must hold one DeviceNode: write it with `riser inspect -o yaml`", path)
		}
		return decodeDeviceNode(documents[0])
	})
	if err != nil {
		return preview.Report{}, err
	}
	in := report.Input(&node.Status, family.Vendors())
	if len(node.Labels) > 0 {
		nodeLabels = labels.Merge(node.Labels, nodeLabels)
	}
	return planByLabels(nodeLabels, policies, cmd.ErrOrStderr(), func(selecting []v1alpha1.DevicePolicy) preview.Report {
		return preview.Machine(node.Name, in.Inventory, journal.Journal{Spec: node.Spec, State: in.State}, selecting)
	})
}

func decodeDeviceNode(document manifest.Document) (*v1alpha1.DeviceNode, error) {
	var (
		tree any
		data []byte
		node v1alpha1.DeviceNode
	)
	err := document.Root.Decode(&tree)
	if err == nil {
		data, err = json.Marshal(tree)
	}
	if err == nil {
		err = json.Unmarshal(data, &node)
	}
	switch {
	case err != nil:
		return nil, fmt.Errorf("%s: this is not a DeviceNode as Riser writes it: %w", document.Position(), err)
	case len(node.Status.Devices) == 0:
		return nil, fmt.Errorf("%s: the DeviceNode lists no devices: write it again with `riser inspect -o yaml`", document.Position())
	default:
		return &node, nil
	}
}
