package cli

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/cli/preview"
	"riser.io/riser/internal/operator/assign"
	"riser.io/riser/internal/operator/checks"
	"riser.io/riser/internal/operator/fleet"
)

// nodeStatus is the output of riser status NODE.
type nodeStatus struct {
	Name    string          `json:"name"`
	Ready   bool            `json:"ready"`
	Reason  v1alpha1.Reason `json:"reason"`
	Message string          `json:"message"`
	// Checks are the links in the chain that makes the node Ready, the most fundamental first.
	Checks      []checks.Check          `json:"checks"`
	Policies    []string                `json:"policies"`
	Pools       []v1alpha1.PoolStatus   `json:"pools"`
	Overrides   []v1alpha1.Override     `json:"overrides"`
	Drivers     []v1alpha1.DriverStatus `json:"drivers"`
	Faults      []v1alpha1.DeviceFault  `json:"faults"`
	Repairs     []nodeRepair            `json:"repairs"`
	Quarantines []quarantine            `json:"quarantines"`
	// Warnings keep no node from being Ready.
	Warnings []string `json:"warnings,omitempty"`
	// GPUsExposed says why pods can take GPUs without asking for them.
	GPUsExposed string `json:"gpusExposed,omitempty"`
	// Unlabelled says which of the Node's labels could not be written.
	Unlabelled string           `json:"unlabelled,omitempty"`
	Change     *v1alpha1.Change `json:"change,omitempty"`
	// QueuedChanges wait for slots of other policies.
	QueuedChanges []v1alpha1.Change `json:"queuedChanges,omitempty"`

	// upToDate is false while the node is judged by policies that have been edited since.
	upToDate bool
}

// nodeView judges the node from the objects themselves, so the verdict is right even while the operator is down.
func nodeView(name string) view {
	named := client.MatchingFields{"metadata.name": name}
	queries := []query{
		queryDeviceNodes(named),
		queryNodes(named),
		queryPods(client.MatchingFields{"spec.nodeName": name}, client.MatchingLabels(checks.AgentLabels())),
		querySlices(name),
		queryPolicies(),
	}
	return view{queries: queries, summarise: func(objects []client.Object) (result, error) {
		nodes := ofType[*corev1.Node](objects)
		if len(nodes) == 0 {
			return result{}, fmt.Errorf("the cluster has no node %q: `kubectl get nodes` lists them", name)
		}
		state := checks.State{Node: nodes[0]}
		if deviceNodes := ofType[*v1alpha1.DeviceNode](objects); len(deviceNodes) > 0 {
			state.DeviceNode = deviceNodes[0]
		}
		for _, pod := range ofType[*corev1.Pod](objects) {
			state.Agents = append(state.Agents, *pod)
		}
		for _, slice := range ofType[*resourcev1.ResourceSlice](objects) {
			state.Slices = append(state.Slices, *slice)
		}
		var policies fleet.Policies
		for _, policy := range ofType[*v1alpha1.DevicePolicy](objects) {
			policies = append(policies, fleet.NewPolicy(policy))
		}
		policies.Sort()
		status := summariseNode(state)
		status.upToDate = assign.UpToDate(state, policies)
		return result{data: status, draw: status.draw}, nil
	}}
}

func summariseNode(state checks.State) nodeStatus {
	verdict := state.Verdict()
	status := nodeStatus{
		Name: state.Node.Name, Ready: verdict.OK, Reason: verdict.Reason, Message: verdict.Message,
		Checks: state.Chain(), Change: state.Change(),
		Policies: []string{}, Pools: []v1alpha1.PoolStatus{}, Overrides: []v1alpha1.Override{},
		Drivers: []v1alpha1.DriverStatus{}, Faults: []v1alpha1.DeviceFault{}, Repairs: []nodeRepair{}, Quarantines: []quarantine{},
	}
	for _, policy := range state.Spec().Policies {
		status.Policies = append(status.Policies, policy.Name)
	}
	if state.DeviceNode != nil {
		status.QueuedChanges = state.DeviceNode.Status.QueuedChanges
		status.Warnings = state.DeviceNode.Status.Warnings
		status.Pools = append(status.Pools, state.DeviceNode.Status.Pools...)
		status.Overrides = append(status.Overrides, preview.WithoutDefault(state.DeviceNode.Status.Overrides, state.Spec())...)
		status.Drivers = append(status.Drivers, state.DeviceNode.Status.Drivers...)
		status.GPUsExposed = state.DeviceNode.Status.Host.GPUsExposed
		status.Faults = append(status.Faults, state.DeviceNode.Status.Faults...)
		status.Repairs, status.Quarantines = listRepairs(state.DeviceNode), listQuarantines(state.DeviceNode)
		if c := state.Condition(v1alpha1.ConditionUnlabelled); c != nil {
			status.Unlabelled = c.Message
		}
	}
	return status
}

func (s nodeStatus) draw(p *page) {
	if s.Ready {
		p.line("%s is Ready", s.Name)
	} else {
		p.line("%s is not Ready: %s", s.Name, s.Reason)
	}
	var rows [][]string
	for _, check := range foldChecks(s.Checks) {
		if check.OK {
			rows = append(rows, []string{markOK, check.Name, check.Message})
		} else {
			rows = append(rows, []string{markFailed, check.Name, string(check.Reason) + ": " + check.Message})
		}
	}
	p.table("  ", rows)

	p.gap()
	if len(s.Policies) == 0 {
		p.line("No policy selects the node.")
	} else {
		p.line("Policies: %s", strings.Join(s.Policies, ", "))
	}
	for _, override := range s.Overrides {
		p.line("  %s: %s", override.Policy, override.Message)
	}
	if s.Change != nil && s.Change.Summary != "" {
		p.line("Change %s (%s, drain: %s): %s", s.Change.Hash, s.Change.Phase, s.Change.Drain, s.Change.Summary)
	}
	for _, change := range s.QueuedChanges {
		p.line("Change %s (queued, drain: %s): %s", change.Hash, change.Drain, change.Summary)
	}
	for _, driver := range s.Drivers {
		if !driver.Ready && s.repeats(driver.Message) {
			driver.Message = ""
		}
		p.line("Driver %s: %s", driver.Vendor, driverState(driver))
		if driver.Ready && driver.Message != "" {
			p.line("  %s", driver.Message)
		}
		if driver.KeepsOwn() {
			p.line("  This is the host's own driver, which it keeps whatever a policy asks for.")
		}
	}
	for _, warning := range s.Warnings {
		p.line("Warning: %s", warning)
	}
	if s.GPUsExposed != "" {
		p.line("GPUs are exposed: %s", s.GPUsExposed)
	}
	if s.Unlabelled != "" {
		p.line("Labels: %s", s.Unlabelled)
	}

	if len(s.Pools) > 0 {
		rows = [][]string{{"POOL", "UNITS", "UNHEALTHY"}}
		for _, pool := range s.Pools {
			rows = append(rows, []string{pool.ResourceName, itoa(pool.Count), itoa(pool.Unhealthy)})
		}
		p.gap()
		p.table("", rows)
	}
	s.drawHealth(p)
}

// repeats reports whether a check already has a message.
func (s nodeStatus) repeats(message string) bool {
	return slices.ContainsFunc(s.Checks, func(c checks.Check) bool { return strings.Contains(c.Message, message) })
}

func (s nodeStatus) drawHealth(p *page) {
	var faults []nodeFault
	for _, fault := range s.Faults {
		faults = append(faults, nodeFault{s.Name, fault})
	}
	drawHealthHeading(p, len(faults)+len(s.Repairs)+len(s.Quarantines))
	for _, fault := range foldFaults(faults) {
		p.line("  %s", describeFault(fault.DeviceFault))
	}
	for _, r := range untoldRepairs(s.Repairs, faults) {
		p.line("  %s", describeRepair(r.Device, &r.CurrentRepair))
	}
	for _, q := range s.Quarantines {
		p.line("  %s", q)
	}
}
