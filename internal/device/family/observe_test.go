package family_test

import (
	"io/fs"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/family"
	"riser.io/riser/internal/device/inventory"
	"riser.io/riser/internal/lab/simhost"
)

// hosts gives each vendor a host on which serving has something to write.
var hosts = map[v1alpha1.Vendor]simhost.Hardware{
	v1alpha1.VendorNVIDIA: simhost.H100(2),
	v1alpha1.VendorAMD:    simhost.AMDServer(simhost.MI300X(2)...),
}

func TestObserveWritesNothingWhateverTheGoal(t *testing.T) {
	for _, vendor := range family.Vendors() {
		t.Run(string(vendor.Name()), func(t *testing.T) {
			t.Parallel()
			require.Contains(t, hosts, vendor.Name())
			h, machine := simhost.Start(t, hosts[vendor.Name()])
			if vendor.Name() == v1alpha1.VendorAMD { // Partitions have IDs to store.
				require.NoError(t, h.SetComputePartition(simhost.AMDAddress(0), "CPX"))
			}
			inv, err := inventory.Discover(t.Context(), machine, nil)
			require.NoError(t, err)
			gpus := slices.DeleteFunc(inv.Functions(), func(f *device.Function) bool { return device.Vendors{vendor}.Of(f) == nil })
			session := vendor.Open(device.Site{Reader: machine, Machine: machine, Changed: func() {}})
			defer session.Close()

			type trace struct {
				files   simhost.Snapshot
				devices []string
				writes  []simhost.Write
			}
			take := func() (now trace) {
				now.files, err = h.Snapshot()
				require.NoError(t, err)
				require.NoError(t, filepath.WalkDir(filepath.Join(h.Dir(), "dev"), func(path string, _ fs.DirEntry, err error) error {
					now.devices = append(now.devices, path)
					return err
				}))
				now.writes = h.Writes()
				return now
			}
			observeUnderEveryGoal := func() trace {
				before := take()
				for use := range device.UseServe + 1 {
					for phase := range device.DriverRemoving + 1 {
						session.Observe(t.Context(), gpus, device.HostGoal{Use: use, Driver: phase, HostPaths: v1alpha1.DefaultHostPaths()}, nil)
						require.Equal(t, before, take(), "use %d, phase %d", use, phase)
					}
				}
				return before
			}

			bare := observeUnderEveryGoal()
			serve := device.HostGoal{Use: device.UseServe, HostPaths: v1alpha1.DefaultHostPaths()}
			for range 2 {
				session.EnsureHost(t.Context(), gpus, serve)
				require.Len(t, session.Observe(t.Context(), gpus, serve, nil).GPUs, 2)
			}
			require.NotEqual(t, bare, observeUnderEveryGoal(), "EnsureHost had nothing to write")
		})
	}
}
