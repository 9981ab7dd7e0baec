package gpu

import (
	"fmt"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/host"
)

func allowedPath(vendor v1alpha1.Vendor) string {
	return "/var/lib/riser/" + string(vendor) + "-driver"
}

// Allowed returns the configuration of a vendor's driver that a machine has been made ready for.
func Allowed(r host.Reader, vendor v1alpha1.Vendor) (string, error) {
	config, err := host.Attribute(r, allowedPath(vendor))
	if err != nil {
		return "", fmt.Errorf("reading %s: %w", allowedPath(vendor), host.Cause(err))
	}
	return config, nil
}

// Allow records that configuration. The record is a setting of the machine, which outlasts the
// journal when a policy leaves with Retain.
func Allow(root *host.Root, vendor v1alpha1.Vendor, config string) error {
	if config == "" {
		return root.Remove(allowedPath(vendor))
	}
	return root.WriteFile(allowedPath(vendor), []byte(config+"\n"), 0o644)
}
