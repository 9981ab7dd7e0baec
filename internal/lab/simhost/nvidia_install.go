package simhost

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"syscall"

	"riser.io/riser/internal/host"
	"riser.io/riser/internal/lab/fakenvml"
)

const (
	nvidiaContainerRoot = "/run/nvidia/driver"
	nvidiaPIDFile       = "/run/nvidia/nvidia-driver.pid"
)

// MOFEDReadyFile is written by MOFED's container once its modules are loaded.
const MOFEDReadyFile = "/run/mellanox/drivers/.driver-ready"

// NVIDIADriver is a release of NVIDIA's driver, and where it is installed.
type NVIDIADriver struct {
	Version string
	Layout  NVIDIALayout
	// VGPUManager makes it the driver for hosts of VMs.
	VGPUManager bool
	// Modules are those of ModuleGDS and ModuleGDRCopy that the host has installed beside the driver.
	Modules []string
	// NoIMEX is a driver with NVreg_ImexChannelCount=0, or one from before IMEX.
	NoIMEX bool
	// VFsLater leaves the vGPU Manager's VFs to EnableVGPUVFs. Its image makes them 15 seconds after it has loaded.
	VFsLater bool
}

// NVIDIALayout is a way to install NVIDIA's driver.
type NVIDIALayout int

// The layouts.
const (
	// LayoutUbuntu is a distribution's packages.
	LayoutUbuntu NVIDIALayout = iota
	// LayoutContainer is a driver container's root, with its own dev, mounted at /run/nvidia/driver.
	LayoutContainer
	// LayoutGKE is a plain directory, /home/kubernetes/bin/nvidia.
	LayoutGKE
	// LayoutTalos is under /usr/local, and has an absolute link at /usr/bin/nvidia-smi.
	LayoutTalos
	// LayoutOptBin has its programs in /opt/bin.
	LayoutOptBin
)

func (l NVIDIALayout) dirs() (root, libraries, programs string) {
	switch l {
	case LayoutContainer:
		return nvidiaContainerRoot, "/usr/lib/x86_64-linux-gnu", "/usr/bin"
	case LayoutGKE:
		return "/home/kubernetes/bin/nvidia", "/lib64", "/bin"
	case LayoutTalos:
		return "/", "/usr/local/glibc/lib", "/usr/local/bin"
	case LayoutOptBin:
		return "/", "/usr/lib64", "/opt/bin"
	default:
		return "/", "/usr/lib/x86_64-linux-gnu", "/usr/bin"
	}
}

// LoadNVIDIA installs and loads a driver, as a driver container does when it starts. Modules of
// the same version stay loaded. It fails while nouveau is loaded, or another version is in use.
func (h *Host) LoadNVIDIA(driver NVIDIADriver) error {
	return h.update(func(*kernel) error { return h.startDriver(driver) })
}

// UnloadNVIDIA does what a driver container does when it is stopped. If the driver is in use, it
// fails with EBUSY and leaves the modules and the mount behind.
func (h *Host) UnloadNVIDIA() error {
	return h.removeDriver(nvidiaDriver, func(*kernel) error {
		if err := h.unloadNVIDIA(); err != nil {
			return err
		}
		return errors.Join(h.unmount(nvidiaContainerRoot), h.files.Remove(nvidiaPIDFile))
	})
}

// bootNVIDIA starts MOFED's container, and loads a preinstalled driver, whose package keeps nouveau out.
func (h *Host) bootNVIDIA() error {
	if h.nvml != nil {
		h.nvml.Reboot()
	}
	if h.hardware.MOFED {
		if err := h.files.WriteFile(MOFEDReadyFile, nil, 0o644); err != nil {
			return err
		}
	}
	if h.hardware.NVIDIA == nil || h.nvml == nil {
		return nil
	}
	return errors.Join(h.unloadModule(nouveauDriver), h.startDriver(*h.hardware.NVIDIA))
}

func (h *Host) unloadNVIDIA() error {
	// NVIDIA's image unloads nothing if a module that it does not know refers to nvidia.
	if h.kernel.hasGPUDirect() {
		return fmt.Errorf("unloading %s: %w", nvidiaDriver, syscall.EBUSY)
	}
	for _, module := range []string{"nvidia_modeset", "nvidia_uvm", nvidiaDriver} {
		if err := h.unloadModule(module); err != nil {
			return fmt.Errorf("unloading %s: %w", module, err)
		}
	}
	return nil
}

func (h *Host) startNVIDIA(driver NVIDIADriver) error {
	if h.nvml == nil {
		return errors.New("the machine has no GPU for NVIDIA's driver")
	}
	if h.kernel.nvidia.version != driver.Version {
		if err := h.unloadNVIDIA(); err != nil {
			return err
		}
		if err := h.loadNVIDIA(driver.Version); err != nil {
			return err
		}
		h.kernel.modules["nvidia_uvm"], h.kernel.modules["nvidia_modeset"] = true, true
		h.kernel.nvidia.noIMEX = driver.NoIMEX
	}
	devRoot := "/"
	if driver.Layout == LayoutContainer {
		if err := errors.Join(h.unmount(nvidiaContainerRoot), h.files.WriteFile(nvidiaPIDFile, []byte("1\n"), 0o644)); err != nil {
			return err
		}
		devRoot, h.kernel.nvidia.mounted = nvidiaContainerRoot, true
		h.kernel.nvidia.mounts++
	}
	// The first use of the driver makes these. It makes no others.
	minors := map[string]uint32{"nvidiactl": 255}
	for _, minor := range h.kernel.nvidiaMinors() {
		minors[fmt.Sprint("nvidia", minor)] = uint32(minor)
	}
	for name, minor := range minors {
		err := h.makeDevice(path.Join(devRoot, "dev", name), host.DeviceNumber{Major: nvidiaMajor, Minor: minor}.String())
		if err != nil && !errors.Is(err, os.ErrExist) {
			return err
		}
	}
	return h.installNVIDIA(driver)
}

func (h *Host) installNVIDIA(driver NVIDIADriver) error {
	root, libraries, programs := driver.Layout.dirs()
	if h.files.Exists(path.Join(root, libraries, "libnvidia-ml.so."+driver.Version)) {
		return nil
	}
	err := h.nvml.Install(context.Background(), fakenvml.Files{Root: filepath.Join(h.dir, root), LibDir: libraries, BinDir: programs, Version: driver.Version})
	if err != nil || driver.Layout != LayoutTalos {
		return err
	}
	return h.files.Symlink(programs+"/nvidia-smi", "/usr/bin/nvidia-smi")
}

// unmount knows only the driver container's root.
func (h *Host) unmount(dir string) error {
	if dir != nvidiaContainerRoot || !h.kernel.nvidia.mounted {
		return nil
	}
	h.kernel.nvidia.mounted = false
	// A mount goes in one step, so that no program can add to it meanwhile.
	gone, err := os.MkdirTemp(filepath.Join(h.dir, privateDir), "unmounted")
	if err != nil {
		return err
	}
	return errors.Join(os.Rename(filepath.Join(h.dir, dir), filepath.Join(gone, "root")), os.RemoveAll(gone))
}
