package fault_test

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/lab/cluster/clustertest"
)

// nodeCount is how many nodes a history has. Each carries its index in indexLabel.
const (
	nodeCount  = 3
	indexLabel = "lab.riser.io/index"
)

// policy is a DevicePolicy in the terms of a history. Its name is never used again.
type policy struct {
	name string
	// family starts the names of its resources, which stay when the policy is renamed.
	family    string
	nodes     []int
	priority  int32
	budget    int32
	drain     v1alpha1.DrainMode
	alsoEvict []v1alpha1.FragilePods
	pools     []pool
	repair    *v1alpha1.Repair
	// machine says whose driver it installs, if it has the version of one.
	machine machine
	driver  string
	// typo goes into the object, and is no part of what the admin wants.
	typo *typo
}

// pool takes a GPU with all its parts, or some VFs of a port.
type pool struct {
	name, device string
	numVFs       int32
	vfs          string
	vfio, dra    bool
	// mtu is left out under VFIO, where a VF has no interface.
	mtu int32
	// profile divides an H100, and compute and memory an MI300X.
	profile, compute, memory string
	// sharing shares a whole H100.
	sharing v1alpha1.Sharing
}

func (p policy) String() string {
	text := fmt.Sprintf("%s on nodes %v, priority %d, budget %d, %s", p.name, p.nodes, p.priority, p.budget, p.drain)
	if p.driver != "" {
		text += ", driver " + p.driver
	}
	if len(p.alsoEvict) > 0 {
		text += fmt.Sprint(", also evicts ", p.alsoEvict)
	}
	if p.repair != nil {
		text += fmt.Sprintf(", repairs up to %s with %s", p.repair.UpTo, p.repair.Drain)
	}
	if p.typo != nil {
		text += fmt.Sprint(", mistyped ", p.typo)
	}
	parts := []string{text}
	for _, pool := range p.pools {
		parts = append(parts, pool.String())
	}
	return strings.Join(parts, "; ")
}

func (p pool) String() string {
	if p.device == gpu {
		return p.name + ": the GPU"
	}
	if p.sharing.Replicas > 0 {
		return fmt.Sprintf("%s: %s shared by %d with %s", p.name, p.device, p.sharing.Replicas, p.sharing.Strategy)
	}
	if divisible(p.device) {
		return strings.TrimSpace(fmt.Sprintf("%s: %s %s%s %s", p.name, p.device, p.profile, p.compute, p.memory))
	}
	words := []string{fmt.Sprintf("%s: %s of %d VFs on %s", p.name, cmp.Or(p.vfs, "all"), p.numVFs, p.device)}
	if p.dra {
		words = append(words, "DRA")
	}
	if p.vfio {
		words = append(words, "VFIO")
	} else if p.mtu != 0 {
		words = append(words, fmt.Sprint("MTU ", p.mtu))
	}
	return strings.Join(words, ", ")
}

// object returns the policy as the admin of a scenario writes it.
func (p policy) object(scenario string) (object *v1alpha1.DevicePolicy, err error) {
	object = &v1alpha1.DevicePolicy{
		TypeMeta:   metav1.TypeMeta{APIVersion: v1alpha1.GroupVersion.String(), Kind: "DevicePolicy"},
		ObjectMeta: metav1.ObjectMeta{Name: scenario + "-" + p.name, Labels: map[string]string{clustertest.Label: scenario}},
		Spec:       p.spec(scenario),
	}
	if p.typo != nil {
		object.Spec, err = p.typo.applyTo(object.Spec)
	}
	return object, err
}

// spec returns what the admin means.
func (p policy) spec(scenario string) v1alpha1.DevicePolicySpec {
	indexes := metav1.LabelSelectorRequirement{Key: indexLabel, Operator: metav1.LabelSelectorOpIn}
	for _, index := range p.nodes {
		indexes.Values = append(indexes.Values, fmt.Sprint(index))
	}
	return v1alpha1.DevicePolicySpec{
		NodeSelector: &metav1.LabelSelector{
			MatchLabels: map[string]string{clustertest.Label: scenario}, MatchExpressions: []metav1.LabelSelectorRequirement{indexes},
		},
		Priority: p.priority,
		Pools:    p.apiPools(),
		Drivers:  p.apiDrivers(scenario),
		Repair:   p.repair,
		Rollout:  v1alpha1.Rollout{MaxUnavailable: new(intstr.FromInt32(p.budget)), Drain: p.drain, AlsoEvict: p.alsoEvict},
	}
}

func (p policy) apiDrivers(scenario string) *v1alpha1.Drivers {
	switch image := v1alpha1.Repository("registry.example/" + scenario + "/driver"); {
	case p.driver == "":
		return nil
	case p.machine == instincts:
		return &v1alpha1.Drivers{AMD: &v1alpha1.AMDDriver{Source: v1alpha1.SourceKMM, Image: image, Version: p.driver}}
	default:
		return &v1alpha1.Drivers{NVIDIA: &v1alpha1.NVIDIADriver{Source: v1alpha1.SourceContainer, Image: image, Version: p.driver}}
	}
}

func (p policy) apiPools() (pools []v1alpha1.Pool) {
	for _, short := range p.pools {
		full := v1alpha1.Pool{
			ResourceName: resourceName(p.family, short.name), Mode: v1alpha1.ModeVFIO,
			Match: v1alpha1.Match{Kind: v1alpha1.KindGPU, Addresses: []string{short.device}},
		}
		if divisible(short.device) {
			// A pool that loses its GPU to one that divides it may match nothing.
			full.Mode, full.MinPerNode = v1alpha1.ModeContainer, new(int32(0))
			if short.profile != "" {
				full.MIG = &v1alpha1.MIG{Profile: short.profile}
			}
			if short.sharing.Replicas > 0 {
				full.Sharing = &short.sharing
			}
			if short.compute != "" {
				full.Partition = &v1alpha1.Partition{Compute: short.compute, Memory: short.memory}
			}
		} else if short.device != gpu {
			full.Match.Kind, full.SRIOV = v1alpha1.KindNIC, &v1alpha1.SRIOV{NumVFs: &short.numVFs, VFs: short.vfs}
			if short.dra {
				full.API = v1alpha1.APIDRA
			}
			if !short.vfio {
				full.Mode, full.RDMA = v1alpha1.ModeContainer, true
			}
			if !short.vfio && short.mtu != 0 {
				full.SRIOV.MTU = &short.mtu
			}
		}
		pools = append(pools, full)
	}
	return pools
}

// policies are those that exist, by name.
type policies map[string]policy

func (all policies) byPrecedence() []policy {
	return slices.SortedFunc(maps.Values(all), func(a, b policy) int {
		return cmp.Or(cmp.Compare(b.priority, a.priority), cmp.Compare(a.name, b.name))
	})
}

// layout returns what the policies ask of a node.
func (all policies) layout(node int) layout {
	var selecting []v1alpha1.AssignedPolicy
	for _, p := range all.byPrecedence() {
		if slices.Contains(p.nodes, node) {
			selecting = append(selecting, v1alpha1.AssignedPolicy{Name: p.name, Pools: p.apiPools(), Drivers: p.apiDrivers("")})
		}
	}
	return layoutOf(selecting)
}
