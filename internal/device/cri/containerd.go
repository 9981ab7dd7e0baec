package cri

import (
	"fmt"
	"path"
	"slices"

	"riser.io/riser/internal/host"
)

// The names that the plugin with the CDI settings has in versions 1, 2 and 3 of the configuration.
const (
	pluginV1 = "cri"
	pluginV2 = "io.containerd.grpc.v1.cri"
	pluginV3 = "io.containerd.cri.v1.runtime"
)

const containerdConfig = "/etc/containerd/config.toml"

// containerdInstalls are the places in which distributions keep containerd's configuration.
var containerdInstalls = []struct{ name, file string }{
	{"containerd of k3s", "/var/lib/rancher/k3s/agent/etc/containerd/config.toml"},
	{"containerd of RKE2", "/var/lib/rancher/rke2/agent/etc/containerd/config.toml"},
	{"containerd of k0s", "/etc/k0s/containerd.toml"},
	{"containerd of MicroK8s", "/var/snap/microk8s/current/args/containerd.toml"},
	{"containerd", containerdConfig},
}

type containerdFile struct {
	path string

	Version         int                       `toml:"version"`
	Imports         []string                  `toml:"imports"`
	DisabledPlugins []string                  `toml:"disabled_plugins"`
	Plugins         map[string]pluginSettings `toml:"plugins"`
}

type pluginSettings struct {
	cdiSettings

	Containerd struct {
		Default  string `toml:"default_runtime_name"`
		Runtimes map[string]struct {
			Options struct {
				Program string `toml:"BinaryName"`
			} `toml:"options"`
		} `toml:"runtimes"`
	} `toml:"containerd"`
}

// readContainerds returns the configuration of each containerd that runs pods.
func readContainerds(r host.Reader) (configs []config) {
	for _, install := range containerdInstalls {
		files, err := readWithImports(r, install.file)
		if err != nil {
			configs = append(configs, config{runtime: install.name, err: err})
		}
		// Docker's own containerd comes with CRI disabled.
		if len(files) == 0 || slices.Contains(files[0].DisabledPlugins, pluginV1) || slices.Contains(files[0].DisabledPlugins, pluginV2) {
			continue
		}
		var sections []section
		for _, file := range files {
			for _, plugin := range []string{pluginV1, pluginV2, pluginV3} {
				if settings, present := file.Plugins[plugin]; present {
					programOf := func(name string) string { return settings.Containerd.Runtimes[name].Options.Program }
					sections = append(sections, section{settings.cdiSettings, file.path, plugin, settings.Containerd.Default, programOf})
				}
			}
		}
		configs = append(configs, config{
			runtime: install.name, sections: sections, enabled: cdiEnabled(files[0], sections),
			unset: DefaultRuntime{File: install.file, Setting: "default_runtime_name", Usual: "runc"},
		})
	}
	return configs
}

func cdiEnabled(main containerdFile, sections []section) CDISupport {
	// Only containerd 2 reads version 3. Both read version 2, and their defaults differ.
	release2, plugin := main.Version >= 3, pluginV2
	unset := CDISupport{Unknown, fmt.Sprintf("%s leaves enable_cdi at its default, which is on in containerd 2 and off in 1.7. "+
		"For 1.7, set enable_cdi = true under [plugins.%q]", main.path, pluginV2)}
	if release2 {
		plugin, unset = pluginV3, CDISupport{On, main.path + " is for containerd 2, where it is on by default"}
	}
	support := unset
	for _, s := range sections {
		switch {
		case s.Enable != nil && *s.Enable:
			support = CDISupport{On, s.file + " sets enable_cdi = true"}
		case s.Enable != nil:
			support = CDISupport{Off, fmt.Sprintf("%s sets enable_cdi = false. Set it to true under [plugins.%q], and restart containerd", s.file, plugin)}
		case !release2 && support != unset:
			support = CDISupport{Unknown, fmt.Sprintf("in containerd 1.7, %s replaces the section [plugins.%q] as a whole. Set enable_cdi = true there", s.file, s.plugin)}
		}
	}
	return support
}

// readWithImports returns a configuration file and those that it imports, in the order in which they apply.
func readWithImports(r host.Reader, main string) (files []containerdFile, err error) {
	for pending := []string{main}; len(pending) > 0; pending = pending[1:] {
		file := containerdFile{path: pending[0]}
		err := ReadTOML(r, file.path, &file)
		if host.IgnoreAbsent(err) != nil {
			return nil, err
		}
		if err != nil || slices.ContainsFunc(files, func(earlier containerdFile) bool { return earlier.path == file.path }) {
			continue
		}
		files = append(files, file)
		for _, pattern := range file.Imports {
			if !path.IsAbs(pattern) {
				pattern = path.Join(path.Dir(file.path), pattern)
			}
			imported, _ := host.Glob(r.ReadDir, path.Clean(pattern)) // As for containerd, a directory that cannot be listed is empty.
			pending = append(pending, imported...)
		}
	}
	return files, nil
}
