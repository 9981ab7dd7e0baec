package agent

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/plan"
)

// clearTimeout lets the kernel free many GiB of memory.
const clearTimeout = 20 * time.Second

func isShared(f *device.Function) bool { return f.GPU != nil && f.GPU.SharedAccess.Edits != nil }

// hasReplica reports whether one of the kubelet's device IDs stands for a GPU.
func hasReplica(ids []string, f *device.Function) bool {
	return slices.ContainsFunc(ids, func(id string) bool {
		unit, _, _ := strings.Cut(id, "::")
		return unit == f.ID(v1alpha1.ModeContainer)
	})
}

// clearSharedFor readies the shared GPUs among the units that a pod is about to get. The kubelet can give
// out a GPU again before any pass has seen its last pod end.
func (a *agent) clearSharedFor(ids []string) error {
	for _, f := range a.scanned.Load().Devices {
		if !isShared(f) || !hasReplica(ids, f) {
			continue
		}
		if err := a.clearShared(context.Background(), f); err != nil {
			return fmt.Errorf("the /dev/shm of %s cannot be cleared of its last pod's files: %w", f, err)
		}
	}
	return nil
}

// clearFreeShared gives the node back the memory that pods have left on GPUs which are now free. The pass does not wait for that.
func (a *agent) clearFreeShared(ctx context.Context, inv *device.Inventory, usage plan.Usage) {
	for _, f := range inv.Devices {
		if !isShared(f) || usage.Unknown != "" || slices.ContainsFunc(usage.Holders[f.Address], plan.Holder.IsPod) {
			continue
		}
		go func() {
			if err := a.clearShared(ctx, f); err != nil && ctx.Err() == nil {
				slog.Warn("A shared GPU's /dev/shm cannot be cleared", "device", f.Address, "error", err)
			}
		}()
	}
}

func (a *agent) clearShared(ctx context.Context, f *device.Function) error {
	sharer, able := a.scanner.Session(a.Vendors.NameOf(f)).(device.Sharer)
	if !able {
		return nil
	}
	return a.clearing.Do(f.Address, func() error {
		return sharer.ClearShared(f.Address, func() (bool, error) {
			ids, err := a.heldIDs(ctx)
			return hasReplica(ids.UnsortedList(), f), err
		})
	})
}
