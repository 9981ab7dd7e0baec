package fault_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime"

	"riser.io/riser/api/v1alpha1"
)

// outcome is what the manual promises of a slip.
type outcome string

const (
	// rejected is a slip that neither riser plan nor the API server accepts.
	rejected outcome = "is rejected"
	// costsNothing is one that is harmless, or is held or refused before anything is taken away.
	costsNothing outcome = "costs nothing"
	// neverPrepares is one that costs nothing either, but leaves its nodes waiting for a driver's image for good.
	neverPrepares outcome = "never has its driver prepared"
	// stops is one that cannot work, though that may show only once it has been made.
	stops outcome = "stops within the budget"
	// rollsOut is one that Riser cannot tell from a wish, and reloads such a one that loads the driver anew.
	rollsOut outcome = "rolls out"
	reloads  outcome = "reloads the driver"
)

// typo is a wrong value in one field of a machine's victim.
type typo struct {
	machine machine
	// field is a path in the spec. In a list it goes on in the first item.
	field   string
	value   any
	outcome outcome
	// with has the other fields without which the API server would not take the value.
	with fields
}

type (
	fields = map[string]any
	list   = []any
)

// typos must mistype each field of a DevicePolicy at least once.
func typos() []*typo {
	parameter := list{"NVreg_Typo=1"}
	secrets := func(key, cert string) fields {
		return fields{"drivers.amd.sign.keySecret.name": key, "drivers.amd.sign.certSecret.name": cert}
	}
	vgpu := fields{"pools.mig": nil, "pools.mode": "VFIO", "pools.vgpu.type": "H100-80X"}
	diagnosis := fields{"health.test.image": "registry.example/diag:1"}
	window := fields{"rollout.windows.start": "0 2 * * sat", "rollout.windows.duration": "4h"}
	return []*typo{
		{nics, "nodeSelector.matchLabels", fields{"lab.riser.io/scenari": "typo"}, costsNothing, nil},
		{nics, "pools.match.kind", "GPU", costsNothing, fields{"pools.rdma": nil, "pools.sriov.mtu": nil}},
		{nics, "pools.match.addresses", list{"0000:40:00.0"}, costsNothing, nil},
		{nics, "pools.match.interfaces", list{"enp4s0f0np9"}, costsNothing, nil},
		{nics, "pools.match.drivers", list{"mlx5_cor"}, costsNothing, nil},
		{nics, "pools.match.linkTypes", list{"InfiniBand"}, costsNothing, nil},
		{nics, "pools.match.exclude", list{port0}, costsNothing, nil},
		{nics, "pools.sriov.numVFs", 40, costsNothing, nil},
		{nics, "pools.sriov.numVFs", 5, rollsOut, nil},
		{nics, "pools.sriov.vfs", "1-3", rollsOut, nil},
		{nics, "pools.sriov.mtu", 40000, costsNothing, nil},
		{nics, "pools.sriov.breakHardwareBond", true, costsNothing, nil},
		{nics, "pools.mode", "VFIO", rollsOut, fields{"pools.rdma": nil, "pools.sriov.mtu": nil}},
		{nics, "pools.api", "DRA", rollsOut, nil},
		{nics, "pools.rdma", false, rollsOut, nil},
		{nics, "pools.rdmaMode", "Exclusive", costsNothing, nil},
		{nics, "pools.unsafeNoIOMMU", true, rejected, nil},
		{nics, "pools.linkHealth", false, costsNothing, nil},
		{nics, "pools.vhostNet", true, rollsOut, nil},
		{nics, "pools.resourceName", "example.com/typo", rollsOut, nil},
		{nics, "machineConfigPool", "wroker", costsNothing, nil},

		{h100s, "nodeSelector.matchExpressions.operator", "NotIn", costsNothing, nil},
		{h100s, "nodeSelector.matchExpressions.values", list{"0", "1", "22"}, rollsOut, nil},
		{h100s, "priority", 100, costsNothing, nil},
		{h100s, "hostPaths.rootFS", "/hots", costsNothing, nil},
		{h100s, "health.ignoredXIDs", list{79}, costsNothing, nil},
		{h100s, "pools.match.deviceIDs", list{"2303"}, costsNothing, nil},
		{h100s, "pools.match.indexes", list{10}, costsNothing, nil},
		{h100s, "pools.match.products", list{"*H1000*"}, costsNothing, nil},
		{h100s, "pools.mig.profile", "3g.41gb", costsNothing, nil},
		{h100s, "pools.mig.profile", "1g.10gb", rollsOut, nil},
		{h100s, "pools.mig.profile", "3c.3g.40gb", rejected, nil},
		{h100s, "pools.mig.onDemand", true, rejected, nil},
		{h100s, "pools.mig.count", 12, costsNothing, nil},
		{h100s, "pools.vgpu.type", "H100-80X", costsNothing, vgpu},
		{h100s, "pools.vgpu.count", 33, costsNothing, vgpu},
		{h100s, "pools.sharing.strategy", "TimeSlising", rejected, fields{"pools.sharing.replicas": 2}},
		{h100s, "pools.sharing.replicas", 22, rollsOut, nil},
		{h100s, "pools.powerLimitWatts", 5000, costsNothing, nil},
		{h100s, "pools.imexChannel", true, rollsOut, nil},
		{h100s, "pools.powerLimitWatts", 250, rollsOut, nil},
		{h100s, "pools.excludeTopology", true, costsNothing, nil},
		{h100s, "pools.minPerNode", 20, costsNothing, nil},
		{h100s, "rollout.maxUnavailable", 11, costsNothing, nil},
		{h100s, "rollout.drain", "Wait", costsNothing, nil},
		{h100s, "rollout.alsoEvict", list{"BarePods"}, costsNothing, nil},
		{h100s, "repair.upTo", "Replace", rejected, nil},
		{h100s, "repair.drain", "Evict", costsNothing, nil},
		{h100s, "repair.maxFaulty", "200%", rejected, nil},
		{h100s, "health.test.image", "registry.example/diag :1", rejected, nil},
		{h100s, "health.test.command", list{"rnu"}, costsNothing, diagnosis},
		{h100s, "health.test.timeout", "0s", rejected, diagnosis},
		{h100s, "minReady", 30, costsNothing, nil},

		{bareH100s, "nodeSelector.matchExpressions.key", "lab.riser.io/indx", costsNothing, nil},
		{bareH100s, "hostPaths.driverInstallDir", "/run/nvidia/drivr", stops, nil},
		{bareH100s, "drivers.nvidia.source", "Existing", stops, nil},
		{bareH100s, "drivers.nvidia.module", "VGPUManager", stops, nil},
		{bareH100s, "drivers.nvidia.version", crashingDriver, stops, nil},
		{bareH100s, "drivers.nvidia.image", "registry.example/" + missingDriver, costsNothing, nil},
		{bareH100s, "drivers.nvidia.imagePullSecrets.name", "logni", costsNothing, nil},
		{bareH100s, "drivers.nvidia.precompiled", true, reloads, nil},
		{bareH100s, "drivers.nvidia.kernelModuleType", "Proprietary", reloads, nil},
		{bareH100s, "drivers.nvidia.moduleParameters.nvidia", parameter, reloads, nil},
		{bareH100s, "drivers.nvidia.moduleParameters.uvm", parameter, reloads, nil},
		{bareH100s, "drivers.nvidia.moduleParameters.modeset", parameter, reloads, nil},
		{bareH100s, "drivers.nvidia.moduleParameters.peermem", parameter, reloads, nil},
		{bareH100s, "drivers.nvidia.rdma", true, reloads, nil},
		{bareH100s, "drivers.nvidia.useHostMOFED", true, reloads, fields{"drivers.nvidia.rdma": true}},
		{bareH100s, "drivers.nvidia.gds", true, reloads, nil},
		{bareH100s, "drivers.nvidia.gdrcopy", true, reloads, nil},
		{bareH100s, "drivers.nvidia.gdsImage.image", "registry.example/nvidia-fs:2", rejected, nil},
		{bareH100s, "drivers.nvidia.gdsImage.version", "2.29 4", rejected, nil},
		{bareH100s, "drivers.nvidia.gdrcopyImage.image", "registry.example/gdrdrv@", rejected, nil},
		{bareH100s, "drivers.nvidia.gdrcopyImage.version", "sha256:26", rejected, nil},
		{bareH100s, "drivers.nvidia.env.name", "HTTPS PROXY", rejected, nil},
		{bareH100s, "drivers.nvidia.env.value", "http://prxoy.example", reloads, fields{"drivers.nvidia.env.name": "HTTPS_PROXY"}},
		{bareH100s, "drivers.nvidia.secretEnv", "Tokens", rejected, nil},
		{bareH100s, "drivers.nvidia.repoConfig.name", "repo_config", rejected, nil},
		{bareH100s, "drivers.nvidia.certConfig.name", "cert config", rejected, nil},
		{bareH100s, "drivers.nvidia.licensingConfig.secretName", "licence-", rejected, nil},
		{bareH100s, "deletionPolicy", "Retain", costsNothing, nil},
		{bareH100s, "rollout.reboot", "IfNeeded", costsNothing, nil},
		{bareH100s, "rollout.soak", "30h", costsNothing, nil},

		{instincts, "pools.match.vendors", list{"1020"}, costsNothing, nil},
		{instincts, "pools.partition.compute", "TPX", costsNothing, nil},
		{instincts, "pools.partition.compute", "CPX", rollsOut, nil},
		{instincts, "pools.partition.memory", "NPS4", costsNothing, nil},
		{instincts, "pools.powerLimitWatts", 50, rollsOut, nil},
		{instincts, "drivers.amd.source", "Existing", rollsOut, nil},
		{instincts, "drivers.amd.module", "GIM", stops, nil},
		{instincts, "drivers.amd.version", crashingDriver, stops, nil},
		{instincts, "drivers.amd.image", "registry.example/" + missingDriver, costsNothing, nil},
		{instincts, "drivers.amd.imagePullSecrets.name", "logni", costsNothing, nil},
		{instincts, "drivers.amd.precompiled", true, costsNothing, nil},
		{instincts, "drivers.amd.moduleParameters", list{"typo=1"}, reloads, nil},
		{instincts, "drivers.amd.build.mirror", "https://mirrro.example", costsNothing, nil},
		{instincts, "drivers.amd.build.packageURL", "https://mirror.example/gmi.deb", rejected, nil},
		{instincts, "drivers.amd.build.baseImage", "registry.example/ubunut", costsNothing, nil},
		{instincts, "drivers.amd.sign.keySecret.name", "kye", neverPrepares, secrets("kye", "cert")},
		{instincts, "drivers.amd.sign.certSecret.name", "cret", neverPrepares, secrets("key", "cret")},
		{instincts, "rollout.windows.start", "2 0 * * sat", costsNothing, window},
		{instincts, "rollout.windows.duration", "4m", costsNothing, window},
		{instincts, "rollout.windows.timeZone", "Europe/Berlni", rejected, window},
	}
}

func (t *typo) String() string { return fmt.Sprintf("%s: %v", t.field, t.value) }

// applyTo returns the spec with the typo in it.
func (t *typo) applyTo(spec v1alpha1.DevicePolicySpec) (mistyped v1alpha1.DevicePolicySpec, err error) {
	tree, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&spec)
	if err != nil {
		return mistyped, err
	}
	for _, field := range slices.Sorted(maps.Keys(t.with)) {
		put(tree, strings.Split(field, "."), t.with[field])
	}
	put(tree, strings.Split(t.field, "."), t.value)
	data, err := json.Marshal(tree)
	if err != nil {
		return mistyped, err
	}
	err = json.Unmarshal(data, &mistyped)
	return mistyped, err
}

// put sets a value, and makes the objects on the way to it.
func put(tree fields, path []string, value any) {
	key := path[0]
	switch {
	case len(path) == 1:
		tree[key] = value
		return
	case tree[key] != nil:
	case key == "imagePullSecrets", key == "windows", key == "env":
		tree[key] = list{fields{}}
	default:
		tree[key] = fields{}
	}
	next := tree[key]
	if items, isList := next.(list); isList {
		next = items[0]
	}
	put(next.(fields), path[1:], value)
}

// fieldsOf returns the paths of the values that an admin can write in a type.
func fieldsOf(t reflect.Type) (paths []string) {
	for t.Kind() == reflect.Pointer || t.Kind() == reflect.Slice {
		t = t.Elem()
	}
	if t.Kind() != reflect.Struct || t.Implements(reflect.TypeFor[json.Marshaler]()) {
		return []string{""}
	}
	for field := range t.Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		for _, rest := range fieldsOf(field.Type) {
			paths = append(paths, strings.Trim(name+"."+rest, "."))
		}
	}
	return paths
}

func TestEachFieldOfAPolicyIsMistyped(t *testing.T) {
	mistyped := map[string]bool{}
	for _, slip := range typos() {
		mistyped[slip.field] = true
		spec := victimOn(slip.machine).spec("scenario")
		wrong, err := slip.applyTo(spec)
		require.NoError(t, err, slip)
		require.NotEqual(t, spec, wrong, "%s changes nothing", slip)
	}
	require.ElementsMatch(t, fieldsOf(reflect.TypeFor[v1alpha1.DevicePolicySpec]()), slices.Collect(maps.Keys(mistyped)),
		"each field needs an entry in typos()")
}
