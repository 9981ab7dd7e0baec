package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/checks"
	"riser.io/riser/internal/operator/fleet"
	breaker "riser.io/riser/internal/operator/repair"
)

func approveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "approve (NODE... | --policy NAME)",
		Short:   "Let a change that waits for your approval go ahead",
		Long:    approveHelp,
		Example: approveExample,
	}
	policy := cmd.Flags().String("policy", "", "approve the policy with this `name` as it is now, and the changes and repairs that wait on its nodes")
	kubeconfig := addKubeconfigFlags(cmd.Flags())
	cmd.Flags().SortFlags = false

	cmd.RunE = func(cmd *cobra.Command, nodes []string) error {
		if (*policy == "") == (len(nodes) == 0) {
			return fmt.Errorf("name either nodes or one --policy; see '%s --help'", cmd.CommandPath())
		}
		c, err := connect(kubeconfig)
		if err != nil {
			return err
		}
		if *policy != "" {
			return c.approvePolicy(cmd.Context(), cmd.OutOrStdout(), *policy)
		}
		return c.approveNodes(cmd.Context(), cmd.OutOrStdout(), nodes)
	}
	return cmd
}

// approveNodes reads every node before it writes to any, so that a mistyped name approves nothing.
func (c *cluster) approveNodes(ctx context.Context, out io.Writer, names []string) error {
	var nodes []*v1alpha1.DeviceNode
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		node := &v1alpha1.DeviceNode{}
		if err := c.getNamed(ctx, queryDeviceNodes(), name, node); err != nil {
			return err
		}
		nodes = append(nodes, node)
	}
	for _, node := range nodes {
		changes, soakFailure := unapproved(node), checks.State{DeviceNode: node}.SoakFailure()
		var err error
		switch {
		case len(changes) > 0:
			// The change may be the revert, or the repair. Neither means that the rollout is to go on.
			err = c.approveChanges(ctx, out, node, changes)
		case soakFailure != "":
			err = c.approveSoak(ctx, out, node, soakFailure)
		default:
			printLine(out, "%s has no change that waits for approval.", node.Name)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// approveSoak shows what has stopped a node's soak, and lets the soak start again in spite of it.
func (c *cluster) approveSoak(ctx context.Context, out io.Writer, node *v1alpha1.DeviceNode, failure string) error {
	slot := node.Spec.Slot
	printLine(out, "%s: the soak of change %s, for policy %s", node.Name, slot.Change, strings.Join(slot.Policies, ", "))
	printLine(out, "  Stopped: %s", failure)
	if err := c.addApprovals(ctx, node, checks.SoakApproval(slot)); err != nil {
		return fmt.Errorf("approving the soak of %s: %w", node.Name, err)
	}
	printLine(out, "Approved the faults that %s has had. Its soak starts again, and then the rollout goes on.", node.Name)
	return nil
}

func (c *cluster) addApprovals(ctx context.Context, node *v1alpha1.DeviceNode, words ...string) error {
	return annotate(ctx, c.client, node, func(now *v1alpha1.DeviceNode) (map[string]string, error) {
		return map[string]string{v1alpha1.AnnotationApprove: strings.Join(append(checks.Listed(now, v1alpha1.AnnotationApprove), words...), ",")}, nil
	})
}

func unapproved(node *v1alpha1.DeviceNode) []v1alpha1.Change {
	s := checks.State{DeviceNode: node}
	return slices.DeleteFunc(node.Status.Changes(), func(change v1alpha1.Change) bool { return !s.AwaitsApproval(&change) })
}

// approveChanges shows a node's changes, and approves those hashes and no other.
func (c *cluster) approveChanges(ctx context.Context, out io.Writer, node *v1alpha1.DeviceNode, changes []v1alpha1.Change) error {
	var hashes []string
	for _, change := range changes {
		hashes = append(hashes, change.Hash)
		printLine(out, "%s: change %s, for policy %s", node.Name, change.Hash, strings.Join(change.Policies, ", "))
		if change.Summary != "" {
			printLine(out, "  Does: %s", change.Summary)
		}
		if change.Held != "" {
			printLine(out, "  Held: %s", change.Held)
		}
		if change.Reboot {
			printLine(out, "  Drains the whole node, and reboots it.")
		}
		for _, holder := range change.Holders {
			verb := "Waits for"
			if change.Drain == v1alpha1.DrainEvict && holder.IsPod() && !holder.WaitOnly {
				verb = "May evict"
			}
			printLine(out, "  %s %s, which holds %s.", verb, holder, holder.Device)
		}
	}
	if err := c.addApprovals(ctx, node, hashes...); err != nil {
		return fmt.Errorf("approving the changes of %s: %w", node.Name, err)
	}
	printLine(out, "Approved %s on %s.", checks.Count(len(hashes), "change"), node.Name)
	return nil
}

func (c *cluster) approvePolicy(ctx context.Context, out io.Writer, name string) error {
	policy := &v1alpha1.DevicePolicy{}
	if err := c.getNamed(ctx, queryPolicies(), name, policy); err != nil {
		return err
	}
	if policy.Status.ObservedGeneration != policy.Generation {
		return fmt.Errorf("the operator has not looked at generation %d of policy %s yet, so there is nothing to show: try again in a moment", policy.Generation, name)
	}
	// The nodes are read first, since what the policy's approval sets off has not been shown.
	var (
		waiting          = map[string]*v1alpha1.DeviceNode{}
		faults           = map[string][]breaker.Fault{}
		held, unreported []string
	)
	concerns := func(change v1alpha1.Change) bool { return slices.Contains(change.Policies, name) }
	if _, err := c.list(ctx, queryDeviceNodes(), func(object client.Object) {
		node := slim(object).(*v1alpha1.DeviceNode)
		assignment, assigned := fleet.Assigned(checks.State{DeviceNode: node}.Spec(), name)
		if assignment.HeldSelector != "" {
			held = append(held, node.Name)
		}
		if assigned && node.Status.ObservedGeneration != node.Generation {
			unreported = append(unreported, node.Name)
		}
		if slices.ContainsFunc(unapproved(node), concerns) {
			waiting[node.Name] = node
		}
		if found := breaker.Unapproved(node, policy); len(found) > 0 {
			faults[node.Name] = found
		}
	}); err != nil {
		return err
	}

	if err := c.approveGeneration(ctx, out, policy, held); err != nil {
		return err
	}
	if err := c.approveRepairs(ctx, out, policy, faults); err != nil {
		return err
	}
	for _, nodeName := range slices.Sorted(maps.Keys(waiting)) {
		changes := slices.DeleteFunc(unapproved(waiting[nodeName]), func(change v1alpha1.Change) bool { return !concerns(change) })
		if err := c.approveChanges(ctx, out, waiting[nodeName], changes); err != nil {
			return err
		}
	}
	if len(unreported) > 0 {
		printLine(out, "Not yet reported on the latest spec: %s. A change that a node asks for later needs its own approval.", checks.List(unreported))
	}
	return nil
}

// approveGeneration shows a policy's state and approves its generation. The policy then leaves the held nodes, and frees the slots of its lost nodes.
func (c *cluster) approveGeneration(ctx context.Context, out io.Writer, policy *v1alpha1.DevicePolicy, held []string) error {
	printLine(out, "Policy %s, generation %d", policy.Name, policy.Generation)
	if ready := meta.FindStatusCondition(policy.Status.Conditions, v1alpha1.ConditionReady); ready != nil {
		printLine(out, "  %s: %s", ready.Reason, ready.Message)
	}
	if len(held) > 0 {
		printLine(out, "  Takes the policy from %s: %s", checks.Count(len(held), "node"), strings.Join(held, ", "))
	}
	annotations := map[string]string{v1alpha1.AnnotationApprove: strconv.FormatInt(policy.Generation, 10)}
	var lost []string
	for _, node := range policy.Status.LostNodes {
		printLine(out, "  Frees the slot of the deleted Node %s, on which the change failed. The change goes on to other nodes.", node.Name)
		lost = append(lost, string(node.UID))
	}
	if lost != nil {
		annotations[v1alpha1.AnnotationWriteOff] = strings.Join(lost, ",")
	}
	err := annotate(ctx, c.client, policy, func(now *v1alpha1.DevicePolicy) (map[string]string, error) {
		if now.Generation != policy.Generation {
			return nil, errors.New("it was edited meanwhile: run the command again")
		}
		return annotations, nil
	})
	if err != nil {
		return fmt.Errorf("approving policy %s: %w", policy.Name, err)
	}
	printLine(out, "Approved generation %d of policy %s.", policy.Generation, policy.Name)
	return nil
}

// approveRepairs shows the faults, by node, that have halted a policy's repairs, and lets the repairs go on.
func (c *cluster) approveRepairs(ctx context.Context, out io.Writer, policy *v1alpha1.DevicePolicy, faults map[string][]breaker.Fault) error {
	if breaker.HaltedSince(policy).IsZero() {
		return nil
	}
	printLine(out, "Repairs are halted. New faults are on %s:", checks.Count(len(faults), "node"))
	var shown []breaker.Fault
	for _, node := range slices.Sorted(maps.Keys(faults)) {
		for _, fault := range faults[node] {
			printLine(out, "  %s %s, seen at %s: %s", node, fault.Device, fault.Seen.UTC().Format(time.RFC3339), fault.Message)
		}
		shown = append(shown, faults[node]...)
	}
	err := annotate(ctx, c.client, policy, func(*v1alpha1.DevicePolicy) (map[string]string, error) {
		return map[string]string{v1alpha1.AnnotationApproveRepairs: breaker.Approval(policy, shown)}, nil
	})
	if err != nil {
		return fmt.Errorf("approving the repairs of policy %s: %w", policy.Name, err)
	}
	printLine(out, "Approved the repairs of policy %s. These faults no longer count towards repair.maxFaulty.", policy.Name)
	return nil
}

// getNamed reads the object of a query's kind that the user has named.
func (c *cluster) getNamed(ctx context.Context, q query, name string, object client.Object) error {
	err := c.client.Get(ctx, client.ObjectKey{Name: name}, object)
	if apierrors.IsNotFound(err) {
		return fmt.Errorf("none of the %s at %s is named %s: see `riser status`", q.plural, c.server, name)
	} else if err != nil {
		return c.explain(q, err)
	}
	return nil
}

// annotate writes annotations to an object that was shown. After a conflict, the annotations are computed again from the current object.
func annotate[T any, P fleet.Object[T]](ctx context.Context, c client.Client, shown P, annotations func(now P) (map[string]string, error)) error {
	now := shown
	return retry.RetryOnConflict(retry.DefaultBackoff, func() (err error) {
		if now == nil {
			if now, err = fleet.Find[T, P](ctx, c, shown.GetName()); err != nil {
				return err
			}
		}
		if now == nil || now.GetUID() != shown.GetUID() {
			return errors.New("it was deleted meanwhile")
		}
		fields, err := annotations(now)
		if err == nil {
			_, err = fleet.Patch(ctx, c, now, "writing the annotations", func(o P) { o.SetAnnotations(labels.Merge(o.GetAnnotations(), fields)) })
		}
		now = nil
		return err
	})
}
