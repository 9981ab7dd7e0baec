package nvidia

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/host"
)

const (
	libraryName = "libnvidia-ml.so.1"
	programName = "nvidia-smi"
	linkerCache = "/etc/ld.so.cache"
	// containerRoot is where NVIDIA's driver image mounts itself, whatever a policy says.
	containerRoot = "/run/nvidia/driver"
	// containerReadyFile is written by the driver pod's startup probe.
	containerReadyFile = "/run/nvidia/validations/.driver-ctr-ready"
	// containerDaemonsFile is written only by some images, and the probe obeys it under any.
	containerDaemonsFile = "/run/nvidia/validations/.driver-daemons-status"
	containerPIDFile     = "/run/nvidia/nvidia-driver.pid"
	// containerDigestFile lets a later container adopt the loaded modules. No image removes it.
	containerDigestFile = "/run/nvidia/nvidia-driver.state"
)

// installation is a driver's files. Its paths are the host's.
type installation struct {
	onHost bool
	// root holds the libraries and programs, and devRoot the dev directory.
	root, devRoot string
	// library is NVML's, with every link resolved.
	library string
	file    fs.FileInfo
}

// same reports whether nothing was replaced between two searches. A restarted driver pod has the
// same paths in a new file system.
func (i *installation) same(other *installation) bool {
	return i != nil && other != nil && i.root == other.root && i.devRoot == other.devRoot && i.library == other.library &&
		os.SameFile(i.file, other.file) && i.file.ModTime().Equal(other.file.ModTime())
}

// refreshed returns the installation as it is now, or nil if its library has gone.
func (i *installation) refreshed(r host.Reader) *installation {
	now := *i
	var err error
	if now.file, err = r.Stat(i.library); err != nil {
		return nil
	}
	return &now
}

// transientMounts are in a driver's root only at times, most of them while a daemon runs. Containers get
// those that exist, and cannot start with one that has gone.
var transientMounts = [...]string{
	"/run/nvidia-persistenced/socket", "/var/run/nvidia-persistenced/socket",
	"/run/nvidia-fabricmanager/socket", "/var/run/nvidia-fabricmanager/socket", "/tmp/nvidia-mps", gkeVulkanDir,
}

// stamp changes when an installer adds or removes a library, which it may do after NVML works, and
// when one of the transientMounts or a DRM node comes or goes.
type stamp struct {
	times   [3]int64
	present [len(transientMounts)]bool
}

func (i *installation) stamp(r host.Reader) (now stamp) {
	for n, file := range []string{path.Dir(i.library), path.Join(i.root, linkerCache), path.Join(i.devRoot, "dev/dri")} {
		if info, err := r.Stat(file); err == nil {
			now.times[n] = info.ModTime().UnixNano()
		}
	}
	for n, file := range transientMounts {
		now.present[n] = r.Exists(path.Join(i.root, file))
	}
	return now
}

// version returns the version in the library's name, or "".
func (i *installation) version() string {
	if version, _ := strings.CutPrefix(path.Base(i.library), "libnvidia-ml.so."); strings.Contains(version, ".") {
		return version
	}
	return ""
}

var programDirs = []string{"/usr/bin", "/usr/sbin", "/bin", "/sbin", "/opt/bin", "/usr/local/bin"}

// libraryDirs has those that may hold 32-bit libraries after those that cannot.
var libraryDirs = []string{
	"/", "/usr/lib64", "/lib64", "/usr/lib/x86_64-linux-gnu", "/lib/x86_64-linux-gnu", "/usr/lib/aarch64-linux-gnu", "/lib/aarch64-linux-gnu",
	"/usr/local/lib", "/usr/local/glibc/lib", "/usr/local/glibc/usr/lib", "/opt/lib64", "/usr/lib", "/lib",
}

// findOnHost returns the driver that is part of the host's own system, or nil. The library alone
// does not count, since other packages pull it in.
func findOnHost(r host.Reader, paths v1alpha1.HostPaths) *installation {
	root := path.Clean(paths.RootFS)
	if !slices.ContainsFunc(programDirs, func(dir string) bool {
		_, file := findFile(r, root, path.Join(dir, programName))
		return file != nil && file.Mode()&0o111 != 0
	}) {
		return nil
	}
	found := findLibrary(r, root)
	if found != nil {
		found.onHost, found.devRoot = true, root
	}
	return found
}

// findInstalled returns the driver that a container or an installer has put in a directory, or nil.
func findInstalled(r host.Reader, paths v1alpha1.HostPaths) *installation {
	found := findLibrary(r, path.Clean(paths.DriverInstallDir))
	if found == nil {
		return nil
	}
	found.devRoot = path.Clean(paths.RootFS)
	if dev, err := r.Stat(path.Join(found.root, "dev")); err == nil && dev.IsDir() {
		found.devRoot = found.root
	}
	return found
}

// searched tells an admin where a driver was looked for.
func searched(paths v1alpha1.HostPaths) string {
	return fmt.Sprintf("no NVIDIA driver was found. Riser looked under %s for nvidia-smi (in %s), and there and under %s for %s (in %s, and by etc/ld.so.cache). "+
		"Install a driver, set drivers.nvidia.source to Container, or correct hostPaths",
		paths.RootFS, strings.Join(programDirs, " "), paths.DriverInstallDir, libraryName, strings.Join(libraryDirs, " "))
}

// driverFiles returns the files that tell of a driver's arrival.
func driverFiles(paths v1alpha1.HostPaths) []string {
	files := []string{containerReadyFile}
	for _, dir := range programDirs {
		files = append(files, path.Join(paths.RootFS, dir, programName))
	}
	for _, root := range []string{paths.RootFS, paths.DriverInstallDir} {
		files = append(files, path.Join(root, linkerCache))
		for _, dir := range libraryDirs {
			files = append(files, path.Join(root, dir, libraryName))
		}
	}
	return files
}

func findLibrary(r host.Reader, root string) *installation {
	for _, dir := range libraryDirs {
		if library, file := findFile(r, root, path.Join(dir, libraryName)); file != nil {
			return &installation{root: root, library: library, file: file}
		}
	}
	// The cache ends in a table of whole paths, each closed by a zero byte.
	cacheFile, _ := findFile(r, root, linkerCache)
	cache, _ := r.ReadFile(cacheFile) // Many roots have none.
	for entry := range bytes.SplitSeq(cache, []byte{0}) {
		if !bytes.HasSuffix(entry, []byte("/"+libraryName)) {
			continue
		}
		if library, file := findFile(r, root, string(entry)); file != nil {
			return &installation{root: root, library: library, file: file}
		}
	}
	return nil
}

// findFile returns the host's path of a file in root, unless it is missing or empty, as the target
// of an old bind mount is. An absolute link means root's own tree, or else, where root is a plain
// directory, the host's path to something in it.
func findFile(r host.Reader, root, name string) (string, fs.FileInfo) {
	const maxLinks = 40
	resolved, pending := "/", strings.Split(name, "/")
	for links := 0; len(pending) > 0 && links <= maxLinks; {
		next := path.Join(resolved, pending[0])
		pending = pending[1:]
		target, err := r.Readlink(path.Join(root, next))
		switch {
		case err != nil && !host.IsNotLink(err):
			return "", nil
		case err != nil || next == "/":
			resolved = next
			continue
		case path.IsAbs(target):
			resolved, target = "/", strings.TrimPrefix(target, root+"/")
		}
		pending = append(strings.Split(target, "/"), pending...)
		links++
	}
	file, err := r.Stat(path.Join(root, resolved))
	if len(pending) > 0 || err != nil || !file.Mode().IsRegular() || file.Size() == 0 {
		return "", nil
	}
	return path.Join(root, resolved), file
}
