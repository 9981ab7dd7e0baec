package amd_test

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/gpu"
	"riser.io/riser/internal/lab/simhost"
)

const (
	firmwareDir = "/lib/firmware"
	mec, sos    = firmwareDir + "/amdgpu/gc_9_4_3_mec.bin", firmwareDir + "/amdgpu/psp_13_0_6_sos.bin"
)

// allow takes the step to a configuration of Riser's driver, or to none, as an agent does.
func (b *bench) allow(config string) {
	b.t.Helper()
	require.NoError(b.t, b.switchDriver(config))
	require.NoError(b.t, gpu.Allow(b.Files(), v1alpha1.VendorAMD, config))
	if b.goal.Driver = device.DriverOwn; config != "" {
		b.goal.Driver = device.DriverInstalled
	}
}

func (b *bench) kmmLoads(version string) {
	b.t.Helper()
	b.allow(version)
	require.NoError(b.t, errors.Join(b.UnloadAMDGPU(), b.CopyAMDFirmware(firmwareDir, version), b.LoadAMDGPU(version)))
	b.survey()
}

func (b *bench) kmmUnloads() {
	b.t.Helper()
	b.allow("")
	require.NoError(b.t, errors.Join(b.UnloadAMDGPU(), b.DeleteAMDFirmware(firmwareDir)))
}

func (b *bench) snapshot() simhost.Snapshot {
	b.t.Helper()
	snapshot, err := b.Snapshot()
	require.NoError(b.t, err)
	return snapshot
}

func TestTheNodesFirmwareOutlivesRisersDriver(t *testing.T) {
	for name, history := range map[string]func(*bench){
		"removed": func(b *bench) { b.kmmUnloads() },
		"upgraded first": func(b *bench) {
			b.kmmUnloads()
			b.kmmLoads("7.1")
			b.kmmUnloads()
		},
		"never unloaded by KMM": func(b *bench) { b.allow("") },
		"the agent restarts": func(b *bench) {
			b.kmmUnloads()
			b.restart()
		},
		"the node boots without firmware": func(b *bench) {
			b.kmmUnloads()
			require.NoError(b.t, errors.Join(b.Reboot(), b.Rebind(gpu0, "")))
			b.restart()
		},
	} {
		t.Run(name, func(t *testing.T) {
			b := start(t, mi300x(1))
			dir, err := b.Files().Path(firmwareDir + "/amdgpu")
			require.NoError(t, err)
			link := filepath.Join(dir, filepath.Base(sos))
			require.NoError(t, errors.Join(os.Rename(link, filepath.Join(dir, "shared.bin")), os.Symlink("shared.bin", link)))
			found := b.snapshot()

			b.kmmLoads("7.0")
			history(b)
			b.survey()
			require.Len(t, b.survey().GPUs, 1)
			require.Empty(t, found.Diff(b.snapshot()))
		})
	}
}

func TestFirmwareThatAPackageHasReplacedMeanwhileStays(t *testing.T) {
	b := start(t, mi300x(1))
	b.kmmLoads("7.0")
	files := b.Files()
	require.NoError(t, errors.Join(files.WriteFile(mec, []byte("newer"), 0o644), files.WriteFile(sos+".zst", []byte("newer"), 0o644), files.Remove(sos)))
	b.allow("")
	b.survey()
	now := b.snapshot()
	require.Equal(t, "newer", now[mec])
	require.NotContains(t, now, sos, "the kernel would prefer it to the compressed one")
}

func TestANodeKeepsSomeFirmwareIfItsOwnWasOverwrittenBeforeAnyWasSaved(t *testing.T) {
	b := start(t, mi300x(1))
	require.NoError(t, errors.Join(gpu.Allow(b.Files(), v1alpha1.VendorAMD, "7.0"), b.CopyAMDFirmware(firmwareDir, "7.0")))
	b.kmmUnloads()
	b.survey()
	require.Contains(t, b.snapshot()[mec], "7.0")
}

func TestKMMsFirmwareIsNotTakenForThatOfANodeWhoseOwnIsCompressed(t *testing.T) {
	for name, upgraded := range map[string]bool{"removed": false, "upgraded first": true} {
		t.Run(name, func(t *testing.T) {
			b := start(t, mi300x(1))
			files := b.Files()
			require.NoError(t, errors.Join(files.Rename(mec, filepath.Base(mec)+".zst"), files.Rename(sos, filepath.Base(sos)+".xz")))
			found := b.snapshot()

			// An earlier release installed the driver, and saved nothing.
			require.NoError(t, errors.Join(gpu.Allow(files, v1alpha1.VendorAMD, "7.0"), b.CopyAMDFirmware(firmwareDir, "7.0")))
			b.kmmUnloads()
			if upgraded {
				b.kmmLoads("7.1")
				b.kmmUnloads()
			}
			b.survey()
			require.Empty(t, found.Diff(b.snapshot()))
		})
	}
}

func TestFirmwareIsNeitherSavedNorPutBackOnOpenShift(t *testing.T) {
	for name, seal := range map[string]func(*bench){
		"by the cluster": func(b *bench) { b.goal.SealedEtc = true },
		"by the node": func(b *bench) {
			require.NoError(b.t, b.Files().WriteFile("/etc/os-release", []byte("ID=rhcos\n"), 0o644))
		},
	} {
		t.Run(name, func(t *testing.T) {
			b := start(t, mi300x(1))
			b.allow("6.4") // This saves a copy, as nothing tells yet that the node is OpenShift's.
			seal(b)
			b.survey()
			// A file that is put back is a new one, and this link keeps its inode from being used again.
			local, err := b.Files().Path(mec)
			require.NoError(t, err)
			require.NoError(t, os.Link(local, local+".link"))

			for _, config := range []string{"", "7.0", ""} {
				b.allow(config)
				require.NoError(t, b.UnloadAMDGPU())
				b.survey()
				require.False(t, b.Files().Exists("/var/lib/riser/amd-firmware"))
			}
			require.Len(t, b.survey().GPUs, 1)
			is, isErr := b.Files().Inode(mec)
			was, wasErr := b.Files().Inode(mec + ".link")
			require.NoError(t, errors.Join(isErr, wasErr))
			require.Equal(t, was, is)
		})
	}
}
