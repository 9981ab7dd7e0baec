package inventory

import (
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"riser.io/riser/internal/device"
	"riser.io/riser/internal/host"
)

const blockClass = "/sys/block"

// multipath matches the hidden device for one path to an NVMe namespace: nvme0c1n2 leads to nvme0n2.
var multipath = regexp.MustCompile(`^(nvme\d+)c\d+(n\d+)$`)

// volume is a disk or a partition.
type volume struct{ name, dir string }

// volumes returns the disks behind a function, each followed by its partitions.
func (u *uses) volumes(f *device.Function) ([]volume, error) {
	disks, err := u.disks()
	if err != nil {
		return nil, err
	}
	var volumes []volume
	for _, name := range disks[f.Address] {
		name = multipath.ReplaceAllString(name, "$1$2")
		dir := blockClass + "/" + name
		entries, err := host.List(u.host, dir)
		if err != nil {
			return nil, err
		}
		volumes = append(volumes, volume{name, dir})
		for _, entry := range entries {
			if strings.HasPrefix(entry, name) {
				volumes = append(volumes, volume{entry, dir + "/" + entry})
			}
		}
	}
	return volumes, nil
}

// DiskFiles returns the device files of the disks and partitions behind a function.
func DiskFiles(r host.Reader, f *device.Function) ([]string, error) {
	volumes, err := newUses(r).volumes(f)
	var files []string
	for _, v := range volumes {
		files = append(files, "/dev/"+v.name)
	}
	return files, err
}

func (u *uses) storage(f *device.Function) (string, error) {
	volumes, err := u.volumes(f)
	if len(volumes) == 0 {
		return "", err
	}
	mounts, err := u.mounts()
	if err != nil {
		return "", err
	}
	for _, v := range volumes {
		number, err := host.Attribute(u.host, v.dir+"/dev")
		if err != nil {
			return "", err
		}
		for _, key := range []string{number, "/dev/" + v.name} {
			if use := mounts[key]; use != "" {
				return v.name + " " + use, nil
			}
		}
		holders, err := host.List(u.host, v.dir+"/holders")
		if err != nil {
			return "", err
		}
		if len(holders) > 0 {
			return fmt.Sprintf("%s is part of %s", v.name, holders[0]), nil
		}
	}
	return "", nil
}

// claimedDisk finds what the mount table does not show: ZFS, the other disks of a btrfs, and
// mounts in other namespaces.
func (u *uses) claimedDisk(m host.Machine, f *device.Function) string {
	volumes, _ := u.volumes(f) // storage has reported any error.
	for _, v := range volumes {
		if path.Dir(v.dir) != blockClass {
			continue
		}
		if claimed, err := m.DiskClaimed(v.name); err != nil {
			return fmt.Sprintf("%s cannot be opened to see whether it is free (%v)", v.name, host.Cause(err))
		} else if claimed {
			return v.name + " is claimed by a file system, an array or a process"
		}
	}
	return ""
}

// readMounts says how each mounted or swapped-on volume is used, by device file and by major:minor.
func readMounts(r host.Reader) (map[string]string, error) {
	// The agent's own mount table is its container's, and a capture may have only that of its maker.
	table, tableErr := firstAttribute(r, "/proc/1/mountinfo", "/proc/self/mountinfo")
	swaps, swapsErr := host.Attribute(r, "/proc/swaps")

	mounts := map[string]string{}
	// Backwards, so that a volume is known by its first mount rather than by a pod's bind mount.
	for _, line := range slices.Backward(strings.Split(table, "\n")) {
		mount, filesystem, _ := strings.Cut(line, " - ")
		if m, fs := strings.Fields(mount), strings.Fields(filesystem); len(m) > 4 && len(fs) > 1 {
			number, mountPoint, source := m[2], m[4], fs[1]
			mounts[number] = "is mounted on " + mountPoint
			mounts[source] = mounts[number]
		}
	}
	if table == "" && tableErr == nil {
		// Some captures have only the older form of the table.
		table, tableErr = firstAttribute(r, "/proc/self/mounts", "/proc/mounts")
		for _, line := range slices.Backward(strings.Split(table, "\n")) {
			if fields := strings.Fields(line); len(fields) > 1 {
				mounts[fields[0]] = "is mounted on " + fields[1]
			}
		}
	}
	for line := range strings.Lines(swaps) {
		if fields := strings.Fields(line); len(fields) > 0 {
			mounts[fields[0]] = "is swap space"
		}
	}
	return mounts, errors.Join(tableErr, swapsErr)
}

func firstAttribute(r host.Reader, file, otherwise string) (string, error) {
	if !r.Exists(file) {
		file = otherwise
	}
	return host.Attribute(r, file)
}
