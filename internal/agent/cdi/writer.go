// Package cdi writes the files through which units reach containers: a CDI spec for each pool,
// and a device-info file, which Multus reads, for each unit.
package cdi

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"

	"riser.io/riser/internal/device"
	"riser.io/riser/internal/host"
	"riser.io/riser/internal/plan"
)

// Dir is where container runtimes look for generated CDI specs.
const Dir = "/var/run/cdi"

// PoolPrefix starts the name of each pool's spec there.
const PoolPrefix = "riser_"

func fileName(resource string) string { return PoolPrefix + flat(resource) + ".json" }

// Grant is the kubelet's record of the units that one container was given.
type Grant struct {
	Resource string
	IDs      []string
	Env      map[string]string
}

// Writer keeps a node's files in step with its pools. It is safe for concurrent use.
type Writer struct {
	root host.Files

	mu sync.Mutex
	// corrected holds each pool whose spec now has corrections, with them.
	corrected map[string]correctedPool
	// allocated holds the CDI names that have been allocated since the agent started.
	allocated map[string]bool
}

type correctedPool struct {
	pool        plan.Pool
	corrections map[string]string
}

// NewWriter returns a writer for the machine at root.
func NewWriter(root host.Files) *Writer {
	return &Writer{root: root, corrected: map[string]correctedPool{}, allocated: map[string]bool{}}
}

// Prune removes the spec of every pool that has no units among pools, and the device-info of
// each unit that was offered before and is no longer.
func (w *Writer) Prune(pools []plan.Pool, before, after map[string]plan.Offer) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	wanted := map[string]bool{}
	for _, pool := range pools {
		wanted[fileName(pool.ResourceName)] = len(pool.Units)+len(pool.Retired) > 0
	}
	maps.DeleteFunc(w.corrected, func(resource string, _ correctedPool) bool { return !wanted[fileName(resource)] })

	names, err := w.root.ReadDir(Dir)
	errs := []error{host.IgnoreAbsent(err)}
	for _, name := range names {
		if strings.HasPrefix(name, PoolPrefix) && !wanted[name] {
			errs = append(errs, w.root.Remove(Dir+"/"+name))
		}
	}
	for id, offer := range before {
		if resource := offer.Assignment.Resource; after[id].Assignment.Resource != resource {
			errs = append(errs, w.root.Remove(infoPath(resource, id)), w.root.Remove(infoPath(resource, id)+host.TempSuffix))
		}
	}
	return errors.Join(errs...)
}

// Write brings a pool's files up to date. It must succeed before the pool is advertised.
func (w *Writer) Write(pool plan.Pool, grants []Grant) error {
	units := slices.Concat(pool.Units, pool.Retired)
	if len(units) == 0 {
		return nil
	}
	for _, unit := range units {
		if err := writeInfo(w.root, pool.ResourceName, unit); err != nil {
			return err
		}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.writePool(pool, corrections(pool.ResourceName, units, grants))
}

// Allocating drops the corrections that were meant for the last holders of these units.
func (w *Writer) Allocating(resource string, ids []string) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, id := range ids {
		w.allocated[Name(resource, id)] = true
	}
	if last, ok := w.corrected[resource]; ok {
		return w.writePool(last.pool, last.corrections)
	}
	return nil
}

func (w *Writer) writePool(pool plan.Pool, corrections map[string]string) error {
	maps.DeleteFunc(corrections, func(id, _ string) bool { return w.allocated[Name(pool.ResourceName, id)] })
	if err := writeSpec(w.root, Dir+"/"+fileName(pool.ResourceName), render(pool, corrections)); err != nil {
		return err
	}
	delete(w.corrected, pool.ResourceName)
	if len(corrections) > 0 {
		w.corrected[pool.ResourceName] = correctedPool{pool, corrections}
	}
	return nil
}

// corrections mends the _INFO variable of containers that outlive a reboot. The kubelet gives them
// the value that it stored, whose device paths may have been renumbered, but CDI's edits come last.
func corrections(resource string, units []device.Unit, grants []Grant) map[string]string {
	byID := map[string]device.Unit{}
	for _, unit := range units {
		if unit.ID == unit.Device { // Only GPUs have replicas, and they have no such variable.
			byID[unit.ID] = unit
		}
	}
	variable := device.InfoVariable(resource)
	found := map[string]string{}
	for _, grant := range grants {
		var granted []device.Unit
		for _, id := range grant.IDs {
			if unit, ok := byID[id]; ok && grant.Resource == resource {
				granted = append(granted, unit)
			}
		}
		if len(granted) < len(grant.IDs) {
			continue
		}
		if now := device.Environment(resource, granted)[variable]; now != grant.Env[variable] {
			for _, id := range grant.IDs {
				found[id] = variable + "=" + now
			}
		}
	}
	return found
}
