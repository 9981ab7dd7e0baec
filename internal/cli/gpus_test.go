package cli_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/cli/preview"
	"riser.io/riser/internal/lab/simhost"
)

func TestInspectShowsDriversSlicesAndFaults(t *testing.T) {
	h, _ := simhost.Start(t, simhost.AMDServer(simhost.MI300X(2)...))
	must(t, h.SetComputePartition(simhost.AMDAddress(0), "CPX"))
	must(t, h.RaiseRASError(simhost.AMDAddress(1), "umc"))
	riser(t, "", "inspect", "--root", h.Dir()).expect(t, 0, "2 GPUs", "AMD Instinct MI300X OAM", "computePartition CPX", "serial 6924", "└─slices 0-7 GPU",
		"ok GPUs amd driver: 6.12.12, ready.", "NO GPUs "+simhost.AMDAddress(1)+" is unhealthy")

	must(t, h.UnloadAMDGPU())
	riser(t, "", "inspect", "--root", h.Dir()).expect(t, 0, "NO GPUs amd driver: not ready.")
}

func TestPlanDividesGPUsOrSaysWhyItCannotTell(t *testing.T) {
	h, _ := simhost.Start(t, simhost.AMDServer(simhost.MI300X(2)...))
	partitions := policy("p", "pools: [{resourceName: amd.com/gpu, match: {kind: GPU}, partition: {compute: CPX}}]")
	riser(t, partitions, "plan", "-f", "-", "--root", h.Dir()).
		expect(t, 0, "set the compute partition of "+simhost.AMDAddress(0)+" and "+simhost.AMDAddress(1)+": SPX → CPX", "amd.com/gpu 0 → 16")

	must(t, h.UnloadAMDGPU())
	riser(t, partitions, "plan", "-f", "-", "--root", h.Dir()).expect(t, 0, "cannot be known yet DriverPending:")
	node := decode[preview.Report](t, riser(t, partitions, "plan", "-f", "-", "--root", h.Dir(), "-o", "json")).Nodes[0]
	require.True(t, node.Partial)
	require.Equal(t, v1alpha1.ReasonDriverPending, node.Pending[0].Reason)

	onlyDriver := policy("p", `drivers: {amd: {source: KMM, version: "7.0", image: registry.example/amdgpu}}`)
	riser(t, onlyDriver, "plan", "-f", "-", "--root", h.Dir()).expect(t, 0, "install the amd driver 7.0 of policy p")
}
