package cri

import "riser.io/riser/internal/host"

const crioDir = "/etc/crio"

type crioSettings struct {
	cdiSettings
	Default  string `toml:"default_runtime"`
	Runtimes map[string]struct {
		Program string `toml:"runtime_path"`
	} `toml:"runtimes"`
}

// readCRIO returns CRI-O's configuration, if the machine has one.
func readCRIO(r host.Reader) []config {
	if !r.Exists(crioDir) {
		return nil
	}
	c := config{runtime: "CRI-O", enabled: CDISupport{On, "it is always on"}, unset: DefaultRuntime{File: crioDir, Setting: "default_runtime", Usual: "crun"}}
	dropIns, _ := host.Glob(r.ReadDir, crioDir+"/crio.conf.d/*") // As for CRI-O, a directory that cannot be listed is empty.
	for _, path := range append([]string{crioDir + "/crio.conf"}, dropIns...) {
		var file struct {
			CRIO struct{ Runtime crioSettings }
		}
		if err := host.IgnoreAbsent(ReadTOML(r, path, &file)); err != nil {
			return []config{{runtime: c.runtime, err: err}}
		}
		settings := file.CRIO.Runtime
		c.sections = append(c.sections, section{settings.cdiSettings, path, "", settings.Default, func(name string) string { return settings.Runtimes[name].Program }})
	}
	return []config{c}
}
