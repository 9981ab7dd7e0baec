package nvidia

import (
	"cmp"
	"slices"
	"strings"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/driver/variant"
)

const defaultRepository = "nvcr.io/nvidia/driver"

// Variant chooses the image for a node. The error is a phrase for an admin.
func (*Installer) Variant(drivers *v1alpha1.Drivers, host v1alpha1.HostStatus) (variant.Variant, error) {
	config := drivers.NVIDIA
	v, err := variant.New(v1alpha1.VendorNVIDIA, v1alpha1.Drivers{NVIDIA: config}, host, config.Precompiled)
	if err != nil {
		return v, err
	}
	if v.Inputs, err = inputs(config, v.OS); err != nil {
		return v, err
	}
	if v.Sidecars, err = sidecarImages(config, v.OS); err != nil {
		return v, err
	}
	v.PullSecrets = variant.Secrets(config.ImagePullSecrets)
	switch repository := cmp.Or(config.Image, defaultRepository); {
	case config.Precompiled:
		v.Image, err = variant.Image(repository, config.Version, v.Kernel, osTag(v.OS))
	case strings.HasPrefix(config.Version, "sha256:"):
		v.Image = string(repository) + "@" + config.Version
	default:
		v.Image, err = variant.Image(repository, config.Version, osTag(v.OS))
	}
	return v, err
}

// osTag ends an image's tag. One image serves all minor releases of RHEL and its rebuilds.
func osTag(os v1alpha1.OSRelease) string {
	if slices.Contains([]string{"rhel", "rocky", "ol"}, os.ID) {
		major, _, _ := strings.Cut(os.Version, ".")
		return os.ID + major
	}
	return os.ID + os.Version
}
