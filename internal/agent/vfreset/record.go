// Package vfreset gives a VF back the settings that it was first offered with, before it goes to
// its next pod. A CNI plugin does that only when a pod ends in order.
package vfreset

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"riser.io/riser/internal/agent/holders"
	"riser.io/riser/internal/agent/journal"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/host"
	"riser.io/riser/internal/plan"
	"riser.io/riser/internal/timelimit"
)

// timeout bounds the reset of one VF, during which the kubelet admits no other pod.
const timeout = 10 * time.Second

// format describes the record, which ends with the boot, as the VFs' settings do.
var format = journal.Format{Path: "/var/run/riser/vfs.json", Version: 1, Remedy: "If you delete the file, Riser treats the VFs' present settings as their original ones"}

type file struct {
	Version int                         `json:"version"`
	VFs     map[string]*host.VFSettings `json:"vfs"`
}

// Resetter remembers the settings of the VFs on offer, and puts them back. A Resetter is safe for concurrent use.
type Resetter struct {
	machine   host.Machine
	disk      host.Files
	processes *holders.ProcessFinder
	limit     *timelimit.Limit

	mu sync.Mutex
	// places and found are by address. found is nil until it has been read. Its entry for a VF that
	// was first seen with a pod is nil until that VF is next handed out, when that pod's settings have gone.
	places map[string]place
	found  map[string]*host.VFSettings
}

// place is where a VF's settings are kept: at an index of its card's interface.
type place struct {
	card  string
	index int
}

// New returns a resetter for a machine, whose files are on disk.
func New(machine host.Machine, disk host.Files, processes *holders.ProcessFinder) *Resetter {
	return &Resetter{machine: machine, disk: disk, processes: processes, limit: timelimit.New(timeout)}
}

// Track records the VFs that a plan is the first to offer, and forgets those that have left the pools.
func (r *Resetter) Track(in plan.Input, p *plan.Plan) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	offered := offeredVFs(in.Inventory, p)
	r.places = map[string]place{}
	for _, vf := range offered {
		r.places[vf.Address] = place{vf.Parent.Net.Interfaces[0], vf.Index}
	}
	if err := r.load(); err != nil {
		return err
	}

	retained := retainedVFs(in, p)
	maps.DeleteFunc(r.found, func(address string, _ *host.VFSettings) bool { return !retained.Has(address) })
	for _, vf := range offered {
		states := vf.Parent.SRIOV.VFStates
		if _, known := r.found[vf.Address]; known || vf.Index >= len(states) || states[vf.Index].Unknown {
			continue
		}
		// A pod keeps its VF over a reboot, but cannot have started before the VF is offered again.
		last, wasOffered := in.State.Offers[vf.Address]
		rebooted := wasOffered && last.BootID != in.Inventory.BootID
		held := vf.InOtherNetns || len(in.Usage.Holders[vf.Address]) > 0
		switch {
		case held && !rebooted:
			r.found[vf.Address] = nil
		case rebooted, in.Usage.Unknown == "":
			r.found[vf.Address] = new(withoutAddresses(states[vf.Index].VFSettings))
		}
	}
	return r.save()
}

// offeredVFs returns the VFs on offer whose card has an interface on the host. A shared VF has no moment between holders.
func offeredVFs(inv *device.Inventory, p *plan.Plan) []*device.Function {
	return slices.DeleteFunc(slices.Clone(inv.Functions()), func(f *device.Function) bool {
		offer := p.State.Offers[f.Address]
		onOffer := offer.BootID == inv.BootID && !offer.Withdrawn && offer.Assignment.Replicas == 0
		return !onOffer || f.Parent == nil || f.Parent.SRIOV == nil || len(f.Parent.Net.Interfaces) == 0
	})
}

// retainedVFs has the addresses that are in a pool or on their way to another, and are not being made anew.
func retainedVFs(in plan.Input, p *plan.Plan) sets.Set[string] {
	retained := sets.KeySet(p.State.Offers)
	for _, step := range slices.Concat(p.Steps, in.Running) {
		for _, f := range step.Affects {
			retained.Insert(f.Address)
		}
	}
	for _, step := range slices.Concat(slices.Concat(p.Batches...), in.Running) {
		if step.Action == device.ActionSetNumVFs {
			for _, vf := range step.Function.VFs {
				delete(retained, vf.Address)
			}
		}
	}
	return retained
}

// load and save need the lock.
func (r *Resetter) load() error {
	if r.found != nil {
		return nil
	}
	var stored file
	if _, err := format.Read(r.disk.ReadFile, &stored); err != nil {
		return err
	}
	r.found = map[string]*host.VFSettings{}
	maps.Copy(r.found, stored.VFs)
	return nil
}

func (r *Resetter) save() (err error) {
	if len(r.found) == 0 {
		err = r.disk.Remove(format.Path)
	} else {
		data, _ := json.Marshal(file{format.Version, r.found}) // Plain data always encodes.
		err = r.disk.WriteFile(format.Path, data, 0o600)
	}
	if err != nil {
		return fmt.Errorf("%w. Check that its directory is writable and has room", err)
	}
	return nil
}

// withoutAddresses leaves out what a VF's driver would take from its card only when it next starts.
func withoutAddresses(settings host.VFSettings) host.VFSettings {
	settings.MAC, settings.NodeGUID, settings.PortGUID = "", "", ""
	return settings
}
