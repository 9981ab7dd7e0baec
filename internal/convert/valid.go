package convert

import (
	"context"
	"encoding/json"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/manifest"
)

// labelChooseNodes stands in for a selector that cannot be kept. No node has it, so the policy is harmless until it is corrected.
const labelChooseNodes = "riser.invalid/choose-the-nodes"

// validOutputs returns the objects without what Riser would refuse, and reports each such part.
func (im *importer) validOutputs(ctx context.Context) (valid []json.RawMessage) {
	for _, o := range im.outputs {
		if data := o.valid(ctx); data != nil {
			valid = append(valid, data)
		}
	}
	return valid
}

// valid returns nil for an object of which nothing can be kept. A network or a VM pool is kept whole or not
// at all, since a network without its VLAN, say, would put pods where they never were.
func (o output) valid(ctx context.Context) json.RawMessage {
	for ctx.Err() == nil {
		data, err := json.Marshal(o)
		if err != nil {
			o.from.lose("the %s %s is left out: %v", o.Kind, o.Metadata.Name, err)
			return nil
		}
		mistakes := manifest.Validate(ctx, data)
		if len(mistakes) == 0 {
			for _, name := range variable.FindAll(data, -1) {
				o.from.lose("the %s %s has the variable %s, whose value is not known. Write the value in its place", o.Kind, o.Metadata.Name, name)
			}
			return data
		}
		var outcome string
		if policy, isPolicy := o.Spec.(*v1alpha1.DevicePolicySpec); isPolicy {
			if policy, outcome = prune(policy, mistakes[0].Field); doesNothing(policy) {
				outcome = ""
			}
			o.Spec = policy
		}
		if outcome == "" {
			for _, mistake := range mistakes {
				o.from.lose("the %s %s is left out, as Riser would refuse it: %s. Correct that in the input", o.Kind, o.Metadata.Name, describe(mistake))
			}
			return nil
		}
		o.from.lose("in the %s %s, %s, as Riser would refuse %s. Correct that in the input, or edit the policy", o.Kind, o.Metadata.Name, outcome, describe(mistakes[0]))
	}
	return nil
}

var (
	quotedValue = regexp.MustCompile(`^"(\\.|[^"\\])*"`)
	// poolPath matches a pool, and the path within it.
	poolPath = regexp.MustCompile(`^(spec\.pools\[\d+\])\.?(.*)`)
	// dispensable matches the settings without which a pool still has the same devices.
	dispensable = regexp.MustCompile(`^(sharing|sriov\.mtu|rdmaMode|rdma|vhostNet|imexChannel)\b`)
	// essential matches the settings without which a driver would be another one.
	essential = regexp.MustCompile(`^(spec\.drivers\.\w+)\.(source|module|version|image)$`)
	step      = regexp.MustCompile(`[^.[\]]+`)
)

// describe words a mistake without a driver's value, which can be a URL with a password in it.
func describe(mistake manifest.Mistake) string {
	if strings.HasPrefix(mistake.Field, "spec.drivers") {
		mistake.Message = quotedValue.ReplaceAllString(mistake.Message, "the value")
	}
	return mistake.Field + ": " + mistake.Message
}

// prune returns a policy without the least that takes a mistake away, and says what went. It never lets the policy
// select more nodes or devices than before. The outcome is empty if the policy cannot be saved.
func prune(policy *v1alpha1.DevicePolicySpec, path string) (pruned *v1alpha1.DevicePolicySpec, outcome string) {
	pruned = policy.DeepCopy()
	pool := poolPath.FindStringSubmatch(path)
	switch {
	case strings.HasPrefix(path, "spec.nodeSelector") && !choosesNoNode(policy):
		pruned.NodeSelector = &metav1.LabelSelector{MatchLabels: map[string]string{labelChooseNodes: "true"}}
		return pruned, "the nodeSelector is one that no node matches until you replace it"
	case path == "spec.pools" && len(policy.Pools) > maxPools:
		pruned.Pools = pruned.Pools[:maxPools]
		return pruned, "the pools after the first " + strconv.Itoa(maxPools) + " are left out"
	case pool != nil && dispensable.MatchString(pool[2]):
		path = pool[1] + "." + dispensable.FindString(pool[2])
	case pool != nil && strings.HasPrefix(pool[2], "match.") && strings.HasSuffix(path, "]"):
		// A list with one entry less matches fewer devices, but without its last entry it matches all.
		if narrowed := without(policy, path, true); narrowed != nil {
			return narrowed, "one entry of a list is left out"
		}
		path = pool[1]
	case pool != nil:
		path = pool[1]
	case essential.MatchString(path):
		path = essential.FindStringSubmatch(path)[1]
	case strings.HasPrefix(path, "spec.drivers") && strings.Contains(path, "]"):
		path = path[:strings.Index(path, "]")+1]
	}
	for ; strings.HasPrefix(path, "spec.") && !strings.HasPrefix(path, "spec.nodeSelector"); path = path[:strings.LastIndexAny(path, ".[")] {
		if pruned = without(policy, path, false); pruned != nil {
			return pruned, path + " is left out"
		}
	}
	return policy, ""
}

// doesNothing looks only at the parts of a policy that an import fills.
func doesNothing(policy *v1alpha1.DevicePolicySpec) bool {
	return len(policy.Pools) == 0 && policy.Drivers == nil && policy.HostPaths == nil
}

func choosesNoNode(policy *v1alpha1.DevicePolicySpec) bool {
	return policy.NodeSelector != nil && policy.NodeSelector.MatchLabels[labelChooseNodes] != ""
}

// without returns a policy without the value at a path such as spec.pools[0].sharing. It returns nil if
// there is no such value, or if keepLast is set and the value is all that its list has.
func without(policy *v1alpha1.DevicePolicySpec, path string, keepLast bool) *v1alpha1.DevicePolicySpec {
	var document yaml.Node
	before, _ := json.Marshal(policy) // The policy has just been encoded for its validation.
	if yaml.Unmarshal(before, &document) != nil || !remove(document.Content[0], step.FindAllString(path, -1)[1:], keepLast) {
		return nil
	}
	var tree any
	pruned := &v1alpha1.DevicePolicySpec{}
	if document.Decode(&tree) != nil {
		return nil
	}
	if text, err := json.Marshal(tree); err != nil || json.Unmarshal(text, pruned) != nil {
		return nil
	}
	if pruned.Drivers != nil && *pruned.Drivers == (v1alpha1.Drivers{}) {
		pruned.Drivers = nil
	}
	if pruned.HostPaths != nil && *pruned.HostPaths == (v1alpha1.HostPaths{}) {
		pruned.HostPaths = nil
	}
	// A required field comes back empty, and then only its parent can go.
	if after, _ := json.Marshal(pruned); slices.Equal(before, after) {
		return nil
	}
	return pruned
}

func remove(node *yaml.Node, steps []string, keepLast bool) bool {
	index, err := strconv.Atoi(steps[0])
	inList := err == nil && node.Kind == yaml.SequenceNode && index < len(node.Content)
	switch last := len(steps) == 1; {
	case inList && last && keepLast && len(node.Content) == 1:
		return false
	case inList && last:
		node.Content = slices.Delete(node.Content, index, index+1)
		return true
	case inList:
		return remove(node.Content[index], steps[1:], keepLast)
	case last:
		return take(node, steps[0]) != nil
	default:
		next := lookup(node, steps[0])
		return next != nil && remove(next, steps[1:], keepLast)
	}
}
