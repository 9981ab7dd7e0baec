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

// runsPods is false without a configuration, and for Docker's own containerd, which comes with CRI disabled.
func runsPods(files []containerdFile) bool {
	return len(files) > 0 && !slices.Contains(files[0].DisabledPlugins, pluginV1) && !slices.Contains(files[0].DisabledPlugins, pluginV2)
}

func checkContainerd(r host.Reader, main string) (support CDISupport, configured bool) {
	files, failed, err := readContainerd(r, main)
	if err != nil {
		return unreadable(failed, err), true
	}
	if !runsPods(files) {
		return CDISupport{}, false
	}

	// Only containerd 2 reads version 3. Both read version 2, and their defaults differ.
	release2, section := files[0].Version >= 3, pluginV2
	unset := CDISupport{Unknown, fmt.Sprintf("%s leaves enable_cdi at its default, which is on in containerd 2 and off in 1.7. "+
		"For 1.7, set enable_cdi = true under [plugins.%q]", main, pluginV2)}
	if release2 {
		section, unset = pluginV3, CDISupport{On, main + " is for containerd 2, where it is on by default"}
	}

	support = unset
	var dirs specDirs
	for _, file := range files {
		for _, plugin := range []string{pluginV1, pluginV2, pluginV3} {
			settings, present := file.Plugins[plugin]
			dirs.update(file.path, settings.cdiSettings)
			switch {
			case settings.Enable != nil && *settings.Enable:
				support = CDISupport{On, file.path + " sets enable_cdi = true"}
			case settings.Enable != nil:
				support = CDISupport{Off, fmt.Sprintf("%s sets enable_cdi = false. Set it to true under [plugins.%q], and restart containerd", file.path, section)}
			case present && !release2 && support != unset:
				support = CDISupport{Unknown, fmt.Sprintf("in containerd 1.7, %s replaces the section [plugins.%q] as a whole. Set enable_cdi = true there", file.path, plugin)}
			}
		}
	}
	return dirs.check(support), true
}

// readContainerd returns a configuration and those it imports, in the order in which they apply.
func readContainerd(r host.Reader, main string) (files []containerdFile, failed string, err error) {
	seen := map[string]bool{}
	for pending := []string{main}; len(pending) > 0; pending = pending[1:] {
		file := containerdFile{path: pending[0]}
		if seen[file.path] {
			continue
		}
		seen[file.path] = true
		if err := ReadTOML(r, file.path, &file); host.IgnoreAbsent(err) != nil {
			return nil, file.path, err
		} else if err != nil {
			continue
		}
		files = append(files, file)
		for _, pattern := range file.Imports {
			if !path.IsAbs(pattern) {
				pattern = path.Join(path.Dir(file.path), pattern)
			}
			pending = append(pending, glob(r, path.Clean(pattern))...)
		}
	}
	return files, "", nil
}
