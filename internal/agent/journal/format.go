package journal

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"

	"riser.io/riser/internal/host"
)

// Format describes a JSON file that the agent stores, and that has a version at its top.
type Format struct {
	Path string
	// Version is the newest that this agent can read.
	Version int
	// Remedy tells an admin what to do if the file is damaged.
	Remedy string
}

// Read decodes the file into contents. Read refuses a version that is too new, and a file without one.
func (f Format) Read(readFile func(string) ([]byte, error), contents any) (found bool, err error) {
	data, err := readFile(f.Path)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	} else if err != nil {
		return false, fmt.Errorf("reading %s: %w", f.Path, host.Cause(err))
	}

	// The version comes first, because the rest of a newer file may not even parse.
	var header struct{ Version int }
	switch err = json.Unmarshal(data, &header); {
	case err != nil:
	case header.Version > f.Version:
		return true, fmt.Errorf("%s has version %d, which is newer than this agent's %d. Go back to the release of Riser that wrote it",
			f.Path, header.Version, f.Version)
	case header.Version < 1:
		err = errors.New("it has no version")
	default:
		err = json.Unmarshal(data, contents)
	}
	if err != nil {
		return true, fmt.Errorf("%s is damaged (%w). %s", f.Path, err, f.Remedy)
	}
	return true, nil
}
