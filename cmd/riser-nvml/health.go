//go:build cgo && linux

package main

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"slices"
	"time"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	protocol "riser.io/riser/internal/device/nvidia/nvml"
)

// pulse is what a few calls tell of a GPU. A survey takes about a hundred, so one is made only when the pulse changes.
type pulse struct {
	result       nvml.Return
	recovery     protocol.Recovery
	ecc          uint64
	memory       protocol.Memory
	slowed       bool
	fabricHealth protocol.FabricHealth
	fabricState  [2]uint32
	migMode      [2]int
	// slices are the handles of its MIG devices, which someone else may make and destroy.
	slices string
}

// pulseChanged reports whether any GPU's pulse differs from the last one taken.
func (s *Service) pulseChanged() (changed bool) {
	for index, card := range s.cards {
		if !card.changing.TryRLock() {
			continue
		}
		handle, ret := s.nvml.DeviceGetHandleByIndex(index)
		now := pulse{result: ret}
		if ret == nvml.SUCCESS {
			now = s.takePulse(card, handle)
		}
		changed = card.notePulse(now) || changed
		card.changing.RUnlock()
	}
	return changed
}

func (c *card) notePulse(now pulse) (changed bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	changed, c.pulse = now != c.pulse, now
	return changed
}

// takePulse leaves out whatever a GPU does not tell, since failing to read a health signal is no fault.
func (s *Service) takePulse(card *card, handle nvml.Device) (now pulse) {
	fields := []nvml.FieldValue{
		{FieldId: nvml.FI_DEV_GET_GPU_RECOVERY_ACTION},
		{FieldId: nvml.FI_DEV_ECC_DBE_VOL_TOTAL},
		{FieldId: nvml.FI_DEV_REMAPPED_PENDING},
		{FieldId: nvml.FI_DEV_RETIRED_PENDING},
		{FieldId: nvml.FI_DEV_REMAPPED_FAILURE},
	}
	if now.result = handle.GetFieldValues(fields); now.result == nvml.SUCCESS {
		now.recovery, now.ecc = recovery(fields[0]), valueOf(fields[1])
		now.memory = protocol.Memory{RepairPending: valueOf(fields[2])+valueOf(fields[3]) > 0, RowsKnown: told(fields[4]), RemapFailed: valueOf(fields[4]) > 0}
	}
	now.slowed = card.slowed(s.clockReasons(handle))
	now.fabricState, now.fabricHealth = s.fabricPulse(handle)
	if current, pending, ret := handle.GetMigMode(); ret == nvml.SUCCESS {
		now.migMode = [2]int{current, pending}
	}
	if now.migMode[0] == nvml.DEVICE_MIG_ENABLE {
		count, _ := handle.GetMaxMigDeviceCount()
		for index := range count {
			if slice, ret := handle.GetMigDeviceHandleByIndex(index); ret == nvml.SUCCESS {
				now.slices += fmt.Sprint(index, slice)
			}
		}
	}
	return now
}

func told(field nvml.FieldValue) bool { return nvml.Return(field.NvmlReturn) == nvml.SUCCESS }

// valueOf returns a field's number, or 0 if the driver has not told it.
func valueOf(field nvml.FieldValue) uint64 {
	switch kind := nvml.ValueType(field.ValueType); {
	case !told(field):
		return 0
	case kind == nvml.VALUE_TYPE_UNSIGNED_LONG, kind == nvml.VALUE_TYPE_UNSIGNED_LONG_LONG, kind == nvml.VALUE_TYPE_SIGNED_LONG_LONG:
		return binary.NativeEndian.Uint64(field.Value[:])
	default:
		return uint64(binary.NativeEndian.Uint32(field.Value[:]))
	}
}

func recovery(field nvml.FieldValue) protocol.Recovery {
	if !told(field) {
		return ""
	}
	actions := map[nvml.DeviceGpuRecoveryAction]protocol.Recovery{
		nvml.GPU_RECOVERY_ACTION_NONE:                protocol.RecoveryNone,
		nvml.GPU_RECOVERY_ACTION_GPU_RESET:           protocol.RecoveryReset,
		nvml.GPU_RECOVERY_ACTION_BUS_RESET:           protocol.RecoveryReset,
		nvml.GPU_RECOVERY_ACTION_NODE_REBOOT:         protocol.RecoveryReboot,
		nvml.GPU_RECOVERY_ACTION_SYSTEM_REBOOT:       protocol.RecoveryReboot,
		nvml.GPU_RECOVERY_ACTION_DRAIN_P2P:           protocol.RecoveryDrainP2P,
		nvml.GPU_RECOVERY_ACTION_DRAIN_AND_RESET:     protocol.RecoveryDrainAndReset,
		nvml.GPU_RECOVERY_ACTION_RECOVER_IMEX_DOMAIN: protocol.RecoveryIMEX,
	}
	return cmp.Or(actions[nvml.DeviceGpuRecoveryAction(valueOf(field))], protocol.RecoveryOther)
}

// clockReasons says why a GPU's clocks are lower than they could be. The function was renamed in driver 535.
func (s *Service) clockReasons(handle nvml.Device) (reasons uint64) {
	if s.has("nvmlDeviceGetCurrentClocksEventReasons") {
		reasons, _ = handle.GetCurrentClocksEventReasons()
	} else {
		reasons, _ = handle.GetCurrentClocksThrottleReasons()
	}
	return reasons
}

// slowed reports whether the hardware is slowing the GPU. The driver also gives the plain reason
// for a moment while it changes the clocks, so that one counts only if it lasts.
func (c *card) slowed(reasons uint64) bool {
	const withCause = nvml.ClocksThrottleReasonHwThermalSlowdown | nvml.ClocksThrottleReasonHwPowerBrakeSlowdown
	c.mu.Lock()
	defer c.mu.Unlock()
	if reasons&(withCause|nvml.ClocksThrottleReasonHwSlowdown) == 0 {
		c.slowedSince = time.Time{}
		return false
	}
	c.slowedSince = cmp.Or(c.slowedSince, time.Now())
	return reasons&withCause != 0 || time.Since(c.slowedSince) > pulseInterval/2
}

// fabricPulse returns the state and the status of a GPU's registration, and the health that newer drivers tell with them.
func (s *Service) fabricPulse(handle nvml.Device) (state [2]uint32, health protocol.FabricHealth) {
	if s.has("nvmlDeviceGetGpuFabricInfoV") {
		if info, ret := handle.GetGpuFabricInfoV().V3(); ret == nvml.SUCCESS {
			if info.State == nvml.GPU_FABRIC_STATE_COMPLETED {
				health = map[uint8]protocol.FabricHealth{
					nvml.GPU_FABRIC_HEALTH_SUMMARY_UNHEALTHY: protocol.FabricUnhealthy, nvml.GPU_FABRIC_HEALTH_SUMMARY_LIMITED_CAPACITY: protocol.FabricLimited,
				}[info.HealthSummary]
			}
			return [2]uint32{uint32(info.State), info.Status}, health
		}
	}
	if s.has("nvmlDeviceGetGpuFabricInfo") {
		info, _ := handle.GetGpuFabricInfo()
		state = [2]uint32{uint32(info.State), info.Status}
	}
	return state, ""
}

// memory adds to a pulse the limits that a GPU passes only slowly. The two numbers are those of NVIDIA's DCGM.
func (s *Service) memory(handle nvml.Device, now pulse) protocol.Memory {
	const retiredPagesLimit, remappedRowsLimit = 63, 512
	memory := now.memory
	fields := []nvml.FieldValue{{FieldId: nvml.FI_DEV_RETIRED_SBE}, {FieldId: nvml.FI_DEV_RETIRED_DBE}, {FieldId: nvml.FI_DEV_REMAPPED_UNC}}
	switch ret := handle.GetFieldValues(fields); {
	case ret != nvml.SUCCESS:
	case valueOf(fields[0])+valueOf(fields[1]) >= retiredPagesLimit:
		memory.WornOut = "it has retired as many pages of memory as it can"
	case valueOf(fields[2]) >= remappedRowsLimit:
		memory.WornOut = "it has remapped too many rows of memory"
	}
	if s.has("nvmlDeviceGetSramEccErrorStatus") {
		if status, ret := handle.GetSramEccErrorStatus(); ret == nvml.SUCCESS && status.BThresholdExceeded != 0 {
			memory.WornOut = "its uncorrectable SRAM errors have passed NVIDIA's threshold"
		}
	}
	if s.has("nvmlDeviceGetUnrepairableMemoryFlag_v1") {
		if status, ret := handle.GetUnrepairableMemoryFlag_v1(); ret == nvml.SUCCESS && status.BUnrepairableMemory != 0 {
			memory.WornOut = "it has memory that cannot be repaired"
		}
	}
	if s.has("nvmlDeviceGetRepairStatus") {
		if status, ret := handle.GetRepairStatus(); ret == nvml.SUCCESS && status.BChannelRepairPending|status.BTpcRepairPending != 0 {
			memory.RepairPending = true
		}
	}
	return memory
}

// links reads a GPU's NVLinks into gpu.
func (s *Service) links(c *checks, handle nvml.Device, gpu *protocol.GPU) {
	// The totals are from before Ampere, the next two counters from Ampere and Hopper, and the last from NVLink 5.
	counters := []nvml.FieldValue{{FieldId: nvml.FI_DEV_NVLINK_REPLAY_ERROR_COUNT_TOTAL}, {FieldId: nvml.FI_DEV_NVLINK_RECOVERY_ERROR_COUNT_TOTAL}}
	for _, link := range linksUp(c, handle) {
		gpu.LinksUp++
		for _, id := range []uint32{nvml.FI_DEV_NVLINK_ERROR_DL_REPLAY, nvml.FI_DEV_NVLINK_ERROR_DL_RECOVERY, nvml.FI_DEV_NVLINK_COUNT_LINK_RECOVERY_EVENTS} {
			counters = append(counters, nvml.FieldValue{FieldId: id, ScopeId: uint32(link)})
		}
		if !gpu.NVSwitch && s.has("nvmlDeviceGetNvLinkRemoteDeviceType") {
			kind, ret := handle.GetNvLinkRemoteDeviceType(link)
			gpu.NVSwitch = c.want(ret, "its NVLinks") && kind == nvml.NVLINK_DEVICE_TYPE_SWITCH
		}
		if gpu.NVSwitch {
			gpu.Peers = nil
		} else if pci, ret := handle.GetNvLinkRemotePciInfo(link); c.want(ret, "its NVLinks") {
			gpu.Peers = append(gpu.Peers, address(pci))
		}
	}
	slices.Sort(gpu.Peers)
	gpu.Peers = slices.Compact(gpu.Peers)
	if gpu.LinksUp > 0 && handle.GetFieldValues(counters) == nvml.SUCCESS {
		for _, counter := range counters {
			gpu.LinkErrors += valueOf(counter)
		}
	}
}

// linksUp returns the numbers of the NVLinks that are not down. Only the field tells a link that is asleep from one that is down.
func linksUp(c *checks, handle nvml.Device) (up []int) {
	states := make([]nvml.FieldValue, nvml.NVLINK_MAX_LINKS)
	for link := range states {
		states[link] = nvml.FieldValue{FieldId: nvml.FI_DEV_NVLINK_GET_STATE, ScopeId: uint32(link)}
	}
	hasField := handle.GetFieldValues(states) == nvml.SUCCESS && slices.ContainsFunc(states, told)
	for link, field := range states {
		isUp := hasField && valueOf(field) != nvml.NVLINK_STATE_INACTIVE
		if !hasField {
			state, ret := handle.GetNvLinkState(link)
			isUp = c.want(ret, "its NVLinks") && state == nvml.FEATURE_ENABLED
		}
		if isUp {
			up = append(up, link)
		}
	}
	return up
}
