package v1alpha1

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// DeviceNode shows the devices of one Node, and has that Node's name. Admins read it and do not edit it: Riser's
// operator writes the spec and the conditions, and the agent on the node writes the rest of the status.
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

	// Spec is what the operator wants of the node. While it is absent, the agent keeps to the last spec that it saw. An
	// empty spec releases every device.
	// +optional
	Spec *DeviceNodeSpec `json:"spec,omitempty"`
	// Status is what the agent has found and done, and whether the node is Ready.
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
	// Policies are the policies that select the node. The one that takes precedence is first.
	// +kubebuilder:validation:MaxItems=256
	// +listType=atomic
	// +optional
	Policies []AssignedPolicy `json:"policies,omitempty"`

	// Released are the policies that were deleted or no longer select the node. An entry stays until the agent has cleaned
	// up after that policy.
	// +listType=atomic
	// +optional
	Released []ReleasedPolicy `json:"released,omitempty"`

	// Drivers says how far the operator has come with each driver that it installs on the node.
	// +kubebuilder:validation:MaxItems=8
	// +listType=atomic
	// +optional
	Drivers []DriverInstallation `json:"drivers,omitempty"`

	// OpenShift is set where the Machine Config Operator owns the host's configuration. The agent
	// then writes nothing under /etc.
	// +optional
	OpenShift *OpenShiftSpec `json:"openShift,omitempty"`

	// Quarantined are the addresses or IDs of the devices that an admin has taken out of service, and has not yet
	// released.
	// +listType=atomic
	// +optional
	Quarantined []string `json:"quarantined,omitempty"`

	// Unquarantined are the devices that an admin has released from quarantine. An entry stays until the agent has put the
	// device back.
	// +listType=atomic
	// +optional
	Unquarantined []string `json:"unquarantined,omitempty"`

	// Cleared are the devices whose present fault an admin has cleared with riser.io/clear-fault.
	// +listType=atomic
	// +optional
	Cleared []string `json:"cleared,omitempty"`

	// Requests are the repairs and checks that an admin has asked for. An entry stays until the agent has seen it.
	// +listType=atomic
	// +optional
	Requests []DeviceRequest `json:"requests,omitempty"`

	// AllowedRepairs names the attempts in status.repairs that the agent may start. The operator adds none while more
	// nodes are faulty than repair.maxFaulty allows.
	// +listType=atomic
	// +optional
	AllowedRepairs []string `json:"allowedRepairs,omitempty"`

	// TestResults say how the pods of health.test have ended. An entry stays until the agent has seen it.
	// +listType=atomic
	// +optional
	TestResults []TestResult `json:"testResults,omitempty"`

	// Slot is the node's permission to make one disruptive change. It uses one place of each affected policy's
	// rollout.maxUnavailable.
	// +optional
	Slot *Slot `json:"slot,omitempty"`
}

// OpenShiftSpec marks a node whose configuration the Machine Config Operator owns.
type OpenShiftSpec struct {
	// RebootFor names the policies whose MachineConfigs the node has not yet booted with. Until it has, Riser offers none
	// of their new pools, and does not load their drivers for the first time.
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
	// Name is the policy's name.
	Name string `json:"name"`

	// Priority is the policy's priority. The agent needs it to tell a conflict from an override.
	// +kubebuilder:validation:Minimum=-2147483648
	// +kubebuilder:validation:Maximum=2147483647
	// +optional
	Priority *int32 `json:"priority,omitempty"`

	// Default is true for the chart's default policy, which does not offer a device that any other policy excludes.
	// +optional
	Default bool `json:"default,omitempty"`

	// Selector is the policy's nodeSelector as text. The operator needs it to tell an edit of the selector from a change
	// of the Node's labels.
	// +optional
	Selector string `json:"selector,omitempty"`

	// HeldSelector is set after an edit gave the policy a selector that matches no node, and shows that selector. The node
	// keeps the earlier version of the policy until the edit is corrected or approved.
	// +optional
	HeldSelector string `json:"heldSelector,omitempty"`

	// Pools are the policy's pools.
	// +kubebuilder:validation:MaxItems=64
	// +listType=atomic
	// +optional
	Pools []Pool `json:"pools,omitempty"`
	// HostPaths is the policy's hostPaths.
	// +optional
	HostPaths *HostPaths `json:"hostPaths,omitempty"`
	// Drivers are the policy's drivers.
	// +optional
	Drivers *Drivers `json:"drivers,omitempty"`
	// Health has the policy's health settings.
	// +optional
	Health *Health `json:"health,omitempty"`
	// Repair has the policy's repair settings.
	// +optional
	Repair *Repair `json:"repair,omitempty"`

	// Drain is the policy's rollout.drain.
	Drain DrainMode `json:"drain"`
	// Reboot is the policy's rollout.reboot.
	Reboot RebootMode `json:"reboot"`
	// DeletionPolicy is the policy's deletionPolicy.
	DeletionPolicy DeletionPolicy `json:"deletionPolicy"`
}

// ReleasedPolicy is a policy that was deleted or no longer selects the node.
type ReleasedPolicy struct {
	// Name is the policy's name.
	Name string `json:"name"`
	// DeletionPolicy is the deletionPolicy that the policy had when it left.
	DeletionPolicy DeletionPolicy `json:"deletionPolicy"`

	// Manual is true if the policy has drain: Manual, so that it gives nothing up without approval.
	// +optional
	Manual bool `json:"manual,omitempty"`

	// Held is true if the node may have lost the policy through an edit that is held or refused. This happens when the
	// DeviceNode is made anew during such an edit. The node then gives nothing up without approval.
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

	// Soak is set once the change is made, if one of its policies has rollout.soak. The node keeps its slot for that time.
	// +optional
	Soak *Soak `json:"soak,omitempty"`
}
