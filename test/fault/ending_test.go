package fault_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/lab/cluster/clustertest"
	"riser.io/riser/internal/lab/kubelet"
)

// eventually returns an event that waits for a check to pass on all nodes at once.
func eventually(text string, i invariant, check func(ctx context.Context, r *run, index int) error) event {
	return event{text: text, do: func(ctx context.Context, r *run) error {
		err := r.await(ctx, func() error {
			var errs []error
			for index, n := range r.nodes {
				if err := check(ctx, r, index); err != nil {
					errs = append(errs, fmt.Errorf("%s: %w", n.Name, err))
				}
			}
			return errors.Join(errs...)
		})
		if err != nil {
			return i.violated("%v", err)
		}
		return nil
	}}
}

// converge waits until each node is as the policies say, and meanwhile does what Riser waits for.
func converge() event {
	e := eventually("let the cluster converge", converges, func(ctx context.Context, r *run, index int) error {
		n, want := r.nodes[index], r.policies.layout(index)
		devices, err := r.observer.report(ctx, n.Name)
		if err != nil {
			return err
		}
		var object corev1.Node
		if err := lab.Client.Get(ctx, client.ObjectKey{Name: n.Name}, &object); err != nil {
			return err
		}
		r.makeWay(n, want, &devices.Status)
		return errors.Join(approve(ctx, devices), r.nurse(ctx, n, devices), n.checkHost(r.machine, want), n.checkPools(want, &object), checkAtRest(ctx, &object, devices))
	})
	return event{text: e.text, do: func(ctx context.Context, r *run) error {
		if err := e.do(ctx, r); err != nil {
			return err
		}
		return r.observer.atRest()
	}}
}

// makeWay lets the pods finish that stand in the way of a layout, unless Riser means to evict them.
// All others run on, so a change that waits for one of those never ends.
func (r *run) makeWay(n *node, want layout, status *v1alpha1.DeviceNodeStatus) {
	for _, h := range n.Kubelet.Holdings() {
		var listed, doomed bool
		for _, change := range status.Changes() {
			if !listed {
				listed, doomed = r.standing(h, &change)
			}
		}
		unit := r.observer.unitOf(h.Pod)
		moves := want.claims[unit].resource != h.Resource || want.claims[unit].dra != h.DRA
		// The model does not know all that a typo can change, and so what its correction has to wait for.
		inTheWay := moves || want.setup(unit) != setupOn(n.Host, unit) || listed && r.observer.slipRollsOut()
		if unit != "" && inTheWay && !doomed {
			r.finish(n, h)
		}
	}
}

// standing says whether a change lists a holder, and whether Riser is sure to evict it.
func (r *run) standing(h kubelet.Holding, change *v1alpha1.Change) (listed, doomed bool) {
	i := slices.IndexFunc(change.Holders, func(holder v1alpha1.Holder) bool { return holder.Pod == h.Pod || holder.PodUID == h.UID })
	if i < 0 {
		return false, false
	}
	return true, change.Drain == v1alpha1.DrainEvict && !change.Holders[i].WaitOnly && !r.observer.spares(h.Pod, change.Policies)
}

func (n *node) checkHost(m machine, want layout) error {
	for _, address := range m.functions() {
		if got := setupOn(n.Host, address); got != want.setup(address) {
			return fmt.Errorf("%s has %+v; want %+v", address, got, want.setup(address))
		}
	}
	return nil
}

func (n *node) checkPools(want layout, object *corev1.Node) error {
	pools := want.pools()
	for name := range object.Status.Allocatable {
		if _, wanted := pools[string(name)]; !wanted && strings.Contains(string(name), "/") {
			pools[string(name)] = nil
		}
	}
	for resource, units := range pools {
		var ids []string
		for _, unit := range units {
			ids = append(ids, want.claims[unit].replicasOf(idsOn(n.Host, unit))...)
		}
		slices.Sort(ids)
		var claimable []string
		if len(units) > 0 && want.claims[units[0]].dra {
			claimable, ids = ids, nil
		}
		if err := n.checkPublished(resource, claimable); err != nil {
			return err
		}
		healthy, _ := n.Kubelet.Devices(resource)
		if count := object.Status.Allocatable[corev1.ResourceName(resource)]; !slices.Equal(healthy, ids) || count.Value() != int64(len(ids)) {
			return fmt.Errorf("the kubelet has %v of %s, and the Node %d; want %v", healthy, resource, count.Value(), ids)
		}
	}
	return nil
}

func (n *node) checkPublished(resource string, want []string) error {
	devices, err := n.Published(resource)
	var addresses []string
	for _, device := range devices {
		addresses = append(addresses, *device.Attributes["resource.kubernetes.io/pciBusID"].StringValue)
	}
	if slices.Sort(addresses); err == nil && !slices.Equal(addresses, want) {
		return fmt.Errorf("the ResourceSlices have %v of %s; want %v", addresses, resource, want)
	}
	return err
}

func checkAtRest(ctx context.Context, object *corev1.Node, devices *v1alpha1.DeviceNode) error {
	switch {
	case devices.Spec == nil || devices.Spec.Slot != nil || devices.Status.Change != nil:
		return fmt.Errorf("a slot or a change is left: %+v", devices.Status.Change)
	case slices.ContainsFunc(devices.Status.Repairs, func(r v1alpha1.DeviceRepairs) bool { return r.Current != nil }):
		return fmt.Errorf("a repair is left: %s", summarise(devices.Status))
	case len(object.Spec.Taints) > 0:
		return fmt.Errorf("taints are left: %v", object.Spec.Taints)
	default:
		return lab.CheckReady(ctx, devices)
	}
}

// deletePolicies goes before the pods do, so that Restore has holders to wait for.
func deletePolicies() event {
	e := request("delete all policies", func(ctx context.Context, r *run) error {
		var errs []error
		for name := range r.policies {
			errs = append(errs, r.deletePolicy(ctx, name))
		}
		return errors.Join(errs...)
	})
	e.rest = time.Second
	return e
}

func deletePods() event {
	return request("delete all pods", func(ctx context.Context, r *run) error {
		var pods corev1.PodList
		errs := []error{lab.Client.List(ctx, &pods, client.InNamespace(metav1.NamespaceDefault), client.MatchingLabels{clustertest.Label: r.ID})}
		for i := range pods.Items {
			errs = append(errs, r.deletePod(ctx, &pods.Items[i]))
		}
		return errors.Join(errs...)
	})
}

func awaitFirstState() event {
	return eventually("wait for the first state", leavesNoTrace, func(ctx context.Context, r *run, index int) error {
		n := r.nodes[index]
		var object corev1.Node
		var left v1alpha1.DevicePolicyList
		devices, err := r.observer.report(ctx, n.Name)
		if err != nil {
			return err
		}
		snapshot, err := n.Host.Snapshot()
		err = errors.Join(err, approve(ctx, devices),
			lab.Client.Get(ctx, client.ObjectKey{Name: n.Name}, &object),
			lab.Client.List(ctx, &left, client.MatchingLabels{clustertest.Label: r.ID}))
		switch diff, marks, first := n.Found.Diff(snapshot), marksOn(&object), marksOn(n.first); {
		case err != nil:
			return err
		case diff != "":
			return fmt.Errorf("the host differs: %s", diff)
		case len(left.Items) > 0:
			return fmt.Errorf("policy %s still exists: %v", left.Items[0].Name, left.Items[0].Status.NotReady)
		case !slices.Equal(marks, first):
			return fmt.Errorf("the Node has %q; at first it had %q", marks, first)
		default:
			return nil
		}
	})
}

// marksOn lists a Node's labels, annotations, taints and resource names, but for those that
// Kubernetes' controllers add in their own time.
func marksOn(object *corev1.Node) (marks []string) {
	for key, value := range object.Labels {
		marks = append(marks, "label "+key+"="+value)
	}
	for key, value := range object.Annotations {
		marks = append(marks, "annotation "+key+"="+value)
	}
	for _, taint := range object.Spec.Taints {
		marks = append(marks, "taint "+taint.ToString())
	}
	for name := range object.Status.Capacity {
		marks = append(marks, "capacity "+string(name))
	}
	for name := range object.Status.Allocatable {
		marks = append(marks, "allocatable "+string(name))
	}
	slices.Sort(marks)
	return slices.DeleteFunc(marks, func(mark string) bool { return strings.Contains(mark, "kubernetes.io/") })
}
