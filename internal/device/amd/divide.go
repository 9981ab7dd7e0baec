package amd

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
)

// Divide implements device.Vendor. The first request that a hive can meet decides its memory mode, and
// the first on each GPU that goes with that decides the GPU's compute mode.
func (Vendor) Divide(gpus []*device.Function, requests map[string][]device.DivisionRequest, found func(*device.Function) map[device.Setting]string) map[string]device.Decision {
	hives := map[string][]*member{}
	for _, f := range gpus {
		if f.GPU != nil {
			hive := cmp.Or(f.GPU.Fabric, f.Address)
			hives[hive] = append(hives[hive], &member{Function: f, found: modesOf(found(f)), refusals: map[int]device.Refusal{}})
		}
	}
	decisions := map[string]device.Decision{}
	for _, members := range hives {
		h := hive{members: members}
		h.decide(requests)
		for _, m := range members {
			if decision := h.decision(m); len(requests[m.Address]) > 0 || len(decision.Settings) > 0 {
				decisions[m.Address] = decision
			}
		}
	}
	return decisions
}

// hive is the GPUs that have one memory mode, while their requests are decided.
type hive struct {
	members []*member
	// first is the request that decided the memory mode, and memory that mode.
	first  *device.DivisionRequest
	memory string
}

type member struct {
	*device.Function
	found modes
	// first is the request that decided the compute mode.
	first    *device.DivisionRequest
	refusals map[int]device.Refusal
}

// decide takes the requests on all members in order of precedence.
func (h *hive) decide(requests map[string][]device.DivisionRequest) {
	type queued struct {
		*member
		device.DivisionRequest
	}
	var all []queued
	for _, m := range h.members {
		for _, request := range requests[m.Address] {
			all = append(all, queued{m, request})
		}
	}
	slices.SortStableFunc(all, func(a, b queued) int { return cmp.Compare(a.Rank, b.Rank) })
	for _, next := range all {
		m := next.member
		if refusal := h.refusalOf(m, next.Partition); refusal != nil {
			m.refusals[next.Rank] = *refusal
			continue
		}
		if h.first == nil {
			h.first, h.memory = &next.DivisionRequest, cmp.Or(next.Partition.Memory, m.found.memory)
		}
		m.first = cmp.Or(m.first, &next.DivisionRequest)
	}
}

// refusalOf says why a member cannot be partitioned so, given what was decided before, or returns nil.
func (h *hive) refusalOf(m *member, want *v1alpha1.Partition) *device.Refusal {
	if want == nil {
		return &device.Refusal{Why: "only NVIDIA's GPUs have MIG. Use partition to divide an AMD GPU"}
	}
	if !m.Knows(SettingCompute) {
		return &device.Refusal{Why: "it has no partition modes. Use a pool without partition for it"}
	}
	memory := cmp.Or(want.Memory, h.memory, m.found.memory)
	if why := h.unsupported(m, want.Compute, memory); why != "" {
		refusal := &device.Refusal{Why: why}
		if want.Memory == "" && h.first != nil && h.unsupported(m, want.Compute, m.found.memory) == "" {
			refusal.Winner = &h.first.Rank
		}
		return refusal
	}
	switch {
	case h.first != nil && memory != h.memory:
		return &device.Refusal{
			Why:    fmt.Sprintf("its memory mode is to be %s, and is the same for all GPUs of an XGMI hive. Ask for that mode", h.memory),
			Winner: &h.first.Rank,
		}
	case m.first != nil && want.Compute != "" && want.Compute != h.compute(m):
		return &device.Refusal{
			Why:    fmt.Sprintf("its compute mode is to be %s. Ask for that mode, or select other GPUs", h.compute(m)),
			Winner: &m.first.Rank,
			Taken:  true,
		}
	default:
		return nil
	}
}

// unsupported says why the hardware cannot have these modes, or returns "". compute may be empty.
func (h *hive) unsupported(m *member, compute, memory string) string {
	if choices := memoryChoices(m.GPU); !slices.Contains(choices, memory) {
		return fmt.Sprintf("it has no memory mode %s. %s", memory, choose(choices))
	}
	for _, other := range h.members {
		if choices := memoryChoices(other.GPU); !slices.Contains(choices, memory) {
			return fmt.Sprintf("%s, in the same XGMI hive, has no memory mode %s. %s", other.Address, memory, choose(choices))
		}
	}
	if memory != currentModes(m.GPU).memory && len(m.GPU.AMD.AbsentPeers) > 0 {
		return needsPeers(m.GPU.AMD.AbsentPeers)
	}
	if memory != currentModes(m.GPU).memory && m.GPU.AMD.ReloadObstacle != "" {
		return "its memory mode cannot change: " + m.GPU.AMD.ReloadObstacle
	}
	choices := computeChoices(m.GPU, memory)
	if len(choices) == 0 {
		return fmt.Sprintf("it has no compute mode that goes with the memory mode %s. Choose another memory mode", memory)
	}
	if compute == "" || slices.Contains(choices, compute) {
		return ""
	}
	why := fmt.Sprintf("it has no compute mode %s with the memory mode %s. %s", compute, memory, choose(choices))
	for _, other := range memoryChoices(m.GPU) {
		if slices.Contains(computeChoices(m.GPU, other), compute) {
			return why + ", or the memory mode " + other
		}
	}
	return why
}

func choose(choices []string) string {
	if len(choices) == 1 {
		return "Choose " + choices[0]
	}
	return "Choose one of " + strings.Join(choices, ", ")
}

// compute returns the compute mode that a member is to have.
func (h *hive) compute(m *member) string {
	if m.first != nil && m.first.Partition.Compute != "" {
		return m.first.Partition.Compute
	}
	return computeAfter(m.GPU, h.memory, m.found.compute)
}

func (h *hive) decision(m *member) device.Decision {
	decision := device.Decision{Refusals: m.refusals}
	if h.first == nil {
		return decision
	}
	decision.Rank = cmp.Or(m.first, h.first).Rank
	decision.Settings = map[device.Setting]string{}
	decide := func(setting device.Setting, value string) {
		if m.Knows(setting) {
			decision.Settings[setting] = value
		}
	}
	if h.first.Partition.Memory != "" {
		decide(SettingMemory, h.memory)
	}
	// A compute mode that nobody asks for cannot stay as it was found if the memory mode rules it out.
	requested := m.first != nil && m.first.Partition.Compute != ""
	if compute := h.compute(m); requested || compute != m.found.compute {
		decide(SettingCompute, compute)
	}
	return decision
}
