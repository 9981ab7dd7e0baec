package openshift

import (
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"riser.io/riser/internal/operator/checks"
)

func parsePool(t *testing.T, text string) *machineConfigPool {
	t.Helper()
	pool := &machineConfigPool{}
	require.NoError(t, yaml.Unmarshal([]byte(text), pool))
	return pool
}

func TestAMachineConfigRebootsOnlyTheNodesWhoseOwnPoolHasIt(t *testing.T) {
	pools := map[string]*machineConfigPool{}
	for name, roles := range map[string]string{"master": "master", "worker": "worker", "gpu": "worker, gpu", "infra": "infra", "all": "worker"} {
		pools[name] = parsePool(t, `{metadata: {name: `+name+`}, spec: {nodeSelector: {matchLabels: {`+name+`: ""}},
		  machineConfigSelector: {matchExpressions: [{key: machineconfiguration.openshift.io/role, operator: In, values: [`+roles+`]}]}}}`)
	}
	pools["all"].Spec.NodeSelector = &metav1.LabelSelector{}
	for kind, test := range map[string]struct {
		labels   map[string]string
		rebooted bool
	}{
		"a worker":                          {map[string]string{"worker": ""}, true},
		"in a pool that extends worker":     {map[string]string{"worker": "", "gpu": ""}, true},
		"in a pool that does not":           {map[string]string{"worker": "", "infra": ""}, false},
		"a master that is a worker too":     {map[string]string{"worker": "", "master": ""}, false},
		"in two custom pools":               {map[string]string{"worker": "", "gpu": "", "infra": ""}, false},
		"a Windows node":                    {map[string]string{"worker": "", corev1.LabelOSStable: "windows"}, false},
		"matched only by an empty selector": {nil, false},
	} {
		node := checks.State{Node: &corev1.Node{ObjectMeta: metav1.ObjectMeta{Labels: test.labels}}}
		_, members := reach(needs()[0].machineConfig(pools["worker"]), pools, []checks.State{node})
		require.Equal(t, test.rebooted, len(members) == 1, kind)
	}
}

func TestANodeHasAMachineConfigOnlyIfNoRebootForItIsAhead(t *testing.T) {
	const with, without = "source: [{name: ours}]", "source: []"
	for kind, test := range map[string]struct {
		last, next, current, desired string
		applied                      bool
	}{
		"it has booted with it":         {without, with, "next", "next", true},
		"it waits for its turn":         {without, with, "last", "last", false},
		"it is being drained for it":    {without, with, "last", "next", false},
		"another change is under way":   {with, with, "last", "next", true},
		"it is about to lose it":        {with, without, "last", "last", false},
		"it loses it, and gets it back": {with, with, "next", "between", false},
	} {
		pool := parsePool(t, `{metadata: {name: gpu}, status: {configuration: {name: rendered-gpu-last, `+test.last+`}},
		  spec: {configuration: {name: rendered-gpu-next, `+test.next+`}}}`)
		node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{
			checks.AnnotationCurrentConfig: "rendered-gpu-" + test.current, checks.AnnotationDesiredConfig: "rendered-gpu-" + test.desired,
		}}}
		require.Equal(t, test.applied, pool.applied(node, "ours"), kind)
	}
}

func TestAPoolThatCannotRenderIsStalled(t *testing.T) {
	require.True(t, parsePool(t, `status: {degradedMachineCount: 0, conditions: [{type: Degraded, status: "True"}]}`).stalled())
	require.False(t, parsePool(t, `status: {conditions: [{type: Degraded, status: "False"}, {type: Updating, status: "True"}]}`).stalled())
}
