package bench

import (
	"context"
	"maps"
	"reflect"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/agent/link"
	"riser.io/riser/internal/agent/report"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/family"
	"riser.io/riser/internal/device/inventory"
	"riser.io/riser/internal/lab/simhost"
	"riser.io/riser/internal/plan"
)

const (
	// Policy is the spec that the benchmark applies, beside the chart's default policy.
	Policy = "{rollout: {maxUnavailable: 10%}, pools: [{resourceName: nvidia.com/gpu, match: {kind: GPU, vendors: [nvidia]}, minPerNode: 8}]}"
	// Edit is a merge patch for that policy. It ends the GPUs' exclusive use, which needs a slot on every node.
	Edit = `{"spec": {"pools": [{"resourceName": "nvidia.com/gpu", "match": {"kind": "GPU", "vendors": ["nvidia"]}, "minPerNode": 16, "sharing": {"replicas": 2}}]}}`
)

const (
	// workTime is how long a step, a pull or a driver's start takes. Like a real one, it outlasts the time
	// for which the agent and the operator hold back a report on work under way.
	workTime = 2500 * time.Millisecond
	// pollTime is the real agent's shortest wait between two passes.
	pollTime = 100 * time.Millisecond
)

// Hardware is that of every node.
func Hardware() simhost.Hardware { return simhost.H100(8) }

// Break makes a node fall below Policy's minimum.
func Break(h *simhost.Host) error { return h.Unplug(simhost.H100Address(7)) }

// standIn is an agent without a machine of its own. It runs the real planner on each spec that it gets,
// and sends the real report through the real agent's link.
type standIn struct {
	bench  *bench
	name   string
	podUID types.UID
	bootID string
	link   *link.Link
	woken  chan struct{}

	mu      sync.Mutex
	history []event
	config  inventory.Config
	// in has what a pass hands to the next: the state, the holders and the steps.
	in plan.Input
	// advertised is what the Node's status shows.
	advertised map[string]int32
}

func newStandIn(b *bench, config *rest.Config, name string, podUID types.UID, bootID string) (s *standIn, err error) {
	s = &standIn{bench: b, name: name, podUID: podUID, bootID: bootID, woken: make(chan struct{}, 1)}
	s.in.Attempts = map[string]plan.Attempt{}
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
		if err := s.pass(ctx); err != nil {
			return err
		}
	}
}

func (s *standIn) pass(ctx context.Context) (err error) {
	node := s.link.Node()
	if node == nil || node.Spec == nil {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	in := &s.in
	in.Spec, in.Generation, in.Now = *node.Spec, node.Generation, time.Now().UTC().Truncate(time.Second)
	s.config = inventory.Config{Spec: node.Spec, Serving: plan.Serving(family.Vendors(), node.Spec, in.State, in.Usage), Faults: in.State.FaultsByBoot()}
	if in.Inventory, err = s.bench.machine.scan(ctx, s.history, s.config); err != nil {
		return err
	}
	p := plan.Make(*in)
	// A poll that follows a pass which changed nothing would report nothing either.
	if p.Poll && !reflect.DeepEqual(in.State, p.State) {
		time.AfterFunc(pollTime, s.wake)
	}
	in.State = p.State
	if len(p.Batches) > 0 {
		s.start(slices.Concat(p.Batches...))
	}

	status := report.Status(in.Inventory, p)
	status.Agent.PodUID, status.Agent.BootID, status.ObservedGeneration = s.podUID, s.bootID, node.Generation
	status.Holders = report.Holders(in.Inventory, in.Usage)
	if counts := countsOf(status.Pools); !maps.Equal(counts, s.advertised) {
		s.advertised, err = counts, s.bench.advertise(ctx, s.name, counts)
	}
	s.link.Report(link.Report{UID: node.UID, Status: status, Interim: len(in.Running) > 0})
	return err
}

// start takes steps in the background.
func (s *standIn) start(steps []device.Step) {
	s.in.Running = append(s.in.Running, steps...)
	time.AfterFunc(workTime, func() {
		s.change(func() {
			s.record(taking(steps))
			for _, step := range steps {
				s.in.Attempts[step.Key()] = plan.Attempt{Done: true}
				s.in.Running = slices.DeleteFunc(s.in.Running, func(other device.Step) bool { return other.Key() == step.Key() })
			}
		})
	})
}

// change edits the node between two passes.
func (s *standIn) change(edit func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	edit()
	s.wake()
}

func (s *standIn) record(e event) {
	e.config = s.config
	s.history = append(s.history, e)
}

// undergo lets something happen to the node's hardware.
func (s *standIn) undergo(e event) { s.change(func() { s.record(e) }) }

// Settled reports whether the node is Ready on its current spec, and has no slot.
func Settled(node *v1alpha1.DeviceNode) bool {
	ready := meta.FindStatusCondition(node.Status.Conditions, v1alpha1.ConditionReady)
	return ready != nil && ready.Reason == string(v1alpha1.ReasonReady) && ready.ObservedGeneration == node.Generation && node.Spec.Slot == nil
}
