package openshift_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"riser.io/riser/internal/cli"
	"riser.io/riser/internal/lab/cluster/clustertest"
)

func TestThePlanNamesTheRebootsOfAMachineConfig(t *testing.T) {
	s, n := begin(t)
	name := s.ID + "-vfio"
	// plan previews a spec for the policy, or without one its deletion.
	plan := func(spec string, args ...string) string {
		t.Helper()
		edit := []string{"--delete", name}
		if spec != "" {
			edit = []string{"-f", "-"}
		}
		file := fmt.Sprintf("apiVersion: riser.io/v1alpha1\nkind: DevicePolicy\nmetadata: {name: %s}\nspec:\n  nodeSelector: {matchLabels: {%s: %s}}\n  %s",
			name, clustertest.Label, s.ID, strings.ReplaceAll(spec, "\n", "\n  "))
		var out, notes strings.Builder
		argv := append(append([]string{"riser", "plan", "--kubeconfig", lab.ControlPlane.Kubeconfig}, edit...), args...)
		require.NotEqual(t, 1, cli.Run(t.Context(), argv, strings.NewReader(file), &out, &notes), notes.String())
		return out.String()
	}
	reboots := func(spec string) string {
		t.Helper()
		var report struct{ MachineConfigs json.RawMessage }
		require.NoError(t, json.Unmarshal([]byte(plan(spec, "-o", "json")), &report))
		return string(report.MachineConfigs)
	}
	rebooted := func(action string) string {
		return fmt.Sprintf(`[{"name": %q, "action": %q, "pools": ["worker"], "nodes": [%q]}]`, iommuConfig, action, n.Name)
	}

	require.Contains(t, plan(vfio+inWorker), "Riser creates the MachineConfig "+iommuConfig+", so OpenShift drains and reboots 1 node of MachineConfigPool worker: "+n.Name)
	require.JSONEq(t, rebooted("Create"), reboots(vfio+inWorker))
	require.Empty(t, reboots(vfio))

	policy := s.Policy("vfio", vfio+inWorker)
	policy.AwaitReady()
	for _, harmless := range []string{vfio + inWorker, vfio, vfio + "machineConfigPool: wroker", neighbour + "deletionPolicy: Retain"} {
		require.Empty(t, reboots(harmless), harmless)
	}
	require.JSONEq(t, rebooted("Delete"), reboots(neighbour+inWorker))
	require.Contains(t, plan(""), "Riser deletes the MachineConfig "+iommuConfig)

	t.Log("a policy that no longer names the pool still takes its MachineConfig with it")
	policy.Update(vfio)
	policy.AwaitReady()
	require.JSONEq(t, rebooted("Delete"), reboots(""))
}
