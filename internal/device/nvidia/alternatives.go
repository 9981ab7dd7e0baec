package nvidia

import (
	"path"
	"slices"

	specs "tags.cncf.io/container-device-interface/specs-go"

	"riser.io/riser/internal/host"
)

// linkedFiles are those for containers that Debian links into place through /etc/alternatives.
var linkedFiles = []string{"/usr/bin/nvidia-smi", "/usr/bin/nvidia-debugdump", "/usr/share/nvidia/nvoptix.bin"}

// addLinkedFiles gives containers the files that nvcdi has missed, since it follows an absolute link in the agent's own root.
func addLinkedFiles(r host.Reader, root string, common *specs.ContainerEdits) {
	for _, name := range linkedFiles {
		listed := slices.ContainsFunc(common.Mounts, func(m *specs.Mount) bool { return path.Base(m.ContainerPath) == path.Base(name) })
		if source, file := findFile(r, root, name); file != nil && !listed {
			common.Mounts = append(common.Mounts, readOnlyMount(source, name))
		}
	}
}

func readOnlyMount(source, destination string) *specs.Mount {
	return &specs.Mount{HostPath: source, ContainerPath: destination, Options: []string{"ro", "nosuid", "nodev", "rbind", "rprivate"}}
}
