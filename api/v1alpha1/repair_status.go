package v1alpha1

import (
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	// MaxHistory is how many past repairs of one device a status keeps.
	MaxHistory = 8
	// MaxRepairs is how many devices a status lists the repairs of.
	MaxRepairs = 64
)

// DeviceRepairs is one device's repair under way, and its past faults and repairs.
type DeviceRepairs struct {
	// Device is the PCI address.
	Device string `json:"device"`
	// Serial is the number that is printed on the board, if the driver has told it.
	// +optional
	Serial string `json:"serial,omitempty"`
	// Policies are those that have the device in a pool, or last did.
	// +listType=atomic
	// +optional
	Policies []string `json:"policies,omitempty"`
	// Current is the repair or check that has not ended.
	// +optional
	Current *CurrentRepair `json:"current,omitempty"`
	// History lists the faults, repairs and checks that have ended. The latest is last.
	// +kubebuilder:validation:MaxItems=8
	// +listType=atomic
	// +optional
	History []PastRepair `json:"history,omitempty"`
}

// CurrentRepair is a repair, or a check by itself.
type CurrentRepair struct {
	// Attempt names the present try at a remedy, a check or a test.
	Attempt string `json:"attempt"`
	// Cause says whether a fault, an admin's request or a new driver started the work.
	Cause RepairCause `json:"cause"`
	// Since is when the fault was seen, or the work was asked for.
	Since metav1.Time `json:"since"`
	// Phase is how far the work has come.
	Phase RepairPhase `json:"phase"`
	// Remedy is what the device needs next. It is left out once only the check remains.
	// +optional
	Remedy Recovery `json:"remedy,omitempty"`
	// Message says what is being done or waited for.
	// +optional
	Message string `json:"message,omitempty"`
}

// RepairCause is why a device is being repaired or checked.
// +kubebuilder:validation:Enum=Fault;Request;Driver
type RepairCause string

// The causes.
const (
	CauseFault   RepairCause = "Fault"
	CauseRequest RepairCause = "Request"
	// CauseDriver is the check of a GPU under a driver that it has not served with.
	CauseDriver RepairCause = "Driver"
)

// RepairPhase is how far a repair has come.
// +kubebuilder:validation:Enum=Pending;Waiting;Resetting;Rebooting;Checking;Testing;Stopped
type RepairPhase string

// The phases of a repair.
const (
	// RepairPending means that the attempt is not in spec.allowedRepairs yet.
	RepairPending RepairPhase = "Pending"
	// RepairWaiting means that the repair waits for holders, for a slot or for the driver.
	RepairWaiting RepairPhase = "Waiting"
	// RepairResetting means that the affected units are withdrawn for a reset.
	RepairResetting RepairPhase = "Resetting"
	// RepairRebooting means that the node's units are withdrawn for a reboot.
	RepairRebooting RepairPhase = "Rebooting"
	// RepairChecking means that the GPU's layout is being remade, or that the agent is checking the GPU.
	RepairChecking RepairPhase = "Checking"
	// RepairTesting means that the GPU is offered under its TestResource, for the pod of health.test.
	RepairTesting RepairPhase = "Testing"
	// RepairStopped means that Riser does no more without an admin.
	RepairStopped RepairPhase = "Stopped"
)

// TestResourcePrefix starts the resource name under which one GPU, or all of its slices, is offered to its test.
const TestResourcePrefix = "test.riser.io/"

// TestQuote precedes, in any message, what the test's pod has printed or the kubelet has said of it. That text is not Riser's own.
const TestQuote = "health.test: "

// TestResource returns that name for the GPU at an address.
func TestResource(address string) string {
	return TestResourcePrefix + strings.ReplaceAll(address, ":", "-")
}

// PastRepair is a fault, a repair or a check that has ended.
type PastRepair struct {
	// Cause says whether a fault, an admin's request or a new driver started the work.
	Cause RepairCause `json:"cause"`
	// Since is when the fault was seen, or the work was asked for.
	Since metav1.Time `json:"since"`
	// Until is when it ended.
	Until metav1.Time `json:"until"`
	// Codes are the codes of the faults.
	// +listType=atomic
	// +optional
	Codes []FaultCode `json:"codes,omitempty"`
	// Remedy is the strongest remedy that Riser used.
	// +optional
	Remedy Recovery `json:"remedy,omitempty"`
	// Outcome says how it ended.
	Outcome RepairOutcome `json:"outcome"`
	// Message says what the fault was, or why a check was not made.
	// +optional
	Message string `json:"message,omitempty"`
}

// RepairOutcome is how a fault, a repair or a check has ended.
// +kubebuilder:validation:Enum=Repaired;Passed;Unchecked;Cleared;Replaced;Ended
type RepairOutcome string

// The outcomes.
const (
	// OutcomeRepaired means that a device passed its check after a fault or a reset.
	OutcomeRepaired RepairOutcome = "Repaired"
	// OutcomePassed means that a device without a fault passed its check.
	OutcomePassed RepairOutcome = "Passed"
	// OutcomeUnchecked means that a device without a fault could not be checked.
	OutcomeUnchecked RepairOutcome = "Unchecked"
	// OutcomeCleared means that an admin put the device back.
	OutcomeCleared RepairOutcome = "Cleared"
	// OutcomeReplaced means that another card has taken the device's place.
	OutcomeReplaced RepairOutcome = "Replaced"
	// OutcomeEnded means that a link is steady again.
	OutcomeEnded RepairOutcome = "Ended"
)

// UnitHolder is a pod that the kubelet has given a unit to.
type UnitHolder struct {
	// Unit is the unit's ID, without the number of a replica.
	Unit string `json:"unit"`
	// Namespace is the pod's namespace.
	Namespace string `json:"namespace"`
	// Pod is the pod's name.
	Pod string `json:"pod"`
}
