package checks_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/checks"
)

type kinds = []v1alpha1.FragilePods

func TestOnlyWhatComesBackWholeIsEvicted(t *testing.T) {
	const (
		owned    = "ownerReferences: [{kind: Job, name: j, controller: true}]"
		scratch  = "spec: {volumes: [{emptyDir: {}}]}"
		launcher = "{metadata: {labels: {kubevirt.io: virt-launcher}, ownerReferences: [{kind: VirtualMachineInstance, name: vm, controller: true}]}, " + scratch + "}"
		movable  = "status: {conditions: [{type: LiveMigratable, status: 'True'}]}"
	)
	all := kinds{v1alpha1.BarePods, v1alpha1.LocalData, v1alpha1.VirtualMachines}
	for name, test := range map[string]struct {
		pod, instance string
		also          kinds
		wayOut        string
	}{
		"a Job's pod":                      {pod: "{metadata: {" + owned + "}}"},
		"a bare pod":                       {pod: "{}", wayOut: "add BarePods to"},
		"an owner that does not control":   {pod: "{metadata: {ownerReferences: [{kind: Job, name: j}]}}", wayOut: "add BarePods to"},
		"a bare pod that is allowed":       {pod: "{}", also: kinds{v1alpha1.BarePods}},
		"a bare pod that has ended":        {pod: "{status: {phase: Succeeded}}", wayOut: "add BarePods to"},
		"an emptyDir":                      {pod: "{metadata: {" + owned + "}, " + scratch + "}", wayOut: "add LocalData to"},
		"emptyDirs in memory":              {pod: "{metadata: {" + owned + "}, spec: {volumes: [{emptyDir: {medium: Memory}}, {emptyDir: {medium: HugePages-1Gi}}]}}"},
		"bare with an emptyDir":            {pod: "{" + scratch + "}", wayOut: "add BarePods and LocalData to"},
		"one of the two is allowed":        {pod: "{" + scratch + "}", also: kinds{v1alpha1.BarePods}, wayOut: "add LocalData to"},
		"Karpenter's mark":                 {pod: "{metadata: {annotations: {karpenter.sh/do-not-disrupt: 'true'}}}", also: all, wayOut: "remove the annotation"},
		"the autoscaler's mark":            {pod: "{metadata: {annotations: {cluster-autoscaler.kubernetes.io/safe-to-evict: 'false'}}}", also: all, wayOut: "remove the annotation"},
		"a mark that is off":               {pod: "{metadata: {annotations: {karpenter.sh/do-not-disrupt: 'false'}, " + owned + "}}"},
		"a DaemonSet's pod":                {pod: "{metadata: {ownerReferences: [{kind: DaemonSet, name: d, controller: true}]}}", also: all, wayOut: "DaemonSet"},
		"a static pod":                     {pod: "{metadata: {annotations: {kubernetes.io/config.mirror: x}}}", also: all, wayOut: "manifest"},
		"a VM of which nothing is known":   {pod: launcher, wayOut: "add VirtualMachines to"},
		"a VM that may be stopped":         {pod: launcher, instance: "{}", also: kinds{v1alpha1.VirtualMachines}},
		"a VM that migrates":               {pod: launcher, instance: "{spec: {evictionStrategy: LiveMigrate}, " + movable + "}"},
		"a VM that migrates if it can":     {pod: launcher, instance: "{spec: {evictionStrategy: LiveMigrateIfPossible}, " + movable + "}"},
		"a VM that would, but cannot":      {pod: launcher, instance: "{spec: {evictionStrategy: LiveMigrateIfPossible}}", wayOut: "add VirtualMachines to"},
		"a VM that could, but would not":   {pod: launcher, instance: "{" + movable + "}", wayOut: "add VirtualMachines to"},
		"a VM that its owner would stop":   {pod: launcher, instance: "{spec: {evictionStrategy: External}}", wayOut: "add VirtualMachines to"},
		"a VM that KubeVirt will not stop": {pod: launcher, instance: "{spec: {evictionStrategy: LiveMigrate}}", also: all, wayOut: "Stop the VM."},
	} {
		t.Run(name, func(t *testing.T) {
			var (
				pod      corev1.Pod
				instance *virtv1.VirtualMachineInstance
			)
			require.NoError(t, yaml.UnmarshalStrict([]byte(test.pod), &pod))
			require.NoError(t, yaml.UnmarshalStrict([]byte(test.instance), &instance))
			guard := checks.GuardOf(&pod, instance, test.also)
			if test.wayOut == "" {
				require.Nil(t, guard)
				return
			}
			require.NotNil(t, guard)
			require.Contains(t, guard.WayOut, test.wayOut)
		})
	}
}
