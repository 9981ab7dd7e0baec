package nvidia

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/host"
)

// ledgerFile is in memory, as is all that it lists, so a reboot ends them together.
const ledgerFile = "/run/riser/nvidia.json"

// ledger is what outlives the agent, but not the boot.
type ledger struct {
	machine host.Machine

	// Made has the files that Riser made, each with a mark that tells it from a successor.
	Made map[string]string `json:"made,omitempty"`
	// Loaded are the host's optional modules that Riser has loaded.
	Loaded []string `json:"loaded,omitempty"`
	// Profiles are by product. Remembering them spares turning MIG on again only to find that a
	// pool's profile is not among them.
	Profiles map[string][]v1alpha1.MIGProfile `json:"profiles,omitempty"`
	// ContainedECC is how many of each GPU's memory errors harmed only the application that met them.
	ContainedECC map[string]uint64 `json:"containedECC,omitempty"`
	// Links has, by UUID, each GPU's NVLinks when the most of them were up.
	Links map[string]links `json:"links,omitempty"`
}

// load reads the file, once. If the file is missing or damaged, Riser takes nothing for its own.
func (l *ledger) load() {
	if l.Made != nil {
		return
	}
	var stored ledger
	if json.Unmarshal([]byte(host.Text(l.machine, ledgerFile)), &stored) != nil {
		stored = ledger{}
	}
	l.Made, l.Profiles, l.ContainedECC = orEmpty(stored.Made), orEmpty(stored.Profiles), orEmpty(stored.ContainedECC)
	l.Links, l.Loaded = orEmpty(stored.Links), stored.Loaded
}

func orEmpty[V any](m map[string]V) map[string]V {
	if m == nil {
		return map[string]V{}
	}
	return m
}

func (l *ledger) save() error {
	data, _ := json.Marshal(l) // Plain data always encodes.
	return l.machine.Files().WriteFile(ledgerFile, data, 0o644)
}

// mark returns a link's target or another file's time, or "" if there is no such file.
func (l *ledger) mark(file string) string {
	if target, err := l.machine.Readlink(file); err == nil {
		return target
	}
	if info, err := l.machine.Stat(file); err == nil {
		return strconv.FormatInt(info.ModTime().UnixNano(), 10)
	}
	return ""
}

// unmarked stands for the mark of a file that is about to be made.
const unmarked = "?"

// owns reports whether a file exists and was made by Riser.
func (l *ledger) owns(file string) bool {
	mark := l.mark(file)
	return mark != "" && slices.Contains([]string{mark, unmarked}, l.Made[file])
}

// create has a file created, and notes it as Riser's even if the agent is killed meanwhile.
func (l *ledger) create(file string, create func() error) error {
	l.Made[file] = unmarked
	if err := l.save(); err != nil {
		return err
	}
	if err := create(); err != nil {
		delete(l.Made, file)
		return errors.Join(fmt.Errorf("creating %s: %w", file, host.Cause(err)), l.save())
	}
	l.Made[file] = l.mark(file)
	return l.save()
}

// remove removes the files that Riser made and that unwanted picks.
func (l *ledger) remove(unwanted func(file string) bool) error {
	for _, file := range slices.Sorted(maps.Keys(l.Made)) {
		if !unwanted(file) {
			continue
		}
		if l.owns(file) {
			if err := l.machine.Files().Remove(file); err != nil {
				return err
			}
		}
		delete(l.Made, file)
		if err := l.save(); err != nil {
			return err
		}
	}
	return nil
}

// discard removes all that Riser made, and the ledger itself.
func (l *ledger) discard() error {
	if err := l.remove(func(string) bool { return true }); err != nil {
		return err
	}
	return removeWithDir(l.machine, ledgerFile)
}

// removeWithDir removes a file, and its directory if that is then empty.
func removeWithDir(m host.Machine, file string) error {
	if !m.Exists(file) {
		return nil
	}
	if err := m.Files().Remove(file); err != nil {
		return err
	}
	_ = m.Files().Remove(path.Dir(file)) // The directory stays if it holds anything else.
	return nil
}
