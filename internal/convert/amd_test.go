package convert_test

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAMDsFirmwareLabelsAreLost(t *testing.T) {
	lost := func(plugin string) []string {
		return run(t, object("amd.com/v1alpha1", "DeviceConfig", "gpus", "devicePlugin: {"+plugin+"}")).lost()
	}
	require.Equal(t, []string{"spec.devicePlugin.nodeLabellerArguments"}, lost("nodeLabellerArguments: [firmware]"))
	require.Empty(t, lost("nodeLabellerArguments: [compute-memory-partition]"))
	require.Empty(t, lost("nodeLabellerArguments: [firmware], enableNodeLabeller: false"))
}
