package cli

import (
	"fmt"
	"slices"
	"strings"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/checks"
)

func (s fleetStatus) draw(p *page) {
	s.drawPolicies(p)
	if len(s.Pools) > 0 {
		rows := [][]string{{"POOL", "NODES", "UNITS", "UNHEALTHY"}}
		for _, pool := range s.Pools {
			rows = append(rows, []string{pool.ResourceName, itoa(pool.Nodes), itoa(pool.Count), itoa(pool.Unhealthy)})
		}
		p.gap()
		p.table("", rows)
	}
	s.drawHealth(p)
	drawDrivers(p, s.Drivers)
	s.GPUsExposed.draw(p)
	p.gap()
	if len(s.Nodes) == 0 {
		p.line("There is no DeviceNode. The operator makes one for each Node: see whether riser-operator is running.")
	}
	for _, group := range s.Nodes {
		p.line("%s (%s): %s", group.Reason, checks.Count(len(group.Names), "node"), checks.List(group.Names))
		if group.Reason != string(v1alpha1.ReasonReady) {
			p.line("  %s: %s", group.Names[0], group.Message)
		}
	}
}

func (s fleetStatus) drawPolicies(p *page) {
	if len(s.Policies) == 0 {
		p.line("There is no DevicePolicy. Preview one with `riser plan -f FILE`, then apply it with kubectl.")
		return
	}
	rows := [][]string{{"POLICY", "READY", "STATUS", ""}}
	var notes []string
	for _, policy := range s.Policies {
		rows = append(rows, []string{policy.Name, fmt.Sprintf("%d/%d", policy.ReadyNodes, policy.Nodes), policy.state(), policy.progress()})
		if !policy.Ready && !s.quotesNode(policy.Message) {
			notes = append(notes, policy.Name+": "+policy.Message)
		}
		for _, warning := range policy.Warnings {
			notes = append(notes, policy.Name+": "+s.shorten(warning))
		}
	}
	p.table("", rows)
	for _, note := range notes {
		p.line("  %s", note)
	}
}

// quotesNode reports whether a policy's message repeats one that is shown with the nodes.
func (s fleetStatus) quotesNode(message string) bool {
	return slices.ContainsFunc(s.Nodes, func(g nodeGroup) bool {
		return g.Reason != string(v1alpha1.ReasonReady) && g.Message != "" && strings.HasSuffix(message, g.Message)
	})
}

// state is the policy's reason. It says so if the policy is not Ready while all of its nodes are, which the count would hide.
func (s policyStatus) state() string {
	if !s.Ready && s.Nodes > 0 && s.ReadyNodes == s.Nodes {
		return "not Ready: " + s.Reason
	}
	return s.Reason
}

// progress is a bar of the nodes that are ready (#) and changing (>), or "" outside a rollout.
func (s policyStatus) progress() string {
	const width = 20
	if s.ChangingNodes+s.WaitingNodes <= 0 || s.Nodes <= 0 {
		return ""
	}
	cells := func(nodes int32) int { return min(max(width*int(nodes)/int(s.Nodes), 0), width) }
	changing := cells(s.ChangingNodes)
	if s.ChangingNodes > 0 {
		changing = max(changing, 1)
	}
	done := min(cells(s.ReadyNodes), width-changing)
	return fmt.Sprintf("[%s%s%s] %d changing, %d waiting", strings.Repeat("#", done), strings.Repeat(">", changing),
		strings.Repeat(".", width-done-changing), s.ChangingNodes, s.WaitingNodes)
}
