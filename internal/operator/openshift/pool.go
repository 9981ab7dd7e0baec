package openshift

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"

	"riser.io/riser/internal/operator/checks"
	"riser.io/riser/internal/operator/foreign"
)

// machineConfigPool is the part of a MachineConfigPool that Riser reads.
type machineConfigPool struct {
	metav1.ObjectMeta `json:"metadata"`

	Spec struct {
		MachineConfigSelector *metav1.LabelSelector `json:"machineConfigSelector"`
		NodeSelector          *metav1.LabelSelector `json:"nodeSelector"`
		Paused                bool                  `json:"paused"`
		// Configuration is the one that the nodes are to get.
		Configuration rendered `json:"configuration"`
	} `json:"spec"`
	Status struct {
		// Configuration changes only once every node of the pool has the new one, is Ready and has no cordon.
		Configuration        rendered        `json:"configuration"`
		DegradedMachineCount int32           `json:"degradedMachineCount"`
		Conditions           []poolCondition `json:"conditions"`
	} `json:"status"`
}

type poolCondition struct {
	Type   string                 `json:"type"`
	Status corev1.ConditionStatus `json:"status"`
}

// rendered is a configuration that the Machine Config Operator has merged from MachineConfigs.
type rendered struct {
	Name   string                   `json:"name"`
	Source []corev1.ObjectReference `json:"source"`
}

func (r rendered) has(config string) bool {
	return slices.ContainsFunc(r.Source, func(source corev1.ObjectReference) bool { return source.Name == config })
}

// stalled reports whether the pool needs an admin. A pool whose MachineConfigs cannot be merged has no degraded node.
func (p *machineConfigPool) stalled() bool {
	return p.Spec.Paused || p.Status.DegradedMachineCount > 0 || slices.Contains(p.Status.Conditions, poolCondition{"Degraded", corev1.ConditionTrue})
}

// applied reports whether one of the pool's nodes has booted with a MachineConfig, and is not about to lose it.
func (p *machineConfigPool) applied(node *corev1.Node, config string) bool {
	last, next := p.Status.Configuration, p.Spec.Configuration
	current := node.Annotations[checks.AnnotationCurrentConfig]
	if current == next.Name {
		// If the pool has gone back to what the node has, only the node tells of a reboot that is still under way.
		return next.has(config) && cmp.Or(node.Annotations[checks.AnnotationDesiredConfig], current) == current
	}
	// Any other configuration of this pool's is the last, or came between those two.
	hash, ofPool := strings.CutPrefix(current, "rendered-"+p.Name+"-")
	return ofPool && !strings.Contains(hash, "-") && last.has(config) && next.has(config)
}

// skipped reports whether a node has a cordon that is not the Machine Config Operator's, which then leaves it alone.
func skipped(node *corev1.Node) bool {
	return node.Spec.Unschedulable && node.Annotations[checks.AnnotationDesiredConfig] == node.Annotations[checks.AnnotationCurrentConfig]
}

// poolOf returns the one pool that configures a node, or nil. Of those that select the node, that is
// master, or else a custom one, or else worker. A node that two custom pools select has none.
func poolOf(node *corev1.Node, pools map[string]*machineConfigPool) *machineConfigPool {
	if node.Labels[corev1.LabelOSStable] == "windows" {
		return nil
	}
	var master, custom, worker *machineConfigPool
	for name, pool := range pools {
		switch {
		case !selects(pool.Spec.NodeSelector, node.Labels):
		case name == "master":
			master = pool
		case name == "worker":
			worker = pool
		case custom != nil:
			return nil
		default:
			custom = pool
		}
	}
	return cmp.Or(master, custom, worker)
}

func decodePools(objects []unstructured.Unstructured) (map[string]*machineConfigPool, error) {
	pools := map[string]*machineConfigPool{}
	for i := range objects {
		pool, err := foreign.Decode[machineConfigPool](&objects[i])
		if err != nil {
			return nil, err
		}
		pool.ObjectMeta = metav1.ObjectMeta{Name: pool.Name} // The rest changes with every write.
		pools[pool.Name] = &pool
	}
	return pools, nil
}

// selects follows the Machine Config Operator, for which an empty selector matches nothing.
func selects(selector *metav1.LabelSelector, set labels.Set) bool {
	compiled, err := metav1.LabelSelectorAsSelector(selector)
	return err == nil && !compiled.Empty() && compiled.Matches(set)
}
