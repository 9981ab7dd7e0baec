package amd_test

import (
	"context"
	"maps"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"riser.io/riser/internal/device/amd"
	"riser.io/riser/internal/host"
	"riser.io/riser/internal/lab/simhost"
)

const (
	symbolsFile = "/proc/kallsyms"
	oldSymbols  = "ffffffffc0a1b010 T amdgpu_xcp_drm_dev_alloc\t[amdxcp]\n"
	taintFile   = "/sys/module/amdgpu/taint"
)

// oldDriver is a machine that shows the files of a DKMS amdgpu which never gives a spare back.
type oldDriver struct {
	host.Machine
	files   map[string]string
	loadErr error
}

func (m *oldDriver) ReadFile(path string) ([]byte, error) {
	if text, ok := m.files[path]; ok {
		return []byte(text), nil
	}
	return m.Machine.ReadFile(path)
}

func (m *oldDriver) LoadModule(ctx context.Context, name string) error {
	if m.loadErr != nil {
		return m.loadErr
	}
	return m.Machine.LoadModule(ctx, name)
}

func (b *bench) useOldDriver(files map[string]string) *oldDriver {
	m := &oldDriver{Machine: b.site.Machine, files: map[string]string{
		symbolsFile: oldSymbols, taintFile: "OE\n", "/proc/sys/kernel/osrelease": "6.8.0\n",
		"/lib/modules/6.8.0/modules.dep": "updates/dkms/amdxcp.ko.zst:\nupdates/dkms/amdgpu.ko.zst: updates/dkms/amdxcp.ko.zst\n",
	}}
	maps.Copy(m.files, files)
	b.site.Machine = m
	b.restart()
	return m
}

func TestAHiveIsNeverUnboundFromADriverThatCannotBindItAgain(t *testing.T) {
	for name, test := range map[string]struct {
		gpus, outside int
		files         map[string]string
		by            simhost.Op
		refusal       string
	}{
		"old driver":          {gpus: 8, by: simhost.OpUnload},
		"spares are left":     {gpus: 4, by: simhost.OpUnbind},
		"new driver":          {gpus: 8, files: map[string]string{symbolsFile: oldSymbols + "0 T amdgpu_xcp_drm_dev_free\n"}, by: simhost.OpUnbind},
		"another hive":        {gpus: 8, outside: 4, refusal: "outside the XGMI hive"},
		"installed by Riser":  {gpus: 8, files: map[string]string{"/var/lib/riser/amd-driver": "digest"}, refusal: "modprobe"},
		"installed by others": {gpus: 8, files: map[string]string{"/lib/modules/6.8.0/modules.dep": "kernel/drivers/amdgpu.ko:\n"}, refusal: "modprobe"},
	} {
		t.Run(name, func(t *testing.T) {
			gpus := simhost.MI300X(test.gpus)
			for i := range test.outside {
				gpus[test.gpus-1-i].AMDGPU.Hive++
			}
			b := start(t, simhost.AMDServer(gpus...))
			b.useOldDriver(test.files)
			err := b.set(gpu0, amd.SettingMemory, "NPS4")
			if test.refusal != "" {
				require.ErrorContains(t, err, test.refusal)
				require.Empty(t, b.Writes())
				return
			}
			require.NoError(t, err)
			require.Equal(t, "QPX/NPS4", b.Partition(gpu2))
			for _, op := range []simhost.Op{simhost.OpUnload, simhost.OpUnbind} {
				require.Equal(t, op == test.by, slices.ContainsFunc(b.Writes(), func(w simhost.Write) bool { return w.Op == op }), op)
			}
		})
	}
}

func TestTheNextAgentLoadsAModuleThatWasLeftUnloaded(t *testing.T) {
	b := start(t, mi300x(8))
	m := b.useOldDriver(nil)
	m.loadErr = syscall.EINTR
	require.ErrorContains(t, b.set(gpu0, amd.SettingMemory, "NPS4"), "loading the module")
	require.Empty(t, b.Partition(gpu0))

	m.loadErr = nil
	b.restart()
	b.survey()
	require.Len(t, b.survey().GPUs, 8)
	require.Equal(t, "QPX/NPS4", b.Partition(gpu0))
}
