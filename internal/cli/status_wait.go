package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/sets"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/checks"
)

// waitTimeout is how long riser status --wait waits by default.
const waitTimeout = 10 * time.Minute

// awaitable is a status that can be waited for.
type awaitable interface {
	// lagging names what is not Ready.
	lagging() []string
}

// lagging names nodes too, since a policy with minReady is Ready while some of its nodes are broken.
func (s fleetStatus) lagging() (names []string) {
	for _, policy := range s.Policies {
		if !policy.Ready {
			names = append(names, fmt.Sprintf("policy %s (%s)", policy.Name, policy.Reason))
		}
	}
	for _, group := range s.Nodes {
		managed := slices.DeleteFunc(slices.Clone(group.Names), s.unmanaged.Has)
		if len(managed) > 0 && v1alpha1.Reason(group.Reason) != v1alpha1.ReasonReady {
			names = append(names, fmt.Sprintf("%s (%s)", checks.Count(len(managed), "node"), group.Reason))
		}
	}
	if len(s.Nodes) == 0 {
		names = append(names, "the operator, which has made no DeviceNode")
	}
	return names
}

// unmanaged returns the nodes that Riser has nothing to do with. They never become Ready, and hold up no wait.
func unmanaged(nodes []*v1alpha1.DeviceNode) sets.Set[string] {
	names := sets.New[string]()
	for _, node := range nodes {
		if node.Spec != nil && len(node.Spec.Policies) == 0 && node.Status.Agent.PodUID == "" {
			names.Insert(node.Name)
		}
	}
	return names
}

func (s nodeStatus) lagging() []string {
	switch {
	case !s.Ready:
		return []string{fmt.Sprintf("node %s (%s)", s.Name, s.Reason)}
	case !s.upToDate:
		return []string{fmt.Sprintf("the latest policies to reach node %s", s.Name)}
	default:
		return nil
	}
}

// awaitReady prints a view once all in it is Ready, or as it is when the time is up. It does not give up early
// on a failure, because the agents try again, and a corrected policy takes a moment to reach its nodes.
func (c *cluster) awaitReady(cmd *cobra.Command, v view, timeout time.Duration, output *format) error {
	ctx, end := context.WithCancel(cmd.Context())
	defer end()
	if timeout > 0 {
		defer time.AfterFunc(timeout, end).Stop()
	}
	var (
		last    result
		stale   error
		lagging []string
	)
	err := c.watch(ctx, v, func(r result, lost error) error {
		now := r.data.(awaitable).lagging()
		if len(now) > 0 && !slices.Equal(now, lagging) {
			printLine(cmd.ErrOrStderr(), "Waiting for %s.", checks.List(now))
		}
		if last, stale, lagging = r, lost, now; len(lagging) == 0 && stale == nil {
			end()
		}
		return nil
	})
	switch {
	case err != nil:
		return err
	case cmd.Context().Err() != nil:
		return errors.New("the wait was interrupted")
	case stale != nil:
		return stale
	case last.data == nil:
		return fmt.Errorf("the status could not be read from %s within %s: raise --timeout", c.server, timeout)
	}
	if err := output.print(cmd.OutOrStdout(), last); err != nil || len(lagging) == 0 {
		return err
	}
	printLine(cmd.ErrOrStderr(), "Not Ready after %s: %s.", timeout, checks.List(lagging))
	return errProblems
}
