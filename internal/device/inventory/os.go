package inventory

import (
	"regexp"
	"strconv"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/host"
)

// osField matches the fields that identify a distribution, if they keep to the characters that
// os-release allows them.
var osField = regexp.MustCompile(`(?m)^(ID|VERSION_ID|VARIANT_ID|OSTREE_VERSION)=["']?([a-z0-9._-]{1,63})["']?\s*$`)

// readOS returns as much as the host's os-release says.
func readOS(r host.Reader) v1alpha1.OSRelease {
	text, err := host.Attribute(r, "/etc/os-release")
	if err != nil {
		text, _ = host.Attribute(r, "/usr/lib/os-release")
	}
	fields := map[string]string{}
	for _, match := range osField.FindAllStringSubmatch(text, -1) {
		fields[match[1]] = match[2]
	}
	return v1alpha1.OSRelease{ID: fields["ID"], Version: fields["VERSION_ID"], Variant: fields["VARIANT_ID"], Build: fields["OSTREE_VERSION"]}
}

var addressSizes = regexp.MustCompile(`(?m)^address sizes\s*: (\d{1,3}) bits physical`)

// readAddressBits returns the width of the processor's physical addresses, or 0. Only x86 tells it.
func readAddressBits(r host.Reader) int32 {
	match := addressSizes.FindStringSubmatch(host.Text(r, "/proc/cpuinfo"))
	if match == nil {
		return 0
	}
	bits, _ := strconv.ParseInt(match[1], 10, 32)
	return int32(bits)
}
