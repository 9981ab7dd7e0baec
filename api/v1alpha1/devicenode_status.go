package v1alpha1

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// DeviceNodeStatus is what the agent found and did, and the operator's verdict on it.
type DeviceNodeStatus struct {
	// ObservedGeneration is the generation of the spec that the agent's report describes.
	// +optional
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`

	// Agent identifies the agent that wrote this status.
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

	// Misaligned are the pods whose GPUs and NICs from device plugins do not lie beside each other. Some may have ended since.
	// +kubebuilder:validation:MaxItems=64
	// +listType=atomic
	// +optional
	Misaligned []MisalignedPod `json:"misaligned,omitempty"`

	// Quarantined are the quarantines that the agent has stored on the node. If the DeviceNode is deleted, the new one
	// gets them back from here.
	// +kubebuilder:validation:MaxItems=256
	// +listType=atomic
	// +optional
	Quarantined []Quarantine `json:"quarantined,omitempty"`

	// Devices are the node's PCI devices, without bridges and idle chipset functions.
	// +listType=atomic
	// +optional
	Devices []Device `json:"devices,omitempty"`

	// MissingCards are the cards that are gone from the PCI bus. They keep their indexes, so that the others keep theirs.
	// +listType=atomic
	// +optional
	MissingCards []MissingCard `json:"missingCards,omitempty"`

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

	// Problems are what keeps the node from being Ready. The one to fix first is listed first.
	// +kubebuilder:validation:MaxItems=32
	// +listType=atomic
	// +optional
	Problems []Problem `json:"problems,omitempty"`

	// Warnings name things that probably do not work as the policies intend. A node with warnings can still be Ready.
	// +listType=atomic
	// +optional
	Warnings []string `json:"warnings,omitempty"`

	// Overrides say which devices or settings each policy has lost to a policy that takes precedence.
	// +listType=atomic
	// +optional
	Overrides []Override `json:"overrides,omitempty"`

	// Change is the disruptive change that the node is making, or for which it waits for a slot.
	// +optional
	Change *Change `json:"change,omitempty"`

	// QueuedChanges are further changes that wait for a slot. A node makes one change at a time, and the operator grants
	// whichever has room in its policies' maxUnavailable first.
	// +kubebuilder:validation:MaxItems=16
	// +listType=atomic
	// +optional
	QueuedChanges []Change `json:"queuedChanges,omitempty"`

	// Labels are the labels that the agent wants on its Node. The operator copies only those
	// under devices.riser.io/, and those with which the vendors describe GPUs.
	// +kubebuilder:validation:MaxProperties=128
	// +optional
	Labels map[string]string `json:"labels,omitempty"`

	// Conditions always include Ready. Reconciling, Stalled, Degraded, Unlabelled, DriverNotReady, MachineConfigMissing
	// and RolloutWaiting appear only while they are true.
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
	// ResourceName is the pool's name.
	ResourceName string `json:"resourceName"`

	// Mode is the pool's mode. It is left out for Container.
	// +optional
	Mode Mode `json:"mode,omitempty"`

	// API is the pool's api. It is left out for DevicePlugin.
	// +optional
	API API `json:"api,omitempty"`

	// Passthrough is what a VM needs to know of the units, in the modes VFIO and VirtualMachine.
	// +optional
	Passthrough *PassthroughStatus `json:"passthrough,omitempty"`

	// WholeNICs is true if the pool has a NIC that is not a VF of one of this node's cards.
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
	// Reason names the kind of problem.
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
	// Policy is the policy that lost something.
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
