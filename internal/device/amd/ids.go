package amd

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"riser.io/riser/internal/device"
	"riser.io/riser/internal/host"
)

// idsFile is a stored format: the ID of each partition that has been served, by "ADDRESS#INDEX", as JSON.
// The driver numbers its spares in the order in which it probes the GPUs, which can differ from boot
// to boot, but the kubelet starts a pod again with the ID that it had.
const idsFile = "/var/lib/riser/amd-partitions.json"

// partitionIDs carries new IDs from the observation that finds them to the EnsureHost that stores them.
type partitionIDs struct {
	// unstored is the next content of idsFile, and err says why the last could not be written.
	unstored []byte
	err      error
}

func (p *partitionIDs) store(m host.Machine, use device.HostUse) {
	p.err = nil
	if use == device.UseClean && m.Exists(idsFile) {
		_ = m.Files().Remove(idsFile) // The next scan tries again.
	} else if use == device.UseServe && p.unstored != nil {
		p.err = m.Files().WriteFile(idsFile, p.unstored, 0o644)
	}
	p.unstored = nil
}

// assign gives the partitions of these GPUs the IDs that they had before. A new partition keeps the
// driver's name, by which AMD's own device plugin knows it, unless another partition has that ID.
func (p *partitionIDs) assign(r host.Reader, gpus map[string]*device.GPU) {
	ids := map[string]string{}
	if json.Unmarshal([]byte(host.Text(r, idsFile)), &ids) != nil {
		ids = map[string]string{} // The driver's names are all that is left to go by.
	}
	known, taken := len(ids), sets.New(slices.Collect(maps.Values(ids))...)
	for _, address := range slices.Sorted(maps.Keys(gpus)) {
		for index, slice := range gpus[address].Slices {
			if !strings.HasPrefix(slice.ID, sparePrefix) {
				continue
			}
			key := fmt.Sprint(address, "#", index)
			if ids[key] == "" {
				// The driver never uses a number from maxSpares on.
				for number := maxSpares; taken.Has(slice.ID); number++ {
					slice.ID = spareID(uint64(number))
				}
				ids[key] = slice.ID
				taken.Insert(slice.ID)
			}
			slice.ID = ids[key]
		}
	}
	if len(ids) > known {
		p.unstored, _ = json.Marshal(ids) // Plain data always encodes.
	}
}

func spareID(number uint64) string { return fmt.Sprint(sparePrefix, "_", number) }
