package cri

import (
	"encoding/json"
	"maps"
	"path"
	"slices"

	"riser.io/riser/internal/host"
)

const (
	crioDir = "/etc/crio"
	// crioHooksDir is where CRI-O looks for hooks unless hooks_dir is set.
	crioHooksDir = "/usr/share/containers/oci/hooks.d"
)

type crioSettings struct {
	cdiSettings
	HookDirs *[]string `toml:"hooks_dir"`
	Default  string    `toml:"default_runtime"`
	Runtimes map[string]struct {
		Program string `toml:"runtime_path"`
	} `toml:"runtimes"`
}

// readCRIO returns CRI-O's configuration, if the machine has one.
func readCRIO(r host.Reader) []config {
	if !r.Exists(crioDir) {
		return nil
	}
	c := config{
		runtime: "CRI-O", enabled: CDISupport{On, "it is always on"}, hookDirs: []string{crioHooksDir},
		unset: DefaultRuntime{File: crioDir, Setting: "default_runtime", Usual: "crun"},
	}
	for _, path := range append([]string{crioDir + "/crio.conf"}, dropIns(r, crioDir+"/crio.conf.d")...) {
		var file struct {
			CRIO struct{ Runtime crioSettings }
		}
		if err := host.IgnoreAbsent(ReadTOML(r, path, &file)); err != nil {
			return []config{{runtime: c.runtime, err: err}}
		}
		settings := file.CRIO.Runtime
		if settings.HookDirs != nil {
			c.hookDirs = *settings.HookDirs
		}
		c.sections = append(c.sections, section{settings.cdiSettings, path, "", settings.Default, func(name string) string { return settings.Runtimes[name].Program }})
	}
	return []config{c}
}

// dropIns lists files as CRI-O does: whatever their names, and in subdirectories too, but not through links.
func dropIns(r host.Reader, dir string) (files []string) {
	names, _ := r.ReadDir(dir) // A machine need not have any.
	for _, name := range names {
		entry := path.Join(dir, name)
		_, linkErr := r.Readlink(entry)
		if info, err := r.Stat(entry); err == nil && info.IsDir() && host.IsNotLink(linkErr) {
			files = append(files, dropIns(r, entry)...)
		} else {
			files = append(files, entry)
		}
	}
	return files
}

// Hook is a Program that the runtime runs for every container, because File says so.
type Hook struct{ Program, File string }

// Hooks returns CRI-O's hooks. containerd has none.
func Hooks(r host.Reader) (hooks []Hook) {
	files := map[string]string{}
	for _, c := range readCRIO(r) {
		for _, dir := range c.hookDirs {
			found, _ := host.Glob(r.ReadDir, path.Join(dir, "*.json")) // CRI-O skips what is no directory.
			for _, file := range found {
				files[path.Base(file)] = file // A later directory's file replaces one of the same name.
			}
		}
	}
	for _, file := range slices.Sorted(maps.Values(files)) {
		var definition struct {
			Hook struct{ Path string }
			When struct{ Always bool }
		}
		if data, err := r.ReadFile(file); err == nil && json.Unmarshal(data, &definition) == nil && definition.When.Always {
			hooks = append(hooks, Hook{definition.Hook.Path, file})
		}
	}
	return hooks
}
