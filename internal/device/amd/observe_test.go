package amd_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/amd"
	"riser.io/riser/internal/device/family"
	"riser.io/riser/internal/device/inventory"
	"riser.io/riser/internal/host"
	"riser.io/riser/internal/lab/property"
	"riser.io/riser/internal/lab/simhost"
)

func TestAWholeGPUIsDescribedAndHasNoSlices(t *testing.T) {
	found := start(t, mi300x(2)).survey()
	require.True(t, found.Driver.Ready)
	require.Equal(t, "6.12.12", found.Driver.Version)
	require.Empty(t, found.Driver.Message)
	require.Empty(t, found.Faults)
	require.Equal(t, &device.GPU{
		GPUStatus: v1alpha1.GPUStatus{
			ID: gpu1, Name: "AMD Instinct MI300X OAM", MemoryMiB: 192 << 10, Fabric: "xgmi-a3f1c95e20b7d468", Serial: "6924000095000", ResetGroup: "amdgpu",
			Power:    &v1alpha1.PowerStatus{LimitMilliwatts: 750_000, MaxMilliwatts: 750_000},
			Settings: map[string]string{"computePartition": "SPX", "memoryPartition": "NPS1"},
			AMD: &v1alpha1.AMDGPU{
				ComputeUnits: 304, SIMDs: 1216, XCCs: 8, GFXVersion: 90402,
				ComputeModes: []string{"SPX", "DPX", "QPX", "CPX"}, MemoryModes: []string{"NPS1", "NPS2", "NPS4"},
			},
		},
		Access: device.Access{Nodes: []string{"/dev/kfd", "/dev/dri/renderD137", "/dev/dri/card9"}},
		Files:  []string{"/dev/dri/renderD137", "/dev/dri/card9"},
	}, found.GPUs[gpu1])
}

func TestEveryPartitionThatKFDListsIsCounted(t *testing.T) {
	for name, test := range map[string]struct {
		driver  simhost.AMDDriver
		mode    string
		units   int
		warning string
	}{
		"underscore":            {mode: "CPX", units: 64},
		"dot":                   {driver: simhost.AMDDriver{DottedPartitions: true}, mode: "CPX", units: 64},
		"one missing":           {driver: simhost.AMDDriver{FewMinors: true}, mode: "CPX", units: 63, warning: "0000:f5:00.0: KFD lists only 7 of 8 partitions"},
		"some spares are used":  {mode: "DPX", units: 16},
		"all spares are unused": {mode: "SPX", units: 8},
	} {
		t.Run(name, func(t *testing.T) {
			hardware := mi300x(8)
			hardware.AMDDriver = test.driver
			b := start(t, hardware)
			b.partitionAll(test.mode)
			found := b.survey()
			require.True(t, found.Driver.Ready)
			require.Len(t, found.GPUs, 8)
			warning, _, _ := strings.Cut(found.Driver.Message, ". ")
			require.Equal(t, test.warning, warning)

			ids, files := map[string]bool{}, map[string]bool{}
			for _, unit := range units(b.gpus) {
				ids[unit.GPU.ID] = true
				require.Equal(t, unit.Index == 0, device.IsAddress(unit.GPU.ID))
				require.Equal(t, unit.Index > 0, strings.HasPrefix(unit.GPU.ID, "amdgpu_xcp_"))
				for _, file := range unit.GPU.Access.Nodes {
					files[file] = true
					require.True(t, b.Files().Exists(file), file)
				}
			}
			require.Len(t, ids, test.units)
			require.Len(t, files, 1+2*test.units)
			require.EqualValues(t, 8, b.gpus[7].GPU.AMD.XCCs)
		})
	}
}

func TestCapturesOfRealMachinesGiveTheirRightAnswers(t *testing.T) {
	corpus := os.Getenv("RISER_CORPUS")
	if corpus == "" {
		t.Skip("RISER_CORPUS does not name the folder of captures")
	}
	for name, want := range map[string]struct {
		deviceID                string
		units, hives, hiveSize  int
		computeUnits, memoryMiB int32
	}{
		"kfd-mi308x": {"74a2", 32, 1, 8, 20, 48 << 10},
		"kfd-mi210":  {"740f", 8, 2, 4, 104, 0},
	} {
		t.Run(name, func(t *testing.T) {
			root := t.TempDir()
			kfd := filepath.Join(root, "sys/class/kfd/kfd")
			require.NoError(t, os.MkdirAll(kfd, 0o755))
			out, err := exec.CommandContext(t.Context(), "tar", "-xzf", filepath.Join(corpus, "hosts", name+".tar.gz"), "-C", kfd).CombinedOutput()
			require.NoError(t, err, "%s", out)
			capture, err := host.OpenCapture(root)
			require.NoError(t, err)

			// First with KFD alone, and then with PCI entries that have no driver links.
			for range 2 {
				inv, err := inventory.Discover(t.Context(), capture, family.Vendors())
				require.NoError(t, err)
				require.Equal(t, []v1alpha1.DriverStatus{{Vendor: v1alpha1.VendorAMD, Ready: true}}, inv.Drivers)
				hives, ids := map[string]int{}, map[string]bool{}
				for _, f := range inv.Devices {
					require.Equal(t, want.deviceID, f.DeviceID)
					hives[f.GPU.Fabric]++
					for file, value := range map[string]string{"class": "0x120000", "vendor": "0x1002", "device": "0x" + f.DeviceID} {
						require.NoError(t, capture.WriteFile("/sys/bus/pci/devices/"+f.Address+"/"+file, []byte(value), 0o644))
					}
				}
				require.Len(t, hives, want.hives)
				for _, size := range hives {
					require.Equal(t, want.hiveSize, size)
				}
				for _, unit := range units(inv.Devices) {
					ids[unit.GPU.ID] = true
					require.Equal(t, want.computeUnits, unit.GPU.AMD.ComputeUnits)
					require.InDelta(t, want.memoryMiB, unit.GPU.MemoryMiB, 256)
				}
				require.Len(t, ids, want.units)
			}
		})
	}
}

func TestTheDriversMessageSaysWhatKeepsAGPUFromContainers(t *testing.T) {
	b := start(t, mi300x(3))
	b.survey()
	require.NoError(t, b.Rebind(gpu0, "vfio-pci"))
	require.NoError(t, b.Rebind(gpu1, ""))
	found := b.survey()
	require.True(t, found.Driver.Ready)
	require.Contains(t, found.Driver.Message, gpu0+": on the driver vfio-pci")
	require.Contains(t, found.Driver.Message, gpu1+": no driver is bound")
	require.Len(t, found.GPUs, 1)
	require.Empty(t, found.Faults)

	require.NoError(t, b.UnloadAMDGPU())
	found = b.survey()
	require.False(t, found.Driver.Ready)
	require.Contains(t, found.Driver.Message, "amdgpu is not loaded")
	require.Empty(t, found.GPUs)
	require.Empty(t, found.Faults)

	require.NoError(t, b.LoadAMDGPU("7.0"))
	found = b.survey()
	require.Equal(t, "7.0", found.Driver.Version)
	require.Len(t, found.GPUs, 2)

	b.meddle(func(path string) (string, error) {
		if strings.HasSuffix(path, "/properties") {
			return "", syscall.EPERM
		}
		return "", nil
	})
	require.Contains(t, b.survey().Driver.Message, "reading KFD's topology failed: operation not permitted")
}

func TestTheTopologyIsReadOnlyWhenItHasChanged(t *testing.T) {
	b, reads := start(t, mi300x(2)), 0
	b.meddle(func(path string) (string, error) {
		reads += strings.Count(path, "/nodes/")
		return "", nil
	})
	b.survey()
	reads = 0
	b.survey()
	require.Zero(t, reads)

	require.NoError(t, b.SetComputePartition(gpu0, "QPX"))
	require.Len(t, b.survey().GPUs[gpu0].Slices, 4)
	require.Positive(t, reads)
}

func TestAReleasedDriverRepeatsItsLastObservation(t *testing.T) {
	b := start(t, mi300x(1))
	before := b.survey()
	resume := b.session.Release()
	require.NoError(t, b.Rebind(gpu0, ""))
	before.Stale = true
	require.Equal(t, before, b.survey())
	resume()
	require.Empty(t, b.survey().GPUs)
}

func TestTheNeighboursOfAReleasedGPUAreStillWatched(t *testing.T) {
	b := start(t, mi300x(2))
	b.survey()
	defer b.session.Release(gpu0)()
	require.NoError(t, b.Rebind(gpu0, ""))
	require.NoError(t, b.RaiseRASError(gpu1, "umc"))
	found := b.survey()
	require.False(t, found.Stale)
	require.Len(t, found.Faults, 1)
	require.Equal(t, device.FaultRAS, found.Faults[gpu1][0].Code)
}

func TestNothingThatSysfsSaysBreaksASurveyOrItsLabels(t *testing.T) {
	b := start(t, mi300x(2))
	b.partitionAll("DPX")
	keys := []string{"simd_count", "simd_per_cu", "num_xcc", "location_id", "domain", "drm_render_minor", "gfx_target_version", "size_in_bytes", "ue:"}
	number := rapid.SampledFrom([]string{"0", "1", "7", "129", "34049", "4294967296", "18446744073709551615", "-1", "x"})
	property.Check(t, func(t *rapid.T) {
		b.meddle(func(path string) (string, error) {
			switch rapid.IntRange(0, 7).Draw(t, "damage") {
			case 0:
				return rapid.String().Draw(t, "text"), nil
			case 1:
				return rapid.SampledFrom([]string{"CPX", "TPX", "UNKNOWN", "NPS0"}).Draw(t, "mode"), nil
			case 2:
				data, _ := b.site.Machine.ReadFile(path) // An absent file gets contents too.
				return string(data) + rapid.SampledFrom(keys).Draw(t, "key") + " " + number.Draw(t, "value") + "\n", nil
			default:
				return "", nil
			}
		})
		found := b.survey()
		for _, unit := range units(b.gpus) {
			require.NotEmpty(t, unit.GPU.ID)
			require.GreaterOrEqual(t, min(unit.GPU.MemoryMiB, unit.GPU.AMD.ComputeUnits, unit.GPU.AMD.SIMDs), int32(0))
			require.LessOrEqual(t, unit.GPU.AMD.XCCs, int32(64))
		}
		requireValid(t, amd.Vendor{}.Labels(found.Driver, units(b.gpus)))
	})
}
