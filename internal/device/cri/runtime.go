package cri

import (
	"cmp"

	"riser.io/riser/internal/host"
)

// DefaultRuntime is what runs a pod that names no RuntimeClass.
type DefaultRuntime struct {
	// Name is chosen by Setting in File. Program is empty unless the configuration gives one.
	Name, Program, File, Setting string
	// Usual is the runtime that is the default if nothing is set.
	Usual string
}

// DefaultRuntimes returns the default of each containerd that runs pods, and of CRI-O.
func DefaultRuntimes(r host.Reader) (defaults []DefaultRuntime) {
	var now DefaultRuntime
	programs := map[string]string{}
	choose := func(file, name string) {
		if name != "" {
			now.Name, now.File = name, file
		}
	}
	finish := func() {
		now.Name = cmp.Or(now.Name, now.Usual)
		now.Program = programs[now.Name]
		defaults, programs = append(defaults, now), map[string]string{}
	}
	for _, install := range containerdInstalls {
		files, _, _ := readContainerd(r, install.file) // CheckCDI reports a file that cannot be read.
		if !runsPods(files) {
			continue
		}
		now = DefaultRuntime{File: install.file, Setting: "default_runtime_name", Usual: "runc"}
		for _, file := range files {
			for _, plugin := range []string{pluginV1, pluginV2, pluginV3} {
				settings := file.Plugins[plugin].Containerd
				choose(file.path, settings.Default)
				for name, defined := range settings.Runtimes {
					programs[name] = cmp.Or(defined.Options.Program, programs[name])
				}
			}
		}
		finish()
	}
	files, _, _ := readCRIO(r)
	now = DefaultRuntime{File: crioDir, Setting: "default_runtime", Usual: "crun"}
	for _, file := range files {
		choose(file.path, file.CRIO.Runtime.Default)
		for name, defined := range file.CRIO.Runtime.Runtimes {
			programs[name] = cmp.Or(defined.Program, programs[name])
		}
	}
	finish()
	return defaults
}
