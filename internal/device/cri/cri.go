// Package cri tells from a machine's files whether its container runtime follows the CDI specs
// that Riser writes. It only reads: a runtime's configuration belongs to its distribution.
package cri

import (
	"cmp"
	"fmt"
	"path"
	"slices"

	"github.com/pelletier/go-toml/v2"

	"riser.io/riser/internal/host"
)

// State says whether CDI works.
type State string

// The states.
const (
	On      State = "on"
	Off     State = "off"
	Unknown State = "unknown"
)

// CDISupport is the verdict on one runtime.
type CDISupport struct {
	State State
	// Message names the runtime, the file that decides and, unless CDI is on, the fix.
	Message string
}

// CheckCDI returns a verdict for each runtime that is configured on the machine, and at least one.
func CheckCDI(r host.Reader) []CDISupport {
	var found []CDISupport
	add := func(runtime string, support CDISupport, configured bool) {
		if configured {
			found = append(found, CDISupport{support.State, runtime + ": " + support.Message})
		}
	}
	for _, install := range containerdInstalls {
		support, configured := checkContainerd(r, install.file)
		add(install.name, support, configured)
	}
	support, configured := checkCRIO(r)
	add("CRI-O", support, configured)

	if len(found) == 0 {
		return []CDISupport{{Unknown, "found no configuration of containerd or CRI-O for Kubernetes. " +
			"CDI is on by default in CRI-O and containerd 2; containerd 1.7 needs enable_cdi = true"}}
	}
	return found
}

// CDIUnset says why containerd 1.7 would have CDI off on this machine, and how to turn it on. It is empty if a
// configuration turns it on, or cannot be read.
func CDIUnset(r host.Reader) (why string) {
	for _, install := range containerdInstalls {
		if _, _, err := readContainerd(r, install.file); err != nil {
			return ""
		}
		support, configured := checkContainerd(r, install.file)
		if configured && support.State == On {
			return ""
		}
		why = cmp.Or(why, support.Message)
	}
	if why == "" && !r.Exists(crioDir) {
		return fmt.Sprintf("Riser found no configuration of containerd, whose release 1.7 has CDI off by default. "+
			"Set enable_cdi = true under [plugins.%q] in %s, or link that path to the file in use", pluginV2, containerdConfig)
	}
	return why
}

// cdiSettings have the same names in both runtimes. CRI-O has no Enable.
type cdiSettings struct {
	Enable   *bool     `toml:"enable_cdi"`
	SpecDirs *[]string `toml:"cdi_spec_dirs"`
}

// specDirs follows cdi_spec_dirs through a runtime's files. Its default suits Riser.
type specDirs struct {
	// excludedIn is the file whose setting holds, if that leaves Riser's directory out.
	excludedIn string
}

func (d *specDirs) update(file string, settings cdiSettings) {
	if settings.SpecDirs == nil {
		return
	}
	d.excludedIn = file
	if slices.ContainsFunc(*settings.SpecDirs, func(dir string) bool {
		return path.Clean(dir) == "/var/run/cdi" || path.Clean(dir) == "/run/cdi"
	}) {
		d.excludedIn = ""
	}
}

// check returns support, unless the runtime does not look where Riser writes.
func (d *specDirs) check(support CDISupport) CDISupport {
	if d.excludedIn == "" || support.State == Off {
		return support
	}
	return CDISupport{Off, fmt.Sprintf("cdi_spec_dirs in %s leaves out /var/run/cdi. Add it, and restart the runtime", d.excludedIn)}
}

// ReadTOML decodes one of a machine's configuration files.
func ReadTOML(r host.Reader, file string, into any) error {
	data, err := r.ReadFile(file)
	if err != nil {
		return err
	}
	return toml.Unmarshal(data, into)
}

func unreadable(file string, err error) CDISupport {
	return CDISupport{Unknown, fmt.Sprintf("%s cannot be read: %v", file, host.Cause(err))}
}

// glob returns the paths that match a pattern with wildcards in its last element, sorted.
func glob(r host.Reader, pattern string) []string {
	dir, wanted := path.Split(pattern)
	names, _ := r.ReadDir(dir) // As for the runtimes, a directory that cannot be listed matches nothing.
	var paths []string
	for _, name := range names {
		if ok, _ := path.Match(wanted, name); ok {
			paths = append(paths, dir+name)
		}
	}
	return paths
}
