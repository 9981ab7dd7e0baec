package nvidia

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/host"
)

const (
	kernelDriver = "nvidia"
	procDir      = "/proc/driver/nvidia"
	// informationDir has a directory for each GPU that the driver has, named by its address.
	informationDir = procDir + "/gpus"
)

var versionPattern = regexp.MustCompile(`\b[0-9]{3,}\.[0-9]+(\.[0-9]+)?\b`)

// loadedVersion returns the version of the kernel module, or "" if it is not loaded.
func loadedVersion(r host.Reader) string {
	return versionPattern.FindString(cmp.Or(host.Text(r, "/sys/module/nvidia/version"), host.Text(r, procDir+"/version")))
}

// boundAddresses returns the addresses of the GPUs that are on NVIDIA's driver.
func boundAddresses(gpus []*device.Function) []string {
	var addresses []string
	for _, f := range gpus {
		if f.Driver == kernelDriver {
			addresses = append(addresses, f.Address)
		}
	}
	return addresses
}

// allOnVFIO reports whether there are GPUs, and VFIO has each of them.
func allOnVFIO(gpus []*device.Function) bool {
	return len(gpus) > 0 && !slices.ContainsFunc(gpus, func(f *device.Function) bool { return !f.OnVFIO() })
}

// information returns what the kernel module says of a GPU, by the name of each line.
func information(r host.Reader, address string) map[string]string {
	facts := map[string]string{}
	for line := range strings.Lines(host.Text(r, informationDir+"/"+address+"/information")) {
		key, value, _ := strings.Cut(line, ":")
		facts[key] = strings.TrimSpace(value)
	}
	return facts
}

// describedByKernel returns the little that can be known of GPUs without running anything.
func describedByKernel(r host.Reader, addresses []string) map[string]*device.GPU {
	gpus := map[string]*device.GPU{}
	for _, address := range addresses {
		facts := information(r, address)
		// Until a GPU has first been used, its UUID is a row of question marks.
		if uuid := facts["GPU UUID"]; uuid != "" && !strings.Contains(uuid, "?") {
			gpus[address] = &device.GPU{GPUStatus: v1alpha1.GPUStatus{ID: uuid, Name: facts["Model"]}}
		}
	}
	return gpus
}

// majors returns the major number of each driver of character devices.
func majors(r host.Reader) (map[string]uint32, error) {
	text, err := host.Attribute(r, "/proc/devices")
	characters, _, _ := strings.Cut(text, "Block devices:")
	found := map[string]uint32{}
	for line := range strings.Lines(characters) {
		number, name, _ := strings.Cut(strings.TrimSpace(line), " ")
		if major, err := strconv.ParseUint(number, 10, 32); err == nil {
			found[name] = uint32(major)
		}
	}
	return found, err
}
