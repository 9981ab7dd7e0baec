package operator_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheDCGMExporterIsScrapedAndNamesEachPoolsPods(t *testing.T) {
	render := func(set string) string {
		out, err := plane.Helm(t.Context(), "template", "riser", release.Chart, "--kube-version=1.34.0",
			"--show-only=templates/dcgm-exporter.yaml", "--set", "dcgmExporter.enabled=true"+set)
		require.NoError(t, err, out)
		return out
	}
	plain := render("")
	require.Contains(t, plain, "kind: Service\n")
	require.Contains(t, plain, `{name: NVIDIA_RESOURCE_NAMES, value: "nvidia.com/gpu.shared"}`)
	require.NotContains(t, plain, "ServiceMonitor")
	require.NotContains(t, plain, "counters")

	full := render(`,metrics.serviceMonitor.enabled=true,dcgmExporter.resourceNames={a.example/x,a.example/y},dcgmExporter.config.data=DCGM_FI_DEV_GPU_TEMP\, gauge\, heat`)
	for _, want := range []string{"kind: ServiceMonitor", `"a.example/x,a.example/y"`, `dcgm-metrics.csv: "DCGM_FI_DEV_GPU_TEMP, gauge, heat"`} {
		require.Contains(t, full, want)
	}
	require.Equal(t, 2, strings.Count(full, "/etc/riser/dcgm-metrics.csv"), "the exporter is told where the list is mounted")
}
