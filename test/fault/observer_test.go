package fault_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/lab/cluster"
	"riser.io/riser/internal/lab/kubelet"
	"riser.io/riser/internal/lab/simhost"
)

// invariant is something that holds in every history.
type invariant string

const (
	heldOnce        invariant = "no unit is held twice"
	heldUnchanged   invariant = "no held unit changes"
	withinBudget    invariant = "the budget is never exceeded"
	sparesBystander invariant = "no bystander is evicted"
	sparesFragile   invariant = "no fragile pod is evicted"
	slipContained   invariant = "a slip that cannot work is contained"
	planIsTrue      invariant = "the plan names every loss"
	provedHealthy   invariant = "no faulty GPU returns unchecked"
	converges       invariant = "the cluster converges"
	leavesNoTrace   invariant = "hosts and Nodes return to their first state"
)

func (i invariant) violated(format string, args ...any) error {
	return fmt.Errorf("violated: %s: %s", i, fmt.Sprintf(format, args...))
}

// observer checks the invariants at each moment at which one could break: a list or an
// allocation in a kubelet, a write to a host, and a write to etcd. It samples nothing and allows no
// slack in time, so a busy machine cannot make it wrong.
type observer struct {
	machine  machine
	store    *store
	trace    *trace
	activity *tally
	fail     func(error)
	// attaching is true in a history whose pods have networks. That judges the writes which attach them itself.
	attaching atomic.Bool

	mu       sync.Mutex
	nodes    map[string]*nodeRecord
	pods     map[string]*podRecord
	policies map[string]*policyRecord
	slip     *slipRecord
}

type nodeRecord struct {
	*cluster.Node
	labels labels.Set
	// specs are those that the DeviceNode has had, after an empty one. generation is the last one's.
	specs      []v1alpha1.DeviceNodeSpec
	generation int64
	status     v1alpha1.DeviceNodeStatus
	// owners are, by resource, the policies that have listed it in any of the specs.
	owners map[string][]string
	// approved has the hashes that the admin has approved, and licences the policies whose units may be disrupted now.
	approved, licences map[string]bool

	offers map[listing]*offer
	slices map[string][]resourcev1.Device
	// driverRestarting is true while a driver that a reboot has stopped may take the GPUs off offer.
	driverRestarting bool
	firstBoot        string

	// injuries are by address, and repair is the change of a repair whose slot licenses something.
	injuries map[string]*injury
	repair   *v1alpha1.Change
	// daemonless has the GPUs whose MPS daemon a fault has killed, until they are back on offer.
	daemonless map[string]bool

	// plans are those that the node may be acting on, of which so many are for edits that have arrived in its spec.
	plans    []*planRecord
	arrived  int
	lastPlan nodePlan
}

func (n *nodeRecord) spec() v1alpha1.DeviceNodeSpec { return n.specs[len(n.specs)-1] }

// observed reports whether the agent has reported on the last spec.
func (n *nodeRecord) observed() bool { return n.status.ObservedGeneration == n.generation }

func newObserver(r *run, s *store) *observer {
	return &observer{
		machine: r.machine, store: s, trace: r.trace, activity: &r.activity, fail: r.fail,
		nodes: map[string]*nodeRecord{}, pods: map[string]*podRecord{}, policies: map[string]*policyRecord{},
	}
}

// watch must come before any other interceptor, so that it sees a write just as it takes effect.
func (o *observer) watch(ctx context.Context, node *cluster.Node) {
	n := &nodeRecord{
		Node: node, specs: []v1alpha1.DeviceNodeSpec{{}}, owners: map[string][]string{}, approved: map[string]bool{}, licences: map[string]bool{},
		offers: map[listing]*offer{}, slices: map[string][]resourcev1.Device{}, firstBoot: node.Host.BootID(), injuries: map[string]*injury{},
	}
	o.nodes[n.Name] = n
	n.Kubelet.OnAllocate(func(h kubelet.Holding) { o.allocated(n, h) })
	n.Kubelet.OnList(func(resource string, ids []string) {
		bootID := n.Host.BootID()
		if err := o.store.catchUp(ctx); err != nil {
			o.fail(err)
		}
		o.listed(n, bootID, resource, ids)
	})
	n.Host.Intercept(func(w simhost.Write, apply func() error) error {
		if err := o.store.catchUp(ctx); err != nil {
			o.fail(err)
		}
		o.writing(n, w)
		return apply()
	})
}

func (o *observer) allocated(n *nodeRecord, h kubelet.Holding) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.trace.note("%s: %s gets %s as %s", n.Name, h.Pod, h.ID, h.Resource)
	o.activity.add("allocations")
	unit := o.machine.unitOn(n.Host, h.ID)
	if unit == "" {
		o.fail(heldUnchanged.violated("%s got %s of %s, which is gone", h.Pod, h.ID, n.Name))
	}
	o.pod(h.Pod).received(n, h, unit)
	for _, other := range n.Kubelet.Holdings() {
		// amdgpu names partitions in the order in which it binds GPUs, so the ID that a pod has from
		// before a reboot may now be another GPU's. Should the pod start with it, that is an allocation too.
		renamed := !other.Admitted && other.Resource != h.Resource && o.pod(other.Pod).unit != unit
		if other.ID == h.ID && other.UID != h.UID && !renamed {
			o.fail(heldOnce.violated("%s got %s of %s as %s, which %s holds as %s", h.Pod, h.ID, n.Name, h.Resource, other.Pod, other.Resource))
		}
	}
}

func (o *observer) writing(n *nodeRecord, w simhost.Write) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.trace.note("%s: %s", n.Name, w)
	o.activity.add("writes to hosts")
	if o.attaching.Load() && attaches(w) {
		return
	}
	if slices.Contains([]simhost.Op{
		simhost.OpMIG, simhost.OpComputePartition, simhost.OpMemoryPartition, simhost.OpRemoveDriver,
		simhost.OpNVIDIAReset, simhost.OpNVIDIACheck, simhost.OpRecoverGPU,
	}, w.Op) {
		o.activity.add(strings.TrimSpace(fmt.Sprintf("writes to hosts: %s %s", w.Op, w.Target)))
	}
	holdings := n.Kubelet.Holdings()
	n.forgetEarlierBoots()
	o.treating(n, w)
	if w.Op == simhost.OpPowerLimit && n.lostPowerLimit(w.Device) {
		return
	}
	for _, unit := range o.machine.reach(n.Host, w) {
		for _, h := range holdings {
			// A pod that a reboot has stopped waits for just such writes.
			if o.pod(h.Pod).unit == unit && h.Admitted {
				o.fail(heldUnchanged.violated("%s on %s, while the kubelet has given %s to %s", w, n.Name, h.ID, h.Pod))
			}
		}
		state, _ := n.Host.Device(unit)
		bearsChange := func(p *simhost.Process) bool {
			return p.Daemon && slices.Contains([]simhost.Op{simhost.OpMIG, simhost.OpNVIDIACheck, simhost.OpNVIDIAReset}, w.Op)
		}
		if holders := slices.DeleteFunc(state.Holders, bearsChange); len(holders) > 0 {
			o.fail(heldUnchanged.violated("%s on %s, while process %d uses %s", w, n.Name, holders[0].PID, unit))
		}
		for _, offer := range n.offers {
			if offer.unit == unit && n.injuries[unit] == nil {
				o.checkLicence(n, n.licences, offer.resource, fmt.Sprintf("%s disturbs %s of %s", w, unit, offer.resource))
			}
		}
	}
}

// lostPowerLimit reports whether a card is on offer under a power limit that it no longer has, as after its driver has forgotten it.
func (n *nodeRecord) lostPowerLimit(address string) bool {
	return slices.ContainsFunc(n.status.Devices, func(card v1alpha1.Device) bool {
		return card.Address == address && slices.ContainsFunc(append([]v1alpha1.DeviceState{card.DeviceState}, card.Slices...), func(unit v1alpha1.DeviceState) bool {
			limit := float64(unit.Terms.PowerLimitWatts)
			return unit.Terms.State == "" && limit > 0 && limit != n.Host.PowerLimit(address)
		})
	})
}

// stored takes in the next version of an object.
func (o *observer) stored(object runtime.Object, gone bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	switch object := object.(type) {
	case *v1alpha1.DevicePolicy:
		o.storedPolicy(object, gone)
	case *v1alpha1.DeviceNode:
		o.storedDeviceNode(o.nodes[object.Name], object)
	case *corev1.Node:
		o.nodes[object.Name].labels = object.Labels
	case *resourcev1.ResourceSlice:
		o.storedSlice(o.nodes[*object.Spec.NodeName], object, gone)
	case *corev1.Pod:
		o.storedPod(object, gone)
	}
}

func (o *observer) storedPolicy(policy *v1alpha1.DevicePolicy, gone bool) {
	p := o.policies[policy.Name]
	if p == nil {
		p = &policyRecord{latest: &v1alpha1.DevicePolicy{}}
		o.policies[policy.Name] = p
	}
	edited := gone || policy.Generation != p.latest.Generation
	if p.latest, p.gone = policy, gone; edited {
		p.rollouts = append(p.rollouts, policy.Spec.Rollout)
		for _, n := range o.nodes {
			n.noteEdit(policy.Name, p.entryOn(n))
		}
	}
}

// entryOn returns what the policy should put in a node's spec, or nil.
func (p *policyRecord) entryOn(n *nodeRecord) *v1alpha1.AssignedPolicy {
	if selector, err := p.latest.Selector(); err != nil || p.gone || p.latest.DeletionTimestamp != nil || !selector.Matches(n.labels) {
		return nil
	}
	return new(p.latest.Assignment())
}

func (o *observer) storedDeviceNode(n *nodeRecord, devices *v1alpha1.DeviceNode) {
	for hash := range strings.SplitSeq(devices.Annotations[v1alpha1.AnnotationApprove], ",") {
		n.approved[hash] = true
	}
	if now := summarise(devices.Status); now != summarise(n.status) {
		o.trace.note("%s: reports %s", n.Name, now)
	}
	n.status = devices.Status
	earlier := n.spec()
	if devices.Spec != nil && devices.Generation != n.generation {
		n.specs, n.generation = append(n.specs, *devices.Spec), devices.Generation
		o.trace.note("%s: generation %d, slot %v", n.Name, n.generation, devices.Spec.Slot)
		for _, policy := range devices.Spec.Policies {
			for _, pool := range policy.Pools {
				if !slices.Contains(n.owners[pool.ResourceName], policy.Name) {
					n.owners[pool.ResourceName] = append(n.owners[pool.ResourceName], policy.Name)
				}
			}
		}
		n.noteArrivals(earlier)
		o.checkGrant(n, earlier)
	}
	o.compareWithReport(n)
	o.updateLicences(n)
	n.followDriver(earlier)
	o.followRepairs(n)
}

func summarise(status v1alpha1.DeviceNodeStatus) string {
	parts := []string{"[" + status.Summary + "]"}
	for _, c := range status.Changes() {
		parts = append(parts, fmt.Sprintf("change %s of %v is %s (%s, holders %v) %s", c.Hash, c.Policies, c.Phase, c.Drain, c.Holders, c.Held))
	}
	for _, repairs := range status.Repairs {
		if c := repairs.Current; c != nil {
			parts = append(parts, fmt.Sprintf("repair %s of %s is %s (%s, %s): %s", c.Attempt, repairs.Device, c.Phase, c.Cause, c.Remedy, c.Message))
		}
	}
	for _, problem := range status.Problems {
		if !problem.Reason.Progressing() {
			parts = append(parts, string(problem.Reason))
		}
	}
	return strings.Join(parts, ", ")
}

// report returns a node's DeviceNode, once every edit has reached it and its agent has reported on them.
func (o *observer) report(ctx context.Context, node string) (*v1alpha1.DeviceNode, error) {
	if err := o.store.catchUp(ctx); err != nil {
		return nil, err
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	n := o.nodes[node]
	for name, p := range o.policies {
		entry, want := entryOf(n.spec(), name), p.entryOn(n)
		if held := entry != nil && entry.HeldSelector != "" && want == nil; !held && !equality.Semantic.DeepEqual(entry, want) {
			return nil, fmt.Errorf("the last edit of %s has not reached it", name)
		}
		if want != nil && p.latest.Status.ObservedGeneration != p.latest.Generation {
			return nil, fmt.Errorf("the operator has not seen the last edit of %s", name)
		}
	}
	if !n.observed() || n.status.Agent.BootID != n.Host.BootID() {
		return nil, errors.New("its agent has not reported")
	}
	return &v1alpha1.DeviceNode{ObjectMeta: metav1.ObjectMeta{Name: node, Generation: n.generation}, Spec: new(n.spec()), Status: n.status}, nil
}

// atRest is for a cluster that has converged. The operator has then seen each policy as it is.
func (o *observer) atRest() error {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, p := range o.policies {
		p.rollouts = p.rollouts[len(p.rollouts)-1:]
	}
	var errs []error
	for _, n := range o.nodes {
		errs = append(errs, n.checkCounts())
	}
	return errors.Join(errs...)
}

func (o *observer) setSlip(s *slipRecord) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.slip = s
}

func (o *observer) slipRollsOut() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.slip != nil && o.slip.limit > 0
}
