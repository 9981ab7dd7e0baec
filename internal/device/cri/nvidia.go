package cri

import (
	"cmp"
	"fmt"
	"path"
	"strings"

	"riser.io/riser/internal/host"
)

// defaultRuntime follows through a runtime's files the program that runs a pod which names no RuntimeClass.
type defaultRuntime struct {
	// name is the default among programs, and file is where that is set.
	name, file string
	programs   map[string]string
}

func (d *defaultRuntime) choose(file, name string) {
	if name != "" {
		d.name, d.file = name, file
	}
}

func (d *defaultRuntime) define(name, program string) {
	if d.programs == nil {
		d.programs = map[string]string{}
	}
	d.programs[name] = cmp.Or(program, d.programs[name])
}

// exposure says how the default runtime gives GPUs to pods that ask for none, or returns "".
func (d *defaultRuntime) exposure(r host.Reader, setting, usual string) string {
	name := cmp.Or(d.name, usual)
	program := d.programs[name]
	isNVIDIA := strings.HasPrefix(path.Base(program), "nvidia-container-runtime") || (program == "" && strings.HasPrefix(name, "nvidia"))
	if !isNVIDIA {
		return ""
	}
	// The GPU Operator's toolkit has its configuration beside its programs.
	config := path.Dir(program) + "/.config/nvidia-container-runtime/config.toml"
	if !path.IsAbs(config) || !r.Exists(config) {
		config = "/etc/nvidia-container-runtime/config.toml"
	}
	var toolkit struct {
		ObeysVariable *bool `toml:"accept-nvidia-visible-devices-envvar-when-unprivileged"`
	}
	if readTOML(r, config, &toolkit) == nil && toolkit.ObeysVariable != nil && !*toolkit.ObeysVariable {
		return ""
	}
	return fmt.Sprintf("%s makes NVIDIA's runtime the default, so a pod that asks for no GPU gets all of them if it sets NVIDIA_VISIBLE_DEVICES=all, as CUDA images do. "+
		"Riser does not need that runtime: set %s to one that runs plain %s, and restart the container runtime. "+
		"Or set accept-nvidia-visible-devices-envvar-when-unprivileged = false in %s.", d.file, setting, usual, config)
}

// GPUsExposed says why pods can take NVIDIA GPUs without asking for them, and how to stop that. It is empty if they cannot.
func GPUsExposed(r host.Reader) string {
	for _, install := range containerdInstalls {
		files, _, _ := readContainerd(r, install.file) // CheckCDI reports a file that cannot be read.
		if !runsPods(files) {
			continue
		}
		runtime := defaultRuntime{file: install.file}
		for _, file := range files {
			for _, plugin := range []string{pluginV1, pluginV2, pluginV3} {
				settings := file.Plugins[plugin].Containerd
				runtime.choose(file.path, settings.Default)
				for name, defined := range settings.Runtimes {
					runtime.define(name, defined.Options.Program)
				}
			}
		}
		if why := runtime.exposure(r, "default_runtime_name", "runc"); why != "" {
			return why
		}
	}
	files, _, _ := readCRIO(r)
	runtime := defaultRuntime{file: crioDir}
	for _, file := range files {
		runtime.choose(file.path, file.CRIO.Runtime.Default)
		for name, defined := range file.CRIO.Runtime.Runtimes {
			runtime.define(name, defined.Program)
		}
	}
	return runtime.exposure(r, "default_runtime", "crun")
}
