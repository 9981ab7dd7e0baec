// Package journal stores, on the node, what the agent must not lose when it is killed: the last
// spec that it was given, and what it found before it changed anything.
package journal

import (
	"encoding/json"
	"errors"
	"fmt"
	"path"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/host"
	"riser.io/riser/internal/plan"
)

// Path is where the journal lies on the host.
const Path = "/var/lib/riser/journal.json"

// version goes up whenever an older agent would misread, or drop, something that is stored.
// Version 2 only adds optional fields to version 1.
const version = 2

// Journal is the agent's durable state.
type Journal struct {
	// Spec is the last that the operator gave, or nil if there has been none.
	Spec   *v1alpha1.DeviceNodeSpec `json:"spec,omitempty"`
	Memory plan.Memory              `json:"memory,omitzero"`
}

type file struct {
	Version int `json:"version"`
	Journal
}

// Load reads a machine's journal. Where there is none, it returns an empty one.
func Load(r host.Reader) (*Journal, error) {
	var stored file
	const remedy = "Put back a copy, or delete it to take the devices as they are now for their original state"
	if _, err := (Format{Path: Path, Version: version, Remedy: remedy}).Read(r.ReadFile, &stored); err != nil {
		return nil, err
	}
	return &stored.Journal, nil
}

// Save stores the journal durably. With nothing left to remember, it removes it.
func (j *Journal) Save(root *host.Root) error {
	if j.empty() {
		return remove(root)
	}
	data, err := json.MarshalIndent(file{Version: version, Journal: *j}, "", "  ")
	if err != nil {
		return err
	}
	if err := root.WriteFile(Path, append(data, '\n'), 0o600); err != nil {
		return fmt.Errorf("writing %s: %w. Check that its disk is writable and has room", Path, host.Cause(err))
	}
	return nil
}

func (j *Journal) empty() bool {
	m := j.Memory
	return (j.Spec == nil || len(j.Spec.Policies) == 0) && len(m.Originals)+len(m.Offers) == 0 && m.Change == nil
}

func remove(root *host.Root) error {
	if err := errors.Join(root.Remove(Path+host.TempSuffix), root.Remove(Path)); err != nil {
		return fmt.Errorf("removing %s: %w", Path, host.Cause(err))
	}
	_ = root.Remove(path.Dir(Path)) // It stays if it is a mount point, or holds someone else's files.
	return nil
}

// Accept makes spec the journal's own. A policy that spec does not mention at all, as when the
// DeviceNode was made anew, is released in the way that it last asked for.
func (j *Journal) Accept(spec *v1alpha1.DeviceNodeSpec) {
	next := spec.DeepCopy()
	if j.Spec != nil {
		mentioned := map[string]bool{}
		for _, policy := range next.Policies {
			mentioned[policy.Name] = true
		}
		for _, policy := range next.Released {
			mentioned[policy.Name] = true
		}
		for _, policy := range j.Spec.Policies {
			if !mentioned[policy.Name] {
				next.Released = append(next.Released, policy.Release())
			}
		}
	}
	j.Spec = next
}
