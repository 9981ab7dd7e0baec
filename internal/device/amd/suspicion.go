package amd

import (
	"slices"
	"time"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
)

// A fault that needs repair outlasts its cause, and can get the node rebooted. So a state that may pass by
// itself, as while amd-smi partitions a GPU or a link trains, must last this long before it becomes such a fault.
const (
	lostAfter     = 30 * time.Second
	linkDownAfter = 3 * time.Second
	// suspectInterval is the time between scans meanwhile.
	suspectInterval = 3 * time.Second
)

// suspicion is a state of one GPU that becomes a fault once it has lasted for a time.
type suspicion struct {
	address string
	code    v1alpha1.FaultCode
	after   time.Duration
}

// confirmed notes that a scan has seen a state, and reports whether that has lasted long enough, or is known already.
func (s *session) confirmed(found *findings, state suspicion) bool {
	since, seen := found.formerSuspicions[state]
	if !seen {
		since = time.Now()
	}
	s.suspicions[state] = since
	known := slices.ContainsFunc(s.earlierFaults(found, state.address), func(f device.Fault) bool { return f.Code == state.code && f.NeedsRepair() })
	return known || time.Since(since) >= state.after
}

// addSuspect adds a fault to the findings. Until it is confirmed it needs no repair, and only keeps new pods off the GPU.
func (s *session) addSuspect(found *findings, address string, fault device.Fault, after time.Duration) {
	if !s.confirmed(found, suspicion{address, fault.Code, after}) {
		fault.Recovery = v1alpha1.RecoveryNone
	}
	found.addFaults(address, fault)
}

// nextPoll returns the time until the next scan.
func (s *session) nextPoll() time.Duration {
	for state, since := range s.suspicions {
		if time.Since(since) < state.after+suspectInterval {
			return suspectInterval
		}
	}
	return pollInterval
}
