package nvidia

import (
	"encoding/json"
	"path"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/host"
)

// pathsFile holds the hostPaths under which the driver last served. It outlasts a reboot.
const pathsFile = "/var/lib/riser/nvidia-paths.json"

// pathsInForce returns the policies' hostPaths, unless those that last worked show a better driver.
// A slip in a path, or the loss of the policy that set it, then takes no GPU away.
func (s *session) pathsInForce(goal device.HostGoal) v1alpha1.HostPaths {
	r, wanted := s.site.Reader, goal.HostPaths
	if goal.Use == device.UseClean {
		s.worked = nil
		return wanted
	}
	if s.worked == nil {
		var stored v1alpha1.HostPaths
		if json.Unmarshal([]byte(host.Text(r, pathsFile)), &stored) == nil {
			s.worked = new(stored.OrDefault())
		}
	}
	if s.worked == nil || *s.worked == wanted || goal.Driver.Managed() || bestDriverUnder(r, wanted) >= bestDriverUnder(r, *s.worked) {
		return wanted
	}
	return *s.worked
}

// rememberPaths notes that the driver serves under these paths.
func (s *session) rememberPaths(paths v1alpha1.HostPaths) {
	s.worked = &paths
	data, _ := json.Marshal(paths) // Plain data always encodes.
	// A full disk must take no GPU away either. The next scan tries again.
	_ = s.site.Machine.Files().WriteFile(pathsFile, data, 0o644)
}

// driverQuality is how good a driver some paths show, from worst to best.
type driverQuality int

const (
	noDriver driverQuality = iota
	otherVersion
	usableDriver
)

func bestDriverUnder(r host.Reader, paths v1alpha1.HostPaths) driverQuality {
	installed := findInstalled(r, paths)
	if installed != nil && !r.Exists(path.Join(installed.devRoot, "dev")) {
		installed = nil // The root for its device files has no dev directory, so the path must be wrong.
	}
	best, loaded := noDriver, loadedVersion(r)
	for _, found := range []*installation{findOnHost(r, paths), installed} {
		switch {
		case found == nil:
		case loaded == "", found.version() == "", found.version() == loaded:
			return usableDriver
		default:
			best = otherVersion
		}
	}
	return best
}
