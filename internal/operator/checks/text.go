package checks

import (
	"cmp"
	"fmt"
	"strings"

	"riser.io/riser/api/v1alpha1"
)

const (
	// maxMessage is the most that the note of an Event can hold, in bytes.
	maxMessage = 1024
	maxListed  = 5
)

// Clip shortens a message to what fits in an Event.
func Clip(message string) string {
	const ellipsis = "…"
	if len(message) <= maxMessage {
		return message
	}
	return strings.ToValidUTF8(message[:maxMessage-len(ellipsis)], "") + ellipsis
}

// List joins the first few items with commas, and counts the rest.
func List(items []string) string {
	if len(items) <= maxListed {
		return strings.Join(items, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(items[:maxListed], ", "), len(items)-maxListed)
}

// Fault words a device's fault as a sentence or two.
func Fault(fault v1alpha1.DeviceFault) string {
	return Sentence(fmt.Sprintf("%s (%s): %s", fault.Device, cmp.Or(fault.ResourceName, "in no pool"), fault.Message))
}

// Sentence ends the text with one full stop.
func Sentence(text string) string { return strings.TrimSuffix(text, ".") + "." }

// Count puts a number before a noun that takes an s.
func Count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}
