package vmpool

import (
	"encoding/json"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"
	"pgregory.net/rapid"
	"sigs.k8s.io/yaml"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/lab/property"
)

func domainOf(t *testing.T, fields string, sriov ...bool) string {
	pool := &v1alpha1.VMNodePool{}
	require.NoError(t, yaml.UnmarshalStrict([]byte("{rootVolume: {size: 32Gi}, "+fields+"}"), &pool.Spec))
	domain := render(pool, "vm", sriov).Spec.Template.Spec.Domain
	text, err := json.Marshal(map[string]any{"cpu": domain.CPU, "memory": domain.Memory, "resources": domain.Resources})
	require.NoError(t, err)
	return string(text)
}

// K1 and K6.
func TestComputeBecomesADomain(t *testing.T) {
	const gpu = ", hostDevices: [{deviceName: example.com/gpu, count: 2}]"
	equal := func(cores string) string {
		both := `{"cpu": "` + cores + `", "memory": "16Gi"}`
		return `"memory": null, "resources": {"requests": ` + both + `, "limits": ` + both + `}}`
	}
	const locked = `"memory": {"guest": "16Gi"}, "resources": {"requests": {"memory": "16Gi"}}}`
	for fields, want := range map[string]string{
		"compute: {memory: 16Gi}":                                                               `{"cpu": null, "memory": {"guest": "16Gi"}, "resources": {}}`,
		"compute: {memory: 16Gi, cores: 0}" + gpu:                                               `{"cpu": null, ` + locked,
		"compute: {memory: 16Gi, model: HostPassthrough}" + gpu:                                 `{"cpu": {"model": "host-passthrough"}, ` + locked,
		"compute: {memory: 16Gi, cores: 8}" + gpu:                                               `{"cpu": {"cores": 8}, ` + locked,
		"compute: {memory: 16Gi, qosClass: Guaranteed}":                                         `{"cpu": null, ` + equal("2"),
		"compute: {memory: 16Gi, qosClass: Guaranteed, cores: 8, model: HostPassthrough}" + gpu: `{"cpu": {"model": "host-passthrough"}, ` + equal("8"),
	} {
		require.JSONEq(t, want, domainOf(t, fields), fields)
	}
	require.JSONEq(t, `{"cpu": null, `+locked, domainOf(t, "compute: {memory: 16Gi}, networks: [{name: a}]", true), "an SR-IOV interface locks memory too")
}

// K1.
func TestTheMMIOWindowFollowsTheAddressWidth(t *testing.T) {
	const twoLargeGPUs = 2 * 2 * 64 << 10
	require.Equal(t, "The devices need an MMIO window of more than 256 GiB, and the guest has 32 GiB. Set spec.compute.model to HostPassthrough.",
		judgeWindow(twoLargeGPUs, 46, false).Message)
	require.Nil(t, judgeWindow(twoLargeGPUs, 46, true))
	require.Contains(t, judgeWindow(twoLargeGPUs, 39, true).Message, "39 address bits gives 64 GiB")
	require.NotNil(t, judgeWindow(8*2*512<<10, 52, true), "the firmware uses 46 bits at most, and an exact fit is none")
	require.Nil(t, judgeWindow(16<<10, 46, false))
}

func TestAKubeconfigMayNeitherRunNorReadAnything(t *testing.T) {
	kubeconfig := func(cluster, user string) []byte {
		return fmt.Appendf(nil, `{apiVersion: v1, kind: Config, current-context: c, contexts: [{name: c, context: {cluster: c, user: u}}],
		  clusters: [{name: c, cluster: {server: "https://tenant.example", %s}}], users: [{name: u, user: {%s}}]}`, cluster, user)
	}
	config, err := tenantConfig(kubeconfig("", "token: secret"))
	require.NoError(t, err)
	require.Equal(t, "secret", config.BearerToken)
	for why, all := range map[string][][]byte{
		"runs a command": {kubeconfig("", "exec: {command: id}"), kubeconfig("", "auth-provider: {name: oidc}")},
		"names a local file": {
			kubeconfig("certificate-authority: ca.crt", ""), kubeconfig("", "tokenFile: token"), kubeconfig("", "client-certificate: a"), kubeconfig("", "client-key: a"),
		},
		"cannot be parsed":  {[]byte("token: [secret")},
		"no usable cluster": {[]byte("{apiVersion: v1, kind: Config}")},
	} {
		for _, data := range all {
			_, err := tenantConfig(data)
			require.ErrorContains(t, err, why)
		}
	}
}

func TestAReplacementNeverTakesMoreReadyVMsThanTheBudget(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		g := goal{replicas: rapid.IntRange(0, 6).Draw(t, "replicas"), budget: rapid.IntRange(0, 3).Draw(t, "budget"), replace: rapid.Bool().Draw(t, "replace")}
		var machines []*machine
		ready, busy, outdated := 0, false, false
		for i := range rapid.IntRange(0, 8).Draw(t, "machines") {
			m := &machine{vm: &virtv1.VirtualMachine{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint(i)}}, outdated: rapid.Bool().Draw(t, "outdated")}
			switch rapid.SampledFrom([]string{"ready", "ready", "ready", "down", "draining", "deleted"}).Draw(t, "state") {
			case "ready":
				m.ready, m.instance, ready = true, &virtv1.VirtualMachineInstance{}, ready+1
				m.instance.Status.Conditions = []virtv1.VirtualMachineInstanceCondition{{Type: virtv1.VirtualMachineInstanceReady, Status: corev1.ConditionTrue}}
			case "draining":
				m.stop = &stop{}
			case "deleted":
				m.vm.DeletionTimestamp = &metav1.Time{}
			}
			machines, busy, outdated = append(machines, m), busy || m.leaving() || !m.ready && !m.outdated, outdated || m.outdated
		}
		going, left := choose(machines, g), ready
		for _, m := range going {
			if m.ready {
				left--
			}
		}
		require.GreaterOrEqual(t, left, min(ready, g.replicas-g.budget))
		if !g.replace {
			require.GreaterOrEqual(t, left, min(ready, g.replicas))
		} else if g.budget > 0 && outdated && !busy && len(machines) >= g.replicas {
			require.NotEmpty(t, going, "a rollout that nothing holds up makes progress")
		}
	})
}

func TestAnOldVMThatIsDownStaysWhileItsPeersSuccessorIsNotReady(t *testing.T) {
	old, successor := &machine{vm: &virtv1.VirtualMachine{}, outdated: true}, &machine{vm: &virtv1.VirtualMachine{}}
	require.Empty(t, choose([]*machine{old, successor}, goal{replicas: 2, budget: 1, replace: true}))
	successor.outdated = true
	require.Len(t, choose([]*machine{old, successor}, goal{replicas: 2, budget: 1, replace: true}), 1, "a corrected template goes ahead")
}

// VMs carry this hash in a label, so another value would replace them all in an upgrade.
func TestTheTemplatesHashNeverChanges(t *testing.T) {
	var spec v1alpha1.VMNodePoolSpec
	require.NoError(t, yaml.UnmarshalStrict([]byte(`{compute: {cores: 16, memory: 128Gi, qosClass: Guaranteed, model: HostPassthrough},
	  hostDevices: [{deviceName: b.example/gpu, count: 2}, {deviceName: a.example/gpu, count: 1}], networks: [{name: storage}],
	  rootVolume: {image: registry.example/node, size: 64Gi, storageClass: fast}, nodeSelector: {pool: hypervisors}, bootstrap: {secretName: join}}`), &spec))
	require.Equal(t, "f0c91991", templateHash(&spec.VMTemplate))
}

func TestEachFirmwareHasItsOwnWindow(t *testing.T) {
	const twoLargeGPUs = 2 * 2 * 64 << 10
	require.Nil(t, judgeAddressSpace(twoLargeGPUs, 39), "UEFI would have 64 GiB")
	require.Contains(t, judgeAddressSpace(2*twoLargeGPUs, 39).Message, "512 GiB in all")

	pool := &v1alpha1.VMNodePool{}
	require.NoError(t, yaml.UnmarshalStrict([]byte("{rootVolume: {size: 32Gi}, compute: {memory: 8Gi}}"), &pool.Spec))
	plain := render(pool, "vm", nil)
	pool.Spec.Firmware = v1alpha1.FirmwareBIOS
	require.Equal(t, plain, render(pool, "vm", nil))
	pool.Spec.Firmware = v1alpha1.FirmwareUEFI
	require.False(t, *render(pool, "vm", nil).Spec.Template.Spec.Domain.Firmware.Bootloader.EFI.SecureBoot)
}
