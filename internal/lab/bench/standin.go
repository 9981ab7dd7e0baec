package bench

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"k8s.io/client-go/rest"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/agent/link"
	"riser.io/riser/internal/agent/report"
	"riser.io/riser/internal/device/family"
	"riser.io/riser/internal/device/inventory"
	"riser.io/riser/internal/lab/simhost"
	"riser.io/riser/internal/plan"
)

// Policy is the spec that the benchmark applies, beside the chart's default policy.
const Policy = "pools: [{resourceName: nvidia.com/gpu, match: {kind: GPU, vendors: [nvidia]}, minPerNode: 8}]"

// Hardware is that of every node.
func Hardware() simhost.Hardware { return simhost.H100(8) }

// Break makes a node fall below Policy's minimum.
func Break(h *simhost.Host) error { return h.Unplug(simhost.H100Address(7)) }

// reports are what a real agent would say of a node: the same code makes them, once, on a simulated host.
type reports struct{ healthy, broken v1alpha1.DeviceNodeStatus }

func makeReports(ctx context.Context, dir string, spec *v1alpha1.DeviceNodeSpec) (r reports, err error) {
	h, err := simhost.New(dir, Hardware())
	if err != nil {
		return r, err
	}
	defer h.Close()
	machine, err := simhost.Open(dir)
	if err != nil {
		return r, err
	}
	scanner := inventory.NewScanner(machine, family.Vendors(), time.Minute, func() {})
	defer scanner.Close()
	in := plan.Input{Spec: *spec, Now: time.Now()}
	look := func(status *v1alpha1.DeviceNodeStatus) (err error) {
		if in.Inventory, err = scanner.Scan(ctx, inventory.Config{Spec: spec, Serving: plan.Serving(family.Vendors(), spec, in.State, in.Usage)}); err == nil {
			p := plan.Make(in)
			*status, in.State = report.Status(in.Inventory, p), p.State
		}
		return err
	}
	// The report on a broken node is the one that it settles on, with the GPU's repair.
	err = errors.Join(look(&r.healthy), Break(h), look(&r.broken), look(&r.broken))
	return r, err
}

// standIn is an agent without a machine. It talks to the API server through the real agent's own link.
type standIn struct {
	bench    *bench
	name     string
	identity v1alpha1.AgentStatus
	link     *link.Link
	woken    chan struct{}
	broken   atomic.Bool
}

func newStandIn(b *bench, config *rest.Config, name string, identity v1alpha1.AgentStatus) (s *standIn, err error) {
	s = &standIn{bench: b, name: name, identity: identity, woken: make(chan struct{}, 1)}
	s.link, err = link.New(config, name, s.wake)
	return s, err
}

func (s *standIn) wake() {
	select {
	case s.woken <- struct{}{}:
	default:
	}
}

func (s *standIn) run(ctx context.Context) error {
	go s.link.Run(ctx)
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-s.woken:
		}
		node := s.link.Node()
		if node == nil || node.Spec == nil {
			continue
		}
		status := s.bench.reports.healthy
		if s.broken.Load() {
			status = s.bench.reports.broken
		}
		status.Agent, status.ObservedGeneration = s.identity, node.Generation
		if err := s.bench.advertise(ctx, s.name, status.Pools); err != nil {
			return err
		}
		s.link.Report(link.Report{UID: node.UID, Status: status})
	}
}
