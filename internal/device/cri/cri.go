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
	for _, c := range slices.Concat(readContainerds(r), readCRIO(r)) {
		support := c.cdiSupport()
		found = append(found, CDISupport{support.State, c.runtime + ": " + support.Message})
	}

	if len(found) == 0 {
		return []CDISupport{{Unknown, "found no configuration of containerd or CRI-O for Kubernetes. " +
			"CDI is on by default in CRI-O and containerd 2; containerd 1.7 needs enable_cdi = true"}}
	}
	return found
}

// CDIUnset says why containerd 1.7 would have CDI off on this machine, and how to turn CDI on. The answer is
// empty if a configuration turns CDI on, or cannot be read.
func CDIUnset(r host.Reader) (why string) {
	for _, c := range readContainerds(r) {
		support := c.cdiSupport()
		if c.err != nil || support.State == On {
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

// DefaultRuntime is what runs a pod that names no RuntimeClass.
type DefaultRuntime struct {
	// Name is chosen by Setting in File. Program is empty unless the configuration gives one.
	Name, Program, File, Setting string
	// Usual is the runtime that is the default if nothing is set.
	Usual string
}

// DefaultRuntimes returns the default of each containerd that runs pods, and of CRI-O.
func DefaultRuntimes(r host.Reader) (defaults []DefaultRuntime) {
	for _, c := range slices.Concat(readContainerds(r), readCRIO(r)) {
		chosen := c.unset
		chosen.Name = chosen.Usual
		for _, s := range c.sections {
			if s.defaultRuntime != "" {
				chosen.Name, chosen.File = s.defaultRuntime, s.file
			}
		}
		for _, s := range c.sections {
			chosen.Program = cmp.Or(s.programOf(chosen.Name), chosen.Program)
		}
		defaults = append(defaults, chosen)
	}
	return defaults
}

// config is the configuration of containerd or of CRI-O.
type config struct {
	runtime string
	// sections are in the order in which they apply.
	sections []section
	// enabled says whether CDI is on, wherever the runtime looks for specs.
	enabled CDISupport
	// unset is the default runtime if no section names another.
	unset DefaultRuntime
	// hookDirs hold the definitions of OCI hooks.
	hookDirs []string
	err      error
}

// section is the part of one file that is about pods.
type section struct {
	cdiSettings
	file, plugin, defaultRuntime string
	programOf                    func(runtime string) string
}

// cdiSettings have the same names in both runtimes. CRI-O has no Enable.
type cdiSettings struct {
	Enable   *bool     `toml:"enable_cdi"`
	SpecDirs *[]string `toml:"cdi_spec_dirs"`
}

func (c config) cdiSupport() CDISupport {
	if c.err != nil {
		return CDISupport{Unknown, c.err.Error()}
	}
	isRisers := func(dir string) bool { return path.Clean(dir) == "/var/run/cdi" || path.Clean(dir) == "/run/cdi" }
	support := c.enabled
	for _, s := range c.sections {
		switch {
		case s.SpecDirs == nil || c.enabled.State == Off:
		case slices.ContainsFunc(*s.SpecDirs, isRisers):
			support = c.enabled
		default:
			support = CDISupport{Off, fmt.Sprintf("cdi_spec_dirs in %s leaves out /var/run/cdi. Add it, and restart the runtime", s.file)}
		}
	}
	return support
}

// ReadTOML decodes one of a machine's configuration files.
func ReadTOML(r host.Reader, file string, into any) error {
	data, err := r.ReadFile(file)
	if err == nil {
		err = toml.Unmarshal(data, into)
	}
	if err != nil {
		return fmt.Errorf("%s cannot be read: %w", file, host.Cause(err))
	}
	return nil
}
