package v1alpha1

import (
	"cmp"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// Repair says how far Riser may go to bring a faulty GPU back.
type Repair struct {
	// UpTo is the strongest remedy that Riser may use by itself: None, Reset or Reboot. Before a reboot, Riser drains the
	// whole node.
	// +kubebuilder:validation:XValidation:rule="self != 'Replace'",message="must be None, Reset or Reboot"
	// +kubebuilder:default=Reset
	// +optional
	UpTo Recovery `json:"upTo,omitempty"`

	// Drain says whether a repair waits for the pods that use the GPU (Wait) or evicts them (Evict).
	// +kubebuilder:validation:XValidation:rule="self != 'Manual'",message="must be Wait or Evict; to start each repair by hand, set upTo: None"
	// +kubebuilder:default=Wait
	// +optional
	Drain DrainMode `json:"drain,omitempty"`

	// MaxFaulty is how many of the policy's nodes may have a new fault within ten minutes. If more have one, the cause is
	// probably shared, so no repair starts until an admin approves. The value is a count, or a percentage that is rounded
	// down, and never counts as less than 3. The default is 20%.
	// +kubebuilder:validation:XIntOrString
	// +optional
	MaxFaulty *intstr.IntOrString `json:"maxFaulty,omitempty"`
}

// WithDefaults returns the settings in force. r may be nil.
func (r *Repair) WithDefaults() Repair {
	set := cmp.Or(r, &Repair{})
	return Repair{
		UpTo: cmp.Or(set.UpTo, RecoveryReset), Drain: cmp.Or(set.Drain, DrainWait),
		MaxFaulty: intstr.ValueOrDefault(set.MaxFaulty, intstr.FromString("20%")),
	}
}

// CompareRecoveries orders recoveries from the least disruptive to the most.
func CompareRecoveries(a, b Recovery) int {
	ladder := []Recovery{RecoveryReset, RecoveryReboot, RecoveryReplace}
	return cmp.Compare(slices.Index(ladder, a), slices.Index(ladder, b))
}

// StrongerRecovery returns the more disruptive of two recoveries, or the first if they are equally so.
func StrongerRecovery(a, b Recovery) Recovery {
	return slices.MaxFunc([]Recovery{a, b}, CompareRecoveries)
}

// HealthTest is a pod that a GPU must pass before it is offered after a repair, a change of driver or a request.
// The pod runs in Riser's namespace, has that GPU alone, and passes by exiting with 0.
type HealthTest struct {
	// Image is the container's image.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=512
	// +kubebuilder:validation:Pattern=`^\S+$`
	Image string `json:"image"`

	// Command replaces the image's entry point.
	// +kubebuilder:validation:MaxItems=64
	// +kubebuilder:validation:items:MaxLength=4096
	// +listType=atomic
	// +optional
	Command []string `json:"command,omitempty"`

	// Timeout is how long the container may run. A test that takes longer has failed.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule=`self.matches('^([0-9]{1,4}h)?([0-9]{1,5}m)?([0-9]{1,7}s)?$') && self.matches('[1-9]')`,message="must be a time above zero in hours, minutes and seconds, such as 10m or 1h30m"
	// +kubebuilder:default="10m"
	// +optional
	Timeout *metav1.Duration `json:"timeout,omitempty"`
}

// DeviceRequest is an admin's request for work on one GPU.
type DeviceRequest struct {
	// ID tells the request from an earlier one for the same device, so that the agent acts on each only once.
	ID string `json:"id"`
	// Action is what the admin asks for.
	Action RequestAction `json:"action"`
	// Device is the address or ID that the admin gave.
	Device string `json:"device"`
}

// RequestAction is what an admin can ask for.
// +kubebuilder:validation:Enum=Repair;Check
type RequestAction string

// The actions.
const (
	RequestRepair RequestAction = "Repair"
	RequestCheck  RequestAction = "Check"
)

// TestResult is how a pod of health.test has ended.
type TestResult struct {
	// Attempt names the attempt in status.repairs that asked for the test.
	Attempt string `json:"attempt"`
	// Outcome is the test's verdict. A test that did not start says nothing about the device.
	Outcome TestOutcome `json:"outcome"`
	// Message says why the test has failed or could not start.
	// +optional
	Message string `json:"message,omitempty"`
}

// TestOutcome is the verdict of a test.
// +kubebuilder:validation:Enum=Passed;Failed;NotStarted
type TestOutcome string

// The outcomes. A test that has not started says nothing about the device.
const (
	TestPassed     TestOutcome = "Passed"
	TestFailed     TestOutcome = "Failed"
	TestNotStarted TestOutcome = "NotStarted"
)

// Health returns what counts as a fault on the node, which comes from the first policy that says.
func (s *DeviceNodeSpec) Health() Health {
	for _, policy := range s.Policies {
		if policy.Health != nil {
			return *policy.Health
		}
	}
	return Health{}
}
