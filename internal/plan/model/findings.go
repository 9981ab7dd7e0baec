package model

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
)

// Findings are what a stage has to tell besides its result.
type Findings struct {
	// Problems may repeat.
	Problems []v1alpha1.Problem
	// Warnings may repeat too. They keep no node from being Ready.
	Warnings []string
	// Poll is true if the node waits for something that raises no event, such as a pod's end.
	Poll bool
	// Partial is true if more may follow that cannot be known until some step is done.
	Partial    bool
	cardStates []cardState
}

// Progress says whether a card is on its way to the wanted layout. A later value outweighs an earlier one.
type Progress int

// The kinds of progress.
const (
	OnTrack Progress = iota
	// Waiting means that a part of the layout is to come by itself.
	Waiting
	// Failed means that a step or a driver has failed.
	Failed
)

type cardState struct {
	card     *Card
	progress Progress
	// refused are the policies that cannot have a part of the layout. "" stands for all.
	refused []string
}

// Problem returns a problem that concerns all of the node's policies.
func Problem(reason v1alpha1.Reason, format string, args ...any) v1alpha1.Problem {
	return v1alpha1.Problem{Reason: reason, Message: fmt.Sprintf(format, args...)}
}

// About makes a problem that of some policies. The node's other policies stay Ready.
func About(p v1alpha1.Problem, policies ...string) v1alpha1.Problem {
	p.Policies = slices.Compact(slices.Sorted(slices.Values(slices.Concat(p.Policies, policies))))
	return p
}

// Add reports a problem, as that of some policies if any are given.
func (f *Findings) Add(p v1alpha1.Problem, policies ...string) {
	f.Problems = append(f.Problems, About(p, policies...))
}

// Warn reports something that works, but probably not as the admin means it to.
func (f *Findings) Warn(format string, args ...any) {
	f.Warnings = append(f.Warnings, fmt.Sprintf(format, args...))
}

// Refuse reports that a part of a card's wanted layout cannot be had, or not yet. A problem that names
// no policy holds up all of them, and is told to those given.
func (f *Findings) Refuse(c *Card, why v1alpha1.Problem, told ...string) {
	s := cardState{card: c, refused: why.Policies}
	if len(why.Policies) == 0 {
		s.refused, why = []string{""}, About(why, told...)
	}
	if why.Reason.Progressing() {
		s.progress, s.refused = Waiting, nil
	}
	f.Problems, f.cardStates = append(f.Problems, why), append(f.cardStates, s)
}

// Fail notes that a card has failed, which stops a rollout at this node.
func (f *Findings) Fail(c *Card) {
	f.cardStates = append(f.cardStates, cardState{card: c, progress: Failed})
}

// Await notes that a card has work left which is nobody's problem.
func (f *Findings) Await(c *Card) {
	f.cardStates = append(f.cardStates, cardState{card: c, progress: Waiting})
}

// Merge adds another stage's findings.
func (f *Findings) Merge(more Findings) {
	f.Warnings = append(f.Warnings, more.Warnings...)
	f.Problems, f.cardStates = append(f.Problems, more.Problems...), append(f.cardStates, more.cardStates...)
	f.Poll, f.Partial = f.Poll || more.Poll, f.Partial || more.Partial
}

// Merged returns the findings of several stages, in order.
func Merged(stages ...Findings) (all Findings) {
	for _, found := range stages {
		all.Merge(found)
	}
	return all
}

// Progress returns how a card stands, and the policies that were refused something there. "" stands for all.
func (f *Findings) Progress(c *Card) (Progress, sets.Set[string]) {
	progress, refused := OnTrack, sets.New[string]()
	for _, s := range f.cardStates {
		if s.card == c {
			progress, refused = max(progress, s.progress), refused.Insert(s.refused...)
		}
	}
	return progress, refused
}

// Unresponsive says why a function that cannot be read is left alone.
func Unresponsive(f *device.Function) v1alpha1.Problem {
	return Problem(v1alpha1.ReasonDeviceUnresponsive,
		"%s is left alone: %s. Look in the node's kernel log (dmesg) for a stuck driver.", f, f.ReadError)
}

// MissingFiles says that a function lacks a file which its pool's pods need.
func MissingFiles(f *device.Function, to device.PoolAssignment, err error) v1alpha1.Problem {
	message := fmt.Sprintf("%s cannot join %s: %v.", f, to.Resource, err)
	return v1alpha1.Problem{Reason: v1alpha1.ReasonDeviceNodeMissing, Message: message, Policies: []string{to.Policy}, ResourceName: to.Resource}
}

// FirstFew lists the first few of many things.
func FirstFew(things []string) string {
	const shown = 3
	if len(things) > shown {
		return fmt.Sprintf("%s and %d more", strings.Join(things[:shown], ", "), len(things)-shown)
	}
	return strings.Join(things, ", ")
}

// Describe is FirstFew for things that name themselves.
func Describe[T fmt.Stringer](things []T) string {
	var names []string
	for _, thing := range things {
		names = append(names, thing.String())
	}
	return FirstFew(slices.Compact(names))
}
