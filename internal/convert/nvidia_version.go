package convert

import (
	"path"
	"strings"

	"k8s.io/apimachinery/pkg/util/version"
)

// pluginVersion is the version of NVIDIA's device plugin, on which some of its defaults depend.
type pluginVersion struct {
	// from is where the version is, or would be, written.
	from field
	tag  string
	// howToTell is what makes an unknown version known.
	howToTell string
}

// imageTag returns "" for an image that has none.
func imageTag(image string) string {
	_, tag, _ := strings.Cut(path.Base(strings.Split(image, "@")[0]), ":")
	return tag
}

// deviceFlags are the plugin's flags that give every GPU pod more device files, if its node has them.
var deviceFlags = []struct{ name, file, wayOut string }{
	{"MOFED_ENABLED", "/dev/infiniband", "let it request a pool that has rdma too"},
	{"GDS_ENABLED", "/dev/nvidia-fs*", "set drivers.nvidia.gds"},
	{"GDRCOPY_ENABLED", "/dev/gdrdrv", "set drivers.nvidia.gdrcopy"},
}

// loseDefaultDevices loses those of deviceFlags that are not given, and that the plugin may turn on by itself.
func (p *nvidiaPlugin) loseDefaultDevices(given settings) {
	var files, waysOut []string
	for _, flag := range deviceFlags {
		// The operator's own driver has the modules for GDS and GDRCopy only if they are asked for, and then they are imported.
		absent := p.operatorsDriver && flag.name != "MOFED_ENABLED"
		if !given[flag.name].given() && !absent {
			files, waysOut = append(files, flag.file), append(waysOut, flag.wayOut)
		}
	}
	if len(files) == 0 || p.version.from.source == nil {
		return
	}
	from, known := p.version.from.about(), parsePluginVersion(p.version.tag)
	lost := "every GPU pod those of " + strings.Join(files, ", ") + " that its node has, and Riser does not. For a pod that needs them, " + strings.Join(waysOut, ", or ")
	switch {
	case known == nil:
		from.lose("that the plugin is none of the versions 0.19.0 to 0.19.2 is a guess. Those give %s. To be sure, %s", lost, p.version.howToTell)
	case known.LessThan(version.MajorMinor(0, 19)):
	case known.LessThan(version.MajorMinor(0, 19).WithPatch(3)):
		from.lose("the plugin's version %s gives %s", known, lost)
	case p.operated && !p.operatorsDriver:
		from.lose("where the module nvidia_fs or gdrdrv is loaded, the operator has its plugin give %s", lost)
	}
}

// parsePluginVersion returns nil for a tag that is none of NVIDIA's, such as latest.
func parsePluginVersion(tag string) *version.Version {
	if known, err := version.ParseGeneric(tag); err == nil && known.Major() == 0 {
		return known
	}
	return nil
}
