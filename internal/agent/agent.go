// Package agent is the loop that runs on each node: discover, plan, apply, serve, report.
package agent

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/agent/attach"
	"riser.io/riser/internal/agent/cdi"
	"riser.io/riser/internal/agent/deviceplugin"
	"riser.io/riser/internal/agent/dra"
	"riser.io/riser/internal/agent/holders"
	"riser.io/riser/internal/agent/journal"
	"riser.io/riser/internal/agent/link"
	"riser.io/riser/internal/agent/vfreset"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/inventory"
	"riser.io/riser/internal/host"
	"riser.io/riser/internal/metrics"
	"riser.io/riser/internal/plan"
	"riser.io/riser/internal/timelimit"
)

const (
	// resyncInterval is the safety net under the events.
	resyncInterval = 5 * time.Minute
	// While the agent waits for what raises no event, it polls at intervals that double
	// from minPoll to maxPoll.
	minPoll, maxPoll = 100 * time.Millisecond, 3 * time.Second
	// settleTime lets a burst of events end before it is acted on.
	settleTime = 20 * time.Millisecond
	// specWait is how long a starting agent waits for its DeviceNode before it acts on its journal.
	specWait = 2 * time.Second
	// diskTimeout bounds a call on the host's files. A busy disk can take seconds to sync.
	diskTimeout = 20 * time.Second
	// requestsTimeout bounds a series of requests of which each has its own limit, such as one for each pool.
	requestsTimeout = 30 * time.Second
)

// Options configure an agent.
type Options struct {
	NodeName string
	// PodUID is the UID of the agent's own pod, by which the operator tells a current report.
	PodUID types.UID
	// KubeletDir is the kubelet's root directory on the host.
	KubeletDir string
	// CNIDir is the first of the host's directories in which CNI plugins are looked for.
	CNIDir string
	// HealthSocket is where Probe finds the agent, in its own container, or is empty for nowhere.
	HealthSocket string
	Metrics      metrics.Options
	// Vendors are those whose GPUs can go to containers.
	Vendors device.Vendors
}

type agent struct {
	Options
	machine host.Machine
	// reader and disk are the machine under a time limit. The loop touches it in no other way.
	reader   host.Reader
	disk     host.Files
	woken    chan struct{}
	liveness liveness

	link        *link.Link
	scanner     *inventory.Scanner
	finder      *holders.Finder
	processes   *holders.ProcessFinder
	runner      *runner
	files       *cdi.Writer
	vfs         *vfreset.Resetter
	plugins     *deviceplugin.Server
	dra         *dra.Driver
	watcher     *dirWatcher
	fileWatcher *fileWatcher

	// programs bounds the host's programs that a pass waits for.
	programs *timelimit.Limit
	// clearing bounds the clearing of each shared GPU's memory.
	clearing *timelimit.Limit
	// triedConnectionManager is true once rdma_ucm has been loaded, or has failed to load.
	triedConnectionManager bool

	// journal is as it was last stored, or nil until it has been read.
	journal *journal.Journal
	// usage is what the kubelet last said.
	usage plan.Usage
	// checkpointed is what it had then recorded for the containers of its pods.
	checkpointed []deviceplugin.CheckpointEntry
	// served is what the last pass left, for scrapes.
	served atomic.Pointer[served]
	// scanned is what the last scan found, for the kubelet's calls.
	scanned atomic.Pointer[device.Inventory]
	// logged is the last report, so that each change is logged once.
	logged v1alpha1.DeviceNodeStatus
}

// Run manages a machine's devices until ctx ends. Stopping the agent changes nothing on the machine
// that a running pod could notice.
func Run(ctx context.Context, config *rest.Config, machine host.Machine, options Options) error {
	a := &agent{
		Options:   options,
		machine:   machine,
		reader:    host.LimitReader(machine, diskTimeout),
		disk:      host.LimitFiles(machine.Files(), diskTimeout),
		programs:  timelimit.New(diskTimeout),
		clearing:  timelimit.New(clearTimeout),
		woken:     make(chan struct{}, 1),
		processes: holders.NewProcessFinder(machine, options.Vendors),
	}
	a.files = cdi.NewWriter(a.disk)
	a.served.Store(&served{inventory: &device.Inventory{}})
	a.scanner = inventory.NewScanner(machine, options.Vendors, inventory.DefaultTimeout, a.wake)
	a.runner = newRunner(machine, a.processes, a.scanner, a.wake)
	a.vfs = vfreset.New(machine, a.disk, a.processes)
	a.plugins = deviceplugin.NewServer(a.disk, deviceplugin.Hooks{Allocating: a.allocating, Disconnected: a.wake, Held: a.heldIDs, Admitted: a.admitted})
	config = rest.CopyConfig(config)
	config.UserAgent = "riser-agent"
	a.dra = dra.New(a.disk, dra.Options{Config: config, NodeName: options.NodeName, KubeletDir: options.KubeletDir, Changed: a.wake, Preparing: a.preparing})
	a.dra.Slice = a.slice
	a.dra.Networks = attach.Start(ctx, machine, a.disk, attach.Options{Config: config, NodeName: options.NodeName, CNIDir: options.CNIDir})
	defer a.dra.Close()
	a.finder = holders.NewFinder(machine, options.Vendors, options.KubeletDir, options.PodUID, a.plugins)

	var err error
	if a.link, err = link.New(config, options.NodeName, a.wake); err != nil {
		return err
	}
	dirs := append(holders.SocketDirs(options.KubeletDir), cdi.Dir, cdi.InfoDir)
	if a.watcher, err = newDirWatcher(machine.Files(), dirs); err != nil {
		return err
	}
	a.fileWatcher = newFileWatcher(machine.Files(), a.wake)

	if options.HealthSocket != "" {
		listener, err := host.NewRoot("/").Listen(options.HealthSocket)
		if err != nil {
			return fmt.Errorf("listening for the liveness probe on %s: %w", options.HealthSocket, err)
		}
		go a.liveness.serve(ctx, listener)
	}

	group, ctx := errgroup.WithContext(ctx)
	go a.fileWatcher.run(ctx)
	go a.scanner.Links().Watch(ctx, a.wake)
	group.Go(func() error { a.link.Run(ctx); return nil })
	group.Go(func() error { return a.watcher.run(ctx, a.wake) })
	group.Go(func() error {
		// A port that is taken on the host must not cost the node its devices.
		if err := metrics.Serve(ctx, config, options.Metrics, metrics.Registry(a.collectUnits, a.collectGPUs, a.collectVFs)); err != nil {
			slog.Error("The node has no metrics", "error", err)
		}
		return nil
	})
	// Wait briefly for the DeviceNode before acting on the journal.
	a.sleep(ctx, specWait)
	group.Go(func() error {
		if err := machine.Watch(ctx, a.wake); err != nil && ctx.Err() == nil {
			return fmt.Errorf("watching the host: %w", err)
		}
		return nil
	})
	a.loop(ctx)
	return errors.Join(group.Wait(), a.plugins.Close(), a.scanner.Close())
}

func (a *agent) loop(ctx context.Context) {
	firstPoll := wait.Backoff{Duration: minPoll, Factor: 2, Steps: math.MaxInt, Cap: maxPoll}
	poll := firstPoll
	a.watcher.renew()
	for ctx.Err() == nil {
		a.liveness.beginPass()
		longest := resyncInterval
		// The kubelet's checkpoint wakes the agent after an allocation, but the kubelet may name the pod only later.
		if a.pass(ctx) || len(a.plugins.Allocations()) > 0 {
			longest = poll.Step()
		} else {
			poll = firstPoll
		}
		a.watcher.renew() // The pass may have made a directory.
		a.fileWatcher.await(slices.Concat(a.served.Load().inventory.Awaited, a.dra.Awaited()))
		a.liveness.endPass()
		// What raises no event often follows something that does, as a driver's mount follows its module.
		if a.sleep(ctx, longest) {
			poll = firstPoll
		}
	}
}

// allocating readies the units that a device plugin is about to hand out.
func (a *agent) allocating(resource string, ids []string) error {
	if err := a.vfs.Reset(ids); err != nil {
		return err
	}
	if err := a.clearSharedFor(ids); err != nil {
		return err
	}
	return a.files.Allocating(resource, ids)
}

// preparing readies the units of a claim, and asks for the pass that reports the claim's pods.
func (a *agent) preparing(ids []string) error {
	if err := a.vfs.Reset(ids); err != nil {
		return err
	}
	a.wake()
	return nil
}

// wake asks for another pass, and never blocks.
func (a *agent) wake() {
	select {
	case a.woken <- struct{}{}:
	default:
	}
}

func (a *agent) sleep(ctx context.Context, longest time.Duration) (woken bool) {
	select {
	case <-ctx.Done():
	case <-time.After(longest):
	case <-a.woken:
		time.Sleep(settleTime)
		select {
		case <-a.woken:
		default:
		}
		return true
	}
	return false
}
