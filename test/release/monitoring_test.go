package release_test

import (
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	lua "github.com/yuin/gopher-lua"
	"sigs.k8s.io/yaml"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/lab/programs"
	"riser.io/riser/internal/operator/fleet"
)

func TestTheAlertsFireWhenTheyShould(t *testing.T) {
	promtool, err := programs.Path(t.Context(), programs.Promtool)
	if errors.Is(err, programs.ErrUnavailable) {
		t.Skip(err)
	}
	require.NoError(t, err)
	out, err := exec.CommandContext(t.Context(), promtool, "test", "rules", "testdata/alerts.yaml").CombinedOutput()
	require.NoError(t, err, string(out))

	cases := read(t, "testdata/alerts.yaml")
	for _, alert := range regexp.MustCompile(`alert: (\w+)`).FindAllStringSubmatch(read(t, root+"charts/riser/files/alerts.yaml"), -1) {
		require.Contains(t, cases, "alertname: "+alert[1])
	}
}

// Argo CD runs its health checks in this same interpreter.
func TestArgoCDsHealthCheck(t *testing.T) {
	var (
		configMap struct{ Data map[string]string }
		checks    map[string]map[string]string
	)
	require.NoError(t, yaml.Unmarshal([]byte(read(t, root+"examples/argocd/health.yaml")), &configMap))
	require.NoError(t, yaml.Unmarshal([]byte(configMap.Data["resource.customizations"]), &checks))
	health := func(status string) string {
		state := lua.NewState()
		defer state.Close()
		require.NoError(t, state.DoString("obj = {metadata = {generation = 2}, status = "+status+"}\n"+checks["riser.io/*"]["health.lua"]))
		return state.GetField(state.Get(-1), "status").String()
	}
	status := func(generation int64, reason v1alpha1.Reason) (table string) {
		for _, c := range (fleet.Summary{Ready: reason == v1alpha1.ReasonReady, Reason: reason}).Conditions(nil, generation, time.Time{}) {
			table += fmt.Sprintf("{type = %q, status = %q, reason = %q, observedGeneration = %d},", c.Type, c.Status, c.Reason, c.ObservedGeneration)
		}
		return "{conditions = {" + table + "}}"
	}
	require.Equal(t, "Progressing", health("nil"))
	require.Equal(t, "Progressing", health(status(1, v1alpha1.ReasonReady)))
	require.Equal(t, "Healthy", health(status(2, v1alpha1.ReasonReady)))
	require.Equal(t, "Progressing", health(status(2, v1alpha1.ReasonDraining)))
	require.Equal(t, "Suspended", health(status(2, v1alpha1.ReasonRolloutPaused)))
	require.Equal(t, "Suspended", health(status(2, v1alpha1.ReasonApprovalRequired)))
	require.Equal(t, "Degraded", health(status(2, v1alpha1.ReasonRolloutFailed)))
}
