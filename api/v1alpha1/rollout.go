package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// AnnotationWriteOff on a DevicePolicy lists, with commas, the UIDs of those of its lost nodes that an
// admin has given up on. Their slots are then free.
const AnnotationWriteOff = "riser.io/write-off"

// Window is a recurring time in which a policy grants slots.
type Window struct {
	// Start is when the window opens, in the five fields of a CronJob's schedule, such as "0 2 * * sat".
	// +kubebuilder:validation:MaxLength=128
	// +kubebuilder:validation:XValidation:rule="self.matches('^[^ ]+( [^ ]+){4}$')",message="must have five fields with one space between them, such as 0 2 * * sat"
	// +kubebuilder:validation:XValidation:rule="self.split(' ').size() != 5 || self.split(' ')[0].matches('(?i)^((^|,)([*]|([0-5]?[0-9])(-([0-5]?[0-9]))?)(/[1-9][0-9]?)?)+$')",message="the minute must be from 0 to 59"
	// +kubebuilder:validation:XValidation:rule="self.split(' ').size() != 5 || self.split(' ')[1].matches('(?i)^((^|,)([*]|([01]?[0-9]|2[0-3])(-([01]?[0-9]|2[0-3]))?)(/[1-9][0-9]?)?)+$')",message="the hour must be from 0 to 23"
	// +kubebuilder:validation:XValidation:rule="self.split(' ').size() != 5 || self.split(' ')[2].matches('(?i)^((^|,)([*]|(0?[1-9]|[12][0-9]|3[01])(-(0?[1-9]|[12][0-9]|3[01]))?)(/[1-9][0-9]?)?)+$')",message="the day of the month must be from 1 to 31"
	// +kubebuilder:validation:XValidation:rule="self.split(' ').size() != 5 || self.split(' ')[3].matches('(?i)^((^|,)([*]|(0?[1-9]|1[0-2]|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(-(0?[1-9]|1[0-2]|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec))?)(/[1-9][0-9]?)?)+$')",message="the month must be from 1 to 12, or jan to dec"
	// +kubebuilder:validation:XValidation:rule="self.split(' ').size() != 5 || self.split(' ')[4].matches('(?i)^((^|,)([*]|([0-6]|sun|mon|tue|wed|thu|fri|sat)(-([0-6]|sun|mon|tue|wed|thu|fri|sat))?)(/[1-9][0-9]?)?)+$')",message="the day of the week must be from 0 to 6, or sun to sat"
	Start string `json:"start"`

	// Duration is how long the window stays open.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule=`self.matches('^([0-9]{1,4}h)?([0-9]{1,5}m)?([0-9]{1,7}s)?$') && self.matches('[1-9]')`,message="must be a time above zero in hours, minutes and seconds, such as 4h or 1h30m"
	Duration metav1.Duration `json:"duration"`

	// TimeZone is the time zone of the start, by its name in the IANA database, such as Europe/Berlin. The default is UTC.
	// +kubebuilder:validation:MaxLength=64
	// +kubebuilder:validation:XValidation:rule=`self.matches('^[A-Z][A-Za-z0-9_+/-]*$') && self != 'Local' && timestamp('2000-01-01T00:00:00Z').getHours(self) >= 0`,message="must name a time zone, such as Europe/Berlin"
	// +optional
	TimeZone string `json:"timeZone,omitempty"`
}

// Soak is the time for which a node keeps its slot after its change is made.
type Soak struct {
	// Since is when the change was made, or when the last new fault went away.
	Since metav1.Time `json:"since"`

	// Until is when the slot is given back, unless there is a fault.
	Until metav1.Time `json:"until"`
}

// InUse reports whether there is a slot, and its change is not yet made.
func (s *Slot) InUse() bool { return s != nil && s.Soak == nil }

// LostNode is a node on which a policy's change failed, and whose Node was then deleted.
type LostNode struct {
	// Name is the name of the deleted Node.
	Name string `json:"name"`
	// UID is the UID of the deleted Node.
	UID types.UID `json:"uid"`
}
