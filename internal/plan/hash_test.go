package plan_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"riser.io/riser/api/v1alpha1"
)

// A slot and an approval name a change by its hash, and the journal keeps the digests that the hash
// is made of. If either moved, an upgrade would void them in the middle of a drain. The values here
// were computed by commit c770d5b. They cover every field of device.PoolAssignment and device.Division.
func TestChangeHashesAreThoseOfEarlierReleases(t *testing.T) {
	for name, test := range map[string]struct {
		change func(*testing.T) *node
		hash   string
	}{
		"more VFs": {hash: "dc5bcee73d19", change: func(t *testing.T) *node { return serving(t).want(vfs(3)) }},
		"VFs with all that a claim can say": {hash: "b1dfcae18c82", change: func(t *testing.T) *node {
			return serving(t).want(policy("p",
				onPort0("x", "sriov: {numVFs: 3, vfs: '0-1', mtu: 9000}, api: DRA, rdma: true, excludeTopology: true, linkHealth: false"),
				onPort0("dpdk", "sriov: {numVFs: 3}, mode: VFIO, vhostNet: true")))
		}},
		"shared MIG slices": {hash: "df56001f49c1", change: func(t *testing.T) *node {
			n := h100(t)
			n.want(policy("p", gpus("x", ""))).settle()
			return n.want(policy("p", gpus("x", "mig: {profile: 3g.40gb}, sharing: {replicas: 2}")))
		}},
		"a hive's partitions": {hash: "28827845c6ba", change: func(t *testing.T) *node {
			n := instincts(t)
			n.want(policy("p", gpus("x", ""))).settle()
			return n.want(policy("p", gpus("x", "partition: {compute: CPX, memory: NPS4}")))
		}},
		"a driver": {hash: "d33c27c8711f", change: func(t *testing.T) *node {
			n, old := installed(t)
			next, digest := withDriver("2")
			n.in.Spec.Drivers = []v1alpha1.DriverInstallation{{Vendor: v1alpha1.VendorAMD, Prepared: digest, Installed: old, Ready: true}}
			return n.want(next)
		}},
		"a reboot": {hash: "ef8127bc8048", change: func(t *testing.T) *node {
			hardware := workstation()
			hardware.KernelArguments = "quiet"
			n, p := start(t, hardware), policy("p", gpuPool)
			p.Reboot = v1alpha1.RebootIfNeeded
			require.NoError(t, n.ConfigureBoot("intel_iommu=on"))
			return n.want(p)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			n := test.change(t)
			n.in.Generation = 100
			p := n.plan()
			requirePhase(t, p, v1alpha1.ChangeWaiting)
			require.Equal(t, test.hash, p.Change.Hash)
		})
	}
}
