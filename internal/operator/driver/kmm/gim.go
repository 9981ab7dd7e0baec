package kmm

import (
	"cmp"
	"net/url"
	"strings"

	utilversion "k8s.io/apimachinery/pkg/util/version"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/driver/variant"
)

const (
	gimReleases = "https://github.com/amd/MxGPU-Virtualization/releases/download"
	// gimListings and a tag make the address at which GitHub lists a release's files.
	gimListings = "https://api.github.com/repos/amd/MxGPU-Virtualization/releases/tags"
)

func isGIM(v variant.Variant) bool { return v.Config.AMD.Module == v1alpha1.ModuleGIM }

func moduleName(v variant.Variant) string {
	if isGIM(v) {
		return "gim"
	}
	return "amdgpu"
}

// gimTag returns a release's tag, as part of a URL. Up to 8.4, the tag began with the name of its branch.
func gimTag(version string) string {
	if release, err := utilversion.ParseGeneric(version); err == nil && release.LessThan(utilversion.MajorMinor(8, 5)) {
		return url.PathEscape("mainline/" + version)
	}
	return version
}

// gimRelease returns where a build looks for an RPM that lacks the usual name, or "" if an admin has chosen the source.
func gimRelease(inputs *v1alpha1.DriverBuild, version string) string {
	if inputs.Mirror != "" || inputs.PackageURL != "" {
		return ""
	}
	return gimListings + "/" + gimTag(version)
}

// gimPackage returns the URL of a release's package. A mirror has the layout of AMD's releases.
func gimPackage(mirror, version string, rpm bool) string {
	file := "gim-dkms_" + version + "_all.deb"
	if rpm {
		file = "gim-dkms-" + version + "-0.noarch.rpm"
	}
	return strings.TrimSuffix(cmp.Or(mirror, gimReleases), "/") + "/" + gimTag(version) + "/" + file
}
