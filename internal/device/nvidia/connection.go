package nvidia

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	specs "tags.cncf.io/container-device-interface/specs-go"

	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/nvidia/nvml"
	"riser.io/riser/internal/host"
)

const (
	// watchInterval is how often the driver's files are looked at. No event tells of a new device file or a replaced driver root.
	watchInterval = 3 * time.Second
	// surveyInterval is how often all is read of GPUs of which the child has noticed nothing.
	surveyInterval = 2 * time.Minute
	// settleTime lets the events of one error arrive before the GPUs are read. A memory error is counted before
	// the XID that excuses it is raised.
	settleTime = 100 * time.Millisecond
)

// connection is a child that has the driver open, and what was learned through it.
type connection struct {
	*nvml.Client
	driver *installation
	// bound are the GPUs that the driver had when the child started. The child sees no others.
	bound   []string
	started time.Time
	// suspicions asks watch for a survey.
	suspicions chan struct{}

	// seen is the last reading, and nil if that is out of date.
	seen    atomic.Pointer[reading]
	manager fabricManager

	hook   string
	common *specs.ContainerEdits
	// edits are by editsKey.
	edits map[string]*specs.ContainerEdits
	// listed is the state of the driver's files from which those were made.
	listed stamp
}

// reading is what the driver and its dev directory showed at one time.
type reading struct {
	survey nvml.Survey
	nodes  []string
	// podReady is true while a driver pod's ready file exists. The pod removes the file before it unloads the driver.
	podReady bool
	files    stamp
	// unmanagedSwitch is true while the machine has an NVSwitch, and Fabric Manager is not running.
	unmanagedSwitch bool
}

func (c *connection) reading(survey nvml.Survey, r host.Reader) *reading {
	return &reading{survey, listNodes(r, c.driver.devRoot), r.Exists(containerReadyFile), c.driver.stamp(r), c.manager.missing(r)}
}

// read asks the child, unless the last reading still holds.
func (c *connection) read(ctx context.Context, site device.Site) (*reading, error) {
	if seen := c.seen.Load(); seen != nil {
		return seen, nil
	}
	// A change that ends during the call clears the placeholder, so that an outdated reading is not cached.
	asking := &reading{}
	c.seen.Store(asking)
	survey, err := c.Survey(ctx)
	if err != nil {
		c.seen.Store(nil)
		return nil, err
	}
	seen := c.reading(survey, site.Reader)
	c.seen.CompareAndSwap(asking, seen)
	return seen, nil
}

// suspect has the GPUs surveyed soon. It never blocks.
func (c *connection) suspect() {
	select {
	case c.suspicions <- struct{}{}:
	default:
	}
}

// watch asks for a scan whenever a scan would find something new, until the child ends.
func (c *connection) watch(ctx context.Context, site device.Site) {
	files, surveys := time.NewTicker(watchInterval), time.NewTicker(surveyInterval)
	defer files.Stop()
	defer surveys.Stop()
	for {
		select {
		case <-c.Done():
			if !errors.Is(c.Err(), nvml.ErrClosed) {
				site.Changed()
			}
			return
		case <-files.C:
			c.compareFiles(site)
		case <-surveys.C:
			c.compareGPUs(ctx, site)
		case <-c.suspicions:
			time.Sleep(settleTime)
			c.compareGPUs(ctx, site)
		}
	}
}

func (c *connection) compareFiles(site device.Site) {
	seen := c.seen.Load()
	if seen == nil || !reflect.DeepEqual(seen, c.reading(seen.survey, site.Reader)) || !c.driver.same(c.driver.refreshed(site.Reader)) {
		c.seen.Store(nil)
		site.Changed()
	}
}

func (c *connection) compareGPUs(ctx context.Context, site device.Site) {
	seen := c.seen.Load()
	survey, err := c.Survey(ctx)
	now := c.reading(survey, site.Reader)
	if err == nil && reflect.DeepEqual(now, c.seen.Load()) {
		return
	}
	// The scan can use this reading, unless a change has outdated it meanwhile.
	if err != nil || seen == nil || !c.seen.CompareAndSwap(seen, now) {
		c.seen.Store(nil)
	}
	site.Changed()
}

// noOtherGPUs repeats what the CDI spec sets. Were CDI off, NVIDIA's runtime would give a container every GPU that its image names.
var noOtherGPUs = map[string]string{visibleDevices: "void"}

// editsKey tells a slice from a later slice that has the same UUID and other files.
func editsKey(gpu *device.GPU) string { return gpu.ID + " " + strings.Join(gpu.Files, " ") }

// setAccess gives each GPU that is not divided, and each slice, its Access. It says, by address,
// why that has failed for a GPU.
func (c *connection) setAccess(ctx context.Context, r host.Reader, gpus map[string]*device.GPU) (map[string]string, error) {
	cards := map[*device.GPU]string{}
	for address, gpu := range gpus {
		if !gpu.Divided {
			cards[gpu] = address
		}
		for _, slice := range gpu.Slices {
			cards[slice] = address
		}
		if gpu.OnDemand != nil {
			for _, slice := range gpu.OnDemand.Made {
				cards[slice] = "" // A claim's slice can go at any moment, so a failure to list its files is no fault of its GPU.
			}
		}
	}
	var missing []string
	for unit := range cards {
		if c.edits[editsKey(unit)] == nil {
			missing = append(missing, unit.ID)
		}
	}
	var made nvml.Edits
	if len(missing) > 0 {
		var err error
		slices.Sort(missing)
		paths := nvml.Paths{DriverRoot: c.driver.root, DevRoot: c.driver.devRoot, Hook: c.hook, Ldconfig: findLdconfig(r)}
		if made, err = c.Edits(ctx, paths, missing); err != nil {
			return nil, fmt.Errorf("listing the driver's files for containers: %w", err)
		}
		addLinkedFiles(r, c.driver.root, &made.Common)
		if c.driver.root == gkeRoot {
			addGKEMounts(r, &made.Common)
		}
		c.common = cmp.Or(c.common, &made.Common)
	}

	failures, kept := map[string]string{}, map[string]*specs.ContainerEdits{}
	for unit, address := range cards {
		edits := c.edits[editsKey(unit)]
		if fresh, ok := made.Devices[unit.ID]; ok {
			edits = &fresh
		}
		// The least cause wins, so that a GPU's fault is the same in every scan.
		if cause := made.Failures[unit.ID]; edits == nil {
			failures[address] = min(cause, cmp.Or(failures[address], cause))
		}
		kept[editsKey(unit)], unit.Access = edits, device.Access{Edits: edits, Common: c.common, Env: noOtherGPUs}
	}
	c.edits = kept
	return failures, nil
}
