package nvml

import (
	"strings"

	specs "tags.cncf.io/container-device-interface/specs-go"
)

// StripDevRoot corrects the links to DRM nodes that hooks make. NVIDIA's library names each link by
// its path under devRoot, where a container has it under /.
func StripDevRoot(hooks []*specs.Hook, devRoot string) {
	for _, hook := range hooks {
		for i, arg := range hook.Args {
			hook.Args[i] = strings.Replace(arg, "::"+strings.TrimSuffix(devRoot, "/")+"/dev/", "::/dev/", 1)
		}
	}
}
