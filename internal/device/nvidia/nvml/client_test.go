package nvml_test

import (
	"context"
	"encoding/json"
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"riser.io/riser/internal/device/nvidia/nvml"
	"riser.io/riser/internal/lab/fakenvml"
)

func TestSurvey(t *testing.T) {
	m := newMachine(t)
	client := m.start()
	survey := m.survey(client)
	require.Equal(t, []string{version, "13.2"}, []string{survey.DriverVersion, survey.CUDAVersion})
	require.Len(t, survey.GPUs, 4)
	require.Equal(t, nvml.GPU{
		ComputeMode: nvml.ComputeDefault, Power: &nvml.Power{Limit: 700_000, Min: 200_000, Max: 700_000},
		Address: first, UUID: uuid(0), Name: "NVIDIA H100 80GB HBM3", Serial: fakenvml.Serial(uuid(0)), Minor: 3, MemoryMiB: 81559,
		LinksUp: 18, Memory: nvml.Memory{RowsKnown: true},
		Architecture: "hopper", ComputeMajor: 9, NVSwitch: true, Fabric: nvml.Fabric{State: nvml.FabricReady}, Recovery: nvml.RecoveryNone,
		MIG: &nvml.MIG{Profiles: []nvml.Profile{
			{Name: "1g.10gb", Max: 7, Size: 1, Starts: []int{0, 1, 2, 3, 4, 5, 6}, MemoryMiB: 9984, Engines: nvml.Engines{Copy: 1, Decoders: 1, JPEG: 1}},
			{Name: "2g.20gb", Max: 3, Size: 2, Starts: []int{0, 2, 4}, MemoryMiB: 20096, Engines: nvml.Engines{Copy: 2, Decoders: 2, JPEG: 2}},
			{Name: "3g.40gb", Max: 2, Size: 4, Starts: []int{0, 4}, MemoryMiB: 40448, Engines: nvml.Engines{Copy: 3, Decoders: 3, JPEG: 3}},
			{Name: "4g.40gb", Max: 1, Size: 4, Starts: []int{0}, MemoryMiB: 40448, Engines: nvml.Engines{Copy: 4, Decoders: 4, JPEG: 4}},
			{Name: "7g.80gb", Max: 1, Size: 8, Starts: []int{0}, MemoryMiB: 81152, Engines: nvml.Engines{Copy: 8, Decoders: 7, JPEG: 7, OpticalFlow: 1}},
			{Name: "1g.10gb+me", Max: 1, Size: 1, Starts: []int{0, 1, 2, 3, 4, 5, 6}, MemoryMiB: 9984, Engines: nvml.Engines{Copy: 1, Decoders: 1, JPEG: 1, OpticalFlow: 1}},
			{Name: "1g.20gb", Max: 4, Size: 2, Starts: []int{0, 2, 4, 6}, MemoryMiB: 20096, Engines: nvml.Engines{Copy: 1, Decoders: 1, JPEG: 1}},
		}},
	}, survey.GPUs[0])
	require.Equal(t, []string{fourth}, survey.GPUs[2].Peers)
	require.Zero(t, survey.GPUs[2].Fabric)

	for state, want := range map[fakenvml.FabricState]nvml.Fabric{
		fakenvml.FabricNotStarted: {State: nvml.FabricNotStarted},
		fakenvml.FabricInProgress: {State: nvml.FabricInProgress},
		fakenvml.FabricFailed:     {State: nvml.FabricFailed, Error: "Unknown Error"},
	} {
		m.SetFabric(state)
		require.Equal(t, want, m.survey(client).GPUs[0].Fabric)
	}
}

func TestFaultsBelongToOneGPU(t *testing.T) {
	m := newMachine(t)
	m.Lose(first)
	client := m.start()
	m.InjectECC(third, 2)
	m.InjectXID(second, 79)
	m.Lose(second)
	m.InjectXID(third, 48)
	require.Equal(t, nvml.XID{Address: second, Code: 79}, <-m.xids)
	require.Equal(t, nvml.XID{Address: third, Code: 48}, <-m.xids)

	survey := m.survey(client)
	require.Equal(t, []nvml.Failure{
		{Lost: true, Message: "opening the GPU: GPU is lost"},
		{Address: second, Lost: true, Message: "opening the GPU: GPU is lost"},
	}, survey.Failures)
	require.Len(t, survey.GPUs, 2)
	require.Equal(t, []any{uint64(2), nvml.RecoveryReset}, []any{survey.GPUs[0].UncorrectableECC, survey.GPUs[0].Recovery})
	require.Equal(t, []any{uint64(0), nvml.RecoveryNone}, []any{survey.GPUs[1].UncorrectableECC, survey.GPUs[1].Recovery})

	m.addNodes("/", "nvidiactl nvidia1 nvidia3")
	edits, err := client.Edits(t.Context(), nvml.Paths{DriverRoot: "/", DevRoot: "/", Hook: "/hook"}, []string{uuid(0), uuid(2), uuid(3)})
	require.NoError(t, err)
	require.Contains(t, edits.Devices, uuid(2))
	require.Equal(t, map[string]string{uuid(0): "the driver no longer has it", uuid(3): "the device file /dev/nvidia0 is missing"}, edits.Failures)

	m.Recover(first)
	require.Len(t, m.survey(client).GPUs, 3)
	m.InjectXID(first, 31)
	require.Equal(t, nvml.XID{Address: first, Code: 31}, <-m.xids, "a GPU that comes back is watched")
}

func TestStartSaysWhyItFails(t *testing.T) {
	m := newMachine(t)
	for loaded, want := range map[string]string{"": "Driver Not Loaded", "550.54.15": "Driver/library version mismatch"} {
		m.changeKernel(func(k *fakenvml.Kernel) { k.Version = loaded })
		_, err := nvml.Start(t.Context(), m.options())
		require.ErrorContains(t, err, "loading "+m.library+": starting NVML: "+want)
	}
	m.library = "/usr/bin/nvidia-persistenced"
	_, err := nvml.Start(t.Context(), m.options())
	require.ErrorContains(t, err, "file too short")
}

func TestAHungLibraryIsKilled(t *testing.T) {
	m := newMachine(t)
	client := m.start()
	require.Equal(t, 1, m.Sessions())
	m.SetHung(true)
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	_, err := client.Survey(ctx)
	require.ErrorIs(t, err, nvml.ErrHung)
	require.Eventually(t, func() bool { return m.Sessions() == 0 }, patience, 10*time.Millisecond)

	m.SetHung(false)
	_, err = client.Survey(t.Context())
	require.ErrorIs(t, err, nvml.ErrHung)
	next := m.start()
	require.Len(t, m.survey(next).GPUs, 4)
	require.NoError(t, next.Close())
	require.Zero(t, m.Sessions(), "Close returns only once the driver is let go")
}

func TestACrashEndsOnlyTheChild(t *testing.T) {
	m := newMachine(t)
	client := m.start()
	m.SetCrashing(true)
	_, err := client.Survey(t.Context())
	require.ErrorContains(t, err, "riser-nvml ended (exit status 2): SIGABRT")
	<-client.Done()
	m.SetCrashing(false)
	require.Len(t, m.survey(m.start()).GPUs, 4)
}

// The agent's death closes the child's input, and nothing else.
func TestAHungChildDiesWithTheAgent(t *testing.T) {
	m := newMachine(t)
	program, err := m.Helper(nvml.Program)
	require.NoError(t, err)
	library, err := m.files.Path(m.library)
	require.NoError(t, err)
	child := exec.CommandContext(t.Context(), program)
	input, err := child.StdinPipe()
	require.NoError(t, err)
	require.NoError(t, child.Start())
	send := func(method string, request any) {
		require.NoError(t, json.NewEncoder(input).Encode(map[string]any{"method": nvml.Service + "." + method, "params": []any{request}, "id": 0}))
	}
	send("Open", nvml.OpenRequest{Root: "/", Library: library})
	require.Eventually(t, func() bool { return m.Sessions() == 1 }, patience, 10*time.Millisecond)
	m.SetHung(true)
	send("Survey", struct{}{})
	require.NoError(t, input.Close())
	require.NoError(t, child.Wait())
}
