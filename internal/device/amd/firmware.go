package amd

import (
	"encoding/json"
	"fmt"
	"slices"

	"riser.io/riser/internal/host"
)

// By default, KMM writes an image's firmware over the node's own, and deletes those files when it
// unloads the module. So Riser saves the node's firmware first, and puts it back afterwards.
const (
	firmwareDir      = "/lib/firmware/amdgpu/"
	savedFirmwareDir = "/var/lib/riser/amd-firmware"
	// savedFirmwareIndex exists once the copy is complete. It is a stored format: each file's inode, by name, as JSON.
	savedFirmwareIndex = "/var/lib/riser/amd-firmware.json"
)

// compressedNames are those under which the kernel looks for a firmware file that it does not find.
func compressedNames(name string) []string { return []string{name + ".zst", name + ".xz"} }

// saveFirmware copies the node's firmware, unless there is a copy. afterKMM is true if KMM may have written its own already.
func saveFirmware(root *host.Root, afterKMM bool) error {
	if root.Exists(savedFirmwareIndex) {
		return nil
	}
	if err := copyFirmware(root, afterKMM); err != nil {
		_ = root.RemoveAll(savedFirmwareDir) // Half a copy is of no use, and the next try starts over.
		return fmt.Errorf("saving %s, which KMM would overwrite: %w. Make room in /var/lib/riser", firmwareDir, host.Cause(err))
	}
	return nil
}

func copyFirmware(root *host.Root, afterKMM bool) error {
	names, err := root.ReadDir(firmwareDir)
	if host.IgnoreAbsent(err) != nil {
		return err
	}
	inodes := map[string]uint64{}
	for _, name := range names {
		// A file beside a compressed one is then KMM's, and would hide the node's own for good if it were put back.
		if afterKMM && slices.ContainsFunc(compressedNames(firmwareDir+name), root.Exists) {
			continue
		}
		inode, err := root.Inode(firmwareDir + name)
		if err == nil && inode != 0 {
			inodes[name], err = inode, root.Copy(firmwareDir+name, savedFirmwareDir+"/"+name)
		}
		if err != nil {
			return err
		}
	}
	index, _ := json.Marshal(inodes) // Plain data always encodes.
	return root.WriteFile(savedFirmwareIndex, index, 0o644)
}

// restoreFirmware puts back the files that KMM has deleted or overwritten, and then drops the copy.
// It reports whether any was missing.
func restoreFirmware(root *host.Root) (missing bool, err error) {
	index, err := root.ReadFile(savedFirmwareIndex)
	var inodes map[string]uint64
	if err == nil {
		err = json.Unmarshal(index, &inodes)
	}
	if host.IgnoreAbsent(err) != nil {
		return false, fmt.Errorf("reading %s: %w. Reinstall the node's firmware package, and delete that file", savedFirmwareIndex, host.Cause(err))
	}
	for name, was := range inodes {
		is, err := root.Inode(firmwareDir + name)
		// A package replaces a file, perhaps with a compressed one, whereas KMM writes into it.
		deleted := is == 0 && !slices.ContainsFunc(compressedNames(name), func(compressed string) bool {
			return inodes[compressed] == 0 && root.Exists(firmwareDir+compressed)
		})
		overwritable := is == was && !isLink(root, firmwareDir+name)
		if restore := deleted || overwritable; restore && err == nil {
			missing, err = missing || deleted, root.Copy(savedFirmwareDir+"/"+name, firmwareDir+name)
		}
		if err != nil {
			return missing, fmt.Errorf("putting back %s from %s: %w. Make its directory writable", firmwareDir+name, savedFirmwareDir, host.Cause(err))
		}
	}
	return missing, dropSavedFirmware(root)
}

func dropSavedFirmware(root *host.Root) error {
	if err := root.Remove(savedFirmwareIndex); err != nil {
		return err
	}
	return root.RemoveAll(savedFirmwareDir)
}

func isLink(root *host.Root, path string) bool {
	_, err := root.Readlink(path)
	return err == nil
}
