package cli

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/cli/preview"
	"riser.io/riser/internal/plan/model"
)

// parseNodeLabels reads labels as kubectl get --show-labels prints them. The result is never nil, which stands for labels that are not known.
func parseNodeLabels(text string) (labels.Set, error) {
	set, err := labels.ConvertSelectorToLabelsMap(text)
	if err != nil {
		return nil, fmt.Errorf("--node-labels must be KEY=VALUE pairs with commas between them: %w", err)
	}
	return set, nil
}

// planByLabels previews one machine with the policies that select it. If its labels are nil, it gets all policies, unless that would mislead.
func planByLabels(nodeLabels labels.Set, policies []v1alpha1.DevicePolicy, stderr io.Writer, plan func([]v1alpha1.DevicePolicy) preview.Report) (preview.Report, error) {
	var (
		selecting []v1alpha1.DevicePolicy
		others    []string
		selectors []labels.Selector
	)
	for _, policy := range policies {
		selector, err := policy.Selector()
		if err != nil {
			return preview.Report{}, fmt.Errorf("policy %s: %w", policy.Name, err)
		}
		if selectors = append(selectors, selector); nodeLabels == nil || selector.Matches(nodeLabels) {
			selecting = append(selecting, policy)
		} else {
			others = append(others, policy.Name)
		}
	}
	if len(others) > 0 {
		printLine(stderr, "These policies do not select this machine: %s.", model.FirstFew(others))
	}
	deciding, exclusive := decidingLabels(selectors)
	if nodeLabels != nil || len(deciding) == 0 {
		return plan(selecting), nil
	}
	if !exclusive {
		report := plan(selecting)
		// Policies that disagree may well be meant for different nodes.
		if !slices.ContainsFunc(report.Nodes[0].Problems, func(p v1alpha1.Problem) bool { return p.Reason == v1alpha1.ReasonPolicyConflict }) {
			printLine(stderr, "This plan assumes that every policy selects the machine. If not, pass its labels with --node-labels.")
			return report, nil
		}
	}
	return preview.Report{}, fmt.Errorf("the plan depends on this machine's labels, as the policies choose by %s: pass --node-labels KEY=VALUE,... "+
		"as `kubectl get node NAME --show-labels` prints them, or --node-labels= if it has none of these", strings.Join(deciding, ", "))
}

// decidingLabels returns the keys of which the selectors do not all ask the same, and whether no node can match them all.
func decidingLabels(selectors []labels.Selector) (keys []string, exclusive bool) {
	byKey := map[string]labels.Requirements{}
	for _, selector := range selectors {
		requirements, _ := selector.Requirements()
		for _, r := range requirements {
			byKey[r.Key()] = append(byKey[r.Key()], r)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(byKey)) {
		all := byKey[key]
		if len(all) == len(selectors) && !slices.ContainsFunc(all, func(r labels.Requirement) bool { return !r.Equal(all[0]) }) {
			continue
		}
		// A node lacks the label, has a value that no selector names, or has one that some selector does.
		candidates := []labels.Set{{}, {key: "any other value"}}
		for _, r := range all {
			for _, value := range r.ValuesUnsorted() {
				candidates = append(candidates, labels.Set{key: value})
			}
		}
		together := labels.NewSelector().Add(all...)
		keys = append(keys, key)
		exclusive = exclusive || !slices.ContainsFunc(candidates, func(set labels.Set) bool { return together.Matches(set) })
	}
	return keys, exclusive
}
