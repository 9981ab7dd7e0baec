// Package journal stores, on the node, what the agent must not lose when it is killed: the last
// spec that it was given, and what it found before it changed anything.
package journal

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"slices"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/host"
	"riser.io/riser/internal/plan"
)

const (
	dir = "/var/lib/riser"
	// Path is where the journal lies on the host.
	Path = dir + "/journal.json"
	// ClaimsPath is the DRA driver's record, which is apart from the journal, because the kubelet's calls write it between passes.
	ClaimsPath = dir + "/claims.json"
	// bootPath has the journal while Path cannot be written. This file is in memory, and ends with the boot.
	bootPath = "/var/run/riser/journal.json"
)

// version goes up whenever an older agent would misread, or drop, something that is stored.
// migrate.go reads the earlier versions.
const version = 4

// Journal is the agent's durable state.
type Journal struct {
	// Machine is the one that wrote it. Version 1 does not say.
	Machine Machine `json:"machine,omitzero"`
	// Spec is the last that the operator gave, or nil if there has been none.
	Spec  *v1alpha1.DeviceNodeSpec `json:"spec,omitempty"`
	State plan.State               `json:"memory,omitzero"`
}

type file struct {
	Version int `json:"version"`
	Journal
}

// Load reads a machine's journal. Where there is none, it returns an empty one.
func Load(r host.Reader) (*Journal, error) {
	const remedy = "Put back a copy. If you delete the file instead, Riser treats the devices' present settings as their original ones"
	var stored file
	for _, path := range []string{bootPath, Path} {
		if found, err := (Format{Path: path, Version: version, Remedy: remedy}).Read(r.ReadFile, &stored); err != nil {
			return nil, err
		} else if found {
			break
		}
	}
	return &stored.Journal, nil
}

// Save stores the journal durably. With nothing left to remember, it removes it.
func (j *Journal) Save(root host.Files) error {
	store := j.write
	if j.empty() {
		// A driver that was retained leaves its record, and only the journal says whose that is.
		if records, err := driverRecords(root); err != nil {
			return err
		} else if len(records) == 0 {
			store = remove
		}
	}
	if err := store(root, Path); err != nil {
		return err
	}
	if err := root.Remove(bootPath); err != nil {
		return fmt.Errorf("removing %s: %w", bootPath, host.Cause(err))
	}
	return nil
}

// SaveForBoot stores the journal until the next reboot, when the last one that was saved counts
// again. That is enough to offer units by, but not to take a step by.
func (j *Journal) SaveForBoot(root host.Files) error { return j.write(root, bootPath) }

func (j *Journal) write(root host.Files, path string) error {
	data, err := json.MarshalIndent(file{Version: version, Journal: *j}, "", "  ")
	if err != nil {
		return err
	}
	if err := root.WriteFile(path, append(data, '\n'), 0o600); err != nil {
		return fmt.Errorf("writing %s: %w. Check that its disk is writable and has room", path, host.Cause(err))
	}
	return nil
}

func (j *Journal) empty() bool {
	s, hasPolicies := j.State, j.Spec != nil && len(j.Spec.Policies) > 0
	faulty := slices.ContainsFunc(slices.Collect(maps.Values(s.Devices)), func(record plan.DeviceRecord) bool { return len(record.Faults()) > 0 })
	return !hasPolicies && !faulty && len(s.Originals)+len(s.Drivers)+len(s.Offers)+len(s.Quarantines)+len(s.Operations) == 0
}

func remove(root host.Files, file string) error {
	if err := cmp.Or(root.Remove(file+host.TempSuffix), root.Remove(file)); err != nil {
		return fmt.Errorf("removing %s: %w", file, host.Cause(err))
	}
	_ = root.Remove(path.Dir(file)) // The directory stays if it is a mount point, or holds someone else's files.
	return nil
}

// Accept makes spec the journal's own. A policy that spec does not mention at all, as when the
// DeviceNode was made anew, is released in the way that it last asked for.
func (j *Journal) Accept(spec *v1alpha1.DeviceNodeSpec) {
	next := spec.DeepCopy()
	if j.Spec != nil {
		mentioned := policyNames(next)
		for _, policy := range j.Spec.Policies {
			if !slices.Contains(mentioned, policy.Name) {
				next.Released = append(next.Released, policy.Release())
			}
		}
	}
	j.Spec = next
}
