package bench

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/family"
	"riser.io/riser/internal/device/gpu"
	"riser.io/riser/internal/device/inventory"
	"riser.io/riser/internal/host"
	"riser.io/riser/internal/lab/cluster"
	"riser.io/riser/internal/lab/simhost"
)

// event is something that happens to a node's hardware. Events of one name do the same.
type event struct {
	name   string
	happen func(context.Context, *liveHost) error
	// config is that of the scan before the event, which leaves the vendors' sessions as the event expects them.
	config inventory.Config
}

// machine is the hardware of all nodes. A simulated host for each would not fit, so each history of events
// is played on a real one only once, and the nodes with that history share what discovery found.
type machine struct {
	dir      string
	hardware simhost.Hardware

	mu    sync.Mutex
	live  *liveHost
	found map[string]*device.Inventory
}

// liveHost is a simulated host, with a scanner as an agent has it.
type liveHost struct {
	*simhost.Host
	machine host.Machine
	scanner *inventory.Scanner
	config  inventory.Config
	past    []string
}

// scan returns what discovery finds after a history. The result is shared, and must not be changed.
func (m *machine) scan(ctx context.Context, history []event, config inventory.Config) (_ *device.Inventory, err error) {
	var names []string
	for _, e := range history {
		names = append(names, e.name)
	}
	key := fmt.Sprint(names, config.Spec.Drivers, config.Serving, len(config.Faults))
	m.mu.Lock()
	defer m.mu.Unlock()
	if found := m.found[key]; found != nil {
		return found, nil
	}
	if m.live == nil || len(m.live.past) > len(names) || !slices.Equal(m.live.past, names[:len(m.live.past)]) {
		if err := m.startOver(); err != nil {
			return nil, err
		}
	}
	h := m.live
	for _, e := range history[len(h.past):] {
		h.config, h.past = e.config, append(h.past, e.name)
		if _, err := h.scanner.Scan(ctx, h.config); err != nil {
			return nil, err
		}
		if err := e.happen(ctx, h); err != nil {
			return nil, fmt.Errorf("%s: %w", e.name, err)
		}
	}
	found, err := h.scanner.Scan(ctx, config)
	if err == nil {
		m.found[key] = found
	}
	return found, err
}

func (m *machine) startOver() (err error) {
	if err := errors.Join(m.live.close(), os.RemoveAll(m.dir)); err != nil {
		return err
	}
	h := &liveHost{}
	m.live = nil
	if h.Host, err = simhost.New(m.dir, m.hardware); err != nil {
		return err
	}
	if h.machine, err = simhost.Open(m.dir); err != nil {
		return errors.Join(err, h.Close())
	}
	h.scanner, m.live = inventory.NewScanner(h.machine, family.Vendors(), time.Minute, func() {}), h
	return nil
}

func (m *machine) close() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	h := m.live
	m.live = nil
	return h.close()
}

func (h *liveHost) close() error {
	if h == nil {
		return nil
	}
	return errors.Join(h.scanner.Close(), h.Close())
}

// taking is the event of an agent's steps, of the kinds that a repair and a driver need.
func taking(steps []device.Step) event {
	return event{name: fmt.Sprint(steps), happen: func(ctx context.Context, h *liveHost) (err error) {
		for _, step := range steps {
			switch session := h.scanner.Session(step.Vendor); step.Action {
			case device.ActionReset:
				err = errors.Join(err, session.Reset(ctx, step.WholeGPUs()))
			case device.ActionCheck:
				err = errors.Join(err, session.Check(ctx, step.Function))
			case device.ActionSwitchDriver:
				resume := session.Release()
				err = errors.Join(err, session.Apply(ctx, step), gpu.Allow(h.machine.Files(), step.Vendor, step.Value))
				resume()
			default:
				return fmt.Errorf("a stand-in cannot take the step %s", step)
			}
		}
		return err
	}}
}

func losingAGPU() event {
	return event{name: "losing a GPU", happen: func(_ context.Context, h *liveHost) error { return Break(h.Host) }}
}

// gettingAnXID lasts until discovery has heard of the XID, which the driver announces in its own time.
func gettingAnXID() event {
	return event{name: "getting an XID", happen: func(ctx context.Context, h *liveHost) error {
		if err := h.Break(simhost.H100Address(0), simhost.Fault{Kind: simhost.FaultXID, XID: 119}); err != nil {
			return err
		}
		return wait.PollUntilContextTimeout(ctx, 50*time.Millisecond, cluster.Patience, false, func(ctx context.Context) (bool, error) {
			found, err := h.scanner.Scan(ctx, h.config)
			return err == nil && slices.ContainsFunc(found.Devices, func(f *device.Function) bool { return len(f.Faults) > 0 }), err
		})
	}}
}
