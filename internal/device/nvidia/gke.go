package nvidia

import (
	"slices"
	"strings"

	specs "tags.cncf.io/container-device-interface/specs-go"

	"riser.io/riser/internal/host"
)

// gkeRoot is where Google's installer puts the driver, and gkeVulkanDir is inside it.
const gkeRoot, gkeVulkanDir = "/home/kubernetes/bin/nvidia", "/vulkan/icd.d"

// addGKEMounts gives containers the directories that Google's device plugin does, since images made for GKE look there.
func addGKEMounts(r host.Reader, common *specs.ContainerEdits) {
	mount := func(source, destination string) {
		// The runtime could not make a file's mount point inside a read-only directory.
		common.Mounts = slices.DeleteFunc(common.Mounts, func(m *specs.Mount) bool { return strings.HasPrefix(m.ContainerPath, destination+"/") })
		common.Mounts = append(common.Mounts, readOnlyMount(source, destination))
	}
	mount(gkeRoot, "/usr/local/nvidia")
	if r.Exists(gkeRoot + gkeVulkanDir) {
		mount(gkeRoot+gkeVulkanDir, "/etc/vulkan/icd.d")
	}
}
