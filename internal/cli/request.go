package cli

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/checks"
	"riser.io/riser/internal/operator/fleet"
)

const waitingForOperator = "Waiting for the operator to pass the request on. If this lasts, see the log of riser-operator."

// request is something that an admin asks of a node through the annotations of its DeviceNode.
type request struct {
	// blocked is true while the operator has yet to remove an earlier request, which would take this one with it.
	blocked func(*v1alpha1.DeviceNode) bool
	// annotate writes the request into the node's latest version. It is called again after a conflict.
	annotate func(*v1alpha1.DeviceNode)
	// progress says what the request waits for, or returns nothing once it has been dealt with.
	progress func(*v1alpha1.DeviceNode) ([]string, error)
}

// requester runs one command that asks something of a node.
type requester struct {
	*cluster
	// node is the DeviceNode as the command first read it, with its devices.
	node           *v1alpha1.DeviceNode
	stdout, stderr io.Writer
	// shown are the lines of progress that still hold.
	shown []string
}

// requestCommand completes a command whose first argument is a node. run is given the other arguments.
func requestCommand(cmd *cobra.Command, timeout time.Duration, run func(context.Context, *requester, []string) error) *cobra.Command {
	cmd.Flags().DurationVar(&timeout, "timeout", timeout, "how long to wait for the result, or 0 for no limit; Riser goes on with the work after that")
	kubeconfig := addKubeconfigFlags(cmd.Flags())
	cmd.Flags().SortFlags = false

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if timeout < 0 {
			return fmt.Errorf("--timeout %s must not be negative", timeout)
		}
		c, err := connect(kubeconfig)
		if err != nil {
			return err
		}
		ctx := cmd.Context()
		if timeout > 0 {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeoutCause(ctx, timeout, fmt.Errorf("--timeout %s has passed", timeout))
			defer cancel()
		}
		r := &requester{cluster: c, node: &v1alpha1.DeviceNode{}, stdout: cmd.OutOrStdout(), stderr: cmd.ErrOrStderr()}
		if err := c.getNamed(ctx, queryDeviceNodes(), args[0], r.node); err != nil {
			return err
		}
		return run(ctx, r, args[1:])
	}
	return cmd
}

// submit writes a request, follows it to its end, and returns the DeviceNode as it is then, without its devices.
func (r *requester) submit(ctx context.Context, req request) (*v1alpha1.DeviceNode, error) {
	var followers sync.WaitGroup
	defer followers.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	var m mirror
	updates, written := make(chan func()), false
	followers.Go(func() {
		r.follow(ctx, queryDeviceNodes(client.MatchingFields{metav1.ObjectNameField: r.node.Name}), &m, updates)
	})
	for {
		select {
		case update := <-updates:
			update()
		case <-ctx.Done():
			if !written {
				return nil, fmt.Errorf("stopped waiting (%w), and changed nothing", context.Cause(ctx))
			}
			return nil, fmt.Errorf("stopped waiting (%w). The work goes on, and `riser devices %s` shows how it stands", context.Cause(ctx), r.node.Name)
		}
		node, _ := m.objects[client.ObjectKey{Name: r.node.Name}].(*v1alpha1.DeviceNode)
		switch {
		case m.objects == nil:
			return nil, m.err
		case m.err != nil:
			r.show(fmt.Sprintf("The DeviceNode cannot be read, and riser keeps trying: %v", m.err))
			continue
		case node == nil || node.UID != r.node.UID:
			return nil, fmt.Errorf("the DeviceNode %s was deleted meanwhile: see `riser devices %[1]s`, and ask again if need be", r.node.Name)
		case !written && req.blocked(node):
			r.show("Waiting for the operator to finish an earlier request. If this lasts, see the log of riser-operator.")
			continue
		case !written:
			var err error
			if node, err = fleet.Patch(ctx, r.client, node, "writing the annotations", req.annotate); apierrors.IsConflict(err) {
				continue // The watch brings the version that came between.
			} else if err != nil {
				return nil, err
			}
			written = true
			printLine(r.stderr, "Asked %s. Ctrl-C ends only the waiting, and leaves the work running.", node.Name)
		}
		waits, err := req.progress(node)
		if err != nil || len(waits) == 0 {
			return node, err
		}
		r.show(waits...)
	}
}

// show prints those lines of progress that are new.
func (r *requester) show(lines ...string) {
	for i, line := range lines {
		if !slices.Contains(r.shown, line) && !slices.Contains(lines[:i], line) {
			printLine(r.stderr, "%s", line)
		}
	}
	r.shown = lines
}

// waitingForAgent says that the agent has yet to act, and why if that is known.
func waitingForAgent(node *v1alpha1.DeviceNode) string {
	var why string
	if !awaitsOnlyAReport(node) {
		why = whySilent(node)
	}
	for _, problem := range node.Status.Problems {
		if why == "" && slices.Contains([]v1alpha1.Reason{v1alpha1.ReasonJournalFailed, v1alpha1.ReasonDiscoveryFailed}, problem.Reason) {
			why = problem.Message
		}
	}
	return strings.TrimSpace("Waiting for the agent. " + why)
}

// awaitsOnlyAReport reports whether the Ready condition says no more than that the spec is new, as it does after every request.
func awaitsOnlyAReport(node *v1alpha1.DeviceNode) bool { return whySilent(node) == checks.SpecIsNew }

// observed reports whether the agent has reported on the current spec.
func observed(node *v1alpha1.DeviceNode) bool {
	return node.Status.ObservedGeneration == node.Generation
}

func specOf(node *v1alpha1.DeviceNode) v1alpha1.DeviceNodeSpec {
	return checks.State{DeviceNode: node}.Spec()
}

// addListed adds names to an annotation that is a list.
func addListed(node *v1alpha1.DeviceNode, annotation string, names ...string) {
	list := checks.Listed(node, annotation)
	for _, name := range names {
		if !slices.Contains(list, name) {
			list = append(list, name)
		}
	}
	metav1.SetMetaDataAnnotation(&node.ObjectMeta, annotation, strings.Join(list, ","))
}

func isListed(node *v1alpha1.DeviceNode, annotation, name string) bool {
	return slices.Contains(checks.Listed(node, annotation), name)
}
