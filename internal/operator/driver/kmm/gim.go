package kmm

import (
	"cmp"
	"net/url"
	"strings"

	utilversion "k8s.io/apimachinery/pkg/util/version"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/driver/variant"
)

const gimReleases = "https://github.com/amd/MxGPU-Virtualization/releases/download"

func isGIM(v variant.Variant) bool { return v.Config.AMD.Module == v1alpha1.ModuleGIM }

func moduleName(v variant.Variant) string {
	if isGIM(v) {
		return "gim"
	}
	return "amdgpu"
}

// gimPackage returns the URL of a release's package. A mirror has the layout of AMD's releases.
func gimPackage(mirror, version string, rpm bool) string {
	tag := version
	// Up to 8.3, a release's tag was that of its branch.
	if release, err := utilversion.ParseGeneric(version); err == nil && release.LessThan(utilversion.MajorMinor(8, 4)) {
		tag = url.PathEscape("mainline/" + version)
	}
	file := "gim-dkms_" + version + "_all.deb"
	if rpm {
		file = "gim-dkms-" + version + "-0.noarch.rpm"
	}
	return strings.TrimSuffix(cmp.Or(mirror, gimReleases), "/") + "/" + tag + "/" + file
}
