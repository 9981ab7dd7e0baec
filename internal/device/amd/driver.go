package amd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/gpu"
	"riser.io/riser/internal/host"
)

const (
	factSourceVersion = "srcVersion"

	blacklistFile = "/etc/modprobe.d/riser-amdgpu.conf"
	// loadOwnDriverFile exists from when a driver is told to go until the node's own has been loaded.
	// A reboot loads that too, and so removes the file.
	loadOwnDriverFile = "/var/run/riser/amdgpu-hand-back"
)

// blacklist stops udev from loading amdgpu by a device's alias. It does not stop a modprobe that
// names the module, as KMM's does.
const blacklist = `# Riser installs amdgpu on this node, and removes this file when it stops doing so.
blacklist amdgpu
`

func (s *session) readDriver() v1alpha1.DriverStatus {
	r := s.site.Reader
	if host.Text(r, gimDir+"initstate") == "live" {
		return v1alpha1.DriverStatus{Ready: true, Version: host.Text(r, gimDir+"version")}
	}
	status := v1alpha1.DriverStatus{Version: host.Text(r, moduleDir+"version")} // The kernel's own driver has none.
	if source := host.Text(r, moduleDir+"srcversion"); source != "" {
		status.Facts = map[string]string{factSourceVersion: source}
	}
	if r.Exists(moduleDir) {
		s.failure.Store(nil)
	}
	failure := s.failure.Load()
	switch state, hasKFD := host.Text(r, moduleDir+"initstate"), r.Exists(nodesDir); {
	case state == "coming" || state == "going":
		status.Message = "amdgpu is being loaded or unloaded"
	case failure != nil:
		status.Message = *failure
	case !hasKFD && !r.Exists(moduleDir):
		status.Message = "amdgpu is not loaded. Install it on the node and run modprobe amdgpu, or set drivers.amd.source to KMM"
	case !hasKFD:
		status.Message = "amdgpu is loaded without KFD, its compute interface. Use a kernel built with CONFIG_HSA_AMD, or AMD's own driver"
	case s.site.Machine != nil && !r.Exists(kfdFile):
		status.Message = "amdgpu is loaded, but " + kfdFile + " is missing. Check that the node's /dev is a devtmpfs"
	default:
		status.Ready = true
	}
	return status
}

// switchDriver keeps the node's own amdgpu from loading at boot while Riser installs another, and its firmware safe.
func switchDriver(m host.Machine, managed, sealed bool) error {
	sealed = sealed || ownedByMachineConfig(m)
	if err := protectFirmware(m, managed, sealed); err != nil {
		return err
	}
	write, text, remove := loadOwnDriverFile, "", blacklistFile
	if managed {
		write, text, remove = blacklistFile, blacklist, loadOwnDriverFile
	}
	if !managed || !sealed {
		if err := m.Files().WriteFile(write, []byte(text), 0o644); err != nil {
			return fmt.Errorf("%w. Make its directory writable, or install amdgpu with the node's image", err)
		}
	}
	return m.Files().Remove(remove)
}

// protectFirmware sees to it that there is a copy of the node's firmware. On OpenShift none is
// needed, and none could be put back: /lib/firmware is read-only there, and KMM writes elsewhere.
func protectFirmware(m host.Machine, managed, sealed bool) error {
	if sealed {
		return dropSavedFirmware(m.Files())
	}
	if managed {
		// In an upgrade, the last driver has taken files with it.
		if _, err := restoreFirmware(m.Files()); err != nil {
			return err
		}
	}
	allowed, err := gpu.Allowed(m, v1alpha1.VendorAMD)
	if err != nil {
		return err
	}
	return saveFirmware(m.Files(), allowed != "")
}

// removeStrayBlacklist removes a blacklist that no driver's record goes with, as on a machine that was
// cloned from a node, and has the node's own amdgpu loaded.
func removeStrayBlacklist(m host.Machine) error {
	// The scan's goal may be older than a step that has just allowed a driver.
	if allowed, err := gpu.Allowed(m, v1alpha1.VendorAMD); allowed != "" || err != nil {
		return err
	}
	if err := m.Files().WriteFile(loadOwnDriverFile, nil, 0o644); err != nil {
		return err
	}
	return m.Files().Remove(blacklistFile)
}

// restoreOwnFirmware restores the node's firmware once Riser's driver has gone for good.
func restoreOwnFirmware(m host.Machine, gpus []*device.Function, sealed bool) error {
	if sealed || ownedByMachineConfig(m) {
		return dropSavedFirmware(m.Files())
	}
	// The scan's goal may be older than a step that has just allowed a driver.
	if allowed, err := gpu.Allowed(m, v1alpha1.VendorAMD); allowed != "" || err != nil {
		return err
	}
	missing, err := restoreFirmware(m.Files())
	if err != nil || !missing || !m.Exists(driverDir) {
		return err
	}
	// The node has booted meanwhile, and its own driver could not start the GPUs.
	var unbound []string
	for _, f := range gpus {
		if f.Driver == "" && f.Override == "" {
			unbound = append(unbound, f.Address)
		}
	}
	return setReloading(m, append(reloading(m), unbound))
}

// loadOwnDriver loads the node's own amdgpu once Riser's has gone for good. With an error, it leaves loadOwnDriverFile for another try.
func loadOwnDriver(ctx context.Context, m host.Machine) error {
	if !m.Exists(moduleDir) {
		err := m.LoadModule(ctx, driverName)
		if mayLoadLater := ctx.Err() != nil || ownModule(m) != ""; mayLoadLater && !m.Exists(moduleDir) {
			return fmt.Errorf("loading the node's own amdgpu: %w", cmp.Or(err, errors.New("modprobe succeeded and loaded nothing")))
		}
	}
	return m.Files().Remove(loadOwnDriverFile)
}

var openShiftRelease = regexp.MustCompile(`(?m)^\s*(ID=["']?rhcos["']?\s*$|OPENSHIFT_VERSION=)`)

// ownedByMachineConfig reports whether the node runs OpenShift's CoreOS, whose /etc is not an agent's to change.
func ownedByMachineConfig(r host.Reader) bool {
	return openShiftRelease.MatchString(host.Text(r, "/etc/os-release"))
}

var blacklisting = regexp.MustCompile(`(?m)^\s*blacklist\s+amdgpu\s*$|\b(modprobe|rd\.driver)\.blacklist=(\S*,)?amdgpu\b`)

// blacklisted reports whether a kernel argument or a file of modprobe's keeps amdgpu from loading at boot.
func blacklisted(r host.Reader) bool {
	files, _ := host.Glob(r.ReadDir, path.Dir(blacklistFile)+"/*.conf") // What cannot be read holds no blacklist.
	return slices.ContainsFunc(append(files, "/proc/cmdline"), func(file string) bool { return blacklisting.MatchString(host.Text(r, file)) })
}
