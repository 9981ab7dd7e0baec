package agent

import (
	"context"
	"log/slog"
	"slices"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/nic"
)

// loadConnectionManager loads the module that makes RDMA-CM's device file, if a pool hands that out. Only the package
// rdma-core loads it at boot, and a minimal host lacks that. The load is tried once, and the plan warns while the file is missing.
func (a *agent) loadConnectionManager(ctx context.Context, spec *v1alpha1.DeviceNodeSpec) {
	wanted := slices.ContainsFunc(spec.Policies, func(policy v1alpha1.AssignedPolicy) bool {
		return slices.ContainsFunc(policy.Pools, func(pool v1alpha1.Pool) bool { return pool.RDMA })
	})
	if !wanted || a.triedConnectionManager || nic.RDMAMode(a.reader) == "" {
		return
	}
	a.triedConnectionManager = true
	if a.reader.Exists(device.ConnectionManagerNode) {
		return
	}
	if err := a.runProgram(ctx, "modprobe", func(ctx context.Context) error { return a.machine.LoadModule(ctx, "rdma_ucm") }); err != nil {
		slog.Warn("The module rdma_ucm cannot be loaded", "error", err)
	}
}

// runProgram bounds the wait for one of the host's programs, which cannot be killed while the kernel blocks it.
func (a *agent) runProgram(ctx context.Context, name string, run func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, diskTimeout)
	defer cancel()
	return a.programs.Do(name, func() error { return run(ctx) })
}
