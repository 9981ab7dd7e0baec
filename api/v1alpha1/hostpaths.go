package v1alpha1

import "cmp"

// DefaultHostPaths returns the paths of a node on which no policy sets any.
func DefaultHostPaths() HostPaths {
	return HostPaths{RootFS: "/", DriverInstallDir: "/run/nvidia/driver"}
}

// OrDefault returns the paths, which may be nil, with their defaults filled in.
func (p *HostPaths) OrDefault() HostPaths {
	paths := DefaultHostPaths()
	if p != nil {
		paths.RootFS, paths.DriverInstallDir = cmp.Or(p.RootFS, paths.RootFS), cmp.Or(p.DriverInstallDir, paths.DriverInstallDir)
	}
	return paths
}

// HostPaths returns those of the first policy that sets any, with their defaults filled in.
func (s *DeviceNodeSpec) HostPaths() HostPaths {
	var paths *HostPaths
	for _, policy := range s.Policies {
		paths = cmp.Or(paths, policy.HostPaths)
	}
	return paths.OrDefault()
}
