package plan_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/family"
	gpufamily "riser.io/riser/internal/device/gpu"
	"riser.io/riser/internal/device/inventory"
	"riser.io/riser/internal/host"
	"riser.io/riser/internal/lab/simhost"
	"riser.io/riser/internal/plan"
)

// The two ports of simhost.ConnectX5, and the first VFs of the first.
const (
	port0, port1  = "0000:04:00.0", "0000:04:00.1"
	vf0, vf1, vf2 = "0000:04:00.2", "0000:04:00.3", "0000:04:00.4"
)

// node drives the planner against a simulated host, one whole round at a time.
type node struct {
	*simhost.Host
	t       require.TestingT
	machine host.Machine
	scanner *inventory.Scanner
	in      plan.Input
}

func newNode(t require.TestingT, h *simhost.Host, machine host.Machine) *node {
	return &node{
		Host: h, t: t, machine: machine, scanner: inventory.NewScanner(machine, family.Vendors(), inventory.DefaultTimeout, func() {}),
		in: plan.Input{Usage: plan.Usage{Holders: map[string][]plan.Holder{}}, Attempts: map[string]plan.Attempt{}},
	}
}

// policy makes a policy from pools in YAML, each a flow mapping without its braces.
func policy(name string, pools ...string) v1alpha1.AssignedPolicy {
	p := v1alpha1.AssignedPolicy{Name: name, Drain: v1alpha1.DrainEvict, Reboot: v1alpha1.RebootNever}
	if err := yaml.UnmarshalStrict([]byte("[{"+strings.Join(pools, "},{")+"}]"), &p.Pools); err != nil {
		panic(err)
	}
	return p
}

// onPort0 is a pool on the first port, with more fields.
func onPort0(name, more string) string {
	return fmt.Sprintf("resourceName: example.com/%s, match: {kind: NIC, addresses: [%q]}, %s", name, port0, more)
}

func (n *node) want(policies ...v1alpha1.AssignedPolicy) *node {
	n.in.Spec.Policies = policies
	n.in.Generation++
	return n
}

func (n *node) hold(id, resource, pod string) {
	n.in.Usage.Holders[id] = append(n.in.Usage.Holders[id], plan.Holder{
		Holder: v1alpha1.Holder{Namespace: "default", Pod: pod}, Resource: "example.com/" + resource,
	})
}

func (n *node) release(id string) { delete(n.in.Usage.Holders, id) }

func (n *node) grant(p *plan.Plan) *node {
	require.NotNil(n.t, p.Change, "no slot was asked for")
	n.in.Spec.Slot = &v1alpha1.Slot{Change: p.Change.Hash, Policies: p.Change.Policies}
	n.in.Generation++
	return n
}

// approve is grant for a change that an admin has approved, on a node that the operator has drained.
func (n *node) approve(p *plan.Plan) *node {
	n.grant(p)
	n.in.Spec.Slot.Approved, n.in.Spec.Slot.Drained = true, true
	return n
}

// finish settles, and lets through each change that is asked for on the way.
func (n *node) finish() *plan.Plan {
	for range 8 {
		p := n.settle()
		switch {
		case len(p.Queued) > 0 && p.Queued[0].Replaces != "":
			n.approve(&plan.Plan{Change: &p.Queued[0]})
		case p.Change != nil && p.Change.Phase == v1alpha1.ChangeWaiting:
			n.approve(p)
		default:
			return p
		}
	}
	require.Fail(n.t, "one slot after another is asked for")
	return nil
}

// plan plans without acting or remembering.
func (n *node) plan() *plan.Plan {
	var err error
	n.in.Inventory, err = n.scanner.Scan(context.Background(), inventory.Config{
		Spec: &n.in.Spec, Serving: plan.Serving(family.Vendors(), &n.in.Spec, n.in.State, n.in.Usage), Faults: n.in.State.FaultsByBoot(),
		Features: n.in.State.Features(), Tested: n.in.State.Tested(),
	})
	require.NoError(n.t, err)
	n.in.State.Recall(n.in.Inventory)
	n.in.ExcuseAllocated()
	return plan.Make(n.in)
}

// remember passes a plan's memory through JSON, as the journal does.
func (n *node) remember(p *plan.Plan) {
	stored, err := json.Marshal(p.State)
	require.NoError(n.t, err)
	n.in.State = plan.State{}
	require.NoError(n.t, json.Unmarshal(stored, &n.in.State))
}

// settle plans and acts until nothing more can be started. A step that fails is not tried again.
func (n *node) settle() *plan.Plan {
	n.in.Attempts = map[string]plan.Attempt{}
	for range 10 {
		p := n.plan()
		n.remember(p)
		if len(p.Batches) == 0 {
			return p
		}
		for _, batch := range p.Batches {
			n.run(batch)
		}
	}
	require.Fail(n.t, "the plans do not come to an end", "still to do: %v", steps(n.plan()))
	return nil
}

func (n *node) run(batch []device.Step) {
	var holdup device.BlockedSteps
	for _, step := range batch {
		if holdup.Blocks(step) {
			holdup.Add(step)
		} else if step.Action == device.ActionReboot {
			require.NoError(n.t, n.Reboot())
		} else if err := n.apply(step); err != nil {
			n.in.Attempts[step.Key()] = plan.Attempt{
				Failure: err.Error(), BackingOff: true, CannotStart: errors.Is(err, device.ErrCannotStart), NeedsReboot: step.ForRepair() && errors.Is(err, device.ErrNeedsReboot),
			}
			holdup.Add(step)
		} else {
			n.in.Attempts[step.Key()] = plan.Attempt{Done: true}
		}
	}
}

func (n *node) apply(step device.Step) error {
	switch {
	case step.Action == device.ActionSwitchDriver:
		return gpufamily.Allow(n.Files(), v1alpha1.Vendor(step.Device()), step.Value)
	case step.Action == device.ActionReset:
		return n.scanner.Session(step.Vendor).Reset(context.Background(), step.WholeGPUs())
	case step.Action == device.ActionCheck:
		return n.scanner.Session(step.Vendor).Check(context.Background(), step.Function)
	case step.Spec.NeedsGPUDriver():
		return n.scanner.Session(step.Vendor).Apply(context.Background(), step)
	default:
		if session := n.scanner.Session(step.Vendor); session != nil {
			defer session.Release(step.Function.Address)()
		}
		return family.All().Apply(context.Background(), n.machine, step)
	}
}

func (n *node) state(address string) simhost.DeviceState {
	state, ok := n.Device(address)
	require.True(n.t, ok, "%s does not exist", address)
	return state
}

func (n *node) snapshot() simhost.Snapshot {
	snapshot, err := n.Snapshot()
	require.NoError(n.t, err)
	return snapshot
}

// offered returns the IDs on offer, by the short names of the pools that have any.
func offered(p *plan.Plan) map[string][]string {
	ids := map[string][]string{}
	for _, pool := range p.Pools {
		for _, unit := range pool.Units {
			name := strings.TrimPrefix(pool.ResourceName, "example.com/")
			ids[name] = append(ids[name], unit.ID)
		}
	}
	return ids
}

// counts returns what each pool will have in the end, by its short name.
func counts(p *plan.Plan) map[string]int {
	all := map[string]int{}
	for _, pool := range p.Pools {
		all[strings.TrimPrefix(pool.ResourceName, "example.com/")] = pool.Count
	}
	return all
}

func steps(p *plan.Plan) []string {
	var all []string
	for _, step := range p.Steps {
		all = append(all, step.String())
	}
	return all
}

// requireProblem checks that the plan has a problem, or waits, for a reason, and what the message names.
func requireProblem(t require.TestingT, p *plan.Plan, reason v1alpha1.Reason, naming ...string) {
	all := slices.Concat(p.Problems, p.Pending)
	i := slices.IndexFunc(all, func(problem v1alpha1.Problem) bool { return problem.Reason == reason })
	require.GreaterOrEqual(t, i, 0, "no %s among %v", reason, all)
	for _, part := range naming {
		require.Contains(t, all[i].Message, part)
	}
}
