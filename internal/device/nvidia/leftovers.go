package nvidia

import (
	"errors"
	"fmt"
	"time"

	"riser.io/riser/internal/host"
)

// leavingFile identifies the driver container that Riser has asked to go. A container that finds its modules
// in use, as by DCGM, ends all the same, and leaves them and its mount behind.
const leavingFile = "/run/riser/nvidia-leaving"

// containerIdentity tells the driver container whose root is mounted from any later one. It is empty if there is no such root.
func (s *session) containerIdentity() string {
	found := findLibrary(s.site.Reader, containerRoot)
	if found == nil {
		return ""
	}
	return fmt.Sprint(found.library, " ", found.file.ModTime().UnixNano(), " ", s.ledger.mark(containerPIDFile))
}

// noteLeaving records the driver container that is about to be stopped.
func (s *session) noteLeaving() error {
	return s.site.Machine.Files().WriteFile(leavingFile, []byte(s.containerIdentity()), 0o644)
}

// clearLeftovers removes what that container has left, once its pod has gone. It leaves any later container alone.
func (s *session) clearLeftovers() error {
	m := s.site.Machine
	if !m.Exists(leavingFile) {
		return nil
	}
	switch identity := s.containerIdentity(); {
	case identity == "":
		return clearNotes(m)
	case identity != host.Text(m, leavingFile):
		return removeWithDir(m, leavingFile)
	}
	if err := clearDriver(m, host.Machine.UnloadModule); err != nil {
		s.rescanSoon() // No event tells that a module is no longer in use.
		return fmt.Errorf("removing what Riser's driver pod has left: %w", err)
	}
	return nil
}

// clearNotes removes the files that a driver container leaves even when it has unloaded its modules.
func clearNotes(m host.Machine) error {
	if err := errors.Join(m.Files().Remove(containerDigestFile), m.Files().Remove(containerDaemonsFile)); err != nil {
		return err
	}
	return removeWithDir(m, leavingFile)
}

// rescanSoon asks for one scan after watchInterval, however often it is called meanwhile.
func (s *session) rescanSoon() {
	if s.rescan != nil {
		s.rescan.Stop()
	}
	s.rescan = time.AfterFunc(watchInterval, s.site.Changed)
}
