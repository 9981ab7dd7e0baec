package manifest_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"riser.io/riser/internal/manifest"
)

const header = "apiVersion: riser.io/v1alpha1\nkind: DevicePolicy\nmetadata: {name: p}\n"

func load(t *testing.T, text string) (manifest.Policies, error) {
	t.Helper()
	return manifest.LoadPolicies(t.Context(), []string{manifest.Stdin}, strings.NewReader(text))
}

// Each of these builds a policy around some fields, which end up on line 6.
func spec(fields string) string {
	return header + "spec:\n  pools: [{resourceName: example.com/a, match: {kind: NIC}}]\n  " + fields + "\n"
}
func pools(entries string) string { return header + "spec:\n  pools:\n  - " + entries + "\n" }
func pool(fields string) string   { return pools("{resourceName: example.com/a, " + fields + "}") }
func nic(fields string) string    { return pool("match: {kind: NIC}, " + fields) }
func gpu(fields string) string    { return pool("match: {kind: GPU}, " + fields) }
func match(fields string) string  { return pool("match: {kind: NIC, " + fields + "}") }
func named(name string) string    { return pools("{resourceName: " + name + ", match: {kind: NIC}}") }
func metadata(fields string) string {
	return strings.Replace(spec(""), "{name: p}", "{"+fields+"}", 1)
}

const onSomeNodes = "  nodeSelector: {matchLabels: {pool: hypervisors}}\n"

func manyPools(n int) string {
	return pools(strings.Join(repeat(n, "{resourceName: example.com/r%d, match: {kind: NIC}}"), "\n  - "))
}

func repeat(n int, format string) []string {
	texts := make([]string, n)
	for i := range texts {
		texts[i] = fmt.Sprintf(format, i)
	}
	return texts
}

// largestPolicy is at every limit that costs the API server time.
func largestPolicy() string {
	addresses := strings.Join(repeat(256, `"0000:%02x:00.0"`), ", ")
	return pools(strings.Join(repeat(64, `{resourceName: example.com/r%d, match: {kind: NIC, addresses: [`+addresses+`], exclude: [`+addresses+`]},
     sriov: {numVFs: 2048, vfs: "1000-1001,1002-1003,1004-1005,1006-1007,1008-1009,1010-1011,1012-1013,1014-1015"}}`), "\n  - "))
}

// rule is a policy with at most one mistake.
type rule struct {
	name, text string
	// want is how the mistake starts after the file's name, or "" for a valid policy.
	want string
	// serverAccepts marks a mistake that the API server cannot see.
	serverAccepts bool
}

func validPolicies() []rule {
	return []rule{
		{name: "the least", text: spec("")},
		{name: "64 pools", text: manyPools(64)},
		{name: "the largest", text: largestPolicy()},
		{name: "IDs in any case, with or without 0x", text: match(`vendors: ["0x10DE", "8086", Mellanox, 15b3], deviceIDs: ["0X101b", 101e]`)},
		{name: "addresses need no quotes", text: match(`addresses: [0000:04:00.0, 3B:00.1, 04:00.0, "10000:01:00.0"], exclude: [04:00.1, eno1]`)},
		{name: "globs", text: match(`interfaces: ["enp*", "eth[0-3]"], products: ["*ConnectX-5*"], linkTypes: [InfiniBand]`)},
		{name: "every field of a match", text: match(`vendors: [intel], deviceIDs: [101e], addresses: [04:00.0], interfaces: [a], products: [b], drivers: [c], linkTypes: [Ethernet], exclude: [d]`)},
		{name: "an empty selector", text: spec("nodeSelector: {matchLabels: {}, matchExpressions: []}")},
		{name: "ranges", text: nic(`sriov: {numVFs: 8, vfs: "0,2,4-7", mtu: 9000}, rdma: true, vhostNet: true`)},
		{name: "a range needs no quotes", text: nic(`sriov: {vfs: 0-3}`)},
		{name: "YAML 1.1 booleans", text: nic(`rdma: yes, vhostNet: Off`)},
		{name: "whole numbers in other forms", text: nic(`sriov: {numVFs: 8.0, mtu: 9e3}, minPerNode: 04`)},
		{name: "rdma: false with VFIO", text: nic(`mode: VFIO, rdma: false`)},
		{name: "null is omitted", text: spec("nodeSelector:\n  rollout: null")},
		{name: "percentages", text: spec("rollout: {maxUnavailable: 5%, drain: Manual, reboot: IfNeeded}\n  minReady: 0%")},
		{name: "paused", text: spec("rollout: {maxUnavailable: 0}\n  priority: -5")},
		{name: "selector", text: spec(`nodeSelector: {matchLabels: {a.io/b: ""}, matchExpressions: [{key: c, operator: Exists, values: []}, {key: d, operator: NotIn, values: [e]}]}`)},
	}
}

func textMistakes() []rule {
	const m = "6: spec.pools[0].match."
	return []rule{
		{name: "hex ID", text: match("vendors: [0x10de]"), want: m + `vendors[0]: must be text, but unquoted 0x10de is read as the number 4318; quote it: "0x10de"`},
		{name: "decimal ID", text: match("vendors: [intel, 8086]"), want: m + `vendors[1]: must be text, but unquoted 8086 is read as the number 8086; quote it: "8086"`},
		{name: "ID like an exponent", text: match("deviceIDs: [1e10]"), want: m + `deviceIDs[0]: must be text, but unquoted 1e10 is read as the number 10000000000; quote it: "1e10"`},
		{name: "ID like octal", text: match("deviceIDs: [0710]"), want: m + `deviceIDs[0]: must be text, but unquoted 0710 is read as the number 456; quote it: "0710"`},
		{name: "ID like binary", text: match("deviceIDs: [0b10]"), want: m + `deviceIDs[0]: must be text, but unquoted 0b10 is read as the number 2; quote it: "0b10"`},
		{name: "ID with a leading zero", text: match("deviceIDs: [0953]"), want: m + `deviceIDs[0]: must be text, but unquoted 0953 is read as the number 953; quote it: "0953"`},
		{name: "one VF", text: nic("sriov: {vfs: 3}"), want: `6: spec.pools[0].sriov.vfs: must be text, but unquoted 3 is read as the number 3; quote it: "3"`},
		{name: "label like a boolean", text: spec("nodeSelector: {matchLabels: {sriov: yes}}"), want: `6: spec.nodeSelector.matchLabels.sriov: must be text, but unquoted yes is read as the boolean true; quote it: "yes"`},
		{name: "quoted number", text: nic(`sriov: {numVFs: "8"}`), want: "6: spec.pools[0].sriov.numVFs: must be a number; remove the quotes: 8"},
		{name: "quoted count", text: spec(`minReady: "3"`), want: "6: spec.minReady: must be a number; remove the quotes: 3"},
		{name: "fraction", text: nic(`sriov: {numVFs: 1.5}`), want: `6: spec.pools[0].sriov.numVFs: must be a whole number, not "1.5"`},
		{name: "octal number", text: nic(`sriov: {mtu: 01500}`), want: "6: spec.pools[0].sriov.mtu: 01500 is read as the octal number 832; remove the leading zero", serverAccepts: true},
		{name: "huge priority", text: spec(`priority: 3000000000`), want: "6: spec.priority: 3000000000 is out of range"},
		{name: "huge count", text: spec(`minReady: 3000000000`), want: "6: spec.minReady: 3000000000 is out of range"},
		{name: "quoted boolean", text: nic(`rdma: "true"`), want: "6: spec.pools[0].rdma: must be true or false, without quotes"},
		{name: "value for a list", text: match("vendors: intel"), want: m + `vendors: must be a list, not "intel"; write ["intel"]`},
		{name: "list for a value", text: nic("mode: [VFIO]"), want: "6: spec.pools[0].mode: must be a single value, not a list"},
		{name: "value for fields", text: nic("sriov: 8"), want: `6: spec.pools[0].sriov: must be fields of the form "name: value", not "8"`},
		{name: "pool without its dash", text: header + "spec:\n  pools:\n    resourceName: a.io/b\n", want: `5: spec.pools: must be a list, not a set of fields; start each entry with "- "`},
		{name: "empty list", text: match("addresses: []"), want: m + "addresses: the list is empty; add at least one entry, or remove the field"},
		{name: "null list", text: match("addresses: null"), want: m + "addresses: the list is empty"},
		{name: "null exclusions", text: match("exclude: null"), want: m + "exclude: the list is empty"},
		{name: "null vendors beside a list", text: match("vendors: null, drivers: [a]"), want: m + "vendors: the list is empty"},
		{name: "null labels", text: spec("nodeSelector: {matchLabels: }"), want: "6: spec.nodeSelector.matchLabels: has no value"},
		{name: "null expressions", text: spec("nodeSelector: {matchLabels: {a: b}, matchExpressions: }"), want: "6: spec.nodeSelector.matchExpressions: has no value"},
		{name: "null entry", text: match("addresses: [~]"), want: m + "addresses[0]: the entry is empty"},
		{name: "null pool", text: pools(""), want: "6: spec.pools[0]: the entry is empty"},
		{name: "null label", text: spec("nodeSelector: {matchLabels: {a: }}"), want: "6: spec.nodeSelector.matchLabels.a: has no value"},
		{name: "misspelt field", text: nic("sriov: {numVfs: 8}"), want: "6: spec.pools[0].sriov.numVfs: unknown field; did you mean numVFs?"},
		{name: "misspelt required field", text: pools("{resourcename: a.io/b, match: {kind: NIC}}"), want: "6: spec.pools[0].resourcename: unknown field; did you mean resourceName?"},
		{name: "misspelt metadata", text: metadata("name: p, lables: {}"), want: "3: metadata.lables: unknown field; did you mean labels?"},
		{name: "indented too little", text: nic("numVFs: 8"), want: "6: spec.pools[0].numVFs: unknown field; indent it under sriov"},
		{name: "indented too much", text: nic("sriov: {rdma: true}"), want: "6: spec.pools[0].sriov.rdma: unknown field; it belongs beside sriov, not under it"},
		{name: "a pod's selector", text: spec("nodeSelector: {pool: a}"), want: "6: spec.nodeSelector.pool: unknown field; the fields here are matchExpressions, matchLabels"},
		{name: "key twice", text: spec("priority: 1\n  priority: 2"), want: `7: spec: mapping key "priority" already defined at line 6; remove one of the two`},
	}
}

func schemaMistakes() []rule {
	const p, s = "6: spec.pools[0].", "6: spec.nodeSelector."
	return []rule{
		{name: "no spec", text: header, want: "1: spec: missing"},
		{name: "no pools", text: header + "spec: {pools: []}", want: "4: spec.pools: the list is empty; add at least one entry"},
		{name: "65 pools", text: manyPools(65), want: "5: spec.pools: has 65 entries, past the limit of 64"},
		{name: "no match", text: pool("rdma: true"), want: p + "match: missing"},
		{name: "no kind", text: pool("match: {}"), want: p + "match.kind: missing; set it to one of GPU, NIC, Accelerator, Other"},
		{name: "kind in lower case", text: pool("match: {kind: nic}"), want: p + `match.kind: "nic" is not allowed; did you mean NIC?`},
		{name: "unknown mode", text: nic("mode: DPDK"), want: p + `mode: "DPDK" is not allowed; use one of Container, VFIO`},
		{name: "unknown vendor", text: match("vendors: [nvida]"), want: p + `match.vendors[0]: "nvida" is not valid. Vendors are`},
		{name: "short ID", text: match(`deviceIDs: ["710"]`), want: p + `match.deviceIDs[0]: "710" is not valid. DeviceIDs are`},
		{name: "address without a function", text: match(`addresses: ["3b:00"]`), want: p + `match.addresses[0]: "3b:00" is not valid`},
		{name: "range in an interface", text: match(`interfaces: ["eth0#0-3"]`), want: p + `match.interfaces[0]: "eth0#0-3" is not valid`},
		{name: "empty driver", text: match(`drivers: [""]`), want: p + `match.drivers[0]: "" is not valid`},
		{name: "long driver", text: match(`drivers: [` + strings.Repeat("x", 65) + `]`), want: p + `match.drivers[0]: "` + strings.Repeat("x", 60) + `..." is longer than the limit of 64`},
		{name: "bad exclusion", text: match(`exclude: ["3b:00"]`), want: p + `match.exclude[0]: "3b:00" is not valid`},
		{name: "no VFs", text: nic("sriov: {numVFs: 0}"), want: p + "sriov.numVFs: 0 is out of range; use a number from 1 to 2048"},
		{name: "malformed range", text: nic(`sriov: {numVFs: 8, vfs: "0..3"}`), want: p + `sriov.vfs: "0..3" is not valid`},
		{name: "index past numVFs", text: nic(`sriov: {numVFs: 8, vfs: "4-8"}`), want: p + "sriov.vfs: vfs counts from 0"},
		{name: "range backwards", text: nic(`sriov: {vfs: "0,10-9"}`), want: p + "sriov.vfs: a range must run from low to high"},
		{name: "name without a domain", text: named("rdma"), want: p + "resourceName: must be a lower-case domain"},
		{name: "name with capitals in its domain", text: named("Example.com/a"), want: p + "resourceName: must be a lower-case domain"},
		{name: "name that leaves its directory", text: named("a.io/../b"), want: p + "resourceName: must be a lower-case domain"},
		{name: "reserved domain", text: named("x.kubernetes.io/a"), want: p + "resourceName: Kubernetes reserves"},
		{name: "reserved prefix", text: named("requests.a.io/a"), want: p + "resourceName: Kubernetes reserves"},
		{name: "rdma with VFIO", text: nic("rdma: true, mode: VFIO"), want: p + "rdma: rdma needs the kernel's driver"},
		{name: "rdma on a GPU", text: pool("match: {kind: GPU}, rdma: true"), want: p + "rdma: rdma needs match.kind: NIC"},
		{name: "vhostNet on a GPU", text: pool("match: {kind: GPU}, vhostNet: true"), want: p + "vhostNet: vhostNet needs match.kind: NIC"},
		{name: "mtu on a GPU", text: pool("match: {kind: GPU}, sriov: {mtu: 1500}"), want: p + "sriov.mtu: sriov.mtu needs match.kind: NIC"},
		{name: "past 100%", text: spec("minReady: 101%"), want: "6: spec.minReady: must be a count of nodes, or a percentage"},
		{name: "negative budget", text: spec("rollout: {maxUnavailable: -1}"), want: "6: spec.rollout.maxUnavailable: must be a count of nodes"},
		{name: "unknown operator", text: spec("nodeSelector: {matchExpressions: [{key: a, operator: Is, values: [b]}]}"), want: s + "matchExpressions: each operator must be In, NotIn"},
		{name: "In without values", text: spec("nodeSelector: {matchExpressions: [{key: a, operator: In}]}"), want: s + "matchExpressions: In and NotIn need values"},
		{name: "Exists with values", text: spec("nodeSelector: {matchExpressions: [{key: a, operator: Exists, values: [b]}]}"), want: s + "matchExpressions: In and NotIn need values"},
		{name: "bad label in a selector", text: spec("nodeSelector: {matchLabels: {a: b c}}"), want: s + `matchLabels: "b c" is not valid`, serverAccepts: true},
		{name: "no name", text: metadata(""), want: "3: metadata.name: missing"},
		{name: "bad name", text: metadata("name: My_Policy"), want: `3: metadata.name: "My_Policy" is not valid: a lowercase RFC 1123 subdomain`},
		{name: "misspelt kind", text: strings.Replace(spec(""), "DevicePolicy", "DevicePolcy", 1), want: `2: kind: Riser has no kind "DevicePolcy"; did you mean DevicePolicy?`},
		{name: "wrong version", text: strings.Replace(spec(""), "v1alpha1", "v1", 1), want: `1: apiVersion: "riser.io/v1" is not Riser's API; did you mean riser.io/v1alpha1?`},
		{name: "misspelt group", text: strings.Replace(spec(""), "riser.io", "risr.io", 1), want: `1: apiVersion: "risr.io/v1alpha1" is not Riser's API`},
	}
}

func gpuRules() []rule {
	const p = "6: spec.pools[0]."
	return []rule{
		{name: "only drivers", text: header + "spec: {drivers: {nvidia: {}, amd: {source: Existing}}}"},
		{name: "only host paths", text: header + "spec: {hostPaths: {driverInstallDir: /home/kubernetes/bin/nvidia}}"},
		{name: "dots in a path", text: spec("hostPaths: {rootFS: /a..b/.c/, driverInstallDir: /opt/..d}")},
		{name: "NVIDIA's list of values", text: spec(`drivers: {nvidia: {moduleParameters: {nvidia: ["NVreg_RegistryDwords=a=1;b=2"]}}}`)},
		{name: "AMD's list of displays", text: spec(`drivers: {amd: {moduleParameters: ["virtual_display=0000:26:00.0,2;0000:27:00.0,1"]}}`)},
		{name: "no XID is ignored", text: header + "spec: {health: {ignoredXIDs: []}}"},
		{name: "shared slices", text: gpu("mig: {profile: 1g.10gb+me, count: 1}, sharing: {replicas: 4}")},
		{name: "any slices", text: gpu(`mig: {profile: "*"}`)},
		{name: "partitions", text: gpu("partition: {compute: CPX, memory: NPS4}")},

		{name: "nothing asked for", text: header + "spec: {priority: 1}", want: "4: spec.pools: is required, unless the policy sets drivers"},
		{name: "unquoted version", text: spec("drivers: {amd: {source: KMM, version: 7.0, image: registry.example/amdgpu}}"), want: `6: spec.drivers.amd.version: must be text, but unquoted 7.0 is read as the number 7; quote it: "7.0"`},
		{name: "GPUDirect on the host's driver", text: spec("drivers: {nvidia: {gds: true, gdrcopy: true}}")},
		{name: "GPUDirect precompiled", text: spec("drivers: {nvidia: {source: Container, version: '595', precompiled: true, gdrcopy: true}}"), want: "6: spec.drivers.nvidia.precompiled: gds and gdrcopy are compiled"},
		{name: "GPUDirect for vGPUs", text: spec("drivers: {nvidia: {source: Container, version: '595', image: a/b, module: VGPUManager, gds: true}}"), want: "6: spec.drivers.nvidia.module: the vGPU Manager has neither"},
		{name: "GPUDirect Storage on closed modules", text: spec("drivers: {nvidia: {source: Container, version: '595', kernelModuleType: Proprietary, gds: true}}"), want: "6: spec.drivers.nvidia.kernelModuleType: gds needs the open"},
		{name: "a power limit on VFs", text: gpu("sriov: {numVFs: 2}, powerLimitWatts: 300"), want: p + "powerLimitWatts: powerLimitWatts cannot be used with sriov"},
		{name: "a power limit for VMs", text: gpu("mode: VFIO, powerLimitWatts: 300") + onSomeNodes, want: p + "powerLimitWatts: powerLimitWatts needs"},
		{name: "another vendor's source", text: spec("drivers: {nvidia: {source: KMM}}"), want: `6: spec.drivers.nvidia.source: "KMM" is not allowed; use one of Existing, Container`},
		{name: "relative host path", text: spec("hostPaths: {rootFS: host}"), want: `6: spec.hostPaths.rootFS: "host" is not valid`},
		{name: "a driver's path that goes up", text: spec("hostPaths: {driverInstallDir: /run/../tmp/x}"), want: "6: spec.hostPaths.driverInstallDir: must not go up"},
		{name: "a root that goes up", text: spec("hostPaths: {rootFS: /host/..}"), want: "6: spec.hostPaths.rootFS: must not go up"},
		{name: "a command in a parameter", text: spec(`drivers: {amd: {moduleParameters: ["a=1;reboot"]}}`), want: "6: spec.drivers.amd.moduleParameters: give each parameter its own entry"},
		{name: "negative XID", text: spec("health: {ignoredXIDs: [-1]}"), want: "6: spec.health.ignoredXIDs[0]: -1 is out of range"},
		{name: "malformed profile", text: gpu("mig: {profile: 1g}"), want: p + `mig.profile: "1g" is not valid. Profile is a name such as`},
		{name: "a count of any slices", text: gpu(`mig: {profile: "*", count: 2}`), want: p + "mig.count: count needs a profile"},
		{name: "mig on a NIC", text: nic("mig: {profile: 1g.10gb}"), want: p + "mig: mig needs match.kind: GPU"},
		{name: "GPUs for VMs on every node", text: gpu("mode: VirtualMachine"), want: "4: spec.nodeSelector: is required"},
		{name: "GPUs on VFIO under an empty selector", text: gpu("mode: VFIO") + "  nodeSelector: {}\n", want: "7: spec.nodeSelector: is required"},
		{name: "GPUs for VMs on some nodes", text: gpu("mode: VirtualMachine") + onSomeNodes},
		{name: "partition with VFIO", text: gpu("partition: {compute: CPX}, mode: VFIO") + onSomeNodes, want: p + "partition: partition needs match.kind: GPU and mode: Container"},
		{name: "partition in lower case", text: gpu("partition: {compute: cpx}"), want: p + `partition.compute: "cpx" is not allowed; did you mean CPX?`},
		{name: "empty partition", text: gpu("partition: {}"), want: p + "partition: is empty; set at least one of compute, memory"},
		{name: "two divisions", text: gpu("mig: {profile: 1g.10gb}, partition: {compute: CPX}"), want: "6: spec.pools[0]: a pool can have only one of"},
		{name: "sharing a NIC", text: nic("sharing: {replicas: 2}"), want: p + "sharing: sharing needs match.kind: GPU"},
		{name: "one replica", text: gpu("sharing: {replicas: 1}"), want: p + "sharing.replicas: 1 is out of range; use a number from 2 to 60000"},
		{name: "the most replicas", text: gpu("sharing: {replicas: 60000}")},
		{name: "more replicas than the kubelet takes", text: gpu("sharing: {replicas: 60001}"), want: p + "sharing.replicas: 60001 is out of range"},
		{name: "a compute instance", text: gpu("mig: {profile: 2c.3g.40gb}")},
		{name: "a compute instance that no GPU has", text: gpu("mig: {profile: 3c.4g.40gb}"), want: p + "mig.profile: a compute instance has 1c to 4c"},
		{name: "a compute instance on demand", text: gpu("api: DRA, mig: {profile: 1c.3g.40gb, onDemand: true}"), want: p + "mig.profile: onDemand makes whole GPU instances"},
		{name: "an index of no kind of card", text: pool("match: {kind: Other, indexes: [0]}"), want: p + "match.indexes: only GPUs, NICs and accelerators"},
	}
}

func rules() []rule {
	return slices.Concat(validPolicies(), textMistakes(), schemaMistakes(), gpuRules())
}

func TestEachMistakeGetsOneMessage(t *testing.T) {
	for _, rule := range rules() {
		t.Run(rule.name, func(t *testing.T) {
			_, err := load(t, rule.text)
			if rule.want == "" {
				if err != nil {
					t.Fatal(err)
				}
				return
			}
			mistakes, _ := errors.AsType[manifest.FileErrors](err)
			if len(mistakes) != 1 || !strings.HasPrefix(err.Error(), "standard input:"+rule.want) {
				t.Errorf("got:\n%v\nwant only:\nstandard input:%s", err, rule.want)
			}
		})
	}
}

func TestAllMistakesComeAtOnceInOrder(t *testing.T) {
	_, err := load(t, header+`spec:
  pools:
  - resourceName: rdma
    match: {kind: NIC, vendors: [8086]}
  - resourceName: example.com/b
    match: {knd: NIC}
    mode: vfio
---
`+named("example.com/c"))
	mistakes, _ := errors.AsType[manifest.FileErrors](err)
	want := []string{
		"6: spec.pools[0].resourceName", "7: spec.pools[0].match.vendors[0]", "9: spec.pools[1].match.knd", "10: spec.pools[1].mode",
		`14: metadata.name: the policy at standard input:3 is also named "p"`,
	}
	if len(mistakes) != len(want) {
		t.Fatalf("got:\n%v\nwant %d mistakes", err, len(want))
	}
	for i, line := range strings.Split(err.Error(), "\n") {
		if !strings.HasPrefix(line, "standard input:"+want[i]) {
			t.Errorf("got %s, want %s", line, want[i])
		}
	}
}
