package nvidia

import (
	"slices"
	"time"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/nvidia/nvml"
)

// This file judges what one reading of a GPU cannot tell.

const (
	// degradedHold is how long a GPU stays degraded after its last slowdown or link error, so that its status does not flap.
	degradedHold = 10 * time.Minute
	// trainingTime is how long NVLinks may take to come up.
	trainingTime = time.Minute
)

// trend is what earlier readings have shown of a GPU since its last reset.
type trend struct {
	last                     nvml.GPU
	slowedUntil, erringUntil time.Time
	// remapFailed outlasts MIG instances, under which the driver does not tell it.
	remapFailed bool
}

// follow takes the GPU's next reading.
func (t *trend) follow(gpu nvml.GPU, now time.Time) {
	if gpu.Slowed || t.last.Slowed {
		t.slowedUntil = now.Add(degradedHold)
	}
	// Only the links that are up are counted, so a sum tells nothing after one has come or gone.
	if gpu.LinkErrors > t.last.LinkErrors && gpu.LinksUp == t.last.LinksUp {
		t.erringUntil = now.Add(degradedHold)
	}
	if gpu.Memory.RowsKnown {
		t.remapFailed = gpu.Memory.RemapFailed
	}
	t.last = gpu
}

// followTrends takes a reading, and returns by address the faults that it shows together with the earlier ones.
func (s *session) followTrends(read healthReading) map[string][]device.Fault {
	faults, now := map[string][]device.Fault{}, time.Now()
	var ends []time.Time
	for _, gpu := range read.survey.GPUs {
		if s.trends[gpu.Address] == nil {
			s.trends[gpu.Address] = &trend{last: gpu}
		}
		t := s.trends[gpu.Address]
		t.follow(gpu, now)
		add := func(fault device.Fault) { faults[gpu.Address] = append(faults[gpu.Address], fault) }
		if t.remapFailed {
			add(device.Fault{Code: FaultRemapFailed, Detail: "it could not replace a bad row of memory by a spare", Recovery: v1alpha1.RecoveryReplace})
		}
		switch {
		case s.conn == nil || !s.ledger.lacksLink(gpu, read):
		case s.linksMayBeTraining(gpu):
			add(device.Fault{Code: FaultNVLinkDown, Detail: "its NVLinks are not all up yet", Recovery: v1alpha1.RecoveryNone})
			ends = append(ends, now.Add(time.Second))
		default:
			add(device.Fault{Code: FaultNVLinkDown, Detail: "one of its NVLinks is down", Recovery: v1alpha1.RecoveryReset})
		}
		if now.Before(t.erringUntil) {
			add(degraded(FaultNVLinkErrors, "its NVLinks have had to resend or recover. If this lasts, have its bridge or baseboard checked"))
			ends = append(ends, t.erringUntil)
		}
		if now.Before(t.slowedUntil) {
			add(degraded(FaultSlowdown, "its hardware has cut its clock to half or less. Check its cooling and its power supply"))
			ends = append(ends, t.slowedUntil)
		}
	}
	if s.trendEnds != nil {
		s.trendEnds.Stop()
	}
	if len(ends) > 0 {
		s.trendEnds = time.AfterFunc(time.Until(slices.MinFunc(ends, time.Time.Compare)), func() {
			s.forgetReadings()
			s.site.Changed()
		})
	}
	return faults
}

// linksMayBeTraining reports whether a GPU's NVLinks may still come up by themselves: after a GPU has left MIG, after
// the boot or reset that a new child may stand for, and after Fabric Manager has started. A GPU that has registered with
// Fabric Manager is past the last two.
func (s *session) linksMayBeTraining(gpu nvml.GPU) bool {
	justStarted := time.Since(s.conn.started) < trainingTime || s.conn.manager.justStarted()
	settingUp := justStarted && gpu.Fabric.State != nvml.FabricReady
	return settingUp || time.Since(s.lastDivided) < trainingTime
}

func (s *session) noteDividing() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lastDivided = time.Now()
}

// links are a GPU's NVLinks at one time.
type links struct {
	Up     int      `json:"up"`
	Switch bool     `json:"switch,omitempty"`
	Peers  []string `json:"peers,omitempty"`
}

func (l *ledger) noteLinks(gpus []nvml.GPU) {
	for _, gpu := range gpus {
		if gpu.LinksUp > l.Links[gpu.UUID].Up {
			l.Links[gpu.UUID] = links{Up: gpu.LinksUp, Switch: gpu.NVSwitch, Peers: gpu.Peers}
		}
	}
}

// lacksLink reports whether an NVLink of a GPU is down that has been up, or that is up on its like on the same switches.
// Links are down for good reason under MIG, until Fabric Manager has set them up, and towards a GPU that is away.
func (l *ledger) lacksLink(gpu nvml.GPU, read healthReading) bool {
	best, all := l.Links[gpu.UUID], read.survey.GPUs
	if best.Switch {
		setUp := gpu.Fabric.State == nvml.FabricReady || gpu.Fabric.State == "" && !read.unmanagedSwitch
		return usesFabric(gpu) && setUp && slices.ContainsFunc(all, func(other nvml.GPU) bool {
			return other.Name == gpu.Name && l.Links[other.UUID].Switch && l.Links[other.UUID].Up > gpu.LinksUp
		})
	}
	peerIsAway := func(address string) bool {
		return !slices.ContainsFunc(all, func(peer nvml.GPU) bool { return peer.Address == address && usesFabric(peer) })
	}
	return usesFabric(gpu) && gpu.LinksUp < best.Up && !slices.ContainsFunc(best.Peers, peerIsAway)
}
