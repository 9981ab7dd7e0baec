package convert

import (
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	nfdPrefix      = "feature.node.kubernetes.io/"
	labelMOFEDWait = "network.nvidia.com/operator.mofed.wait"
)

// nodeLabels reads a selector that is a set of labels.
func (f field) nodeLabels() (selector metav1.LabelSelector) {
	if f.isTemplate() {
		f.noNode()
		return metav1.LabelSelector{MatchLabels: map[string]string{labelChooseNodes: "true"}}
	}
	for key, value := range f.entries() {
		metav1.AddLabelToSelector(&selector, key, value.text())
		value.mentionNFD(key)
	}
	return selector
}

func (f field) mentionNFD(key string) {
	if strings.HasPrefix(key, nfdPrefix) {
		f.mention("kept; this label needs Node Feature Discovery, and the rule that sets it, to stay installed")
	} else if key == labelMOFEDWait {
		f.mention("kept, but only NVIDIA's Network Operator sets this label. Select on a label of your own before you remove that operator")
	}
}

func requiring(key string, operator metav1.LabelSelectorOperator, values ...string) metav1.LabelSelectorRequirement {
	return metav1.LabelSelectorRequirement{Key: key, Operator: operator, Values: values}
}

// noNode loses a field that confines pods in a way that no selector can say, and returns a requirement that no node meets.
func (f field) noNode() []metav1.LabelSelectorRequirement {
	f.lose("a selector cannot say this, so the policy selects no node. Give those nodes a label, and put it in place of %s in the nodeSelector", labelChooseNodes)
	return []metav1.LabelSelectorRequirement{requiring(labelChooseNodes, metav1.LabelSelectorOpIn, "true")}
}

// hasTemplate reports whether a tree, which may be nil, has a template's action in it.
func hasTemplate(node *yaml.Node) bool {
	return node != nil && (templateAction.MatchString(node.Value) || slices.ContainsFunc(node.Content, hasTemplate))
}

// requiredAffinity reads a nodeAffinity. Several terms do not become several policies, since each policy would have a rollout budget of its own.
func (f field) requiredAffinity() []metav1.LabelSelectorRequirement {
	f.ignore() // What it only prefers selects no node.
	if f.present() {
		loseUnknown(f, reflect.TypeFor[corev1.NodeAffinity]())
	}
	required := f.get("requiredDuringSchedulingIgnoredDuringExecution")
	if f.isTemplate() || hasTemplate(required.node) {
		return f.noNode()
	} else if !required.present() {
		return nil
	}
	terms := required.get("nodeSelectorTerms").items()
	if len(terms) != 1 || terms[0].get("matchFields").set() {
		return f.noNode()
	}
	all := terms[0].get("matchExpressions").requirements()
	compares := func(r metav1.LabelSelectorRequirement) bool { return r.Operator == "Gt" || r.Operator == "Lt" }
	// An empty term matches no node, while an empty selector matches all.
	if len(all) == 0 || slices.ContainsFunc(all, compares) {
		return f.noNode()
	}
	return all
}

// requirements reads matchExpressions.
func (f field) requirements() (all []metav1.LabelSelectorRequirement) {
	for _, item := range f.items() {
		key := item.get("key")
		key.mentionNFD(key.text())
		all = append(all, requiring(key.text(), metav1.LabelSelectorOperator(item.get("operator").text()), item.get("values").texts()...))
	}
	return all
}

func orEveryNode(selector metav1.LabelSelector) *metav1.LabelSelector {
	if len(selector.MatchLabels)+len(selector.MatchExpressions) == 0 {
		return nil
	}
	return &selector
}

// choosing returns what selects the nodes that get one of several choices by a label. The choice
// "" is for the nodes that name no other choice.
func choosing(label, choice, byDefault string, all []string) []metav1.LabelSelectorRequirement {
	if choice != byDefault && choice != "" {
		return []metav1.LabelSelectorRequirement{{Key: label, Operator: metav1.LabelSelectorOpIn, Values: []string{choice}}}
	}
	others := slices.DeleteFunc(slices.Clone(all), func(other string) bool { return other == choice || other == "" })
	if len(others) == 0 {
		return nil
	}
	return []metav1.LabelSelectorRequirement{{Key: label, Operator: metav1.LabelSelectorOpNotIn, Values: others}}
}
