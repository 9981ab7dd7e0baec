package repair

import (
	"encoding/json"
	"slices"
	"time"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/fleet"
)

// record is the annotation AnnotationRepairsSeen, by device.
type record map[string]deviceRecord

type deviceRecord struct {
	// Fault is the start of the latest fault in Unix seconds, by the node's clock. That clock may be wrong, so
	// Fault only tells one fault from the next. Seen is when the operator first saw that fault.
	Fault int64     `json:"fault,omitempty"`
	Seen  time.Time `json:"seen,omitzero"`
	// Started and Stopped are the attempts of the current repair whose start and stop were announced.
	Started string `json:"started,omitempty"`
	Stopped string `json:"stopped,omitempty"`
	// Repaired is the start, in Unix seconds, of the latest repair whose success was announced.
	Repaired int64 `json:"repaired,omitempty"`
}

// recordOf returns an empty record if the annotation is missing or damaged.
func recordOf(node *v1alpha1.DeviceNode) record {
	var stored record
	if json.Unmarshal([]byte(node.Annotations[v1alpha1.AnnotationRepairsSeen]), &stored) != nil {
		return nil
	}
	return stored
}

func (r record) encode() string {
	if len(r) == 0 {
		return ""
	}
	text, _ := json.Marshal(r) // Plain data always encodes.
	return string(text)
}

// updatedRecord returns the record that covers a node's report, and the Events that are due once it is stored.
func updatedRecord(node *v1alpha1.DeviceNode, now time.Time) (updated record, due []event) {
	stored, updated := recordOf(node), record{}
	for _, device := range node.Status.Repairs {
		entry := stored[device.Device].withFault(device, node.CreationTimestamp.Time, now)
		entry, events := entry.withNews(device, node.CreationTimestamp.Time)
		if due = append(due, events...); entry != (deviceRecord{}) {
			updated[device.Device] = entry
		}
	}
	return updated, due
}

// withFault returns the entry with the device's latest fault. created is when the DeviceNode was made.
func (d deviceRecord) withFault(device v1alpha1.DeviceRepairs, created, now time.Time) deviceRecord {
	since, found := latestFault(device)
	switch {
	case !found:
		d.Fault, d.Seen = 0, time.Time{}
	case d.Seen.IsZero() && since.Before(created) && !asks(device.Current):
		// The record of this fault went with an earlier DeviceNode, so the node's word is all there is.
		d.Fault, d.Seen = since.Unix(), since.UTC()
	case d.Seen.IsZero(), d.Fault != since.Unix():
		d.Fault, d.Seen = since.Unix(), now.UTC().Truncate(time.Millisecond)
	}
	return d
}

// latestFault returns the start of the device's latest fault that needed repair. A link's fault needs none.
func latestFault(device v1alpha1.DeviceRepairs) (since time.Time, found bool) {
	if device.Current != nil && device.Current.Cause == v1alpha1.CauseFault {
		return device.Current.Since.Time, true
	}
	past, found := lastEnded(device)
	return past.Since.Time, found
}

// lastEnded returns the latest such fault in the device's history.
func lastEnded(device v1alpha1.DeviceRepairs) (v1alpha1.PastRepair, bool) {
	for _, past := range slices.Backward(device.History) {
		if past.Cause == v1alpha1.CauseFault && past.Outcome != v1alpha1.OutcomeEnded {
			return past, true
		}
	}
	return v1alpha1.PastRepair{}, false
}

// asks reports whether a repair, which may be nil, has yet to start and may not do so without being allowed.
func asks(current *v1alpha1.CurrentRepair) bool {
	if current == nil {
		return false
	}
	waits := current.Phase == v1alpha1.RepairWaiting && current.Cause == v1alpha1.CauseFault
	return waits || current.Phase == v1alpha1.RepairPending
}

// Fault is a device's latest fault, with the time at which the operator first saw it.
type Fault struct {
	Device, Message string
	Seen            time.Time
}

// Unapproved returns the faults of a node that the operator has recorded, and that have a part in a policy's halt or came after it.
func Unapproved(node *v1alpha1.DeviceNode, policy *v1alpha1.DevicePolicy) (faults []Fault) {
	stored, halted := recordOf(node), HaltedSince(policy)
	for _, device := range node.Status.Repairs {
		seen := stored[device.Device].Seen
		if slices.Contains(device.Policies, policy.Name) && counts(seen, approvedUpTo(policy, halted), halted) {
			faults = append(faults, Fault{device.Device, describeFault(node, device), seen})
		}
	}
	return faults
}

// describeFault says what is wrong with a device or, if its fault has ended, what was.
func describeFault(node *v1alpha1.DeviceNode, device v1alpha1.DeviceRepairs) string {
	if fault, present := fleet.First(node.Status.Faults, func(f v1alpha1.DeviceFault) bool { return f.Device == device.Device && f.CostsUnits() }); present {
		return fault.Message
	}
	if past, ended := lastEnded(device); ended && device.Current == nil {
		return followedBy(string(past.Outcome)+".", past.Message)
	}
	return "It needs repair."
}
