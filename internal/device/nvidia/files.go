package nvidia

import (
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"riser.io/riser/internal/device/nvidia/nvml"
	"riser.io/riser/internal/host"
)

// readyFile tells NVIDIA's own tools that the driver is up, and where it is.
const readyFile = "/run/nvidia/validations/driver-ready"

// writeReadyFile does not replace a file that someone else has written.
func writeReadyFile(l *ledger, driver *installation) error {
	inContainer := func(root string) string {
		if root == driver.root && !driver.onHost {
			return "/driver-root"
		}
		return "/host"
	}
	text := fmt.Sprintf("IS_HOST_DRIVER=%t\nNVIDIA_DRIVER_ROOT=%s\nDRIVER_ROOT_CTR_PATH=%s\nNVIDIA_DEV_ROOT=%s\nDEV_ROOT_CTR_PATH=%s\n",
		driver.onHost, driver.root, inContainer(driver.root), driver.devRoot, inContainer(driver.devRoot))
	old, err := l.machine.ReadFile(readyFile)
	if keep := string(old) == text || !l.owns(readyFile); keep && err == nil {
		return nil
	}
	return l.create(readyFile, func() error { return l.machine.Files().WriteFile(readyFile, []byte(text), 0o644) })
}

func removeReadyFile(l *ledger) error {
	return l.remove(func(file string) bool { return file == readyFile })
}

// hookDirs are where the hook may go, best first. All are Riser's by name. The second is for
// Container-Optimized OS, which lets nothing else that is writable be executed.
var hookDirs = []string{"/var/lib/riser/bin/", "/home/kubernetes/bin/riser/", "/opt/riser/", "/run/riser/bin/"}

// installHook copies the CDI hook to where the container runtime can execute it, and returns that path.
func installHook(m host.Machine) (string, error) {
	source, err := m.Helper(nvml.HookProgram)
	if err != nil {
		return "", err
	}
	program, err := os.ReadFile(source)
	if err != nil {
		return "", err
	}
	mounts, _ := host.Attribute(m, "/proc/1/mountinfo") // Without it, the first place that takes the file must do.
	var refusals []string
	for _, dir := range hookDirs {
		place := dir + nvml.HookProgram
		switch {
		case strings.HasPrefix(place, "/home/") && !m.Exists(path.Dir(path.Dir(place))):
			continue
		case forbidsExecution(mounts, place):
			err = errors.New("mounted noexec")
		default:
			err = m.Files().WriteFile(place, program, 0o755)
		}
		if err == nil {
			return place, nil
		}
		refusals = append(refusals, fmt.Sprintf("%s (%v)", path.Dir(place), host.Cause(err)))
	}
	return "", fmt.Errorf("%s cannot be installed in any of %s. Make one of them writable and executable", nvml.HookProgram, strings.Join(refusals, ", "))
}

func removeHook(m host.Machine) error {
	var errs []error
	for _, dir := range hookDirs {
		errs = append(errs, removeWithDir(m, dir+nvml.HookProgram))
	}
	return errors.Join(errs...)
}

// forbidsExecution reports whether the mount that holds a file has the option noexec.
func forbidsExecution(mountinfo, file string) bool {
	const point, options = 4, 5
	longest, forbidden := 0, false
	for line := range strings.Lines(mountinfo) {
		fields := strings.Fields(line)
		if len(fields) > options && len(fields[point]) >= longest && strings.HasPrefix(file, strings.TrimSuffix(fields[point], "/")+"/") {
			longest, forbidden = len(fields[point]), slices.Contains(strings.Split(fields[options], ","), "noexec")
		}
	}
	return forbidden
}

// findLdconfig returns the host's own ldconfig, or "". Ubuntu's /sbin/ldconfig is a script, which the hook cannot run.
func findLdconfig(r host.Reader) string {
	for _, program := range []string{"/sbin/ldconfig.real", "/sbin/ldconfig", "/usr/sbin/ldconfig", "/usr/bin/ldconfig", "/usr/local/glibc/sbin/ldconfig"} {
		if r.Exists(program) {
			return program
		}
	}
	return ""
}
