package convert_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
)

const nvidiaImage = `repository: registry.example, image: driver, version: "580.65.06"`

func clusterPolicy(driver, more string) string {
	return object("nvidia.com/v1", "ClusterPolicy", "cluster", "migManager: {enabled: false}, cdi: {nriPluginEnabled: true}, devicePlugin: {version: v0.18.0}, driver: {"+nvidiaImage+", "+driver+"}, "+more)
}

func nvidiaDriver(name, spec string) string {
	return object("nvidia.com/v1alpha1", "NVIDIADriver", name, nvidiaImage+", "+spec)
}

func amdConfig(name, driver, more string) string {
	return object("amd.com/v1alpha1", "DeviceConfig", name, `driver: {enable: true, version: "7.0", image: registry.example/amdgpu, `+driver+"}, "+more)
}

func TestAnImportEvictsNothingThatItsToolLeftAlone(t *testing.T) {
	automatic := func(fields string) string { return clusterPolicy("upgradePolicy: {autoUpgrade: true, "+fields+"}", "") }
	amd := func(fields string) string {
		return amdConfig("a", "upgradePolicy: {enable: true, rebootRequired: false, "+fields+"}", "")
	}
	for _, test := range []struct {
		name      string
		documents []string
		// rollout is that of every policy, since each that has units on a node has a say in its drain.
		rollout string
		lost    []string
	}{
		{"NVIDIA without upgradePolicy", []string{clusterPolicy("", "")}, "{drain: Manual}", nil},
		{"NVIDIA without autoUpgrade", []string{clusterPolicy("upgradePolicy: {podDeletion: {force: true}}", "")}, "{drain: Manual, maxUnavailable: 1}", nil},
		{"NVIDIA's guards on", []string{automatic("podDeletion: {force: false, deleteEmptyDir: false}")}, "{maxUnavailable: 1}", nil},
		{"NVIDIA's force", []string{automatic("podDeletion: {force: true}")}, "{maxUnavailable: 1, alsoEvict: [BarePods]}", nil},
		{"NVIDIA's deleteEmptyDir", []string{automatic("podDeletion: {deleteEmptyDir: true}")}, "{maxUnavailable: 1, alsoEvict: [LocalData]}", nil},
		{"NVIDIA's drain off", []string{automatic("drain: {enable: false, force: true, deleteEmptyDir: true}")}, "{maxUnavailable: 1}", nil},
		{
			"NVIDIA's drain on",
			[]string{automatic("drain: {enable: true, force: true, deleteEmptyDir: true}")},
			"{maxUnavailable: 1, alsoEvict: [BarePods, LocalData]}",
			[]string{"spec.driver.upgradePolicy.drain.enable"},
		},
		{
			"NVIDIA's drain of some pods",
			[]string{automatic("drain: {enable: true, force: true, podSelector: a=b}")},
			"{maxUnavailable: 1}",
			[]string{"spec.driver.upgradePolicy.drain.enable", "spec.driver.upgradePolicy.drain.podSelector"},
		},
		{
			"NVIDIA's sandbox turns upgrades off",
			[]string{clusterPolicy("upgradePolicy: {autoUpgrade: true}", "sandboxWorkloads: {enabled: true}")},
			"{drain: Manual, maxUnavailable: 1}",
			[]string{"spec.sandboxWorkloads.enabled"},
		},
		{"NVIDIA without a driver", []string{clusterPolicy("enabled: false, upgradePolicy: {autoUpgrade: true}", "")}, "{drain: Wait}", nil},
		{"a NVIDIADriver alone", []string{nvidiaDriver("d", "")}, "{drain: Manual}", nil},
		{"a NVIDIADriver's own policy", []string{nvidiaDriver("d", "upgradePolicy: {maxParallelUpgrades: 2}")}, "{maxUnavailable: 2}", nil},
		{"a NVIDIADriver under a ClusterPolicy", []string{nvidiaDriver("d", ""), clusterPolicy("useNvidiaDriverCRD: true", "")}, "{drain: Manual}", nil},
		{"NVIDIA's plugin alone", []string{nvidiaPlugin, "version: v1"}, "{drain: Wait}", nil},

		{"AMD without upgradePolicy", []string{amdConfig("a", "", "")}, "{drain: Manual}", nil},
		{"AMD's upgrades off", []string{amdConfig("a", "upgradePolicy: {enable: false}", "")}, "{drain: Manual}", nil},
		{"AMD's guard on", []string{amd("nodeDrainPolicy: {force: false, gracePeriodSeconds: -1}, podDeletionPolicy: {force: true}")}, "{maxUnavailable: 1}", nil},
		{"AMD's force", []string{amd("podDeletionPolicy: {force: true, timeoutSeconds: 300}")}, "{maxUnavailable: 1, alsoEvict: [BarePods]}", nil},
		{
			"AMD's spared namespaces",
			[]string{amd("nodeDrainPolicy: {force: true, ignoreNamespaces: [jobs]}")},
			"{maxUnavailable: 1, drain: Wait}",
			[]string{"spec.driver.upgradePolicy.nodeDrainPolicy.ignoreNamespaces"},
		},
		{"AMD's reboot, which is the default", []string{amdConfig("a", "upgradePolicy: {enable: true}", "")}, "{maxUnavailable: 1}", []string{"spec.driver.upgradePolicy.rebootRequired"}},
		{"AMD without a driver", []string{object("amd.com/v1alpha1", "DeviceConfig", "a", "driver: {enable: false}")}, "{drain: Wait}", nil},

		{
			"the SR-IOV operator's disableDrain",
			[]string{sriovPolicy("p", "numVfs: 1, nicSelector: {pfNames: [eth0]}"), sriovObject("SriovOperatorConfig", "default", "disableDrain: true, logLevel: 2")},
			"{drain: Wait}", nil,
		},
		{"the SR-IOV plugin alone", []string{sriovPlugin, pluginConfig}, "{drain: Wait}", nil},
	} {
		t.Run(test.name, func(t *testing.T) {
			im := run(t, test.documents...)
			require.NotEmpty(t, im.policies)
			for _, policy := range im.policies {
				requireYAML(t, test.rollout, policy.Spec.Rollout)
			}
			require.Equal(t, test.lost, im.lost())
		})
	}
}

func TestAPauseThatAPolicyWouldMissIsLost(t *testing.T) {
	im := run(t, sriovObject("SriovNetworkPoolConfig", "a", "maxUnavailable: 0, nodeSelector: {matchLabels: {rack: a}}"),
		sriovPolicy("inside", "numVfs: 1, nicSelector: {pfNames: [eth0]}, nodeSelector: {rack: a}"),
		sriovPolicy("everywhere", "numVfs: 1, nicSelector: {pfNames: [eth1]}"))
	require.True(t, im.Lost())
	require.Contains(t, fmt.Sprint(im.Notes), "everywhere")
}

func TestAnImportSaysWhatRelabellingNowDoes(t *testing.T) {
	require.Contains(t, fmt.Sprint(run(t, gpuOperator...).Notes), "takes a rollout slot")
}
