package rollout

import (
	"errors"
	"fmt"
	"time"
	_ "time/tzdata" // The operator's image has no files of time zones.

	"github.com/robfig/cron/v3"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/checks"
	"riser.io/riser/internal/operator/fleet"
)

// calendar is one version of a policy's windows, parsed. Without windows it is always open.
type calendar struct {
	version version
	windows []window
	// err says why the windows cannot be used. The calendar is then never open.
	err error
}

type window struct {
	starts cron.Schedule
	zone   *time.Location
	length time.Duration
}

func parseWindow(w v1alpha1.Window) (window, error) {
	starts, startErr := cron.ParseStandard(w.Start)
	zone, zoneErr := time.LoadLocation(w.TimeZone)
	return window{starts, zone, w.Duration.Duration}, errors.Join(startErr, zoneErr)
}

// at reports whether a window is open, and when that may next change. The time is zero if it never will.
func (c calendar) at(now time.Time) (open bool, until time.Time) {
	if c.err != nil || len(c.windows) == 0 {
		return c.err == nil, time.Time{}
	}
	for _, w := range c.windows {
		switch start := w.starts.Next(now.Add(-w.length).In(w.zone)); {
		case start.IsZero():
		case !start.After(now):
			return true, start.Add(w.length)
		case until.IsZero() || start.Before(until):
			until = start
		}
	}
	return false, until
}

// calendars holds the calendar of each policy, by name.
type calendars map[string]calendar

func (cs calendars) of(name string, policies fleet.Policies) calendar {
	policy, exists := policies.Named(name)
	if !exists || len(policy.Spec.Rollout.Windows) == 0 {
		delete(cs, name)
		return calendar{}
	}
	if cs[name].version != versionOf(policy) {
		c := calendar{version: versionOf(policy)}
		for _, spec := range policy.Spec.Rollout.Windows {
			w, err := parseWindow(spec)
			c.windows, c.err = append(c.windows, w), errors.Join(c.err, err)
		}
		cs[name] = c
	}
	return cs[name]
}

// closed has a message for each of the named policies that grants no slot at that time.
func (cs calendars) closed(names []string, policies fleet.Policies, now time.Time) (messages []string) {
	for _, name := range names {
		c := cs.of(name, policies)
		switch open, until := c.at(now); {
		case open:
		case c.err != nil:
			messages = append(messages, fmt.Sprintf("rollout.windows of policy %s cannot be used: %s Correct it to go on.", name, checks.Sentence(c.err.Error())))
		case until.IsZero():
			messages = append(messages, fmt.Sprintf("No window in rollout.windows of policy %s will ever open. Correct its start to go on.", name))
		default:
			messages = append(messages, fmt.Sprintf("The change waits for a window in rollout.windows of policy %s. The next opens at %s.", name, until.Format(time.RFC3339)))
		}
	}
	return messages
}

// ClosedWindow says which of the policies has no window open at that time, or returns "".
func ClosedWindow(policies fleet.Policies, now time.Time) string {
	if closed := (calendars{}).closed(policies.Names(), policies, now); len(closed) > 0 {
		return closed[0]
	}
	return ""
}
