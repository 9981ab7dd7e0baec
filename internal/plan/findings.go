package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"riser.io/riser/api/v1alpha1"
)

// findings collects what a plan has to tell an admin.
type findings struct {
	problems []v1alpha1.Problem
	// index finds a problem by its message.
	index  map[string]int
	losses []*loss
}

// loss is what one policy lost to another.
type loss struct {
	policy, winner string
	what           []string
}

func problem(reason v1alpha1.Reason, format string, args ...any) v1alpha1.Problem {
	return v1alpha1.Problem{Reason: reason, Message: fmt.Sprintf(format, args...)}
}

// about makes a problem that of some policies. The node's others stay Ready.
func about(p v1alpha1.Problem, policies ...string) v1alpha1.Problem {
	p.Policies = slices.Compact(slices.Sorted(slices.Values(policies)))
	return p
}

func (f *findings) add(p v1alpha1.Problem) {
	if f.index == nil {
		f.index = map[string]int{}
	}
	switch i, seen := f.index[p.Message]; {
	case !seen:
		f.index[p.Message], f.problems = len(f.problems), append(f.problems, p)
	case len(p.Policies) == 0 || len(f.problems[i].Policies) == 0:
		f.problems[i].Policies = nil
	default:
		f.problems[i] = about(p, slices.Concat(f.problems[i].Policies, p.Policies)...)
	}
}

// drop forgets the problems that have a reason.
func (f *findings) drop(reason v1alpha1.Reason) {
	all := f.problems
	f.problems, f.index = nil, nil
	for _, p := range all {
		if p.Reason != reason {
			f.add(p)
		}
	}
}

// lose records that policy lost something to winner. Within one policy the order of the pools
// is the admin's own choice, and no news.
func (f *findings) lose(policy, winner, what string) {
	if policy == winner {
		return
	}
	i := slices.IndexFunc(f.losses, func(l *loss) bool { return l.policy == policy && l.winner == winner })
	if i < 0 {
		i, f.losses = len(f.losses), append(f.losses, &loss{policy: policy, winner: winner})
	}
	if !slices.Contains(f.losses[i].what, what) {
		f.losses[i].what = append(f.losses[i].what, what)
	}
}

func (f *findings) lists() (problems, pending []v1alpha1.Problem, overrides []v1alpha1.Override) {
	for _, p := range f.problems {
		if p.Reason.Progressing() {
			pending = append(pending, p)
		} else {
			problems = append(problems, p)
		}
	}
	slices.SortStableFunc(problems, func(a, b v1alpha1.Problem) int { return cmp.Compare(depth(a.Reason), depth(b.Reason)) })
	for _, l := range f.losses {
		overrides = append(overrides, v1alpha1.Override{
			Policy: l.policy, Winner: l.winner,
			Message: fmt.Sprintf("Policy %s takes precedence for %s.", l.winner, some(l.what)),
		})
	}
	return problems, pending, overrides
}

// depth puts causes before their effects.
func depth(reason v1alpha1.Reason) int {
	switch reason {
	case v1alpha1.ReasonForeignOwner, v1alpha1.ReasonUnknownHolder:
		return 0
	case v1alpha1.ReasonRebootFailed, v1alpha1.ReasonDriverFailed, v1alpha1.ReasonPartitionFailed,
		v1alpha1.ReasonVFCreationFailed, v1alpha1.ReasonVFIOBindFailed, v1alpha1.ReasonConfigurationFailed:
		return 1
	case v1alpha1.ReasonInsufficientDevices:
		return 3
	default:
		return 2
	}
}

// some lists the first few of many things.
func some(things []string) string {
	const shown = 3
	if len(things) > shown {
		return fmt.Sprintf("%s and %d more", strings.Join(things[:shown], ", "), len(things)-shown)
	}
	return strings.Join(things, ", ")
}

func describe[T fmt.Stringer](things []T) string {
	var names []string
	for _, thing := range things {
		names = append(names, thing.String())
	}
	return some(slices.Compact(names))
}
