package cli

import (
	"fmt"
	"slices"
	"strings"

	"riser.io/riser/internal/cli/preview"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/operator/checks"
)

// maxPodLines bounds the nodes whose pods are listed under one group.
const maxPodLines = 20

// drawPlan shows nodes that would get the same plan as one group.
func drawPlan(p *page, report preview.Report) {
	var plans []string
	groups := map[string][]*preview.Node{}
	var changing, disrupted, evictions, withProblems int
	for _, node := range report.Nodes {
		var own page
		drawNodePlan(&own, node)
		if groups[own.String()] == nil {
			plans = append(plans, own.String())
		}
		groups[own.String()] = append(groups[own.String()], node)

		if node.Affected() {
			changing++
		}
		// A repair that waits for its holders has a disruptive step, and asks for no slot yet.
		if len(node.Changes) > 0 || hasDisruptiveStep(node) {
			disrupted++
		}
		withProblems += min(len(node.Problems), 1)
		evictions += len(node.Evictions)
	}
	for _, plan := range plans {
		drawGroup(p, groups[plan])
		p.gap()
	}
	drawMachineConfigs(p, report)
	p.line("%s: %d to change, %d of them disruptively; %s may be evicted; %d with problems.",
		checks.Count(len(report.Nodes), "node"), changing, disrupted, checks.Count(evictions, "pod"), withProblems)
}

func hasDisruptiveStep(node *preview.Node) bool {
	return slices.ContainsFunc(node.Steps, func(step preview.Step) bool { return step.Disruptive })
}

func drawGroup(p *page, nodes []*preview.Node) {
	var names []string
	for _, node := range nodes {
		names = append(names, node.Name)
	}
	if len(nodes) == 1 {
		p.line("%s", names[0])
	} else {
		p.line("%d nodes: %s", len(nodes), checks.List(names))
	}
	drawNodePlan(p, nodes[0])
	drawPods(p, "May evict", nodes, func(n *preview.Node) []string { return oneLine(n.Evictions) })
	drawPods(p, "Blocked by", nodes, blockers)
	drawPods(p, "Waits for", nodes, func(n *preview.Node) []string { return oneLine(n.Awaited) })
}

// drawNodePlan draws the part of a plan that similar nodes share.
func drawNodePlan(p *page, node *preview.Node) {
	section := func(title string, rows [][]string) {
		if len(rows) > 0 {
			p.line("  %s", title)
			p.table("    ", rows)
		}
	}
	var pools, overrides, warnings, problems [][]string
	for _, pool := range node.Pools {
		pools = append(pools, []string{pool.ResourceName, poolDiff(pool)})
	}
	for _, override := range node.Overrides {
		overrides = append(overrides, []string{override.Policy + ": " + override.Message})
	}
	for _, warning := range node.Warnings {
		warnings = append(warnings, []string{warning})
	}
	for _, problem := range node.Problems {
		problems = append(problems, []string{string(problem.Reason) + ": " + problem.Message})
	}

	if len(node.Steps)+len(node.Changes) == 0 && !node.Partial {
		p.line("  No steps")
	}
	section("Steps", stepRows(node.Plan.Steps))
	for _, change := range node.Changes {
		drawChange(p, change, !hasDisruptiveStep(node) || len(node.Changes) > 1)
	}
	for _, note := range node.Notes {
		p.line("  %s", note)
	}
	section("Pools", pools)
	if node.Partial {
		p.line("  Partial: more may follow that cannot be known yet")
		for _, pending := range node.Pending {
			p.line("    %s: %s", pending.Reason, pending.Message)
		}
	}
	section("Overridden", overrides)
	section("Warnings", warnings)
	section("Problems", problems)
}

// poolDiff says how a pool changes, as in "8 → 28".
func poolDiff(pool preview.Pool) string {
	text := itoa(pool.Count)
	if pool.Before != pool.Count {
		text = itoa(pool.Before) + " → " + text
	}
	if pool.API != "" {
		text += ", now through " + string(pool.API)
	}
	if pool.WithHostDriver > 0 {
		text += fmt.Sprintf(" (%d if the host has a driver of its own)", pool.WithHostDriver)
	}
	if pool.Otherwise != nil {
		text += fmt.Sprintf(" (on its way to %d under the present policies)", *pool.Otherwise)
	}
	return text
}

// drawChange says what a change waits for. Without a step, only its summary tells what it does.
func drawChange(p *page, change preview.Change, summarise bool) {
	subject := "Disruptive steps wait"
	if summarise {
		subject = "To " + change.Summary + ", the node waits"
	}
	approval := ""
	if change.NeedsApproval {
		approval = ", and for your approval"
	}
	p.line("  %s for a rollout slot of policy %s%s", subject, checks.List(change.Policies), approval)
	if len(change.PausedBy) > 0 {
		p.line("    It gets none while policy %s is paused by maxUnavailable: 0", checks.List(change.PausedBy))
	}
	if len(change.WindowsOf) > 0 {
		p.line("    It gets one only inside rollout.windows of policy %s", checks.List(change.WindowsOf))
	}
}

func stepRows(steps []device.Step) [][]string {
	var rows [][]string
	for _, run := range device.Fold(steps) {
		text := run.String()
		switch {
		case run.Disruptive() && run[0].Spec.Live:
			text += " (disruptive; waits for pods, and evicts none)"
		case run.Disruptive():
			text += " (disruptive)"
		}
		rows = append(rows, []string{text})
	}
	return rows
}

// blockers names a node's protected pods, and gives each reason once.
func blockers(node *preview.Node) (lines []string) {
	var reasons []string
	pods := map[string][]string{}
	for _, blocker := range node.Blocking {
		if pods[blocker.Message] == nil {
			reasons = append(reasons, blocker.Message)
		}
		pods[blocker.Message] = append(pods[blocker.Message], blocker.Pod)
	}
	for _, reason := range reasons {
		lines = append(lines, strings.Join(pods[reason], ", ")+": "+reason)
	}
	return lines
}

func oneLine(pods []string) []string {
	if len(pods) == 0 {
		return nil
	}
	return []string{strings.Join(pods, ", ")}
}

func drawPods(p *page, title string, nodes []*preview.Node, lines func(*preview.Node) []string) {
	nodes = slices.DeleteFunc(slices.Clone(nodes), func(n *preview.Node) bool { return len(lines(n)) == 0 })
	if len(nodes) == 0 {
		return
	}
	p.line("  %s", title)
	for _, node := range nodes[:min(len(nodes), maxPodLines)] {
		for _, line := range lines(node) {
			p.line("    on %s: %s", node.Name, line)
		}
	}
	if len(nodes) > maxPodLines {
		p.line("    and pods on %s", checks.Count(len(nodes)-maxPodLines, "more node"))
	}
}
