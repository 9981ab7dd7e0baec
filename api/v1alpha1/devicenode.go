package v1alpha1

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// DeviceNode is the desired and the observed state of one Node's devices, under the Node's name. The
// operator writes spec and status.conditions; the node's agent writes the rest of status.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,categories=riser
// +kubebuilder:subresource:status
// +kubebuilder:selectablefield:JSONPath=`.spec.slot.change`
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Reason",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name="Pools",type=string,JSONPath=`.status.summary`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name="Message",type=string,priority=1,JSONPath=`.status.conditions[?(@.type=="Ready")].message`
type DeviceNode struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec is set by the operator, as a whole. While it is absent the agent keeps to the last
	// spec that it saw; an empty spec releases every device.
	// +optional
	Spec *DeviceNodeSpec `json:"spec,omitempty"`
	// +optional
	Status DeviceNodeStatus `json:"status,omitzero"`
}

// DeviceNodeList is a list of DeviceNode.
//
// +kubebuilder:object:root=true
type DeviceNodeList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []DeviceNode `json:"items"`
}

// DeviceNodeSpec is what the operator wants of a node.
type DeviceNodeSpec struct {
	// Policies are the policies that select the node, in order of precedence.
	// +kubebuilder:validation:MaxItems=256
	// +listType=atomic
	// +optional
	Policies []AssignedPolicy `json:"policies,omitempty"`

	// Released are policies that have left the node. An entry stays until the agent has
	// observed it and dropped the name from status.policies.
	// +listType=atomic
	// +optional
	Released []ReleasedPolicy `json:"released,omitempty"`

	// Drivers tells the agent which of the operator's drivers it can count on.
	// +kubebuilder:validation:MaxItems=8
	// +listType=atomic
	// +optional
	Drivers []DriverInstallation `json:"drivers,omitempty"`

	// OpenShift is set where the Machine Config Operator owns the host's configuration. The agent
	// then writes nothing under /etc.
	// +optional
	OpenShift *OpenShiftSpec `json:"openShift,omitempty"`

	// Quarantined are the devices, by address or ID, that the annotation riser.io/quarantine has named,
	// and that have not been released.
	// +listType=atomic
	// +optional
	Quarantined []string `json:"quarantined,omitempty"`

	// Unquarantined are the names that have left Quarantined, for as long as the agent has yet to
	// release them. The agent ends a quarantine in no other way.
	// +listType=atomic
	// +optional
	Unquarantined []string `json:"unquarantined,omitempty"`

	// Cleared are the devices whose present fault an admin has cleared with riser.io/clear-fault.
	// +listType=atomic
	// +optional
	Cleared []string `json:"cleared,omitempty"`

	// Requests are what an admin has asked for with riser.io/repair and riser.io/check, until the agent has seen them.
	// +listType=atomic
	// +optional
	Requests []DeviceRequest `json:"requests,omitempty"`

	// AllowedRepairs are the attempts in status.repairs that the policies' repair.maxFaulty lets the agent start.
	// +listType=atomic
	// +optional
	AllowedRepairs []string `json:"allowedRepairs,omitempty"`

	// TestResults are those of the pods of health.test, until the agent has seen them.
	// +listType=atomic
	// +optional
	TestResults []TestResult `json:"testResults,omitempty"`

	// Slot is the node's permission to make one disruptive change.
	// +optional
	Slot *Slot `json:"slot,omitempty"`
}

// OpenShiftSpec marks a node whose configuration the Machine Config Operator owns.
type OpenShiftSpec struct {
	// RebootFor names the policies for whose MachineConfigs the node has yet to reboot. Until it has, their
	// new pools are not offered, and their drivers get no first load.
	// +listType=atomic
	// +optional
	RebootFor []string `json:"rebootFor,omitempty"`
}

// AwaitsReboot reports whether OpenShift has yet to reboot the node for a policy.
func (s *DeviceNodeSpec) AwaitsReboot(policy string) bool {
	return s.OpenShift != nil && slices.Contains(s.OpenShift.RebootFor, policy)
}

// AssignedPolicy is the part of a DevicePolicy that an agent needs.
type AssignedPolicy struct {
	Name string `json:"name"`

	// Priority is the policy's priority, by which the agent tells a tie from an override.
	// +kubebuilder:validation:Minimum=-2147483648
	// +kubebuilder:validation:Maximum=2147483647
	// +optional
	Priority *int32 `json:"priority,omitempty"`

	// Default is true for the chart's default policy, which leaves out what any other policy excludes.
	// +optional
	Default bool `json:"default,omitempty"`

	// Selector is the policy's nodeSelector, by which the operator tells an edit of it from a change of the Node's labels.
	// +optional
	Selector string `json:"selector,omitempty"`

	// HeldSelector is set while this is an earlier version of the policy, which the node keeps because
	// an edit gave the policy this selector, which selected no node.
	// +optional
	HeldSelector string `json:"heldSelector,omitempty"`

	// +kubebuilder:validation:MaxItems=64
	// +listType=atomic
	// +optional
	Pools []Pool `json:"pools,omitempty"`
	// +optional
	HostPaths *HostPaths `json:"hostPaths,omitempty"`
	// +optional
	Drivers *Drivers `json:"drivers,omitempty"`
	// +optional
	Health *Health `json:"health,omitempty"`
	// +optional
	Repair *Repair `json:"repair,omitempty"`

	Drain          DrainMode      `json:"drain"`
	Reboot         RebootMode     `json:"reboot"`
	DeletionPolicy DeletionPolicy `json:"deletionPolicy"`
}

// ReleasedPolicy is a policy that was deleted or no longer selects the node.
type ReleasedPolicy struct {
	Name           string         `json:"name"`
	DeletionPolicy DeletionPolicy `json:"deletionPolicy"`

	// Manual is true if the policy has drain: Manual, so that it gives nothing up without approval.
	// +optional
	Manual bool `json:"manual,omitempty"`

	// Held is true if only the agent's report shows that the node had the policy, as when its DeviceNode was made anew,
	// while an edit of that policy is held or refused. The node then gives nothing up without approval either.
	// +optional
	Held bool `json:"held,omitempty"`
}

// Slot is a share of the disruption budget.
type Slot struct {
	// Change is the hash of the only change that the agent may make.
	Change string `json:"change"`

	// Policies are the policies whose maxUnavailable this slot counts against.
	// +listType=atomic
	Policies []string `json:"policies"`

	// Approved is true once an admin has approved this change with the riser.io/approve annotation.
	// +optional
	Approved bool `json:"approved,omitempty"`

	// Drained is true once the pods that a reboot would stop have left the node.
	// +optional
	Drained bool `json:"drained,omitempty"`

	// Soak is set once the change is made, if one of its policies has rollout.soak.
	// +optional
	Soak *Soak `json:"soak,omitempty"`
}

// DeviceNodeStatus is what the agent found and did, and the operator's verdict on it.
type DeviceNodeStatus struct {
	// ObservedGeneration is the generation of the spec that the agent's report describes.
	// +optional
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`

	// Agent says who wrote the report.
	// +optional
	Agent AgentStatus `json:"agent,omitzero"`

	// Host holds the facts about the machine that are not about one device.
	// +optional
	Host HostStatus `json:"host,omitzero"`

	// Drivers has an entry for each vendor whose GPUs the node has.
	// +kubebuilder:validation:MaxItems=8
	// +listType=atomic
	// +optional
	Drivers []DriverStatus `json:"drivers,omitempty"`

	// Faults says which devices are unhealthy or degraded, and why. A device has an entry for each of its faults.
	// +kubebuilder:validation:MaxItems=32
	// +listType=atomic
	// +optional
	Faults []DeviceFault `json:"faults,omitempty"`

	// Repairs has an entry for each device that is being repaired or checked, or has a history of faults.
	// +kubebuilder:validation:MaxItems=64
	// +listType=atomic
	// +optional
	Repairs []DeviceRepairs `json:"repairs,omitempty"`

	// Holders are the pods that had units when the agent last asked the kubelet. Some may have ended since.
	// +listType=atomic
	// +optional
	Holders []UnitHolder `json:"holders,omitempty"`

	// Quarantined are the quarantines in the agent's journal, from which a new DeviceNode gets them back.
	// +kubebuilder:validation:MaxItems=256
	// +listType=atomic
	// +optional
	Quarantined []Quarantine `json:"quarantined,omitempty"`

	// Devices are the node's PCI devices, without bridges and idle chipset functions.
	// +listType=atomic
	// +optional
	Devices []Device `json:"devices,omitempty"`

	// Pools has an entry for each resource name that the spec holds or the agent still offers.
	// +listType=atomic
	// +optional
	Pools []PoolStatus `json:"pools,omitempty"`

	// Summary is the pools' counts on one line.
	// +optional
	Summary string `json:"summary,omitempty"`

	// Policies are the policies that the agent acts on, or has yet to clean up after.
	// +listType=atomic
	// +optional
	Policies []string `json:"policies,omitempty"`

	// Problems keep the node from being Ready. The most fundamental is first.
	// +kubebuilder:validation:MaxItems=32
	// +listType=atomic
	// +optional
	Problems []Problem `json:"problems,omitempty"`

	// Warnings say what probably does not work as the policies mean it to. The node can be Ready with them.
	// +listType=atomic
	// +optional
	Warnings []string `json:"warnings,omitempty"`

	// Overrides say what each policy lost to one that takes precedence.
	// +listType=atomic
	// +optional
	Overrides []Override `json:"overrides,omitempty"`

	// Change is the disruptive change that the agent asks a slot for, or is making.
	// +optional
	Change *Change `json:"change,omitempty"`

	// QueuedChanges are further changes, of other policies, that the agent asks a slot for. A node makes
	// one change at a time, and the operator grants whichever has room first.
	// +kubebuilder:validation:MaxItems=16
	// +listType=atomic
	// +optional
	QueuedChanges []Change `json:"queuedChanges,omitempty"`

	// Labels are the labels that the agent wants on its Node. The operator copies only those
	// under devices.riser.io/, and those with which the vendors describe GPUs.
	// +kubebuilder:validation:MaxProperties=128
	// +optional
	Labels map[string]string `json:"labels,omitempty"`

	// Conditions are Ready and, while they are true, Reconciling, Stalled, Degraded, Unlabelled,
	// DriverNotReady, MachineConfigMissing and RolloutWaiting.
	// +listType=map
	// +listMapKey=type
	// +optional
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// AgentStatus identifies one run of an agent.
type AgentStatus struct {
	// PodUID is the UID of the agent's pod.
	// +optional
	PodUID types.UID `json:"podUID,omitempty"`
	// BootID is the kernel's boot ID.
	// +optional
	BootID string `json:"bootID,omitempty"`
}

// PoolStatus counts one resource's units on a node.
type PoolStatus struct {
	ResourceName string `json:"resourceName"`

	// Mode is left out for Container.
	// +optional
	Mode Mode `json:"mode,omitempty"`

	// API is left out for DevicePlugin.
	// +optional
	API API `json:"api,omitempty"`

	// Passthrough is what a VM needs to know of the units, in the modes VFIO and VirtualMachine.
	// +optional
	Passthrough *PassthroughStatus `json:"passthrough,omitempty"`

	// WholeNICs is true if a unit is a NIC that is no VF of a card on this node.
	// +optional
	WholeNICs bool `json:"wholeNICs,omitempty"`

	// Count is how many healthy units the agent offers to the kubelet.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=2147483647
	Count int32 `json:"count"`

	// Unhealthy is how many more units the agent lists as unhealthy.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=2147483647
	// +optional
	Unhealthy int32 `json:"unhealthy,omitempty"`

	// Message says what is wrong with the unhealthy units.
	// +optional
	Message string `json:"message,omitempty"`

	// Policies are the policies that claim at least one unit for this pool, whether or not it is offered yet.
	// +listType=atomic
	// +optional
	Policies []string `json:"policies,omitempty"`
}

// DeviceFault is one thing that is wrong with a device.
type DeviceFault struct {
	// Device is the PCI address of the device.
	Device string `json:"device"`
	// ResourceName is the device's pool. It is left out for a device that is in none.
	// +optional
	ResourceName string `json:"resourceName,omitempty"`
	// Code names the kind of fault in CamelCase, such as XID, ECC, Lost, Fabric or Unresponsive.
	// +optional
	Code FaultCode `json:"code,omitempty"`
	// Since is when the agent first saw the fault.
	// +optional
	Since metav1.Time `json:"since,omitzero"`
	// Recovery is what it takes to end the fault.
	// +optional
	Recovery Recovery `json:"recovery,omitempty"`
	// Degraded is true if the device still works. It then stays on offer, and is allocated last.
	// +optional
	Degraded bool `json:"degraded,omitempty"`
	// Serial is the number that is printed on the board of a device which must be replaced.
	// +optional
	Serial string `json:"serial,omitempty"`
	// Message gives the cause and the way out, for people to read.
	Message string `json:"message"`
}

// CostsUnits reports whether the fault keeps units of a pool from being allocated.
func (f DeviceFault) CostsUnits() bool { return f.ResourceName != "" && !f.Degraded }

// FaultCode names a kind of fault. Each vendor may have codes of its own.
type FaultCode string

// Recovery is what it takes to end a fault.
// +kubebuilder:validation:Enum=None;Reset;Reboot;Replace
type Recovery string

// The recoveries, from the least disruptive to the most.
const (
	// RecoveryNone means that nothing done to the device would help, or that the fault ends by itself.
	RecoveryNone Recovery = "None"
	// RecoveryReset means that the device must be reset.
	RecoveryReset Recovery = "Reset"
	// RecoveryReboot means that the node must reboot.
	RecoveryReboot Recovery = "Reboot"
	// RecoveryReplace means that the device must be replaced.
	RecoveryReplace Recovery = "Replace"
)

// MaxQuarantines is how many quarantines a status lists. The agent obeys any further ones too.
const MaxQuarantines = 256

// Quarantine is one device that an admin has taken out of service.
type Quarantine struct {
	// Name is the address or ID that the admin gave.
	Name string `json:"name"`
	// Device is the PCI address of the named device or, for a slice, of its GPU.
	// +optional
	Device string `json:"device,omitempty"`
	// Unmatched is true if the name has never stood for a device of the node.
	// +optional
	Unmatched bool `json:"unmatched,omitempty"`
}

// Problem is something that keeps a node from being Ready.
type Problem struct {
	Reason Reason `json:"reason"`
	// Message names the device, the cause and the fix.
	Message string `json:"message"`

	// Policies are the policies that the problem keeps from being Ready. If omitted, they are all of the node's.
	// +listType=atomic
	// +optional
	Policies []string `json:"policies,omitempty"`
	// ResourceName is the pool that the problem is about, if it is about just one.
	// +optional
	ResourceName string `json:"resourceName,omitempty"`
}

// Same reports whether two problems say the same.
func (p Problem) Same(other Problem) bool {
	return p.Reason == other.Reason && p.Message == other.Message
}

// Concerns reports whether the problem keeps a policy from being Ready.
func (p Problem) Concerns(policy string) bool {
	return len(p.Policies) == 0 || slices.Contains(p.Policies, policy)
}

// Override records that a policy lost devices to another.
type Override struct {
	// Policy is the loser.
	Policy string `json:"policy"`
	// Winner is the policy that takes precedence.
	Winner string `json:"winner"`
	// Message says what was lost, and to whom.
	Message string `json:"message"`
}

// Changes returns the change that is first or under way, and after it those that are queued.
func (s *DeviceNodeStatus) Changes() []Change {
	if s.Change == nil {
		return nil
	}
	return append([]Change{*s.Change}, s.QueuedChanges...)
}
