package nvidia

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"

	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/mig"
	"riser.io/riser/internal/device/nvidia/nvml"
	"riser.io/riser/internal/host"
)

// madeFile says what Riser has done to GPUs for claims. It is on disk because Ampere's MIG mode outlasts a reboot.
const (
	madeFile    = "/var/lib/riser/nvidia-slices.json"
	madeVersion = 1
)

type madeRecord struct {
	Version int `json:"version"`
	// GPUs are by UUID.
	GPUs map[string]made `json:"gpus"`
}

// made is what Riser has done to one GPU, or is about to. Each thing is recorded before it is done, and struck out after it is undone.
type made struct {
	BootID string `json:"bootID"`
	// Mode is true if Riser has turned MIG on.
	Mode   bool           `json:"mode,omitempty"`
	Slices []device.Place `json:"slices,omitempty"`
}

func (m made) empty() bool { return !m.Mode && len(m.Slices) == 0 }

func (m made) equal(other made) bool {
	same := m.BootID == other.BootID && m.Mode == other.Mode && slices.Equal(m.Slices, other.Slices)
	return same || m.empty() && other.empty()
}

func (m made) has(profile string, start int) bool {
	return slices.ContainsFunc(m.Slices, func(p device.Place) bool { return p.Profile == profile && p.Start == start })
}

// stillOn returns the part that a GPU with MIG still shows. What a reboot has ended is no longer Riser's, even if someone has made its like.
func (m made) stillOn(gpu nvml.GPU, bootID string) made {
	const ampere = 8
	sameBoot, modeOn := m.BootID == bootID, gpu.MIG.Enabled || gpu.MIG.PendingEnabled
	modeLasts := sameBoot || gpu.ComputeMajor == ampere
	now := made{BootID: bootID, Mode: m.Mode && modeOn && modeLasts}
	for _, p := range m.Slices {
		if sameBoot && slices.ContainsFunc(gpu.MIG.Instances, func(i mig.Instance) bool { return i.Profile == p.Profile && i.Start == p.Start }) {
			now.Slices = append(now.Slices, p)
		}
	}
	return now
}

// loadMade reads the record, once. It needs mu.
func (s *session) loadMade() (err error) {
	if s.made != nil {
		return nil
	}
	if s.bootID, err = host.BootID(s.site.Reader); err != nil {
		return fmt.Errorf("reading the boot ID: %w", host.Cause(err))
	}
	var stored madeRecord
	switch data, err := s.site.Reader.ReadFile(madeFile); {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return fmt.Errorf("reading %s: %w", madeFile, host.Cause(err))
	case json.Unmarshal(data, &stored) != nil || stored.Version != madeVersion:
		return fmt.Errorf("%s is damaged, or from a later release. Delete it once no pod on the node has a slice", madeFile)
	}
	s.made = orEmpty(stored.GPUs)
	return nil
}

// madeOn returns the record of one GPU, and the present boot.
func (s *session) madeOn(uuid string) (_ made, bootID string, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	err = s.loadMade()
	return s.made[uuid], s.bootID, err
}

// recordMade replaces the record of one GPU, first on disk. It drops the last reading at the same instant,
// or a scan could find a slice there that has just been struck out, and take it for someone else's.
func (s *session) recordMade(uuid string, m made) error {
	s.recording.Lock()
	defer s.recording.Unlock()
	s.mu.Lock()
	all := orEmpty(maps.Clone(s.made))
	s.mu.Unlock()
	if all[uuid].equal(m) {
		return nil
	}
	if all[uuid] = m; m.empty() {
		delete(all, uuid)
	}
	files := s.site.Machine.Files()
	write := func() error {
		data, _ := json.Marshal(madeRecord{madeVersion, all}) // Plain data always encodes.
		return files.WriteFile(madeFile, data, 0o600)
	}
	if len(all) == 0 {
		write = func() error { return errors.Join(files.Remove(madeFile+host.TempSuffix), files.Remove(madeFile)) }
	}
	if err := write(); err != nil {
		return fmt.Errorf("writing %s: %w. Check that its disk is writable and has room", madeFile, host.Cause(err))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.made, s.probe = all, nil; s.conn != nil {
		s.conn.seen.Store(nil)
	}
	return nil
}

// discardMade is for a host whose GPUs Riser no longer serves. Only the entries of lost or faulty GPUs can be left by then. It needs mu.
func (s *session) discardMade() error {
	s.made = nil
	return errors.Join(removeWithDir(s.site.Machine, madeFile+host.TempSuffix), removeWithDir(s.site.Machine, madeFile))
}
